"""A depthwise convolution with vectors along the channels: blocks of pixels, then channels, then taps."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from assay.cpu.access import Position
from assay.cpu.convolution.dense_copies import DenseAlong
from assay.cpu.convolution.depthwise_rows import RowLoops, image_bytes, taps_together
from assay.cpu.finish import suits_registers, with_product
from assay.cpu.nest import emit_stage
from assay.cpu.rows import emit_subroutine
from assay.cpu.sweep import sweep_tail, sweep_whole
from assay.cpu.task import CACHE_LINE
from assay.cpu.tile import lanes_of
from assay.cpu.vectorise import plan_stage
from assay.ir.dtypes import U64
from assay.ir.size import Dim, Symbol, ceil_divide, coefficient, estimate, substitute
from assay.kernels.convolution import Geometry
from assay.kernels.expr import Buffer, Element, extent, new_axis, points, step_of
from assay.kernels.stage import Stage
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

_CACHES_TO_BE_FAR = 16  # smaller images stay in the last cache, where prefetching only costs
_MOST_PREFETCHED = 4  # input pixels for each result; with larger strides many are never read
_NARROWEST = 16  # bytes in a vector
_STRETCH = 56  # pixels whose sums wait together, so that an epilogue can transpose whole squares
_COLUMN, _COLUMNS, _CHANNEL = map(Symbol, ("_column", "_columns", "_channel"))


class Layout:
    """Vectors lie `along` the groups or their outputs. Axes besides that and `column` number the `rows`."""

    def __init__(self, geometry: Geometry, machine: Machine) -> None:
        self.geometry, self.machine, self.dtype = geometry, machine, geometry.x.dtype
        self.lanes = lanes = lanes_of(machine.target, self.dtype)
        self.is_masked = machine.target.can_mask(self.dtype.size)

        # Vectors along the groups stride through the result and, if it has several channels, the input.
        strided = 1.5 if geometry.channel.extent == 1 else 4

        def waste(axis: Symbol) -> float:
            count = max(points([axis], machine.hints), 1)
            return math.ceil(count / lanes) * lanes / count * (1 if axis in geometry.outputs else strided)

        self.along = along = min((*geometry.outputs[-1:], *geometry.groups[-1:]), key=waste)
        if isinstance(count := along.extent, int) and count and lanes % count == 0:
            self.lanes = max(count, _NARROWEST // self.dtype.size)  # a narrow vector needs no mask
        self.last = last = geometry.directions[-1]
        self.column = last.position or new_axis(1)
        self.rows = tuple(axis for axis in geometry.stage.axes if axis not in (along, self.column))
        self.taps_together = taps_together(geometry)

        others = (*geometry.groups, *geometry.outputs, *geometry.batch)
        sources, windows = zip(*((each.source, each.tap) for each in geometry.directions), strict=True)
        # All the outputs of a group share one input element, wherever it lies.
        dense = along if along in geometry.x.axes else geometry.channel
        self.x = DenseAlong(geometry.x, dense, (*others, *sources, geometry.channel), machine)
        self.w = DenseAlong(geometry.w, along, (*others, *windows, geometry.channel), machine)
        self.finishes_in_registers = suits_registers(geometry.stage, along)

    def readers(self, pixels: int) -> dict[int, list[tuple[int, int]]]:
        """For each input column of a block, counted from its first, the pixels and taps that read it."""
        found = defaultdict(list)
        for pixel in range(pixels):
            for tap in range(self.taps_together):
                found[pixel * self.last.stride + tap * self.last.dilation].append((pixel, tap))
        return dict(sorted(found.items()))


class DepthwiseLoops(RowLoops):
    """Each input column is loaded once for all that read it, behind a branch that skips the padding."""

    def __init__(self, layout: Layout, pixels: int, vectors: int) -> None:
        self.layout, self.pixels, self.vectors = layout, pixels, vectors
        super().__init__(layout.geometry, layout.machine, layout.rows, layout.column)
        # The sums that do not finish in registers wait here: those of the last channels, or else all.
        channels, group = extent(layout.along), vectors * layout.lanes
        self.waiting = channels % group if layout.finishes_in_registers else channels
        self.width = group if layout.finishes_in_registers else ceil_divide(channels, group) * group
        self.stretch = pixels * math.ceil(_STRETCH / pixels)
        self.line = self.builder.add_local(Buffer(self.dtype, self.stretch * self.width))

    def phase(self) -> Phase:
        return self.tasks(
            math.ceil(points([self.layout.along], self.machine.hints) / self.layout.lanes), self.pixels
        )

    def row(self, start: Value, stop: Value) -> None:
        b = self.b
        with b.loop(start, stop, self.stretch) as first:
            end = b.minimum(first + self.stretch, stop)
            with b.loop(first, end, self.pixels) as column:
                self.block(column, end - column, column - first)
            if self.waiting != 0:
                self.finish_waiting(first, end - first)

    @property
    def first_waiting(self) -> Value:
        return self.scope.size(extent(self.layout.along) - self.waiting)

    def block(self, column: Value, count: Value, place: Value) -> None:
        """`count` pixels are left from this column on, and `place` is its number in the stretch."""
        b, size, layout, lanes = self.b, self.scope.size, self.layout, self.layout.lanes
        rest = size(extent(layout.along) % (self.vectors * lanes))
        whole = size(extent(layout.along)) - rest
        line = b.offset(
            self.scope.pointer(self.line), place * size(self.width) - self.first_waiting, self.dtype
        )

        def set_aside(sums: list[list[Value]], positions: Sequence[Position]) -> None:
            for pixel, totals in enumerate(sums):
                for total, (base, delta, _, _) in zip(totals, positions, strict=True):
                    b.store(b.offset(line, base, self.dtype), size(pixel * self.width + delta), total)

        for positions in sweep_whole(b, b.constant(0), whole, lanes, self.vectors):
            self.prefetch(column, positions[0].base)
            sums = self.sums(column, positions)
            if layout.finishes_in_registers:
                self.finish(sums, column, count, positions[0].base)
            else:
                set_aside(sums, positions)
        for positions in sweep_tail(b, whole, rest, lanes, self.vectors, layout.is_masked):
            set_aside(self.sums(column, positions), positions)

    def prefetch(self, column: Value, channel: Value) -> None:
        """Blocks cross memory in strides, so the next row is fetched in order, at the pace of this one."""
        b, size, layout, hints = self.b, self.scope.size, self.layout, self.machine.hints
        geometry, (*outer, last) = layout.geometry, layout.geometry.directions
        is_far = image_bytes(geometry, hints) > _CACHES_TO_BE_FAR * self.machine.target.l2_bytes
        if not is_far or not outer or not (down := outer[-1]).position:
            return
        row = self.moves[down.position]
        unseen = row * down.stride + (extent(down.tap) - 1) * down.dilation + 1 - down.before
        epilogue = with_product(geometry.stage, geometry.stage.target)
        streams = [
            (y, {down.position: row + 1}, layout.column, 1)
            for y in dict.fromkeys((epilogue.target, *epilogue.reads))
        ]
        streams.append((layout.x.element, {down.source: unseen}, last.source, down.stride * last.stride))
        for element, moves, across, pace in streams:
            step, dtype = coefficient(element.offset, across), element.dtype
            if not step or estimate(step, hints) != points([layout.along], hints) or pace > _MOST_PREFETCHED:
                continue
            parts = 2 * min(pace, 2)  # memory serves a few runs at once faster than one
            start = size(substitute(element.offset, dict.fromkeys(element.axes, 0) | self.moves | moves))
            done = (column * size(step) + channel * self.pixels) * pace // parts
            first = b.offset(self.scope.pointer(element.buffer), start + done, dtype)
            share = self.pixels * pace * self.vectors * layout.lanes * dtype.size // parts
            for byte, part in itertools.product(range(0, share, CACHE_LINE), range(parts)):
                run = b.offset(first, size(extent(layout.column) * step * pace * part // parts), dtype)
                b.prefetch(b.offset(run, byte), 2)

    def finish_waiting(self, column: Value, count: Value) -> None:
        pixel, channel = new_axis(_COLUMNS.dim), new_axis(self.waiting)
        sums = Element(self.line, pixel.dim * self.width + channel.dim)
        stage = replace(self.epilogue(sums, pixel.dim, channel.dim), axes=(pixel, channel))
        typical = min(self.stretch, points([self.layout.column], self.machine.hints))
        machine = replace(self.machine, hints={**self.machine.hints, _COLUMNS: typical})
        values = {_COLUMN: column, _COLUMNS: count, _CHANNEL: self.first_waiting}
        routine = emit_subroutine(self.builder, stage, (*self.indices.values(), *values), machine, 2)
        with self.b.when(self.scope.size(self.waiting) > 0):
            self.scope.call(routine, values)

    def sums(self, column: Value, positions: Sequence[Position]) -> list[list[Value]]:
        """For each pixel of the block, a vector at each position along the channels."""
        b, size, layout, dtype = self.b, self.scope.size, self.layout, self.dtype
        last, x, w, channel = layout.last, layout.x.element, layout.w.element, layout.geometry.channel
        masks = [position.mask() for position in positions]
        sums = [[b.variable(b.constant(0, dtype, p.lanes)) for p in positions] for _ in range(self.pixels)]

        def load(start: Value, element: Element) -> Iterator[Value]:
            for position, mask in zip(positions, masks, strict=True):
                if layout.along in element.axes:
                    yield b.load(start, position.delta, dtype, position.lanes, mask)
                else:
                    yield b.load(start, 0, dtype)

        inputs, weights = (self.start(operand, positions[0].base) for operand in (layout.x, layout.w))
        first = column * last.stride - size(last.before)
        inputs = b.offset(inputs, first * size(step_of(x, last.source)), dtype)
        with (
            self.outer_taps(x, inputs, w, weights) as (inputs, weights),
            b.loop(0, size(extent(channel))) as k,
            b.loop(0, size(extent(last.tap)), layout.taps_together) as tap,
        ):
            inputs = b.offset(inputs, k * size(step_of(x, channel)), dtype)
            weights = b.offset(weights, k * size(step_of(w, channel)), dtype)
            first += tap * last.dilation
            inputs = b.offset(inputs, tap * size(last.dilation * step_of(x, last.source)), dtype)
            factors = [
                list(load(b.offset(weights, (tap + ahead) * size(step_of(w, last.tap)), dtype), w))
                for ahead in range(layout.taps_together)
            ]
            for ahead, readers in layout.readers(self.pixels).items():
                distance = size(ahead * step_of(x, last.source))
                # Even where no padding can come, the branch keeps LLVM from loading early and spilling sums.
                with b.when((first + ahead).to(U64) < size(extent(last.source)).to(U64)):
                    for vector, value in enumerate(load(b.offset(inputs, distance, dtype), x)):
                        for pixel, which in readers:
                            total = sums[pixel][vector]
                            total.set(b.fma(value, factors[which][vector], total.get()))
        return [[total.get() for total in totals] for totals in sums]

    def start(self, operand: DenseAlong, channel: Value) -> Value:
        """Where a channel of this row's image, or of its filter, starts."""
        step = self.scope.size(step_of(operand.element, self.layout.along))
        return self.b.offset(operand.start(self.scope, self.moves), channel * step, self.dtype)

    def epilogue(self, sums: Element, pixel: Dim, channel: Dim) -> Stage:
        layout = self.layout
        moves = {**self.moves, layout.column: _COLUMN.dim + pixel, layout.along: _CHANNEL.dim + channel}
        return with_product(layout.geometry.stage, sums).with_axes(moves, {})

    def finish(self, sums: list[list[Value]], column: Value, count: Value, first_channel: Value) -> None:
        b, scope, lanes = self.b, self.scope, self.layout.lanes
        channel, line = new_axis(self.vectors * lanes), Buffer(self.dtype, self.vectors * lanes)
        scope.values |= {_COLUMN: column, _CHANNEL: first_channel}
        width = extent(self.layout.column)
        # So many pixels are in every block, and share one branch.
        certain = (width % self.pixels or self.pixels) if isinstance(width, int) else 1
        for first, *others in (range(certain), *([pixel] for pixel in range(certain, self.pixels))):
            with b.when(count > first):
                for pixel in (first, *others):
                    stage = self.epilogue(Element(line, channel.dim), pixel, channel.dim)
                    stage = replace(stage, axes=(channel,))
                    plan = plan_stage(stage, self.machine, 1)
                    copies = dict.fromkeys(plan.vectors, max(self.vectors * lanes // plan.lanes, 1))
                    # No loop is left to index this array, so LLVM keeps it in registers.
                    scope.pointers[line] = array = b.local_array(self.vectors * lanes * self.dtype.size)
                    for vector, total in enumerate(sums[pixel]):
                        b.store(array, vector * lanes, total)
                    emit_stage(scope, stage, replace(plan, copies=copies))
