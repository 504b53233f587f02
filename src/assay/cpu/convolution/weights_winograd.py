"""The gradient of 3x3 filters by Winograd's algorithm: the adjoint of F(m x m, 3 x 3) in the weights.

Tiles of the image and of the result's gradient are both transformed. At each point of a tile their products
are summed over the tiles, as a matrix product, and a task transforms its sums back once, at the end.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from assay.cpu.convolution.algorithm import ConvConfig
from assay.cpu.convolution.cycles import tile_step_cycles
from assay.cpu.convolution.dense_copies import DenseAlong
from assay.cpu.convolution.table import COUNT, FIRST
from assay.cpu.convolution.weights_sum import Block, Terms, steps_in
from assay.cpu.convolution.winograd_transforms import (
    LARGEST_RESULT,
    LEAST_SHARE,
    TAPS,
    Matrix,
    both_ways,
    interpolated,
    transform_line,
    transforms,
)
from assay.cpu.cutting import even_share, round_up
from assay.cpu.task import CACHE_LINE, Scope
from assay.cpu.tile import Sums, tile_shapes
from assay.ir.dtypes import U64
from assay.ir.size import ceil_divide, product
from assay.kernels.convolution import Geometry
from assay.kernels.expr import Buffer, extent
from assay.loops.builder import Variable
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

_SIZES = 2, 4
_UNROLL = 4
_FEWEST_TILES, _MOST_TILES = 16, 64  # in a pass; with fewer, the sums would come and go all the time
_TILES_IN_A_PART = 64  # so that its way back costs little
_MANY_PARTS = 32
_CYCLES_TO_TRANSFORM = 3  # for each vector that comes out
_LEAST_GAIN = 200_000  # cycles; less is not worth the larger error and the longer compile


@dataclass(frozen=True)
class WinogradWeightsConfig(ConvConfig):
    algorithm = "winograd"
    size: int
    rows: int
    vectors: int

    def __str__(self) -> str:
        return f"winograd F(3x3, {self.size}x{self.size}), {self.rows} inputs by {self.vectors} vectors"

    @classmethod
    def refusal(cls, geometry: Geometry, machine: Machine) -> str | None:
        forms = [
            (way.position and way.position.extent, way.stride, way.dilation) for way in geometry.directions
        ]
        if forms != [(TAPS, 1, 1)] * 2 or not geometry.is_weight_gradient(machine.hints):
            return "it is not the gradient of 3x3 filters with a stride and a dilation of 1"
        if not geometry.x.dtype.is_float or geometry.groups:
            return "it needs floats in one group"
        if len(geometry.batch) != 1 or len(geometry.outputs) != 1:
            return "the layer has only one input or output channel"
        return None

    @classmethod
    def configs(cls, geometry: Geometry, machine: Machine) -> list[tuple[float, Self]]:
        terms = Terms(geometry, machine)
        m, n = terms.length(*geometry.batch), terms.length(*geometry.outputs) / terms.lanes
        shape = min(
            tile_shapes(machine.target),
            key=lambda s: math.ceil(m / s[0]) * math.ceil(n / s[1]) * tile_step_cycles(*s),
        )
        configs = (cls(size, *shape) for size in _SIZES)
        return [(_Plan(terms, config).cycles + _LEAST_GAIN, config) for config in configs]

    def phases(self, geometry: Geometry, machine: Machine) -> list[Phase]:
        return _Loops(_Plan(Terms(geometry, machine), self)).phases()


class _Plan:
    """A task has a part of the tiles, for a block of `inputs` by `outputs`. A pass takes `depth` tiles."""

    def __init__(self, terms: Terms, config: WinogradWeightsConfig) -> None:
        self.terms, self.config, geometry = terms, config, terms.geometry
        self.side, self.width = config.size + TAPS - 1, config.vectors * terms.lanes
        sides = (ceil_divide(extent(way.tap), config.size) for way in geometry.directions)
        self.tiles = extent(geometry.channel), *sides
        order = geometry.channel, *(axis for way in geometry.directions for axis in (way.source, way.tap))
        self.x = DenseAlong(geometry.x, geometry.batch[0], order, terms.machine)
        self.g = DenseAlong(geometry.w, geometry.outputs[0], order, terms.machine)
        count, m, n = (
            terms.typical(product(self.tiles)),
            *map(terms.length, geometry.batch + geometry.outputs),
        )
        # For each point, the sums and a pass's tiles together have about the size of the level 2 cache.
        room = terms.machine.target.l2_bytes // (self.side**2 * terms.dtype.size)
        widest = max(math.isqrt(room * 4 // 3), self.width)
        self.inputs = min(round_up(even_share(m, widest), math.lcm(config.rows, terms.lanes)), m)
        self.outputs = min(round_up(even_share(n, widest), self.width), n)
        blocks = math.ceil(m / self.inputs) * math.ceil(n / self.outputs)
        self.parts = terms.parts(max(blocks, _MANY_PARTS * _TILES_IN_A_PART / count))
        parts = terms.typical(self.parts)
        most = min(max(room // 2 // (self.inputs + self.outputs), _FEWEST_TILES), _MOST_TILES)
        self.depth = round_up(even_share(math.ceil(count / parts), most), _UNROLL)

        registers = math.ceil(self.inputs / config.rows) * math.ceil(self.outputs / self.width)
        step = (
            tile_step_cycles(config.rows, config.vectors) + (config.rows * config.vectors + 20) / self.depth
        )
        vectors = math.ceil(self.inputs / terms.lanes) + math.ceil(self.outputs / terms.lanes)
        tile = self.side**2 * (registers * step + (vectors + 2) * _CYCLES_TO_TRANSFORM)
        back = registers * config.rows * config.vectors * (self.side**2 + TAPS**2) * _CYCLES_TO_TRANSFORM
        self.cycles = blocks * (count * tile + parts * back) + self.x.cycles + self.g.cycles


class _Side:
    """One operand's transformed tiles, as [point, tile, channel] in scratch memory."""

    def __init__(self, plan: _Plan, block: Block, operand: DenseAlong, tile: int) -> None:
        self.plan, self.block, self.operand, self.channel = plan, block, operand, operand.axes[-1]
        terms, matrices = plan.terms, transforms(plan.config.size)
        ways, is_image = terms.geometry.directions, operand is plan.x
        self.matrix = matrices.inputs if is_image else _transposed(matrices.outputs)
        self.axes = [way.source if is_image else way.tap for way in ways]
        self.before = [way.before if is_image else 0 for way in ways]
        self.pitch = round_up(round_up(block.box[self.channel], tile), terms.lanes)
        # With an odd number of cache lines in a step, the points fall into different sets of the cache.
        line = CACHE_LINE // terms.dtype.size
        self.point_step = (math.ceil(plan.depth * self.pitch / line) | 1) * line
        self.tiles = block.builder.add_local(Buffer(terms.dtype, plan.side**2 * self.point_step))
        self.zeros = block.builder.add_local(Buffer(terms.dtype, self.pitch))

    def clear(self) -> None:
        """The register tile also multiplies channels that don't exist."""
        scope, b, terms = self.block.scope, self.block.scope.b, self.plan.terms
        is_short = scope.size(self.block.sizes[self.channel]) < self.pitch
        ends = b.index(self.pitch), b.select(is_short, self.plan.side**2 * self.point_step, 0)
        for buffer, end in zip((self.zeros, self.tiles), ends, strict=True):
            with b.loop(0, end, terms.lanes) as at:
                b.store(scope.pointer(buffer), at, b.constant(0, terms.dtype, terms.lanes))

    def pixel(self, scope: Scope, image: Value, place: Sequence[Value]) -> Value:
        """The address of the block's first channel, or that of zeros."""
        b, corner = scope.b, scope.values[self.block.corner[self.channel]]
        at = {
            axis: i - scope.size(before)
            for axis, i, before in zip(self.axes, place, self.before, strict=True)
        }
        # Comparing without signs finds negative positions too.
        down, across = (i.to(U64) < scope.size(extent(axis)).to(U64) for axis, i in at.items())
        indices = at | {self.plan.terms.geometry.channel: image, self.channel: corner}
        element = self.operand.element
        found = b.offset(
            scope.operand(self.operand.argument), scope.size(element.offset, indices), element.dtype
        )
        return b.select(down & across, found, scope.pointer(self.zeros))

    def transformer(self) -> Scope:
        """The function that fills the tiles of a pass: down each column, and then along each row in place."""
        plan, scope = (
            self.plan,
            self.block.builder.subroutine("transform", (*self.block.symbols, FIRST, COUNT)),
        )
        b, dtype, side, reach = scope.b, plan.terms.dtype, plan.side, len(self.matrix[0])
        channels = scope.size(self.block.sizes[self.channel])
        with _each_tile(plan, scope) as (number, image, top, left):
            tile = b.offset(scope.pointer(self.tiles), number * self.pitch, dtype)
            with b.loop(0, reach) as j:
                sources = [self.pixel(scope, image, (top + i, left + j)) for i in range(reach)]
                targets = [b.offset(tile, (j + i * side) * self.point_step, dtype) for i in range(side)]
                transform_line(b, dtype, self.matrix, sources, targets, channels)
            with b.loop(0, side) as row:
                line = [b.offset(tile, (row * side + j) * self.point_step, dtype) for j in range(side)]
                transform_line(b, dtype, self.matrix, line[:reach], line, channels)
        return scope


@contextmanager
def _each_tile(plan: _Plan, scope: Scope) -> Iterator[tuple[Value, Value, Value, Value]]:
    """A loop over a pass. Gives each tile's number in it, its image, and its first row and column."""
    with scope.b.loop(0, scope.values[COUNT]) as number:
        image, row, column = scope.unflatten(scope.values[FIRST] + number, plan.tiles)
        yield number, image, row * plan.config.size, column * plan.config.size


def _transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


class _Loops:
    """Scratch memory holds `sums`[point, panel, input, lane] and `results`[row, column, input, output]."""

    def __init__(self, plan: _Plan) -> None:
        self.plan, terms, geometry = plan, plan.terms, plan.terms.geometry
        self.dtype, self.lanes = terms.dtype, terms.lanes
        (inputs,), (outputs,) = geometry.batch, geometry.outputs
        box = dict.fromkeys(terms.positions, TAPS) | {inputs: plan.inputs, outputs: plan.outputs}
        self.block = block = Block(terms, box, plan.parts)
        self.scope, self.b = block.scope, block.scope.b
        self.x = _Side(plan, block, plan.x, plan.config.rows)
        self.g = _Side(plan, block, plan.g, plan.width)
        self.inputs, self.outputs = (self.scope.size(block.sizes[axis]) for axis in (inputs, outputs))
        self.steps = steps_in(box | {outputs: self.g.pitch})
        self.panel_step = round_up(plan.inputs, plan.config.rows) * plan.width
        self.point_step = self.g.pitch // plan.width * self.panel_step + CACHE_LINE // self.dtype.size
        self.sums = block.builder.add_local(Buffer(self.dtype, plan.side**2 * self.point_step))
        self.results = block.builder.add_local(Buffer(self.dtype, TAPS**2 * plan.inputs * self.g.pitch))

    def at(self, buffer: Buffer, position: Value) -> Value:
        return self.b.offset(self.scope.pointer(buffer), position, self.dtype)

    def passes(self) -> AbstractContextManager[Value]:
        return self.block.passes(self.plan.depth, product(self.plan.tiles))

    def phases(self) -> list[Phase]:
        transformers = [side.transformer() for side in (self.x, self.g)]
        self.x.clear()
        self.g.clear()
        with self.passes() as adds:
            for transformer in transformers:
                self.scope.call(transformer)
            self.multiply(adds)
        with self.b.loop(0, self.inputs) as channel, self.b.when(self.transform_sums(channel), rare=True):
            self.sum_directly(channel)
        first, *others = self.block.finish(self.results, self.steps)
        return [
            *self.plan.x.phases(),
            *self.plan.g.phases(),
            replace(first, winograd=self.plan.config.size),
            *others,
        ]

    def multiply(self, adds: Value) -> None:
        b, plan, config, x, g = self.b, self.plan, self.plan.config, self.x, self.g
        with (
            b.loop(0, plan.side**2) as point,
            b.loop(0, self.outputs, plan.width) as column,
            b.loop(0, self.inputs, config.rows) as row,
        ):
            first = self.at(x.tiles, point * x.point_step + row)
            starts = [b.offset(first, below, self.dtype) for below in range(config.rows)]
            panel = self.at(g.tiles, point * g.point_step + column)
            tile = Sums(b, self.dtype, config.rows, config.vectors)
            tile.multiply(starts, x.pitch, panel, g.pitch, self.scope.values[COUNT], _UNROLL, lambda _: None)
            kept = self.kept(point, row, column)
            with b.when(adds):
                tile.add(kept, plan.width)
            tile.store(kept, plan.width)

    def kept(self, point: Value, row: Value, column: Value) -> Value:
        width = self.plan.width
        return self.at(self.sums, point * self.point_step + column // width * self.panel_step + row * width)

    def transform_sums(self, channel: Value) -> Value:
        """For one input. Tells whether the results may be spoilt, by a NaN, an outlier or cancellation."""
        b, plan, dtype, lanes, side = self.b, self.plan, self.dtype, self.lanes, self.plan.side
        before, after = (b.variable(b.constant(0, dtype, lanes)) for _ in range(2))

        def noted(total: Variable, value: Value) -> Value:
            total.set(total.get() + abs(value))
            return value

        with b.loop(0, self.outputs, plan.width) as column, b.loop(0, plan.width, lanes) as lane:
            first = b.offset(self.kept(b.constant(0), channel, column), lane, dtype)
            sums = (
                [
                    noted(before, b.load(first, (i * side + j) * self.point_step, dtype, lanes))
                    for j in range(side)
                ]
                for i in range(side)
            )
            rows = both_ways(interpolated, _transposed(transforms(plan.config.size).weights), sums)
            for tap, value in enumerate(value for row in rows for value in row):
                b.store(self.result(b.constant(tap), channel), column + lane, noted(after, value))
        floor = float(np.finfo(dtype.numpy).smallest_normal) / LEAST_SHARE
        least = b.fma(before.get(), LEAST_SHARE * TAPS**2 / side**2, floor)
        has_cancelled = b.any(before.get() > 0) & ~b.any(after.get() > least)
        return b.any(~(before.get() < LARGEST_RESULT)) | has_cancelled

    def result(self, tap: Value, channel: Value) -> Value:
        return self.at(self.results, (tap * self.plan.inputs + channel) * self.g.pitch)

    def sum_directly(self, channel: Value) -> None:
        b, scope, dtype, size = self.b, self.scope, self.dtype, self.plan.config.size
        heights = [scope.size(extent(axis)) for axis in self.g.axes]
        with b.loop(0, TAPS**2) as tap, b.loop(0, self.outputs, self.lanes) as column:
            down, across = scope.unflatten(tap, (TAPS, TAPS))
            mask = b.first_lanes(b.minimum(self.outputs - column, self.lanes), self.lanes)
            total = b.variable(b.constant(0, dtype, self.lanes))
            with self.passes():
                part = b.variable(b.constant(0, dtype, self.lanes))
                with (
                    _each_tile(self.plan, scope) as (_, image, top, left),
                    b.loop(top, b.minimum(top + size, heights[0])) as i,
                    b.loop(left, b.minimum(left + size, heights[1])) as j,
                ):
                    factor = b.load(self.x.pixel(scope, image, (i + down, j + across)), channel, dtype)
                    terms = b.load(self.g.pixel(scope, image, (i, j)), column, dtype, self.lanes, mask)
                    part.set(b.fma(factor, terms, part.get()))
                total.set(total.get() + part.get())
            b.store(self.result(tap, channel), column, total.get())
