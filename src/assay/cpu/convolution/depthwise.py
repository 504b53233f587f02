"""Convolution with one or a few input channels in a group, which leave the register tile little to add."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Self

from assay.cpu.convolution.algorithm import ConvConfig
from assay.cpu.convolution.cycles import (
    BYTES_IN_A_CYCLE,
    overlapped,
)
from assay.cpu.convolution.depthwise_loops import DepthwiseLoops, Layout
from assay.cpu.convolution.depthwise_planes import PlaneLoops, has_dense_rows
from assay.cpu.convolution.depthwise_rows import image_bytes
from assay.cpu.task import CACHE_LINE
from assay.cpu.tile import DEEPEST_BLOCK, lanes_of
from assay.ir.size import coefficient, product, substitute
from assay.kernels.convolution import Geometry
from assay.kernels.expr import Hints, extent, points
from assay.loops.phase import Machine, Phase

_MOST_PIXELS = 8
_MOST_VECTORS = 14
_CANDIDATES = 3


@dataclass(frozen=True)
class DepthwiseConfig(ConvConfig):
    """Registers hold the sums of neighbouring `pixels`, each of some `vectors` of channels.

    Without `pixels`, the `vectors` lie along a row of one channel.
    """

    algorithm = "depthwise"
    pixels: int | None
    vectors: int

    def __str__(self) -> str:
        if self.pixels is None:
            return f"depthwise, {self.vectors} vectors along a row"
        return f"depthwise, {self.pixels} pixels by {self.vectors} vectors"

    @classmethod
    def refusal(cls, geometry: Geometry, machine: Machine) -> str | None:
        if geometry.channel.extent != 1 and not geometry.groups:
            return "there is one group, with more than one input channel"
        if not geometry.groups and not geometry.outputs and not has_dense_rows(geometry):
            return "the result has only one channel, and its windows do not start side by side in memory"
        window = geometry.channel, *(each.tap for each in geometry.directions)
        terms = substitute(product(map(extent, window)), machine.fixed)
        if not isinstance(terms, int) or terms > DEEPEST_BLOCK:
            return f"the window may have over {DEEPEST_BLOCK} terms, too many to add one after another"
        if any(each.dilation < 1 and each.tap.extent != 1 for each in geometry.directions):
            return "the taps do not run forwards"
        return None

    @classmethod
    def configs(cls, geometry: Geometry, machine: Machine) -> list[tuple[float, Self]]:
        target, found = machine.target, []
        free = target.registers - (1 if target.has_fma else 2)  # one for the input, and one for a product
        if geometry.groups or geometry.outputs:
            layout = Layout(geometry, machine)
            shapes = itertools.product(range(1, _MOST_PIXELS + 1), (1, 2))
            fitting = (shape for shape in shapes if (shape[0] + layout.taps_together) * shape[1] <= free)
            priced = sorted((_channel_cycles(layout, *shape), shape) for shape in fitting)
            found += [(cycles, cls(*shape)) for cycles, shape in priced[:_CANDIDATES]]
        if geometry.channel.extent == 1 and has_dense_rows(geometry):
            counts = range(1, min(free - 1, _MOST_VECTORS) + 1)
            cycles, vectors = min((_plane_cycles(geometry, machine, count), count) for count in counts)
            found.append((cycles, cls(None, vectors)))
        return found

    def phases(self, geometry: Geometry, machine: Machine) -> list[Phase]:
        if self.pixels is None:
            return [PlaneLoops(geometry, machine, self.vectors).phase()]
        layout = Layout(geometry, machine)
        loops = DepthwiseLoops(layout, self.pixels, self.vectors)
        return [*layout.x.phases(), *layout.w.phases(), loops.phase()]


def _channel_cycles(layout: Layout, pixels: int, vectors: int) -> float:
    geometry, hints = layout.geometry, layout.machine.hints
    rows, width, channels = (points(axes, hints) for axes in (layout.rows, [layout.column], [layout.along]))
    taps, sums = layout.taps_together, pixels * vectors
    turns = points((geometry.channel, *(direction.tap for direction in geometry.directions)), hints) / taps
    columns = len(layout.readers(pixels))
    loads = columns * (vectors if layout.along in geometry.x.axes else 1) + taps * vectors
    # Two multiply-adds or two loads start in a cycle, and a sum waits up to four cycles for its last term.
    turn = max(sums * taps / 2, loads / 2, 3.5 * taps) + (loads + 2 * columns + 4) / 8
    if vectors * layout.machine.target.vector_bytes < CACHE_LINE:
        turn *= 1.05  # each line is fetched for more than one turn
    whole, rest = divmod(channels, vectors * layout.lanes)
    tail = math.ceil(rest / layout.lanes) if layout.is_masked else rest
    finish = (1 if layout.finishes_in_registers else 14) * sums + 8
    block = whole * (turns * turn + finish) + tail * (turns * turn + 8 * pixels) + 10
    arithmetic = rows * math.ceil(width / pixels) * block
    return _with_memory(arithmetic, geometry, hints) + layout.x.cycles + layout.w.cycles


def _plane_cycles(geometry: Geometry, machine: Machine, vectors: int) -> float:
    hints, dtype, column = machine.hints, geometry.x.dtype, geometry.directions[-1].position
    assert column is not None
    lanes = lanes_of(machine.target, dtype)
    rows = points((axis for axis in geometry.stage.axes if axis != column), hints)
    blocks = math.ceil(points([column], hints) / (vectors * lanes))
    taps = points((direction.tap for direction in geometry.directions), hints)
    # The masks of a row in one block are known beforehand.
    masks = 0.3 if blocks == 1 and isinstance(column.extent, int) else 0.6 * vectors * min(blocks, 2)
    masking = masks * (1 if machine.target.can_mask(dtype.size) else 4 * lanes)
    store = 1.5 if coefficient(geometry.stage.target.offset, column) == 1 else 4 * lanes
    # Many loads straddle two cache lines. The short sums of several blocks are under way together.
    block = taps * max(0.7 * vectors + 0.5, min(taps / 6, 4)) + store * vectors + 10
    return _with_memory(rows * (blocks * block + taps * masking + 10), geometry, hints)


def _with_memory(arithmetic: float, geometry: Geometry, hints: Hints) -> float:
    return overlapped(arithmetic, image_bytes(geometry, hints) / BYTES_IN_A_CYCLE)
