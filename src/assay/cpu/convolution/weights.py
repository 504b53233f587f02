"""The gradient of a layer's weights on the register tile: a matrix product whose sum runs over the pixels.

Each pass copies some pixels of both operands into rows. On the image's side a row holds the channels of
several of the layer's taps, so that a first layer's few channels fill the tile too.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from assay.cpu.convolution.algorithm import ConvConfig
from assay.cpu.convolution.table import COUNT, FIRST, pixel_runs
from assay.cpu.convolution.weights_rows import SPARE_ROWS, clear, copy_rows
from assay.cpu.convolution.weights_sum import Ahead, Block, Box, Terms, address, refusal, steps_in
from assay.cpu.cutting import even_share, round_up
from assay.cpu.task import CACHE_LINE, Scope
from assay.cpu.tile import Sums, step_cycles, tile_shapes
from assay.ir.size import Symbol
from assay.kernels.convolution import Geometry
from assay.kernels.expr import Buffer, Element, extent, new_axis, points, step_of
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

_FETCHED_BYTES_IN_A_CYCLE = 16
_UNROLL = 4


@dataclass(frozen=True)
class WeightsConfig(ConvConfig):
    algorithm = "long_sum"
    rows: int
    vectors: int
    turned: bool  # whether the image's channels fill the vectors, in place of the outputs

    def __str__(self) -> str:
        rows = "outputs" if self.turned else "inputs"
        return f"{self.algorithm}, register tile of {self.rows} {rows} by {self.vectors} vectors"

    @classmethod
    def refusal(cls, geometry: Geometry, machine: Machine) -> str | None:
        return refusal(geometry, machine)

    @classmethod
    def configs(cls, geometry: Geometry, machine: Machine) -> list[tuple[float, Self]]:
        terms, found = Terms(geometry, machine), []
        sizes = [
            points(axes, machine.hints) for axes in ((*terms.positions, *geometry.batch), geometry.outputs)
        ]
        for turned in (False, True):
            m, n = sizes[::-1] if turned else sizes
            cycles = {
                (r, v): math.ceil(m / r) * math.ceil(n / (v * terms.lanes)) * _step(r, v)
                for r, v in tile_shapes(machine.target)
            }
            found += [cls(*shape, turned) for shape in sorted(cycles, key=cycles.__getitem__)[:2]]
        return [(_Product(terms, config).cycles, config) for config in found]

    def phases(self, geometry: Geometry, machine: Machine) -> list[Phase]:
        return _Product(Terms(geometry, machine), self).phases()


def _step(rows: int, vectors: int) -> float:
    """The rows of a tile come from the level 2 cache, so one with more vectors asks less of it."""
    return step_cycles(rows, vectors) + 0.25


class _Side:
    """The columns of one operand that a block covers: a box, whose last axis is copied in vectors."""

    def __init__(self, terms: Terms, element: Element, box: Box, tile: int) -> None:
        self.terms, self.element, self.box, self.tile = terms, element, box, tile
        *_, (self.dense, self.width) = box.items()
        self.is_image, across = element is terms.geometry.x, terms.across
        self.channel_step, self.pixel_step = step_of(element, self.dense), step_of(element, terms.along)
        if self.is_image and across:
            self.pixel_step = across.dilation * step_of(element, across.source)
        self.columns = math.prod(box.values())
        self.tiles = math.ceil(self.columns / tile)
        self.blocks = math.prod(math.ceil(terms.length(axis) / size) for axis, size in box.items())
        # With an odd number of cache lines in a row, a column falls into all the sets of the cache.
        line = CACHE_LINE // terms.dtype.size
        used = max(self.tiles * tile, self.columns + -self.width % terms.lanes)
        self.pitch = (math.ceil(used / line) | 1) * line
        is_dense = terms.distance(element, self.dense) <= 1
        moves = math.ceil(self.width / terms.lanes) + 1 if is_dense else self.width * 0.75
        fetched = (self.width * terms.dtype.size + CACHE_LINE / 2) / _FETCHED_BYTES_IN_A_CYCLE
        self.cycles = self.columns // self.width * moves + fetched  # to copy one pixel

    def copier(self, block: Block, depth: int) -> Scope:
        """Sets aside the rows, and gives the function that fills them for one pass."""
        terms, dtype = self.terms, self.terms.dtype
        self.rows = block.builder.add_local(Buffer(dtype, (depth + SPARE_ROWS) * self.pitch))
        scope = block.builder.subroutine("copy", (*block.symbols, FIRST, COUNT))
        outer = {axis: step for axis, step in steps_in(self.box).items() if axis != self.dense}
        with pixel_runs(scope, terms.axes) as (row, count, pixel), block.points(scope, outer) as (at, column):
            to = scope.b.offset(scope.pointer(self.rows), row * self.pitch + column, dtype)
            self._copy_run(scope, at | pixel, count, scope.size(block.sizes[self.dense]), to)
        return scope

    def _copy_run(
        self, scope: Scope, indices: dict[Symbol, Value], count: Value, columns: Value, to: Value
    ) -> None:
        b, terms, dtype, across = scope.b, self.terms, self.terms.dtype, self.terms.across
        steps = scope.size(self.pixel_step), scope.size(self.channel_step)
        if not self.is_image:
            source = address(scope, self.element, indices)
            copy_rows(b, dtype, source, steps, (count, columns), to, self.width, self.pitch)
            return
        source, exists, place = terms.image(scope, indices)
        low, high = b.constant(0), count
        if across:
            gap, ends = across.dilation, (0, scope.size(extent(across.source)))
            low, high = (b.minimum((b.maximum(end - place, 0) + (gap - 1)) // gap, count) for end in ends)
        inside = b.select(exists, high - low, 0)
        source, first = b.offset(source, low * steps[0], dtype), b.offset(to, low * self.pitch, dtype)
        copy_rows(b, dtype, source, steps, (inside, columns), first, self.width, self.pitch)
        with b.loop(0, count - inside) as number:
            row = b.select(number < low, number, number + inside)
            clear(b, dtype, b.offset(to, row * self.pitch, dtype), self.width)

    def clear_gaps(self, block: Block, depth: int) -> None:
        """The tile also multiplies columns that get no copy, where stale subnormals would slow it down."""
        scope, b = block.scope, block.scope.b
        is_short = sum(scope.size(size - block.sizes[axis]) for axis, size in self.box.items())
        first = b.select(b.index(is_short) > 0, 0, self.columns // self.terms.lanes * self.terms.lanes)
        zeros = b.constant(0, self.terms.dtype, self.terms.lanes)
        with b.loop(first, self.tiles * self.tile, self.terms.lanes) as column, b.loop(0, depth) as row:
            b.store(scope.pointer(self.rows), row * self.pitch + column, zeros)

    def ahead(self, block: Block, depth: int, turns: int) -> Ahead:
        """About the part of the operand that the next pass copies."""
        start = block.later(self.element, block.scope.values[FIRST] + depth)
        return Ahead(block, start, ((self.channel_step, self.width), (self.pixel_step, depth)), turns)

    def end(self, block: Block) -> Value:
        """The column after the last that the block needs."""
        last = sum((block.sizes[axis] - 1) * step for axis, step in steps_in(self.box).items())
        return block.scope.size(last + 1)


class _Product:
    def __init__(self, terms: Terms, config: WeightsConfig) -> None:
        self.terms, self.config = terms, config
        geometry, target, size = terms.geometry, terms.machine.target, terms.dtype.size
        width = config.vectors * terms.lanes
        # A panel of vectors stays in the level 1 cache, and the copies and the sums in that of level 2.
        deepest = max(target.l1_bytes * 3 // 16 // (width * size), 64)
        self.widest = round_up(math.isqrt(target.l2_bytes // 2 // size), 48)
        results = points(geometry.stage.axes, terms.machine.hints)
        self.parts = terms.parts(max(results / (self.widest // 2) ** 2, 1))
        parts = terms.typical(self.parts)
        self.length = math.ceil(terms.depth / parts)
        self.depth = even_share(self.length, deepest) if terms.is_fixed else deepest
        images = self._sides(
            geometry.x, terms.positions, geometry.batch, width if config.turned else config.rows
        )
        filters = self._sides(geometry.w, (), geometry.outputs, config.rows if config.turned else width)
        pairs = list(itertools.product(*((filters, images) if config.turned else (images, filters))))
        groups = points(geometry.groups, terms.machine.hints)

        def tasks(a: _Side, b: _Side) -> tuple[int, float]:
            return groups * parts * a.blocks * b.blocks, self._task_cycles(a, b)

        self.left, self.right = min(pairs, key=lambda pair: terms.shared(*tasks(*pair)))
        self.cycles = min(math.prod(tasks(*pair)) for pair in pairs)  # threads have no say in the algorithm

    def _sides(
        self, element: Element, taps: Sequence[Symbol], channels: Sequence[Symbol], tile: int
    ) -> list[_Side]:
        terms = self.terms
        *others, dense = sorted(channels, key=lambda axis: -terms.distance(element, axis)) or [new_axis(1)]
        total = terms.length(dense)
        widths = {
            min(round_up(even_share(total, most), unit), total)
            for most in (self.widest >> halved for halved in range(5))
            for unit in (math.lcm(tile, terms.lanes), terms.lanes)
        }
        return [
            _Side(terms, element, terms.fill([*others, *taps], self.widest // width) | {dense: width}, tile)
            for width in sorted(widths)
        ]

    def _task_cycles(self, left: _Side, right: _Side) -> float:
        config, terms = self.config, self.terms
        tile = _step(config.rows, config.vectors) + (config.rows * config.vectors + 20) / self.depth
        is_in_vectors = self.parts != 1 or terms.distance(terms.geometry.stage.target, right.dense) == 1
        store = 3 / terms.lanes if is_in_vectors else 1.5
        pixel = left.tiles * right.tiles * tile + left.cycles + right.cycles
        return self.length * pixel + left.columns * right.columns * store

    def phases(self) -> list[Phase]:
        left, right, config, dtype = self.left, self.right, self.config, self.terms.dtype
        block = Block(self.terms, left.box | right.box, self.parts)
        scope, b = block.scope, block.scope.b
        sums = block.builder.add_local(Buffer(dtype, left.tiles * left.tile * right.pitch))
        copiers = [side.copier(block, self.depth) for side in (left, right)]
        for side in (left, right):
            side.clear_gaps(block, self.depth)
        with block.passes(self.depth) as adds:
            for copier in copiers:
                scope.call(copier)
            turns = left.tiles * right.tiles * max(self.depth // _UNROLL, 1)
            ahead = [
                side.ahead(block, self.depth, turns) for side in (left, right) if self.length > self.depth
            ]

            def prefetch(k: Value) -> None:
                for part in ahead:
                    part.fetch_some()

            ends = left.end(block), right.end(block)
            with b.loop(0, ends[1], right.tile) as column, b.loop(0, ends[0], left.tile) as row:
                first = b.offset(scope.pointer(left.rows), row, dtype)
                starts = [b.offset(first, below, dtype) for below in range(config.rows)]
                panel = b.offset(scope.pointer(right.rows), column, dtype)
                tile = Sums(b, dtype, config.rows, config.vectors)
                tile.multiply(starts, left.pitch, panel, right.pitch, scope.values[COUNT], _UNROLL, prefetch)
                kept = b.offset(scope.pointer(sums), row * right.pitch + column, dtype)
                with b.when(adds):
                    tile.add(kept, right.pitch)
                tile.store(kept, right.pitch)
        return block.finish(sums, steps_in(left.box, right.pitch) | steps_in(right.box))
