"""The tasks that take a scatter's updates: their ranges, their tiles, and the producers of each tile."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from assay.cpu.nest import emit_value
from assay.cpu.rows import emit_subroutine
from assay.cpu.scatter.sharing import Cuts, Sharing, may_split, share
from assay.cpu.scatter.tables import PART, TABLE, Tables
from assay.cpu.scatter.updates import Order, Updates, streams_of
from assay.cpu.task import PhaseBuilder, Scope
from assay.cpu.vectorise import plan_stage
from assay.ir.size import Dim, Symbol, estimate, substitute
from assay.kernels.expr import Apply, Element, Expr, Nested, Reduction, dense_element, extent
from assay.kernels.kernel import Kernel
from assay.kernels.scatter_layout import Layout, count, is_at_most, lay_out, restricted
from assay.kernels.stage import Stage
from assay.loops.code import ADDRESS, Value
from assay.loops.combine import Combiner
from assay.loops.phase import Machine, Phase
from assay.ops import Convert

_FIRST, _COUNT = Symbol("_first"), Symbol("_count")  # the steps of the current tile
_FAR = Symbol("_far")  # above 1 if the table is out of cache
_LONGEST_STAGED_ROW = 8
_LEAST_UPDATES_TO_UNROLL = 2048  # with fewer, the longer code would not pay for its compile time
_CACHES_TO_BE_FAR = 2
_STRANDS = 4  # about as many updates as are under way while one waits for the store before it


@dataclass(frozen=True)
class ScatterConfig:
    algorithm = "scatter"
    tile: int  # about how many updates their producers compute at a time
    unroll: int  # 1 also leaves out the code for runs and for tables that are out of cache
    vector_bytes: int  # 1 for no vectors
    threaded: bool = True

    def __str__(self) -> str:
        width = f"vectors of {self.vector_bytes} bytes" if self.vector_bytes > 1 else "no vectors"
        text = f"scatter, {width}, unroll {self.unroll}, tiles of {self.tile}"
        return text if self.threaded else f"{text}, serial"


def schedule_scatter(kernel: Kernel, machine: Machine, config: ScatterConfig) -> list[Phase]:
    machine = replace(machine, vector_bytes=config.vector_bytes)
    layout = lay_out(kernel.stages[0], machine.hints)
    sharing = share(layout, machine) if config.threaded else Sharing()
    tables = Tables(layout, sharing, kernel.stages[1:])
    phase = _Tasks(layout, sharing, tables, machine, config).phase()
    return [phase] if sharing.parts == 1 else [phase, tables.merge(machine)]


class _Tasks:
    def __init__(
        self, layout: Layout, sharing: Sharing, tables: Tables, machine: Machine, config: ScatterConfig
    ) -> None:
        self.layout, self.sharing, self.tables, self.config = layout, sharing, tables, config
        self.builder = PhaseBuilder(machine.target)
        self.main, self.b = self.builder.main, self.builder.main.b
        self.choices = dict(sharing.choices)
        self.cuts = cuts = Cuts(self.main, layout, machine)
        grid = sharing.parts, sharing.blocks, sharing.owners
        self.part, block, self.owner = self.main.unflatten(self.builder.task, grid)
        self.main.values[PART] = self.part
        cuts.cut(sharing.part_axis, self.part, sharing.parts)
        cuts.cut(sharing.block_axis, block, sharing.blocks)
        cuts.cut(layout.owned, self.owner, sharing.owners)

        self.tile = max(config.tile // estimate(count(layout.inner), {}), 1)
        length = cuts.of(layout.tiled)[1] if layout.tiled else 1
        self.count: Dim = length if is_at_most(length, self.tile) else _COUNT.dim
        self.builder.largest[_COUNT] = self.tile
        self.machine = replace(
            machine, hints={**cuts.hints, _COUNT: min(self.tile, estimate(length, cuts.hints))}
        )
        updates = substitute(count(layout.loops), machine.fixed)
        self.is_long = config.unroll > 1 and not is_at_most(updates, _LEAST_UPDATES_TO_UNROLL)

    def phase(self) -> Phase:
        layout, main, b = self.layout, self.main, self.b
        target = layout.stage.target
        if self.sharing.parts != 1:
            clearing = restricted(self.tables.clearing(), self.cuts.ranges)
            with b.when(self.part > 0):
                main.call(emit_subroutine(self.builder, clearing, tuple(main.values), self.machine, 2))
            target = self.tables.own_element(main, self.part)
        ranges: dict[Symbol, tuple[Dim, Dim | None]] = {
            axis: part for axis, part in self.cuts.ranges.items() if axis in (*layout.inner, *layout.row)
        }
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
        if TABLE in scope.values:
            scope.pointers[stage.target.buffer] = scope.values[TABLE].to(ADDRESS)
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
                place = other.target if self.sharing.parts == 1 else Element(buffer, PART.dim)
                b.store(main.pointer(place.buffer), main.size(place.offset), total.get())

    def staged(self, stage: Stage, value: Expr, producers: list[Stage]) -> Expr:
        """Where the updates find an operand: in scratch memory, if vector code should compute it first."""
        axes = tuple(axis for axis in stage.axes if axis in value.axes)
        row = value.axes.intersection(stage.axes[1 + len(self.layout.inner) :])
        if (
            _is_plain(value)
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


def _is_plain(value: Expr) -> bool:
    """Whether scalar code gets it as cheaply as from a tile."""
    while isinstance(value, Apply) and isinstance(value.op, Convert) and not value.args[0].dtype.is_half:
        value = value.args[0]
    return not value.args
