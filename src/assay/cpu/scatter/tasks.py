"""The two launches of a scatter: one takes the updates, and the other merges the tables of its parts."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from assay.cpu.nest import emit_value
from assay.cpu.rows import emit_subroutine
from assay.cpu.scatter.layout import Layout, count, is_at_most, lay_out, longest, restricted
from assay.cpu.scatter.sharing import PARTS, Sharing, may_split, share
from assay.cpu.scatter.updates import Order, Updates, combined, streams_of
from assay.cpu.task import CACHE_LINE, Machine, Phase, PhaseBuilder, Scope
from assay.cpu.vectorise import plan_stage
from assay.ir.dtypes import I64
from assay.ir.size import Dim, Symbol, ceil_divide, coefficient, dense_strides, dot, estimate, substitute
from assay.kernels.expr import (
    Apply,
    Buffer,
    Element,
    Expr,
    Literal,
    Nested,
    Reduction,
    dense_element,
    extent,
    new_axis,
)
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage
from assay.loops.code import ADDRESS, Value
from assay.loops.combine import Combiner, identity
from assay.ops import Convert

_FIRST, _COUNT = Symbol("_first"), Symbol("_count")  # the steps of the current tile
_TABLE, _PART = Symbol("_table"), Symbol("_part")  # the address of a task's table, and the number of its part
_FAR, _MERGERS = Symbol("_far"), Symbol("_mergers")
_GRAIN = 16  # steps of an axis with unit stride that stay together, for whole vectors and cache lines
_LONGEST_STAGED_ROW = 8
_LEAST_UPDATES_FOR_TRICKS = 2048  # with fewer, the longer code would not pay for its compile time
_CACHES_TO_BE_FAR = 2
_STRANDS = 4
_MERGED_BYTES_IN_TASK = 256 << 10
_ENOUGH_STEPS_TO_CUT = 64


@dataclass(frozen=True)
class ScatterConfig:
    tile: int  # about how many updates their producers compute at a time
    unroll: int  # 1 also leaves out the code for runs and for tables that are out of cache
    vector_bytes: int  # 1 for no vectors
    threaded: bool = True

    def __str__(self) -> str:
        width = f"vectors of {self.vector_bytes} bytes" if self.vector_bytes > 1 else "no vectors"
        return f"scatter, {width}, unroll {self.unroll}, tiles of {self.tile}" + ", serial" * (
            not self.threaded
        )


def schedule_scatter(kernel: Kernel, machine: Machine, config: ScatterConfig) -> list[Phase]:
    machine = replace(machine, vector_bytes=config.vector_bytes)
    layout = lay_out(kernel.stages[0], machine.hints)
    sharing = share(layout, machine) if config.threaded else Sharing()
    tables = _Tables(layout, sharing, kernel.stages[1:])
    phase = _Tasks(layout, sharing, tables, machine, config).phase()
    return [phase] if sharing.parts == 1 else [phase, tables.merge(machine)]


class _Cuts:
    """The range of each axis that a task covers."""

    def __init__(self, scope: Scope, machine: Machine) -> None:
        self.scope, self.hints = scope, dict(machine.hints)
        self.ranges: dict[Symbol, tuple[Dim, Dim]] = {}

    def cut(self, axis: Symbol | None, number: Value, pieces: Dim, grain: int = 1) -> None:
        if axis is None or pieces == 1:
            return
        b, size = self.scope.b, self.scope.size
        grains = size(ceil_divide(extent(axis), grain))
        start, stop = (
            b.minimum(grains * (number + end) // size(pieces) * grain, size(extent(axis))) for end in (0, 1)
        )
        first, length = (Symbol(f"_{name}{len(self.ranges)}") for name in ("from", "length"))
        self.scope.values |= {first: start, length: stop - start}
        self.scope.phase.largest[length] = extent(axis)
        self.hints[length] = estimate(extent(axis), self.hints)
        self.ranges[axis] = first.dim, length.dim

    def of(self, axis: Symbol) -> tuple[Dim, Dim]:
        return self.ranges.get(axis, (0, extent(axis)))


class _Tables:
    """Each part's table, and its `totals` of the reductions. The first part's table is the target."""

    def __init__(self, layout: Layout, sharing: Sharing, reductions: Sequence[Stage]) -> None:
        self.layout, self.sharing, self.reductions = layout, sharing, reductions
        self.target, dtype = layout.stage.target, layout.node.dtype
        self.strides = dense_strides(tuple(map(extent, layout.table)))
        gap = 2 * CACHE_LINE // dtype.size  # CPUs fetch lines in pairs
        self.length = gap * ceil_divide(count(layout.table), gap)
        self.buffer = Buffer(dtype, (sharing.parts - 1) * self.length)
        self.totals = [Buffer(stage.target.dtype, sharing.parts) for stage in reductions]

    def element(self, part: Dim) -> Element:
        inside = dot((axis.dim for axis in self.layout.table), self.strides)
        return Element(self.buffer, (part - 1) * self.length + inside)

    def own_element(self, scope: Scope, part: Value) -> Element:
        """In the table of any part, so that one copy of the code serves them all."""
        b, target, is_first = scope.b, self.target, part.eq(0)
        addresses = (
            b.offset(scope.pointer(element.buffer), scope.size(element.start), element.dtype).to(I64)
            for element in (target, self.element(_PART.dim))
        )
        scope.values[_TABLE] = b.select(is_first, *addresses)
        offset: Dim = 0
        for number, (axis, dense) in enumerate(zip(self.layout.table, self.strides, strict=True)):
            step = coefficient(target.offset, axis) or 0
            if step != dense:
                either = Symbol(f"_stride{number}")
                scope.values[either] = b.select(is_first, scope.size(step), scope.size(dense))
                step = either.dim
            offset = offset + axis.dim * step
        return Element(Buffer(target.dtype, 0), offset)

    def clearing(self) -> Stage:
        """A sum starts from -0.0, which leaves every number as it is, with its sign."""
        kind, dtype = self.layout.node.kind, self.target.dtype
        neutral = -0.0 if kind == "sum" and dtype.is_float else identity(kind, dtype)
        return Stage(
            self.layout.table, self.element(_PART.dim), Literal(np.array(neutral, dtype.numpy), dtype)
        )

    def merge(self, machine: Machine) -> Phase:
        builder, layout, parts = PhaseBuilder(machine.target), self.layout, self.sharing.parts
        main, b = builder.main, builder.main.b
        table_bytes = substitute(count(layout.table), machine.fixed) * self.target.dtype.size
        mergers = 1 + (self.sharing.choices[PARTS] - 1) * table_bytes // _MERGED_BYTES_IN_TASK
        tasks = 1 if mergers == 1 else _MERGERS.dim
        enough = (
            axis for axis in layout.table if estimate(extent(axis), machine.hints) >= _ENOUGH_STEPS_TO_CUT
        )
        axis = next(enough, longest(layout.table, machine.hints))
        cuts = _Cuts(main, machine)
        cuts.cut(axis, builder.task, tasks, _GRAIN if layout.table[-1:] == (axis,) else 1)
        stage = Stage(
            layout.table, self.target, combined(layout.node.kind, self.target, self.element(_PART.dim))
        )
        machine = replace(machine, hints=cuts.hints)
        routine = emit_subroutine(builder, restricted(stage, cuts.ranges), (*main.values, _PART), machine, 2)
        with b.loop(1, main.size(parts)) as part:
            main.call(routine, {_PART: part})
        with b.when(builder.task.eq(0)):
            for stage, totals in zip(self.reductions, self.totals, strict=True):
                each = new_axis(parts)
                total = replace(
                    stage, axes=(each,), value=Element(totals, each.dim), reduced=frozenset([each])
                )
                main.call(emit_subroutine(builder, total, (), replace(machine, vector_bytes=1), 1))
        return builder.finish(tasks, self.sharing.choices | ({} if tasks == 1 else {_MERGERS: mergers}))


class _Tasks:
    def __init__(
        self, layout: Layout, sharing: Sharing, tables: _Tables, machine: Machine, config: ScatterConfig
    ) -> None:
        self.layout, self.sharing, self.tables, self.config = layout, sharing, tables, config
        self.builder = PhaseBuilder(machine.target)
        self.main, self.b = self.builder.main, self.builder.main.b
        self.choices = dict(sharing.choices)
        self.cuts = cuts = _Cuts(self.main, machine)
        grid = sharing.parts, sharing.blocks, sharing.owners
        self.part, block, self.owner = self.main.unflatten(self.builder.task, grid)
        self.main.values[_PART] = self.part
        cuts.cut(
            sharing.part_axis, self.part, sharing.parts, _GRAIN if sharing.part_axis == layout.tiled else 1
        )
        cuts.cut(
            sharing.block_axis,
            block,
            sharing.blocks,
            _GRAIN if layout.table[-1:] == (sharing.block_axis,) else 1,
        )
        cuts.cut(layout.owned, self.owner, sharing.owners)

        self.tile = max(config.tile // estimate(count(layout.inner), {}), 1)
        length = cuts.of(layout.tiled)[1] if layout.tiled else 1
        self.count: Dim = length if is_at_most(length, self.tile) else _COUNT.dim
        self.builder.largest[_COUNT] = self.tile
        self.machine = replace(
            machine, hints={**cuts.hints, _COUNT: min(self.tile, estimate(length, cuts.hints))}
        )
        updates = substitute(count(layout.loops), machine.fixed)
        self.is_long = config.unroll > 1 and not is_at_most(updates, _LEAST_UPDATES_FOR_TRICKS)

    def phase(self) -> Phase:
        layout, main, b = self.layout, self.main, self.b
        target = layout.stage.target
        if self.sharing.parts != 1:
            clearing = restricted(self.tables.clearing(), self.cuts.ranges)
            with b.when(self.part > 0):
                main.call(emit_subroutine(self.builder, clearing, tuple(main.values), self.machine, 2))
            target = self.tables.own_element(main, self.part)
        ranges: dict[Symbol, tuple[Dim, Dim | None]] = {
            a: self.cuts.ranges[a] for a in layout.row if a in self.cuts.ranges
        }
        ranges |= {axis: self.cuts.ranges[axis] for axis in layout.inner if axis in self.cuts.ranges}
        with ExitStack() as loops:
            for number, axis in enumerate(layout.outer):
                main.values[at := Symbol(f"_outer{number}")] = loops.enter_context(b.loop(*self.span(axis)))
                ranges[axis] = at.dim, None
            scatter = layout.node.rebuilt(layout.node.over, target, *layout.node.operands)
            stage = restricted(Stage((*layout.loops, *layout.row), target, scatter), ranges)
            if layout.tiled:
                self.emit_tiles(restricted(stage, {layout.tiled: (_FIRST.dim, self.count)}))
            else:
                Updates(main, self.machine, stage, None, (), self.index_ranges()).take(None)
        return self.builder.finish(self.sharing.tasks, self.choices)

    def span(self, axis: Symbol) -> tuple[Value, Value]:
        first, length = self.cuts.of(axis)
        return self.main.size(first), self.main.size(first + length)

    def index_ranges(self) -> dict[Symbol, tuple[Dim, Dim]]:
        return {axis: self.cuts.of(axis) for axis in self.layout.node.over}

    def emit_tiles(self, stage: Stage) -> None:
        """The stage's first axis counts the steps of a tile."""
        main, b, node, reductions = self.main, self.b, stage.value, self.tables.reductions
        assert isinstance(node, Nested) and self.layout.tiled
        symbols = (*main.values, _FIRST, _COUNT)
        producers: list[Stage] = []
        operands = [self.staged(stage, operand, producers) for operand in node.operands]
        routines = [
            emit_subroutine(self.builder, producer, symbols, self.machine, 2) for producer in producers
        ]
        scope = self.builder.subroutine("updates", symbols)
        if _TABLE in scope.values:
            scope.pointers[stage.target.buffer] = scope.values[_TABLE].to(ADDRESS)
        staged = replace(stage, value=node.rebuilt(node.over, node.body, *operands))
        self.emit_updates(scope, staged, streams_of(node.operands))

        combiners = [Combiner(b, other.combine or "", other.target.dtype) for other in reductions]
        totals = [b.variable(combiner.start(1)[0]) for combiner in combiners]
        start, stop = self.span(self.layout.tiled)
        with b.loop(start, stop, self.tile) as first:
            main.values |= {_FIRST: first, _COUNT: b.minimum(stop - first, self.tile)}
            for routine in (*routines, scope):
                main.call(routine)
            with b.when(self.owner.eq(0)):
                for other, combiner, total in zip(reductions, combiners, totals, strict=True):
                    part = restricted(other, {other.axes[0]: (_FIRST.dim, self.count)})
                    part = Stage((), other.target, Reduction(combiner.kind, part.axes, part.value))
                    value = emit_value(main, part, plan_stage(part, self.machine, 4))
                    total.set(combiner.combine(total.get(), value))
        with b.when(self.owner.eq(0)):
            for other, buffer, total in zip(reductions, self.tables.totals, totals, strict=True):
                place = other.target if self.sharing.parts == 1 else Element(buffer, _PART.dim)
                b.store(main.pointer(place.buffer), main.size(place.offset), total.get())

    def staged(self, stage: Stage, value: Expr, producers: list[Stage]) -> Expr:
        """Where the updates find an operand. Unless it is as good as in memory, vector code puts it there."""
        source = value
        while (
            isinstance(source, Apply) and isinstance(source.op, Convert) and not source.args[0].dtype.is_half
        ):
            source = source.args[0]
        axes = tuple(axis for axis in stage.axes if axis in value.axes)
        row = [axis for axis in axes if axis in stage.axes[1 + len(self.layout.inner) :]]
        if (
            not source.args
            or self.config.vector_bytes == 1
            or not is_at_most(count(row), _LONGEST_STAGED_ROW)
        ):
            return value
        element = dense_element(value.dtype, axes)
        self.builder.add_local(element.buffer)
        producers.append(Stage(axes, element, value))
        return element

    def emit_updates(self, scope: Scope, stage: Stage, streams: Sequence[Element]) -> None:
        layout, b, owners = self.layout, scope.b, self.sharing.owners
        step, *inner = stage.axes[: 1 + len(layout.inner)]
        updates = Updates(scope, self.machine, stage, step, inner, self.index_ranges(), self.tile)
        order = Order(self.config.unroll if self.is_long and len(stage.axes) == 1 else 1)
        if order.copies > 1 and layout.tiled in layout.colliding and may_split(layout):
            order = order._replace(strands=min(order.copies, _STRANDS))
            updates.return_if_one_run()
        if owners != 1:
            with b.when(scope.size(owners) > 1):
                updates.take_own(order, streams)
                b.ret()
            updates.ranges = {axis: (0, extent(axis)) for axis in layout.node.over}
        reached = substitute(count(a for a in layout.table if a not in layout.apart), self.machine.fixed)
        far = reached * layout.node.dtype.size // (_CACHES_TO_BE_FAR * self.machine.target.l2_bytes)
        far = far if self.is_long and not inner else 0
        if not isinstance(far, int):
            self.choices[_FAR] = 1 + far
            with b.when(scope.size(_FAR.dim) > 1):
                updates.take_all(order, streams, far=True)
                b.ret()
        updates.take_all(order, streams, far=isinstance(far, int) and far > 0)
