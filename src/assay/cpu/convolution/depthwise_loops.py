"""The loops of a depthwise convolution: rows, then blocks of pixels, then vectors of channels, then taps."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from assay.cpu.access import Position
from assay.cpu.blocks import step_of, with_product
from assay.cpu.convolution.dense_copies import DenseAlong
from assay.cpu.nest import emit_stage
from assay.cpu.rows import emit_subroutine
from assay.cpu.sweep import sweep_tail, sweep_whole
from assay.cpu.task import TASK_COST, Machine, Phase, PhaseBuilder
from assay.cpu.tile import lanes_of
from assay.cpu.vectorise import body_cost, plan_stage
from assay.ir.dtypes import U64
from assay.ir.size import Dim, Symbol, ceil_divide, coefficient, product, substitute
from assay.kernels.convolution import Direction, Geometry
from assay.kernels.expr import Buffer, Element, Nested, extent, new_axis, points
from assay.kernels.stage import Stage
from assay.loops.code import Value

_MOST_TAPS_TOGETHER = 7
_MOST_COPIED_COST = 24  # each vector of sums gets a copy of the epilogue
_COLUMN, _COLUMNS, _CHANNEL = map(Symbol, ("_column", "_columns", "_channel"))


class Layout:
    """Vectors lie `along` the groups or their outputs. Axes besides that and `column` number the `rows`."""

    def __init__(self, geometry: Geometry, machine: Machine) -> None:
        self.geometry, self.machine, self.dtype = geometry, machine, geometry.x.dtype
        self.lanes = lanes = lanes_of(machine.target, self.dtype)
        self.is_masked = machine.target.can_mask(self.dtype.size)

        def waste(axis: Symbol) -> float:
            count = max(points([axis], machine.hints), 1)
            return math.ceil(count / lanes) * lanes / count * (1 if axis in geometry.outputs else 1.5)

        self.along = along = min((*geometry.outputs[-1:], *geometry.groups[-1:]), key=waste)
        self.last = last = geometry.directions[-1]
        self.column = last.position or new_axis(1)
        self.rows = tuple(axis for axis in geometry.stage.axes if axis not in (along, self.column))
        taps = extent(last.tap)
        self.taps_together = taps if isinstance(taps, int) and 0 < taps <= _MOST_TAPS_TOGETHER else 1

        others = (*geometry.groups, *geometry.outputs, *geometry.batch)
        sources, windows = zip(*((each.source, each.tap) for each in geometry.directions), strict=True)
        # All the outputs of a group share one input element, wherever it lies.
        self.x = DenseAlong(
            geometry.x, along if along in geometry.x.axes else geometry.channel, (*others, *sources), machine
        )
        self.w = DenseAlong(geometry.w, along, (*others, *windows), machine)
        epilogue = with_product(geometry.stage, Element(Buffer(self.dtype, 0), along.dim))
        self.finishes_in_registers = (
            coefficient(epilogue.target.offset, along) == 1
            and all(coefficient(offset, along) in (0, 1) for offset in epilogue.offsets)
            and not any(isinstance(node, Nested) for node in epilogue.expressions)
            and body_cost(epilogue.value) <= _MOST_COPIED_COST
        )

    def readers(self, pixels: int) -> dict[int, list[tuple[int, int]]]:
        """For each input column of a block, counted from its first, the pixels and taps that read it."""
        found = defaultdict(list)
        for pixel in range(pixels):
            for tap in range(self.taps_together):
                found[pixel * self.last.stride + tap * self.last.dilation].append((pixel, tap))
        return dict(sorted(found.items()))


class DepthwiseLoops:
    """Each input column is loaded once for all that read it, behind a branch that skips the padding."""

    def __init__(self, layout: Layout, pixels: int, vectors: int) -> None:
        self.layout, self.pixels, self.vectors = layout, pixels, vectors
        self.machine, self.dtype = layout.machine, layout.dtype
        self.builder = PhaseBuilder(self.machine.target)
        self.scope, self.b = self.builder.main, self.builder.main.b
        self.indices = {axis: Symbol(f"_row{level}") for level, axis in enumerate(layout.rows)}
        self.moves: dict[Symbol, Dim] = {axis: index.dim for axis, index in self.indices.items()}
        # The sums that do not finish in registers wait here: those of the last channels, or else all.
        channels, group = extent(layout.along), vectors * layout.lanes
        self.waiting = channels % group if layout.finishes_in_registers else channels
        self.width = group if layout.finishes_in_registers else ceil_divide(channels, group) * group
        self.line = self.builder.add_local(Buffer(self.dtype, pixels * self.width))

    def phase(self) -> Phase:
        b, scope, layout, hints = self.b, self.scope, self.layout, self.machine.hints
        taps = points((direction.tap for direction in layout.geometry.directions), hints)
        pixel_cost = math.ceil(points([layout.along], hints) / layout.lanes) * (2 * taps + 4) + 4
        columns = self.pixels * math.ceil(2 * TASK_COST / pixel_cost / self.pixels)
        typical = max(points([layout.column], hints), 1)
        columns = max(columns, typical) if typical < 4 * columns else columns
        rows = max(columns // typical, 1)
        shape, width = tuple(map(extent, layout.rows)), extent(layout.column)
        grid = ceil_divide(product(shape), rows), ceil_divide(width, columns)
        first_row, first_column = (
            n * step
            for n, step in zip(scope.unflatten(self.builder.task, grid), (rows, columns), strict=True)
        )
        stop = b.minimum(first_column + columns, scope.size(width))
        with b.loop(first_row, b.minimum(first_row + rows, scope.size(product(shape)))) as row:
            scope.values.update(zip(self.indices.values(), scope.unflatten(row, shape), strict=True))
            with b.loop(first_column, stop, self.pixels) as column:
                self.block(column, b.minimum(stop - column, self.pixels))
        return self.builder.finish(product(grid))

    def block(self, column: Value, count: Value) -> None:
        b, scope, layout = self.b, self.scope, self.layout
        channels, lanes = scope.size(extent(layout.along)), layout.lanes
        rest = channels % (self.vectors * lanes)
        first_waiting = channels - rest if layout.finishes_in_registers else b.constant(0)

        def set_aside(sums: list[list[Value]], positions: Sequence[Position]) -> None:
            for pixel, totals in enumerate(sums):
                for total, (base, delta, _, _) in zip(totals, positions, strict=True):
                    line = b.offset(
                        scope.pointer(self.line), scope.size(pixel * self.width + delta), self.dtype
                    )
                    b.store(line, base - first_waiting, total)

        for positions in sweep_whole(b, b.constant(0), channels - rest, lanes, self.vectors):
            sums = self.sums(column, positions)
            if layout.finishes_in_registers:
                self.finish(sums, column, count, positions[0].base)
            else:
                set_aside(sums, positions)
        for positions in sweep_tail(b, channels - rest, rest, lanes, self.vectors, layout.is_masked):
            set_aside(self.sums(column, positions), positions)
        if self.waiting != 0:
            pixel, channel = new_axis(_COLUMNS.dim), new_axis(self.waiting)
            stage = self.epilogue(
                Element(self.line, pixel.dim * self.width + channel.dim), pixel.dim, channel.dim
            )
            machine = replace(self.machine, hints={**self.machine.hints, _COLUMNS: self.pixels})
            values = {_COLUMN: column, _COLUMNS: count, _CHANNEL: first_waiting}
            symbols = (*self.indices.values(), *values)
            routine = emit_subroutine(
                self.builder, replace(stage, axes=(pixel, channel)), symbols, machine, 1
            )
            with b.when(first_waiting < channels):
                scope.call(routine, values)

    def sums(self, column: Value, positions: Sequence[Position]) -> list[list[Value]]:
        """For each pixel of the block, a vector at each position along the channels."""
        b, size, layout, dtype = self.b, self.scope.size, self.layout, self.dtype
        last, x, w = layout.last, layout.x.element, layout.w.element
        masks = [None if p.valid is None else b.first_lanes(p.valid, p.lanes) for p in positions]
        sums = [[b.variable(b.constant(0, dtype, p.lanes)) for p in positions] for _ in range(self.pixels)]

        def load(start: Value, element: Element) -> Iterator[Value]:
            for position, mask in zip(positions, masks, strict=True):
                if layout.along in element.axes:
                    yield b.load(start, position.delta, dtype, position.lanes, mask)
                else:
                    yield b.load(start, 0, dtype)

        with ExitStack() as loops:
            inputs, weights = (self.start(operand, positions[0].base) for operand in (layout.x, layout.w))
            first = column * last.stride - size(last.before)
            inputs = b.offset(inputs, first * size(step_of(x, last.source)), dtype)
            for direction in layout.geometry.directions[:-1]:
                origin = size(
                    (self.moves[direction.position] if direction.position else 0) * direction.stride
                    - direction.before
                )
                tap = loops.enter_context(b.loop(*self.taps_inside(direction, origin)))
                inputs = b.offset(
                    inputs, (origin + tap * direction.dilation) * size(step_of(x, direction.source)), dtype
                )
                weights = b.offset(weights, tap * size(step_of(w, direction.tap)), dtype)
            tap = loops.enter_context(b.loop(0, size(extent(last.tap)), layout.taps_together))
            first += tap * last.dilation
            inputs = b.offset(inputs, tap * size(last.dilation * step_of(x, last.source)), dtype)
            factors = [
                list(load(b.offset(weights, (tap + ahead) * size(step_of(w, last.tap)), dtype), w))
                for ahead in range(layout.taps_together)
            ]
            for ahead, readers in layout.readers(self.pixels).items():
                distance = size(ahead * step_of(x, last.source))
                with b.when((first + ahead).to(U64) < size(extent(last.source)).to(U64)):
                    for vector, value in enumerate(load(b.offset(inputs, distance, dtype), x)):
                        for pixel, which in readers:
                            total = sums[pixel][vector]
                            total.set(b.fma(value, factors[which][vector], total.get()))
        return [[total.get() for total in totals] for totals in sums]

    def start(self, operand: DenseAlong, channel: Value) -> Value:
        """Where a channel of this row's image, or of its filter, starts."""
        element, size = operand.element, self.scope.size
        pointer = self.b.offset(
            self.scope.operand(operand.argument),
            size(substitute(element.offset, dict.fromkeys(element.axes, 0) | self.moves)),
            self.dtype,
        )
        return self.b.offset(pointer, channel * size(step_of(element, self.layout.along)), self.dtype)

    def taps_inside(self, direction: Direction, origin: Value) -> tuple[Value, Value]:
        """The range of taps that do not fall in the padding. Dividing a negative number rounds up."""
        b, size, gap = self.b, self.scope.size, max(direction.dilation, 1)
        first = b.maximum((gap - 1 - origin) // gap, 0)
        stop = (size(extent(direction.source)) + (gap - 1) - origin) // gap
        return first, b.minimum(stop, size(extent(direction.tap)))

    def epilogue(self, sums: Element, pixel: Dim, channel: Dim) -> Stage:
        layout = self.layout
        moves = {**self.moves, layout.column: _COLUMN.dim + pixel, layout.along: _CHANNEL.dim + channel}
        return with_product(layout.geometry.stage, sums).with_axes(moves, {})

    def finish(self, sums: list[list[Value]], column: Value, count: Value, first_channel: Value) -> None:
        b, scope, lanes = self.b, self.scope, self.layout.lanes
        channel, line = new_axis(self.vectors * lanes), Buffer(self.dtype, self.vectors * lanes)
        scope.values |= {_COLUMN: column, _CHANNEL: first_channel}
        for pixel, totals in enumerate(sums):
            stage = replace(self.epilogue(Element(line, channel.dim), pixel, channel.dim), axes=(channel,))
            plan = plan_stage(stage, self.machine, 1)
            plan = replace(
                plan, copies=dict.fromkeys(plan.vectors, max(self.vectors * lanes // plan.lanes, 1))
            )
            with b.when(count > pixel):
                # No loop is left to index this array, so LLVM keeps it in registers.
                scope.pointers[line] = array = b.local_array(self.vectors * lanes * self.dtype.size)
                for vector, total in enumerate(totals):
                    b.store(array, vector * lanes, total)
                emit_stage(scope, stage, plan)
