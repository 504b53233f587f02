"""The loops of a Winograd convolution. A task takes a block of tiles through every step, in cache."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from assay.cpu.convolution.dense_copies import DenseAlong
from assay.cpu.convolution.problem import shared_evenly
from assay.cpu.convolution.winograd_taps import Taps
from assay.cpu.convolution.winograd_transforms import (
    LARGEST_RESULT,
    LEAST_SHARE,
    TAPS,
    both_ways,
    interpolated,
    transform_line,
    transforms,
)
from assay.cpu.convolution.winograd_weights import Weights
from assay.cpu.finish import with_product
from assay.cpu.rows import emit_subroutine
from assay.cpu.task import CACHE_LINE, PhaseBuilder
from assay.cpu.tile import DEEPEST_BLOCK, Sums
from assay.ir.dtypes import BOOL, U64
from assay.ir.size import Dim, Symbol, ceil_divide, estimate, product
from assay.kernels.convolution import Geometry
from assay.kernels.expr import Buffer, Element, extent, new_axis, step_of
from assay.kernels.stage import Stage
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

_UNROLL = 4
_MORE_TILES, _ROW, _COLUMN = map(Symbol, ("_more_tiles", "_row", "_column"))
_OUTPUT, _OUTPUTS, _ROWS, _COLUMNS = map(Symbol, ("_output", "_outputs", "_rows", "_columns"))


class Blocking(NamedTuple):
    size: int  # of a tile's side
    rows: int  # of the register tile
    tiles: int  # in a block, which is a multiple of `rows`
    span: int  # the panels whose products are transformed back together
    spans: int  # in a task


class Operands:
    def __init__(self, geometry: Geometry, machine: Machine) -> None:
        self.geometry, self.machine = geometry, machine
        self.positions = tuple(each.position for each in geometry.directions if each.position)
        order = (*geometry.batch, *(each.source for each in geometry.directions), *geometry.groups)
        self.x = DenseAlong(geometry.x, geometry.channel, order, machine)


class WinogradLoops:
    """Scratch memory holds `inputs`[piece, point, tile, channel] and `sums`[point, panel, tile, lane].

    There is one piece of the channels, unless the weights are `Taps`.
    """

    def __init__(self, operands: Operands, weights: Weights | Taps, blocking: Blocking) -> None:
        self.operands, self.weights, self.blocking = operands, weights, blocking
        self.geometry, self.machine = geometry, machine = operands.geometry, operands.machine
        self.dtype, self.lanes, self.width = geometry.x.dtype, weights.lanes, weights.width
        self.builder = PhaseBuilder(machine.target)
        self.scope, self.b = self.builder.main, self.builder.main.b
        self.size, self.side = blocking.size, blocking.size + TAPS - 1
        self.span = blocking.span * self.width
        self.channels, self.outputs = extent(geometry.channel), extent(weights.output)
        sides = (ceil_divide(extent(axis), self.size) for axis in operands.positions)
        self.tiles = (*map(extent, geometry.batch), *sides)
        axes = (*geometry.groups, *geometry.batch, *operands.positions)
        self.corner = {axis: Symbol(f"_corner{level}") for level, axis in enumerate(axes)}
        self.moves: dict[Symbol, Dim] = {axis: symbol.dim for axis, symbol in self.corner.items()}

        def local(count: Dim) -> Buffer:
            return self.builder.add_local(Buffer(self.dtype, count))

        # One more cache line in each step keeps the points out of each other's sets in the cache.
        line = CACHE_LINE // self.dtype.size
        whole = ceil_divide(self.channels, line) * line
        self.tile_step, pieces = (weights.piece, weights.pieces) if isinstance(weights, Taps) else (whole, 1)
        self.input_step = blocking.tiles * self.tile_step + line
        self.sum_step = blocking.tiles * self.span + line
        self.piece_step = self.side**2 * self.input_step
        self.inputs, self.sums = local(pieces * self.piece_step), local(self.side**2 * self.sum_step)
        self.zeros, self.results = local(self.tile_step), local(self.size**2 * self.span)

    def phase(self) -> Phase:
        b, scope, size, blocking = self.b, self.scope, self.scope.size, self.blocking
        groups, tiles = tuple(map(extent, self.geometry.groups)), product(self.tiles)
        # A task has one whole block. The check chooses less, and so meets several tasks at a small size.
        rows, own_outputs = blocking.rows, blocking.spans * self.span
        cuts = product(groups), ceil_divide(self.outputs, own_outputs)
        others = estimate(product(cuts), self.machine.hints)
        share = shared_evenly(ceil_divide(tiles, rows), blocking.tiles // rows, self.machine, others)
        choices = {_MORE_TILES: (share - 1) * rows} if blocking.tiles > rows else {}
        own_tiles = rows + sum(more.dim for more in choices)
        grid = *cuts, (tiles + own_tiles - 1) // own_tiles
        group, cut, block = scope.unflatten(self.builder.task, grid)
        scope.values.update(zip(self.corner.values(), scope.unflatten(group, groups), strict=False))
        with b.loop(0, size(self.tile_step), self.lanes) as channel:
            b.store(scope.pointer(self.zeros), channel, b.constant(0, self.dtype, self.lanes))
        stop = b.minimum((block + 1) * size(own_tiles), size(tiles))
        outputs = cut * own_outputs, b.minimum((cut + 1) * own_outputs, size(self.outputs))
        with b.loop(block * size(own_tiles), stop, blocking.tiles) as first:
            self.block(group, first, b.minimum(stop - first, blocking.tiles), *outputs)
        return self.builder.finish(product(grid), choices)

    def block(self, group: Value, first: Value, count: Value, start: Value, stop: Value) -> None:
        """`count` tiles from the `first` on, for the outputs from `start` to `stop`."""
        b, size, rows = self.b, self.scope.size, self.blocking.rows
        with b.loop(0, (count + (rows - 1)) // rows * rows) as tile:
            self.locate(first + b.minimum(tile, count - 1))  # the last one fills up the register tile
            for inputs, *piece in self.pieces():
                self.transform_inputs(b.offset(inputs, tile * size(self.tile_step), self.dtype), *piece)
        with b.loop(start, stop, self.span) as output:
            outputs = b.minimum(stop - output, self.span)
            place = group * size(self.weights.group_step) + output * size(self.weights.output_step)
            weights = b.offset(self.scope.operand(self.weights.argument), place, self.dtype)
            (self.multiply_taps if isinstance(self.weights, Taps) else self.multiply)(weights, count, outputs)
            with b.loop(0, count) as tile:
                self.locate(first + tile)
                self.scope.values |= {_OUTPUT: output, _OUTPUTS: outputs}
                self.mend(self.transform_sums(tile, outputs), weights, outputs)
                self.finish()

    def pieces(self) -> Iterator[tuple[Value, Value, Value]]:
        """Opens a loop over the pieces: where each one's inputs lie, its first channel and its length."""
        b, channels, weights = self.b, self.scope.size(self.channels), self.weights
        if not isinstance(weights, Taps):
            yield self.scope.pointer(self.inputs), b.constant(0), channels
            return
        with b.loop(0, weights.pieces) as number:
            first, is_even = number * weights.piece, weights.channels % weights.piece == 0
            depth = b.constant(weights.piece) if is_even else b.minimum(channels - first, weights.piece)
            yield self.at(self.inputs, number * self.scope.size(self.piece_step)), first, depth

    def at(self, buffer: Buffer, position: Value) -> Value:
        return self.b.offset(self.scope.pointer(buffer), position, self.dtype)

    def locate(self, tile: Value) -> None:
        """Gives values to the symbols for a tile's image, its first row and column, and its shape."""
        *image, row, column = self.scope.unflatten(tile, self.tiles)
        symbols = list(self.corner.values())[len(self.geometry.groups) :]
        self.scope.values.update(zip(symbols, (*image, row * self.size, column * self.size), strict=True))
        for count, axis in zip((_ROWS, _COLUMNS), self.operands.positions, strict=True):
            self.scope.values[count] = self.b.minimum(
                self.scope.size(extent(axis) - self.moves[axis]), self.size
            )

    def transform_inputs(self, tile: Value, channel: Value, depth: Value) -> None:
        """Down each column from the image, and then along each row in place."""
        b, size, x, dtype, side = self.b, self.scope.size, self.operands.x, self.dtype, self.side
        (down, across), (row, column) = self.geometry.directions, self.operands.positions
        top, left = size(self.moves[row] - down.before), size(self.moves[column] - across.before)
        image, zeros = (
            b.offset(x.start(self.scope, self.moves), channel, dtype),
            self.scope.pointer(self.zeros),
        )
        step, matrix = size(self.input_step), transforms(self.size).inputs
        with b.loop(0, side) as j:
            first = b.offset(image, (left + j) * size(step_of(x.element, across.source)), dtype)
            # Comparing without signs finds negative positions too.
            is_inside = (left + j).to(U64) < size(extent(across.source)).to(U64)
            height, sources = b.select(is_inside, size(extent(down.source)), 0).to(U64), []
            for i in range(side):
                pixel = b.offset(first, (top + i) * size(step_of(x.element, down.source)), dtype)
                sources.append(b.select((top + i).to(U64) < height, pixel, zeros))
            targets = [b.offset(tile, (j + i * side) * step, dtype) for i in range(side)]
            transform_line(b, dtype, matrix, sources, targets, depth)
        with b.loop(0, side) as number:
            line = [b.offset(tile, (number * side + j) * step, dtype) for j in range(side)]
            transform_line(b, dtype, matrix, line, line, depth)

    def multiply(self, weights: Value, count: Value, outputs: Value) -> None:
        """For each point, the block's inputs times some panels. Meanwhile the next panel is prefetched."""
        b, size, dtype, width, rows = self.b, self.scope.size, self.dtype, self.width, self.blocking.rows
        assert isinstance(self.weights, Weights)
        channels, point_step = size(self.channels), size(self.weights.point_step)
        # The register tiles of a panel share the fetching of the next, and none may skip a cache line.
        tiles, fetch = b.maximum((count + (rows - 1)) // rows, 1), b.variable(weights)
        lines = math.ceil(_UNROLL * width * dtype.size / CACHE_LINE / (self.blocking.tiles // rows))
        pace = (tiles * lines + (_UNROLL * width - 1)) // (tiles * lines)

        def prefetch(_: Value) -> None:
            for _line in range(lines):
                b.prefetch(fetch.get(), 2)
                fetch.set(b.offset(fetch.get(), pace, dtype))

        with b.loop(0, self.side**2) as point, b.loop(0, outputs, width) as column:
            further = b.select(point < self.side**2 - 1, (point + 1) * point_step, outputs * channels)
            panel = point * point_step + column * channels
            later = b.select(column + width < outputs, panel + width * channels, further)
            sums = self.at(self.sums, point * self.sum_step + column * self.blocking.tiles)
            # An empty sum still takes one pass, which writes the zeros.
            with b.loop(0, b.maximum(channels, 1), DEEPEST_BLOCK) as k:
                depth = b.minimum(channels - k, DEEPEST_BLOCK)
                inputs = self.at(self.inputs, point * size(self.input_step) + k)
                right = b.offset(weights, panel + k * width, dtype)
                fetch.set(b.offset(weights, later + k * width, dtype))
                self.add_products(inputs, (right, width), sums, count, (k, depth), prefetch)

    def multiply_taps(self, weights: Value, count: Value, outputs: Value) -> None:
        """Likewise for weights that are transformed here, for a piece of a panel and a row of points."""
        b, size, dtype, width, taps = self.b, self.scope.size, self.dtype, self.width, self.weights
        assert isinstance(taps, Taps)
        row_of_points = self.scope.pointer(
            self.builder.add_local(Buffer(dtype, taps.piece * self.side * width))
        )
        # The products of a piece share the fetching of the next.
        turns = self.side**2 * (taps.piece // _UNROLL) * (self.blocking.tiles // self.blocking.rows)
        pace, fetch = math.ceil(taps.piece * taps.channel_step * dtype.size / turns), b.variable(weights)

        def prefetch(_: Value) -> None:
            for byte in range(0, pace, CACHE_LINE):
                b.prefetch(b.offset(fetch.get(), byte), 2)
            fetch.set(b.offset(fetch.get(), pace))

        for inputs, k, depth in self.pieces():
            is_last = k + depth >= taps.channels
            further = b.select(is_last, outputs * taps.output_step, (k + depth) * taps.channel_step)
            with b.loop(0, outputs, width) as column:
                panel = column * taps.output_step + k * taps.channel_step
                later = b.select(column + width < outputs, panel + width * taps.output_step, further)
                fetch.set(b.offset(weights, later, dtype))
                with b.loop(0, self.side) as i:
                    taps.transform(b, b.offset(weights, panel, dtype), i, depth, row_of_points)
                    with b.loop(0, self.side) as j:
                        point = i * self.side + j
                        left = b.offset(inputs, point * size(self.input_step), dtype)
                        right = b.offset(row_of_points, j * width, dtype)
                        sums = self.at(self.sums, point * self.sum_step + column * self.blocking.tiles)
                        self.add_products(left, (right, self.side * width), sums, count, (k, depth), prefetch)

    def add_products(
        self,
        inputs: Value,
        right: tuple[Value, int],
        sums: Value,
        count: Value,
        part: tuple[Value, Value],
        each_turn: Callable[[Value], None],
    ) -> None:
        """For one point and one panel. `right` has a step; `part` is a first channel and a count."""
        b, dtype, width, rows, (k, depth) = self.b, self.dtype, self.width, self.blocking.rows, part
        with b.loop(0, count, rows) as row:
            first = b.offset(inputs, row * self.scope.size(self.tile_step), dtype)
            starts = [
                b.offset(first, self.scope.size(below * self.tile_step), dtype) for below in range(rows)
            ]
            totals, result = Sums(b, dtype, rows, self.weights.vectors), b.offset(sums, row * width, dtype)
            totals.multiply(starts, 1, *right, depth, _UNROLL, each_turn)
            with b.when(k > 0):
                totals.add(result, width)
            totals.store(result, width)

    def transform_sums(self, tile: Value, outputs: Value) -> Value:
        """Fills `results`, and gives the sum of their sizes in each lane."""
        b, dtype, lanes, side = self.b, self.dtype, self.lanes, self.side
        sizes = b.variable(b.constant(0, dtype, lanes))
        with b.loop(0, outputs, self.width) as column, b.loop(0, self.width, lanes) as lane:
            first = self.at(self.sums, tile * self.width + column * self.blocking.tiles + lane)
            sums = (
                [b.load(first, (i * side + j) * self.sum_step, dtype, lanes) for j in range(side)]
                for i in range(side)
            )
            results, total = self.at(self.results, column + lane), b.constant(0, dtype, lanes)
            for i, row in enumerate(both_ways(interpolated, self.weights.outputs, sums)):
                for j, value in enumerate(row):
                    b.store(results, (i * self.size + j) * self.span, value)
                    total += abs(value)
            sizes.set(sizes.get() + total)
        return sizes.get()

    def mend(self, sizes: Value, weights: Value, outputs: Value) -> None:
        """Computes directly each pixel that the rest of its tile may have spoilt."""
        b, values, contraction = self.b, self.scope.values, self.geometry.stage.contraction
        assert contraction is not None
        is_too_large, is_used = b.any(~(sizes < LARGEST_RESULT)), b.any(sizes > 0)
        # Near the subnormal numbers, the transforms lose digits that a direct sum keeps.
        floor = float(np.finfo(self.dtype.numpy).smallest_normal) / LEAST_SHARE
        least = b.fma(sizes, LEAST_SHARE / self.size**2, floor)
        with b.loop(0, values[_ROWS]) as i, b.loop(0, values[_COLUMNS]) as j:
            results, own = (
                self.at(self.results, (i * self.size + j) * self.span),
                b.variable(b.constant(0, self.dtype, self.lanes)),
            )
            with b.loop(0, outputs, self.width) as column:
                parts = (
                    b.load(results, column + lane, self.dtype, self.lanes)
                    for lane in range(0, self.width, self.lanes)
                )
                own.set(functools.reduce(operator.add, map(abs, parts)) + own.get())
            with b.when(is_too_large | (is_used & ~b.any(own.get() > least)), rare=True):
                if isinstance(self.weights, Taps):  # the program keeps no other copy of them
                    self.sum_directly(self.weights, weights, (i, j), results, outputs)
                else:
                    self.call(
                        lambda to: Stage((), to, contraction), _ROW.dim, _COLUMN.dim, {_ROW: i, _COLUMN: j}
                    )

    def sum_directly(
        self, taps: Taps, weights: Value, pixel: tuple[Value, Value], results: Value, outputs: Value
    ) -> None:
        b, size, x, dtype = self.b, self.scope.size, self.operands.x, self.dtype
        with b.loop(0, outputs, self.width) as column:
            for _, k, depth in self.pieces():
                totals, result = Sums(b, dtype, 1, taps.vectors), b.offset(results, column, dtype)
                with b.loop(0, TAPS**2) as tap:
                    source, exists = (
                        b.offset(x.start(self.scope, self.moves), k, dtype),
                        b.constant(True, BOOL),
                    )
                    steps = self.scope.unflatten(tap, (TAPS, TAPS))
                    for way, axis, at, step in zip(
                        self.geometry.directions, self.operands.positions, pixel, steps, strict=True
                    ):
                        read = size(self.moves[axis] - way.before) + at + step
                        exists &= read.to(U64) < size(extent(way.source)).to(U64)
                        source = b.offset(source, read * size(step_of(x.element, way.source)), dtype)
                    place = column * taps.output_step + k * taps.channel_step + tap * self.width
                    with b.when(exists):
                        right = b.offset(weights, place, dtype)
                        totals.multiply([source], 1, right, taps.channel_step, depth, 1, lambda _: None)
                with b.when(k > 0):
                    totals.add(result, 0)
                totals.store(result, 0)

    def finish(self) -> None:
        i, j = new_axis(_ROWS.dim), new_axis(_COLUMNS.dim)
        self.call(
            lambda result: replace(with_product(self.geometry.stage, result), axes=(i, j)), i.dim, j.dim, {}
        )

    def call(self, make: Callable[[Element], Stage], i: Dim, j: Dim, values: dict[Symbol, Value]) -> None:
        """Runs the stage that is made from the tile's result at (i, j), for each output of the span."""
        is_whole = isinstance(self.outputs, int) and self.outputs % self.span == 0
        k, (down, across) = new_axis(self.span if is_whole else _OUTPUTS.dim), self.operands.positions
        moves = {
            down: self.moves[down] + i,
            across: self.moves[across] + j,
            self.weights.output: _OUTPUT.dim + k.dim,
        }
        stage = make(Element(self.results, (i * self.size + j) * self.span + k.dim))
        stage = replace(stage.with_axes(self.moves | moves, {}), axes=(*stage.axes, k))
        hints = {**self.machine.hints, _ROWS: self.size, _COLUMNS: self.size, _OUTPUTS: self.span}
        symbols, machine = (*self.scope.values, *values), replace(self.machine, hints=hints)
        self.scope.call(emit_subroutine(self.builder, stage, symbols, machine, 4), values)
