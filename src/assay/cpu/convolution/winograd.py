"""Winograd's convolution for 3x3 windows: 2.25 or 4 times fewer products, for larger weights and errors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

from assay.cpu.convolution.algorithm import ConvConfig
from assay.cpu.convolution.cycles import (
    BYTES_IN_A_CYCLE,
    overlapped,
)
from assay.cpu.convolution.problem import width_penalty
from assay.cpu.convolution.winograd_loops import Blocking, Operands, WinogradLoops
from assay.cpu.convolution.winograd_taps import PIECE, Taps, keeps_taps
from assay.cpu.convolution.winograd_transforms import TAPS
from assay.cpu.convolution.winograd_weights import Weights
from assay.cpu.task import TASK_COST
from assay.cpu.tile import lanes_of, step_cycles, tile_shapes
from assay.ir.size import product, substitute
from assay.kernels.convolution import Geometry
from assay.kernels.expr import extent, points
from assay.loops.phase import Machine, Phase

_SIZES = 2, 4
_SHAPES_FOR_EACH_SIZE = 2
_MOST_TILES = 64  # in a block; with this many the weights arrive from memory in time
_SPAN_BYTES = 256  # of each pixel's results, which are transformed back together
_LEAST_GAIN = 10_000  # cycles; less is not worth the larger error
_CYCLES_FOR_WEIGHTS = 1.5  # for each vector, which comes from the level 2 cache
_CYCLES_TO_TRANSFORM = 1.75  # for each vector of weights that comes out
_COLD_BYTES_IN_A_CYCLE = 5  # in a model, the other layers have driven the weights out of every cache


@dataclass(frozen=True)
class WinogradConfig(ConvConfig):
    """Tiles of `size` by `size` results, multiplied in a register tile of `rows` by `vectors`."""

    algorithm = "winograd"
    size: int
    rows: int
    vectors: int

    def __str__(self) -> str:
        return f"winograd F({self.size}x{self.size}, 3x3), {self.rows} tiles by {self.vectors} vectors"

    @classmethod
    def refusal(cls, geometry: Geometry, machine: Machine) -> str | None:
        directions = geometry.directions
        if not geometry.x.dtype.is_float:
            return "its transforms need fractions, and these are integers"
        if [direction.tap.extent for direction in directions] != [TAPS, TAPS]:
            return "the window is not 3x3"
        if any(direction.position is None for direction in directions):
            return "the result has only one row or column"
        if any((direction.stride, direction.dilation) != (1, 1) for direction in directions):
            return "the stride or the dilation is not 1"
        if geometry.channel.extent == 1 or len(geometry.outputs) != 1:
            return "a group has only one input or output channel"
        return None

    @classmethod
    def configs(cls, geometry: Geometry, machine: Machine) -> list[tuple[float, Self]]:
        operands, shapes, found = Operands(geometry, machine), tile_shapes(machine.target), []
        penalties = {v: width_penalty(geometry, machine, v) for v in {vectors for _, vectors in shapes}}
        for size in _SIZES:
            is_late = keeps_taps(geometry, machine, size)
            costs = [_Costs(operands, cls(size, *shape), is_late) for shape in shapes]
            costs.sort(key=lambda cost: cost.products * penalties[cost.config.vectors])
            for cost in costs[:_SHAPES_FOR_EACH_SIZE]:
                rows, vectors = cost.config.rows, cost.config.vectors
                found.append((cost.total() * penalties[vectors], cls(size, rows, vectors)))
        return found

    def phases(self, geometry: Geometry, machine: Machine) -> list[Phase]:
        operands, is_late = Operands(geometry, machine), keeps_taps(geometry, machine, self.size)
        blocking = _Costs(operands, self, is_late).best(machine.threads)[1]
        weights = (Taps if is_late else Weights)(geometry, machine, self.size, self.vectors)
        phase = WinogradLoops(operands, weights, blocking).phase()
        return [*operands.x.phases(), *weights.phases(), replace(phase, winograd=self.size)]


class _Costs:
    """In cycles, at the hinted sizes. If it `is_late`, each block transforms the weights."""

    def __init__(self, operands: Operands, config: WinogradConfig, is_late: bool) -> None:
        geometry, machine = operands.geometry, operands.machine
        self.operands, self.config, self.item = operands, config, geometry.x.dtype.size
        self.lanes = lanes_of(machine.target, geometry.x.dtype)
        self.width, self.points = config.vectors * self.lanes, (config.size + TAPS - 1) ** 2
        self.groups, images, self.channels, outputs, *sides = (
            max(points(axes, machine.hints), 1)
            for axes in (
                geometry.groups,
                geometry.batch,
                [geometry.channel],
                geometry.outputs,
                *([axis] for axis in operands.positions),
            )
        )
        self.tiles = images * math.prod(math.ceil(side / config.size) for side in sides)
        pixels = product(map(extent, (*geometry.batch, *operands.positions)))
        self.varies = not isinstance(substitute(pixels, machine.fixed), int)
        self.panels = math.ceil(outputs / self.width)
        self.spans = math.ceil(self.panels / max(round(_SPAN_BYTES / (self.width * self.item)), 1))
        self.span = math.ceil(self.panels / self.spans)
        rows, vectors = config.rows, config.vectors
        weights = self.channels * self.panels * vectors
        self.weight_bytes = (TAPS**2 if is_late else self.points) * weights * self.lanes * self.item
        self.transforms = is_late * _CYCLES_TO_TRANSFORM * self.points * weights
        self.piece = PIECE if is_late else self.channels  # of each tile's inputs, that are in use
        step = max(step_cycles(rows, vectors), _CYCLES_FOR_WEIGHTS * vectors)
        call = step * self.channels + math.ceil(self.channels / self.piece) * rows * vectors + 25
        self.products = math.ceil(self.tiles / rows) * self.points * self.panels * call

    def best(self, threads: int) -> tuple[float, Blocking]:
        """How to cut the work of a group. No sum's order depends on that."""
        rows, size, room = self.config.rows, self.config.size, self.operands.machine.target.l2_bytes
        vectors_in = math.ceil(self.channels / self.lanes)
        inputs = self.tiles * self.points * (3 * vectors_in + 5)
        outputs = self.tiles * (
            self.panels * self.config.vectors * (2 * self.points + 3 * size**2) + 60 * self.spans
        )
        # A call may have far fewer tiles than the hint, and then no two threads should transform one weight.
        least_cuts, options = threads if self.transforms and self.varies else 1, []
        for tiles in range(rows, min(self.tiles, _MOST_TILES) + rows, rows):
            blocks = math.ceil(self.tiles / tiles)
            tile_bytes = self.points * (self.piece + self.span * self.width) * self.item
            streamed = self.weight_bytes * blocks * (self.weight_bytes + tiles * tile_bytes > room)
            # Weights pass through the cache too, so only half of it keeps a block's tiles.
            spilled = max(1 - room / 2 / (tiles * tile_bytes), 0) * tile_bytes * self.tiles * (self.spans + 1)
            traffic = (streamed + spilled) / BYTES_IN_A_CYCLE
            for spans in {math.ceil(self.spans / cuts) for cuts in range(least_cuts, 2 * threads + 1)}:
                cuts = math.ceil(self.spans / spans)
                whole = (
                    overlapped(self.products, traffic) + self.transforms * blocks + inputs * cuts + outputs
                )
                longest = whole * min(tiles / self.tiles, 1) * spans / self.spans
                turns = math.ceil(self.groups * blocks * cuts / threads)
                cycles = self.groups * whole / threads
                if threads > 1 and cycles > TASK_COST:  # the last task keeps the other threads waiting
                    cycles = min(turns * longest, cycles + longest)
                options.append((cycles, Blocking(size, rows, tiles, self.span, spans)))
        return min(options)

    def total(self) -> float:
        geometry, hints = self.operands.geometry, self.operands.machine.hints
        images = sum(points(x.axes, hints) * x.dtype.size for x in (geometry.x, geometry.stage.target))
        weights = self.groups * self.weight_bytes
        if geometry.w.buffer.frozen:
            cycles = overlapped(self.best(1)[0], weights / _COLD_BYTES_IN_A_CYCLE)
        else:
            cycles = self.best(1)[0] + weights / _COLD_BYTES_IN_A_CYCLE + points(geometry.w.axes, hints)
        return cycles + images / BYTES_IN_A_CYCLE + self.operands.x.cycles + _LEAST_GAIN
