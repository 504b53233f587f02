"""The innermost code of a scatter: it combines the updates of one tile into a table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from assay.cpu.nest import emit_stage, emit_value
from assay.cpu.task import CACHE_LINE, Scope
from assay.cpu.vectorise import Plan, plan_stage
from assay.ir.dtypes import BOOL, I64, U16, U64
from assay.ir.size import Dim, Symbol, coefficient, symbols
from assay.kernels.expr import Apply, Element, Expr, Index, Reduction, Scattered, extent, postorder
from assay.kernels.stage import Stage, merge_axes
from assay.loops.code import Value
from assay.loops.combine import FUNCTION_OF, Combiner
from assay.loops.phase import Machine
from assay.ops import Elementwise

_UPDATES_AHEAD = 128  # enough to cover a miss in the last cache
_ROWS_AHEAD = 4
_UNROLL = 4  # vectors of a row in one turn


class Order(NamedTuple):
    """How a loop goes through a tile. It decides the bits of a sum, so owners keep to it too."""

    copies: int = 1  # steps in one turn
    strands: int = 1  # stretches of the tile that take turns, so that a run of one index is no single chain


def combined(kind: str, target: Element, update: Expr) -> Expr:
    return update if kind == "set" else Apply(Elementwise(FUNCTION_OF[kind]), target.dtype, target, update)


class Updates:
    """`stage` is the scatter of one tile. Its axes are `step`, if there are tiles, `inner`, and then a row.

    An update is taken if each index lies in its range of `ranges`: the first step, and how many.
    """

    def __init__(
        self,
        scope: Scope,
        machine: Machine,
        stage: Stage,
        step: Symbol | None,
        inner: Sequence[Symbol],
        ranges: dict[Symbol, tuple[Dim, Dim]],
        tile: int = 1,
    ) -> None:
        assert isinstance(stage.value, Scattered)
        scope = replace(scope, values=dict(scope.values))  # its own symbols are no parameters
        self.scope, self.b, self.stage, self.node = scope, scope.b, stage, stage.value
        self.step, self.inner, self.ranges, self.tile = step, inner, ranges, tile
        self.count = scope.size(extent(step) if step else 1)
        loops = (*filter(None, [step]), *inner)
        self.row = tuple(axis for axis in stage.axes if axis not in loops)
        self.at = {axis: Symbol(f"_at{number}") for number, axis in enumerate((*loops, *self.node.over))}
        self.machine = machine
        self.indices = [self.planned((), index) for index in self.node.operands[1:]]
        self.change = self.planned(self.row, combined(self.node.kind, stage.target, self.node.operands[0]))
        # The builder hoists nothing out of a branch, so what the branches need is loaded here.
        for element in (*stage.reads, stage.target):
            scope.pointer(element.buffer)
        sizes = (*stage.offsets, *map(extent, stage.all_axes))
        for symbol in sorted({s for size in sizes for s in symbols(size) if s.extent is None}, key=repr):
            scope.size(symbol.dim)

    def planned(self, axes: tuple[Symbol, ...], value: Expr) -> tuple[Stage, Plan]:
        """At the point that the symbols `at` name."""
        fixed = {axis: symbol.dim for axis, symbol in self.at.items()}
        stage, machine = merge_axes(Stage(axes, self.stage.target, value).with_axes(fixed, {})), self.machine
        if axes:
            # A row may soon be read again, and a load has to wait for a masked store to reach the cache.
            width = machine.vector_bytes or machine.target.vector_bytes
            if isinstance(length := extent(stage.axes[-1]), int):
                width = min(width, value.dtype.size << length.bit_length() - 1)
            machine = replace(machine, target=replace(machine.target, masks_from=None), vector_bytes=width)
        return stage, plan_stage(stage, machine, _UNROLL)

    def locate(self, step: Value | None) -> Value:
        """Moves to the element that an update is for. Gives whether to take it."""
        values, inside = self.scope.values, None
        if self.step and step is not None:
            values[self.at[self.step]] = step
        for axis, index in zip(self.node.over, self.indices, strict=True):
            values[self.at[axis]] = position = emit_value(self.scope, *index)
            first, count = map(self.scope.size, self.ranges[axis])
            fits = (position - first).to(U64) < count.to(U64)
            inside = fits if inside is None else inside & fits
        return self.b.constant(True, BOOL) if inside is None else inside

    def address(self) -> Value:
        """Of the element, or the start of the row, that was last located."""
        target = self.change[0].target
        return self.b.offset(self.scope.pointer(target.buffer), self.scope.size(target.start), target.dtype)

    def take(self, step: Value | None) -> None:
        with ExitStack() as loops:
            for axis in self.inner:
                index = loops.enter_context(self.b.loop(0, self.scope.size(extent(axis))))
                self.scope.values[self.at[axis]] = index
            with self.b.when(self.locate(step)):
                emit_stage(self.scope, *self.change)

    def turns(self, order: Order) -> Iterator[tuple[Value | None, list[Value], list[Value]]]:
        """Opens each loop over the tile in turn.

        Gives how many steps are done, the steps of this turn, and some later ones. A tail has only its step.
        """
        b, count = self.b, self.count
        copies, strands = order if (count.constant or order.copies) >= order.copies else (1, 1)
        whole, side_by_side = count - count % copies, copies // strands
        length = whole
        if strands > 1:  # only in a full tile: a distance that is no constant takes registers
            length = b.constant((count.constant or self.tile) // copies * side_by_side)
            whole = b.select(count < length * strands, 0, length * strands)
        with b.loop(0, whole // strands, side_by_side) as step:
            distance = _ROWS_AHEAD if self.row else _UPDATES_AHEAD // strands
            now, later = (
                [first + length * strand + copy for copy in range(side_by_side) for strand in range(strands)]
                for first in (step, b.minimum(step + distance, length - side_by_side))
            )
            yield step * strands if copies > 1 else None, now, later
        if copies > 1:
            with b.loop(whole, count) as step:
                yield None, [step], []

    def take_all(self, order: Order, streams: Sequence[Element], far: bool) -> None:
        """`streams` are the reads that fill the tile. A table that is `far` from the CPU is fetched ahead."""
        for done, steps, later in self.turns(order):
            if done is not None:
                self.fetch_streams(streams, done, len(steps))
            for number, step in enumerate(steps):
                if far and later:
                    self.locate(later[number])
                    self.b.prefetch(self.address())
                self.take(step)

    def fetch_streams(self, streams: Sequence[Element], step: Value, count: int) -> None:
        """Memory would stand idle while the CPU waits for the table, or works on a tile in cache."""
        for element in streams:
            if element.axes == {self.step} and self.step and coefficient(element.offset, self.step) == 1:
                ahead = self.scope.size(element.offset, {self.step: step + self.tile})
                start = self.b.offset(self.scope.pointer(element.buffer), ahead, element.dtype)
                for line in range(0, count * element.dtype.size, CACHE_LINE):
                    self.b.prefetch(self.b.offset(start, line))

    def take_own(self, order: Order, streams: Sequence[Element]) -> None:
        """For an owner of a part of the table. It lists its updates first: a branch would often be missed."""
        b, found = self.b, self.b.variable(0)
        listed = self.scope.scratch_at(self.scope.phase.reserve(self.tile * U16.size))
        for done, steps, _ in self.turns(order):
            if done is not None:
                self.fetch_streams(streams, done, len(steps))
            for step in steps:
                b.store(listed, found.get(), step.to(U16))
                found.set(found.get() + self.locate(step).to(I64))
        count = found.get()
        with b.loop(0, count) as number:
            ahead = b.minimum(number + (_ROWS_AHEAD if self.row else _UPDATES_AHEAD), count - 1)
            self.locate(b.load(listed, ahead, U16).to(I64))
            b.prefetch(self.address())
            self.locate(b.load(listed, number, U16).to(I64))
            emit_stage(self.scope, *self.change)

    def return_if_one_run(self) -> None:
        """Updates of one element wait for each other in memory, so a whole tile of them is reduced first."""
        b, scope, node = self.b, self.scope, self.node
        assert self.step

        def reduced(kind: str, body: Expr) -> Value:
            assert self.step
            stage = Stage((), self.stage.target, Reduction(kind, (self.step,), body))
            stage = stage.with_axes({axis: self.at[axis].dim for axis in node.over}, {})
            return emit_value(scope, stage, plan_stage(stage, self.machine, 2))

        ends = []
        for step in (self.count - 1, self.count >> 1, b.constant(0)):
            inside = self.locate(step)
            ends.append([scope.values[self.at[axis]] for axis in node.over])
        same = b.constant(True, BOOL)
        for last, middle, first in zip(*ends, strict=True):
            same = same & last.eq(first) & middle.eq(first)
        with b.when(same):
            for axis, index in zip(node.over, node.operands[1:], strict=True):
                same = same & reduced("min", Apply(Elementwise("equal"), BOOL, index, Index(axis.dim)))
            with b.when(same & ~inside):
                b.ret()
            with b.when(same):
                total = reduced(node.kind, node.operands[0])
                # A reduction's sum is never -0.0, which that of the updates may be.
                with b.when(total.ne(0) if node.kind == "sum" and node.dtype.is_float else same):
                    old = b.load(self.address(), 0, total.dtype)
                    b.store(self.address(), 0, Combiner(b, node.kind, node.dtype).combine(old, total))
                    b.ret()


def streams_of(values: Sequence[Expr]) -> list[Element]:
    """One read of each buffer."""
    nodes = (node for value in values for node in postorder(value, into_bodies=False))
    return [*{node.buffer: node for node in nodes if isinstance(node, Element)}.values()]
