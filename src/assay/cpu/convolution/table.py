"""Finds the segments of each pixel's window, so that the image needs no padded copy."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from contextlib import contextmanager

from assay.cpu.convolution.problem import Problem
from assay.cpu.task import PhaseBuilder, Scope
from assay.ir.dtypes import BOOL, I64, U64
from assay.ir.size import Dim, Symbol, dot, never_negative, substitute
from assay.kernels.convolution import Direction
from assay.kernels.expr import Buffer, extent
from assay.loops.code import ADDRESS, Value

# The pixels of a block; the segments of a pass, and the part of their runs that it covers.
FIRST, COUNT, SEGMENT, SEGMENTS, OFFSET = map(
    Symbol, ("_first", "_count", "_segment", "_segments", "_offset")
)


def sign_of(step: Dim) -> int | None:
    return 1 if never_negative(step) else -1 if never_negative(-step) else None


@contextmanager
def pixel_runs(scope: Scope, axes: tuple[Symbol, ...]) -> Iterator[tuple[Value, Value, dict[Symbol, Value]]]:
    """A loop over a block's stretches along the last axis: each one's place, length and first indices."""
    b, shape = scope.b, tuple(map(extent, axes))
    done = b.variable(0)
    with b.repeat():
        place = done.get()
        b.break_if(place >= scope.values[COUNT])
        indices = scope.unflatten(scope.values[FIRST] + place, shape)
        count = b.minimum(scope.size(shape[-1]) - indices[-1], scope.values[COUNT] - place)
        yield place, count, dict(zip(axes, indices, strict=True))
        done.set(place + count)


class Table:
    """For each segment of a pass, a line with its address in the window of each of a block's `rows` pixels.

    Segments in the padding point to zeros. One that is partly in it is copied. Another line has the pixels'
    numbers. Past the block's last pixel, up to a multiple of `tile_rows`, that pixel is repeated.
    """

    def __init__(self, builder: PhaseBuilder, problem: Problem, rows: int, tile_rows: int) -> None:
        self.problem, self.tile_rows = problem, tile_rows
        self.lanes = builder.target.vector_bytes // I64.size
        self.line = rows + self.lanes  # whole vectors are written
        self.addresses = builder.add_local(Buffer(I64, self.line * problem.together))
        self.numbers = builder.add_local(Buffer(I64, self.line))
        self.sign = sign_of(problem.step) or 0
        self.span = (problem.piece - 1) * problem.step * self.sign + 1
        self.padded = [way for way in problem.geometry.directions if not way.stays_inside]
        self.zeros = builder.add_local(Buffer(problem.dtype, self.span if self.padded else 0))
        patches = problem.is_joined and not problem.geometry.directions[-1].stays_inside
        count = rows * problem.together * self.span if patches else 0
        self.patches = builder.add_local(Buffer(problem.dtype, count))
        symbols = (*problem.group_symbols, FIRST, COUNT, SEGMENT, SEGMENTS, OFFSET)
        self.fill = builder.subroutine("table", symbols)
        self.b = self.fill.b
        self._fill()

    def _start(self, scope: Scope, room: Value) -> Value:
        """Where a run starts that fills the `span` from `room` on."""
        return scope.b.offset(room, scope.size(self.span - 1 if self.sign < 0 else 0), self.problem.dtype)

    def clear(self, scope: Scope) -> None:
        """Once for each task."""
        b, problem = scope.b, self.problem
        zeros = self._start(scope, scope.pointer(self.zeros))
        with b.loop(0, b.minimum(scope.size(problem.run), problem.piece) if self.padded else 0) as k:
            b.store(zeros, k * scope.size(problem.step), b.constant(0, problem.dtype))

    def starts(self, scope: Scope, segment: Value, row: Value, count: int) -> list[Value]:
        line = scope.b.offset(scope.pointer(self.addresses), segment * self.line + row, I64)
        return [scope.b.load(line, below, ADDRESS) for below in range(count)]

    def _fill(self) -> None:
        scope, b, problem = self.fill, self.b, self.problem
        zeros = self._start(scope, scope.pointer(self.zeros)).to(I64)
        self.free = b.variable(scope.pointer(self.patches))
        with pixel_runs(scope, problem.pixels) as (place, count, pixel):
            if problem.pixel_strides:
                number = scope.size(dot((axis.dim for axis in problem.pixels), problem.pixel_strides), pixel)
                with b.loop(0, count, self.lanes) as at:
                    b.store(scope.pointer(self.numbers), place + at, self._ramp(number + at, b.constant(1)))
            with b.loop(0, scope.values[SEGMENTS]) as segment:
                shape = tuple(map(extent, problem.segment_taps))
                taps = scope.unflatten(scope.values[SEGMENT] + segment, shape)
                indices = dict.fromkeys(problem.taps, b.constant(0)) | pixel
                indices.update(zip(problem.segment_taps, taps, strict=True))
                line = b.offset(scope.pointer(self.addresses), segment * self.line + place, I64)
                self._fill_line(line, count, indices, zeros)
        count = scope.values[COUNT]
        stop = (count + (self.tile_rows - 1)) // self.tile_rows * self.tile_rows
        with b.loop(count, stop) as row:
            b.store(scope.pointer(self.numbers), row, b.load(scope.pointer(self.numbers), count - 1, I64))
            with b.loop(0, scope.values[SEGMENTS]) as segment:
                line = b.offset(scope.pointer(self.addresses), segment * self.line, I64)
                b.store(line, row, b.load(line, count - 1, I64))

    def _ramp(self, first: Value, step: Value) -> Value:
        return self.b.vector(range(self.lanes), I64) * step + first

    def _fill_line(self, line: Value, count: Value, indices: dict[Symbol, Value], zeros: Value) -> None:
        scope, b, problem, geometry = self.fill, self.b, self.problem, self.problem.geometry
        along, x = problem.pixels[-1], geometry.x
        sources = {direction.source: direction.read for direction in geometry.directions}
        offset = substitute(x.offset, {**sources, **problem.moves, geometry.channel: 0})
        first = scope.size(offset + OFFSET.dim * problem.step, indices)
        start = b.offset(scope.pointer(x.buffer), first, x.dtype)
        step = scope.size(substitute(offset, {along: along.dim + 1}) - offset)
        across = next((direction for direction in self.padded if direction.position == along), None)
        tests = (
            scope.size(direction.read, indices).to(U64) < scope.size(extent(direction.source)).to(U64)
            for direction in self.padded
            if direction is not across
        )
        exists = functools.reduce(operator.and_, tests, b.constant(True, BOOL))
        stride = b.select(exists, step * x.dtype.size, 0)
        addresses = b.variable(b.select(exists, self._ramp(start.to(I64), step * x.dtype.size), zeros))
        with b.loop(0, count, self.lanes) as at:
            b.store(line, at, addresses.get())
            addresses.set(addresses.get() + stride * self.lanes)
        if across:
            with b.when(exists):
                self._mend_ends(line, count, across, scope.size(across.read, indices), (start, step), zeros)

    def _mend_ends(
        self,
        line: Value,
        count: Value,
        across: Direction,
        read: Value,
        first: tuple[Value, Value],
        zeros: Value,
    ) -> None:
        """Replaces the entries, at both ends of a line, whose segments leave the image's row."""
        scope, b, problem = self.fill, self.b, self.problem
        reach = (extent(across.tap) - 1) * across.dilation if problem.is_joined else 0
        length = scope.size(extent(across.source))
        low = b.minimum((b.maximum(-read, 0) + (across.stride - 1)) // across.stride, count)
        high = (b.maximum(length - scope.size(reach) - read, 0) + (across.stride - 1)) // across.stride
        skipped = b.maximum(b.minimum(high, count) - low, 0)
        with b.loop(0, count - skipped) as number:
            at = b.select(number < low, number, number + skipped)
            if problem.is_joined:
                source = b.offset(first[0], at * first[1], problem.dtype)
                b.store(line, at, self._patch(source, across, read + at * across.stride, length).to(I64))
            else:
                b.store(line, at, zeros)

    def _patch(self, source: Value, across: Direction, read: Value, length: Value) -> Value:
        scope, b, problem, dtype = self.fill, self.b, self.problem, self.problem.dtype
        patch, channels = self._start(scope, self.free.get()), problem.geometry.channel.extent
        assert isinstance(channels, int)
        self.free.set(b.offset(self.free.get(), scope.size(self.span), dtype))
        zeros, step = self._start(scope, scope.pointer(self.zeros)), scope.size(problem.step)
        with b.loop(0, scope.size(extent(across.tap))) as tap:
            exists = (read + tap * across.dilation).to(U64) < length.to(U64)
            origin = b.select(exists, source, zeros)
            for channel in range(channels):
                place = (tap * channels + channel) * step
                b.store(patch, place, b.load(origin, place, dtype))
        return patch
