"""The gradient of a depthwise layer's weights: each lane of a vector sums the products of one channel."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

from assay.cpu.convolution.algorithm import ConvConfig
from assay.cpu.convolution.table import FIRST, pixel_runs
from assay.cpu.convolution.weights_rows import SPARE_ROWS, clear, copy_rows
from assay.cpu.convolution.weights_sum import Ahead, Block, Terms, address, refusal, steps_in
from assay.cpu.cutting import even_share
from assay.cpu.task import CACHE_LINE
from assay.ir.dtypes import U64
from assay.ir.size import Dim, Symbol
from assay.kernels.convolution import Geometry
from assay.kernels.expr import Buffer, Element, extent, new_axis, points, step_of
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

_LONGEST_RUN = 512  # in elements of the image, which bounds both the copies and the rounding error
_MOST_TAPS, _MOST_VECTORS = 64, 32  # of a block
_SPARE_REGISTERS = 3


@dataclass(frozen=True)
class DepthwiseWeightsConfig(ConvConfig):
    algorithm = "depthwise_long_sum"
    vectors: int

    def __str__(self) -> str:
        return f"{self.algorithm}, {self.vectors} vectors of channels"

    @classmethod
    def refusal(cls, geometry: Geometry, machine: Machine) -> str | None:
        return refusal(geometry, machine) if geometry.groups else "it needs groups, to fill its vectors"

    @classmethod
    def configs(cls, geometry: Geometry, machine: Machine) -> list[tuple[float, Self]]:
        terms = Terms(geometry, machine)
        options = ((_Lanes(terms, vectors).cycles, cls(vectors)) for vectors in (4, 3, 2, 1))
        return sorted(options, key=lambda pair: pair[0])[:3]

    def phases(self, geometry: Geometry, machine: Machine) -> list[Phase]:
        return _Lanes(Terms(geometry, machine), self.vectors).phases()


class _Lanes:
    """The registers hold the sums of some vectors of channels, for the layer's `taps` along a row."""

    def __init__(self, terms: Terms, vectors: int) -> None:
        self.terms, self.vectors, self.width = terms, vectors, vectors * terms.lanes
        geometry, across = terms.geometry, terms.across
        self.channel = min(geometry.groups, key=lambda axis: terms.distance(geometry.x, axis))
        self.tap = (across and across.position) or new_axis(1)
        self.tap_gap, self.pixel_gap = (across.stride, across.dilation) if across else (1, 1)
        fitting = (terms.machine.target.registers - _SPARE_REGISTERS) // vectors
        self.taps = even_share(terms.length(self.tap), min(fitting, 1 + _LONGEST_RUN // self.tap_gap))
        self.depth = max(_LONGEST_RUN // self.pixel_gap, 1)
        self.outer = terms.fill(
            [axis for axis in terms.positions if axis != self.tap], _MOST_TAPS // self.taps
        )
        channels = terms.length(self.channel)
        self.parts = terms.parts(max(channels / (_MOST_VECTORS * terms.lanes), 1))

        def tasks(share: int) -> tuple[int, float]:
            blocks = terms.blocks(self.outer | {self.tap: self.taps, self.channel: share})
            parts = terms.typical(self.parts)
            return parts * blocks, share // self.width * self._chunk_cycles() * terms.depth / parts

        chunks = math.ceil(channels / self.width)
        most = _MOST_VECTORS // vectors
        shares = {even_share(chunks, count) * self.width for count in range(1, most + 1)}
        self.share = min(sorted(shares, reverse=True), key=lambda share: terms.shared(*tasks(share)))
        self.cycles = math.prod(tasks(self.share)) * (1 + (channels % self.width > 0) / chunks)

    def _chunk_cycles(self) -> float:
        """For one pixel of as many channels as the registers hold."""
        terms, sums = self.terms, self.taps * self.vectors
        copied = sum(terms.distance(x, self.channel) != 1 for x in (terms.geometry.x, terms.geometry.w))
        step = max((sums + self.vectors) / 2, 4) + copied * self.width / 2
        step += self.width * terms.dtype.size % CACHE_LINE > 0
        return math.prod(self.outer.values()) * (step + (sums + 20) / terms.length(terms.along))

    def phases(self) -> list[Phase]:
        terms, dtype = self.terms, self.terms.dtype
        box = self.outer | {self.tap: self.taps, self.channel: self.share}
        self.block = block = Block(terms, box, self.parts)
        scope, b = block.scope, block.scope.b
        count = math.prod(box.values())
        self.sums = sums = block.builder.add_local(Buffer(dtype, count + self.width))
        clear(b, dtype, scope.pointer(sums), count + self.width)
        self.zeros = b.offset(scope.pointer(sums), count, dtype)
        channels = scope.size(block.sizes[self.channel])
        with (
            block.passes(self.depth),
            pixel_runs(scope, terms.axes) as (done, length, pixel),
        ):
            self.ahead = self._ahead(scope.values[FIRST] + done)
            with b.loop(0, channels, self.width) as first:
                self._add_chunk(pixel, length, first)
        return block.finish(self.sums, steps_in(box))

    def _ahead(self, term: Value) -> list[Ahead]:
        """The next row of both operands. No hardware foresees loops that pass over a row several times."""
        terms, geometry, across = self.terms, self.terms.geometry, self.terms.across
        length, channels = (
            min(terms.length(terms.along), self.depth),
            min(terms.length(self.channel), self.share),
        )
        turns = length * self.share // self.width * math.prod(self.outer.values())
        # With a stride, more than one row of x is new.
        ways = [way for way in geometry.directions if way is not across]
        rows = math.prod(min(max(way.dilation, 1), self.outer[way.position]) for way in ways if way.position)
        runs = (
            (geometry.w, terms.along, length),
            (geometry.x, across.source if across else terms.along, length * self.pixel_gap * rows),
        )
        return [
            Ahead(
                self.block,
                self.block.later(element, term + length),
                ((step_of(element, self.channel), channels), (step_of(element, along), count)),
                turns,
            )
            for element, along, count in runs
            if points(element.axes, terms.machine.hints) * terms.dtype.size > terms.machine.target.l2_bytes
        ]

    def _add_chunk(self, pixel: dict[Symbol, Value], length: Value, first: Value) -> None:
        """One run of pixels, for the block's channels from `first` on that the registers hold."""
        terms, block, scope, b = self.terms, self.block, self.block.scope, self.block.scope.b
        at, w, channels = block.first | pixel, terms.geometry.w, scope.size(block.sizes[self.channel])
        at[self.channel] += first
        is_whole = channels.constant is not None and channels.constant % self.width == 0
        self.columns = b.constant(self.width) if is_whole else b.minimum(channels - first, self.width)
        g = self._rows(w, address(scope, w, at), step_of(w, terms.along), length, self.depth)
        with block.points(scope, steps_in(self.outer, self.taps * self.share)) as (indices, place):
            source, exists, start = terms.image(scope, at | {axis: indices[axis] for axis in self.outer})
            with b.when(exists):
                kept = b.offset(scope.pointer(self.sums), place + first, terms.dtype)
                self._add_run(source, start, g, length, kept)

    def _rows(
        self, element: Element, source: Value, step: Dim, count: Value, most: int
    ) -> tuple[Value, Value]:
        """Where whole vectors of some pixels' channels can be read, and their step. They may be a copy."""
        scope, b, dtype = self.block.scope, self.block.scope.b, self.terms.dtype
        steps = scope.size(step), scope.size(step_of(element, self.channel))
        is_dense = steps[1].constant == 1
        if is_dense and self.columns.constant is not None:
            return source, steps[0]
        room = self.block.builder.add_local(Buffer(dtype, (most + SPARE_ROWS) * self.width))
        copy, is_copied = scope.pointer(room), self.columns < (self.width if is_dense else self.width + 1)
        with b.when(is_copied):
            with b.when(self.columns <= self.width - 1), b.loop(0, count) as row:
                clear(b, dtype, b.offset(copy, row * self.width, dtype), self.width)
            copy_rows(b, dtype, source, steps, (count, self.columns), copy, self.width, self.width)
        return b.select(is_copied, copy, source), b.select(is_copied, self.width, steps[0])

    def _add_run(
        self, source: Value, start: Value, g: tuple[Value, Value], length: Value, kept: Value
    ) -> None:
        """`source` is the element of x at place `start` of its row."""
        terms, scope, b, dtype = self.terms, self.block.scope, self.block.scope.b, self.terms.dtype
        x, across, lanes = terms.geometry.x, terms.across, terms.lanes
        step, reach = step_of(x, across.source if across else terms.along), (self.taps - 1) * self.tap_gap + 1
        stop = start + (length - 1) * self.pixel_gap + reach
        low = b.maximum(start, 0)
        count = b.maximum((b.minimum(stop, scope.size(extent(across.source))) if across else stop) - low, 0)
        source = b.offset(source, (low - start) * scope.size(step), dtype)
        row, row_step = self._rows(x, source, step, count, (self.depth - 1) * self.pixel_gap + reach)
        zero = b.constant(0, dtype, lanes)
        sums = [[b.variable(zero) for _ in range(self.taps)] for _ in range(self.vectors)]
        with b.loop(0, length) as pixel:
            places = (start - low + tap * self.tap_gap + pixel * self.pixel_gap for tap in range(self.taps))
            reads = [
                b.select(place.to(U64) < count.to(U64), b.offset(row, place * row_step, dtype), self.zeros)
                for place in places
            ]
            for vector, totals in enumerate(sums):
                factor = b.load(b.offset(g[0], pixel * g[1], dtype), vector * lanes, dtype, lanes)
                for read, total in zip(reads, totals, strict=True):
                    total.set(b.fma(b.load(read, vector * lanes, dtype, lanes), factor, total.get()))
            for part in self.ahead:
                part.fetch_some()
        for vector, totals in enumerate(sums):
            for tap, total in enumerate(totals):
                place = tap * self.share + vector * lanes
                b.store(kept, place, b.load(kept, place, dtype, lanes) + total.get())
