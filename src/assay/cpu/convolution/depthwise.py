"""Convolution with one input channel in each group, which leaves no sum for the register tile."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar, Self

from assay.cpu.convolution.algorithm import ConvConfig
from assay.cpu.convolution.depthwise_loops import DepthwiseLoops, Layout
from assay.cpu.task import CACHE_LINE, Machine, Phase
from assay.cpu.tile import DEEPEST_BLOCK
from assay.ir.size import product, substitute
from assay.kernels.convolution import Geometry
from assay.kernels.expr import extent, points

_MOST_PIXELS = 8
_BYTES_IN_A_CYCLE = 10  # from beyond the level 2 cache
_CANDIDATES = 3


@dataclass(frozen=True)
class DepthwiseConfig(ConvConfig):
    """Registers hold the sums of neighbouring `pixels`, each of some `vectors` of channels."""

    algorithm: ClassVar[str] = "depthwise"
    pixels: int
    vectors: int

    def __str__(self) -> str:
        return f"depthwise, {self.pixels} pixels by {self.vectors} vectors"

    @classmethod
    def refusal(cls, geometry: Geometry, machine: Machine) -> str | None:
        if geometry.channel.extent != 1:
            return "a group has more than one input channel"
        if not geometry.groups and not geometry.outputs:
            return "the result has only one channel, and vectors lie along the channels"
        taps = substitute(product(extent(each.tap) for each in geometry.directions), machine.fixed)
        if not isinstance(taps, int) or taps > DEEPEST_BLOCK:
            return f"the window may have over {DEEPEST_BLOCK} taps, too many to add one after another"
        if any(each.dilation < 1 and each.tap.extent != 1 for each in geometry.directions):
            return "the taps do not run forwards"
        return None

    @classmethod
    def configs(cls, geometry: Geometry, machine: Machine) -> list[tuple[float, Self]]:
        layout, target = Layout(geometry, machine), machine.target
        free = target.registers - (1 if target.has_fma else 2)  # one for the input, and one for a product
        options = [
            cls(pixels, vectors)
            for vectors in (1, 2)
            for pixels in range(1, _MOST_PIXELS + 1)
            if (pixels + layout.taps_together) * vectors <= free
        ]
        priced = [(config.cycles(layout), config) for config in options]
        return sorted(priced, key=lambda pair: pair[0])[:_CANDIDATES]

    def cycles(self, layout: Layout) -> float:
        geometry, hints = layout.geometry, layout.machine.hints
        rows, width, channels = (
            points(axes, hints) for axes in (layout.rows, [layout.column], [layout.along])
        )
        taps, sums = layout.taps_together, self.pixels * self.vectors
        turns = points((direction.tap for direction in geometry.directions), hints) / taps
        columns = len(layout.readers(self.pixels))
        loads = (columns + taps) * self.vectors
        # Two multiply-adds or two loads start in a cycle, and a sum waits four cycles for its last term.
        turn = max(sums * taps / 2, loads / 2, 4 * taps) + (loads + 2 * columns + 4) / 8
        if self.vectors * layout.machine.target.vector_bytes < CACHE_LINE:
            turn *= 1.1  # each line is fetched for more than one turn
        whole, rest = divmod(channels, self.vectors * layout.lanes)
        tail = math.ceil(rest / layout.lanes) if layout.is_masked else rest
        finish = (1 if layout.finishes_in_registers else 4) * sums + 8
        block = whole * (turns * turn + finish) + tail * (turns * turn + 8 * self.pixels) + 30
        arithmetic = rows * math.ceil(width / self.pixels) * block
        traffic = layout.image_bytes / _BYTES_IN_A_CYCLE
        return max(arithmetic, traffic) + min(arithmetic, traffic) / 4 + layout.x.cycles + layout.w.cycles

    def phases(self, geometry: Geometry, machine: Machine) -> list[Phase]:
        layout = Layout(geometry, machine)
        loops = DepthwiseLoops(layout, self.pixels, self.vectors)
        return [*layout.x.phases(), *layout.w.phases(), loops.phase()]
