"""Scatters that keep the order of an element's updates, as "set" and a product of floats must."""

from __future__ import annotations

from collections.abc import Sequence

from assay.gpu import atomics
from assay.gpu.expressions import Expressions, Point
from assay.gpu.launch import LaunchBuilder, largest
from assay.gpu.order import order_phases
from assay.gpu.scatter.sweep import THREADS, Sweep, Update, locate
from assay.ir.dtypes import BOOL, I64, U64, UNSIGNED
from assay.ir.size import Symbol, ceil_divide, estimate
from assay.kernels.expr import Buffer, Element, Reduction, dense_offset, new_axis
from assay.kernels.ordering import OrderedRows
from assay.kernels.scatter_layout import Layout, count
from assay.kernels.stage import Stage
from assay.loops.code import Type, Value
from assay.loops.phase import Machine, Phase

_CROWDED = 4  # with so many updates for each element, most claims would lose


def own_axes(layout: Layout) -> list[Symbol]:
    """Those along which updates never meet."""
    return [axis for axis in layout.stage.axes if axis not in layout.colliding]


def deciding_axes(layout: Layout) -> tuple[list[Symbol], list[Symbol]]:
    """The axes of the updates, and those of the target, that decide which updates meet.

    Along the other axes, such as a row, the same ones meet at every step.
    """
    steering = frozenset().union(*(index.axes for index in layout.indices.values()))
    updates = [axis for axis in layout.stage.axes if axis in steering or axis in layout.colliding]
    return updates, [axis for axis in layout.table if axis in steering or axis in layout.node.over]


def in_order(layout: Layout, followers: Sequence[Stage], machine: Machine) -> list[Phase]:
    """A thread takes all the updates that could meet, one after another."""
    launch, target, axes = LaunchBuilder(machine, THREADS), layout.stage.target, own_axes(layout)
    b, expressions = launch.b, Expressions(launch, {target.buffer})
    total = launch.index(count(axes))
    number = launch.thread_number(total.dtype)
    with b.when(number < total):
        with b.when(launch.size(count(layout.colliding)) > 0):
            for point in expressions.points(layout.colliding, launch.point_at(number, axes)):
                located, inside = locate(expressions, layout, point)
                with b.when(inside):
                    old = None if layout.node.kind == "set" else expressions.load(target, located)
                    expressions.store(target, located, _after(expressions, layout, old, point))
        for stage in followers:  # there are any only if there is one thread
            whole = Reduction(stage.combine or "", stage.axes, stage.value)
            expressions.store(stage.target, {}, expressions.evaluate(whole, {}))
    return [launch.finish(ceil_divide(count(axes), THREADS))]


def _after(expressions: Expressions, layout: Layout, old: Value | None, point: Point) -> Value:
    new, node = expressions.evaluate(layout.update, point), layout.node
    return new if old is None else atomics.combined(expressions.b, node.kind, node.dtype, old, new)


def by_claims(layout: Layout, followers: Sequence[Stage], machine: Machine) -> list[Phase]:
    """For "set". An atomic maximum finds the number of each element's last update, and only that writes."""
    axes, table = deciding_axes(layout)
    dtype = LaunchBuilder(machine, THREADS).index_dtype(count(axes))
    claim = Element(Buffer(dtype, count(table)), dense_offset(table))

    # Only the claims that will be read are cleared, unless it is less work to clear them all.
    sweep = Sweep(layout, machine, axes)
    b, slots = sweep.b, sweep.launch.size(count(table))
    clears_all = slots <= sweep.launch.size(count(axes))
    for updates in sweep.turns():
        for update in updates:
            with b.when(clears_all & update.exists & (update.number.to(I64) < slots)):
                b.store(sweep.launch.operand(claim.buffer), update.number, b.constant(0, dtype))
            with b.when(~clears_all & update.inside):
                b.atomic_update(
                    "exchange", sweep.expressions.address(claim, update.point), b.constant(0, dtype)
                )
    phases = sweep.finish()

    sweep = Sweep(layout, machine, axes, followers)
    is_crowded = estimate(count(axes), machine.hints) >= _CROWDED * estimate(count(table), machine.hints)
    for updates in sweep.turns(backward=True):
        for update in updates:
            _claim(sweep, claim, update, is_crowded)
    phases += sweep.finish()

    sweep = Sweep(layout, machine, layout.stage.axes)
    b, expressions = sweep.b, sweep.expressions
    for updates in sweep.turns():
        values = [expressions.evaluate(layout.update, update.point) for update in updates]
        winners = [expressions.load_if(update.inside, claim, update.point) for update in updates]
        for update, value, winner in zip(updates, values, winners, strict=True):
            with b.when(
                update.inside & winner.eq(sweep.launch.size(dense_offset(axes), update.point, dtype))
            ):
                expressions.store(layout.stage.target, update.point, value)
    return phases + sweep.finish()


def _claim(sweep: Sweep, claim: Element, update: Update, is_crowded: bool) -> None:
    b = sweep.b
    with b.when(update.inside):
        pointer = sweep.expressions.address(claim, update.point)
        may_win = b.atomic_load(pointer, Type(claim.dtype)) < update.number if is_crowded else True
        with b.when(b.coerce(may_win, Type(BOOL))):
            b.atomic_update("max", pointer, update.number)


def by_sorting(layout: Layout, followers: Sequence[Stage], machine: Machine) -> list[Phase]:
    """A stable sort brings each element's updates together, and one thread takes them in turn."""
    axes, table = deciding_axes(layout)
    bound = largest(count(table), machine.fixed)
    dtype = next((dtype for dtype in UNSIGNED.values() if bound < 1 << dtype.bits), U64)
    along, rank = new_axis(count(axes)), new_axis(count(axes))
    key, order = Element(Buffer(dtype, count(axes)), along.dim), Element(Buffer(I64, count(axes)), rank.dim)

    sweep = Sweep(layout, machine, axes, followers)
    for updates in sweep.turns():
        for update in updates:
            place = sweep.launch.index(dense_offset(table), update.point).to(dtype)
            with sweep.b.when(update.exists):  # the greatest key is for those out of range
                sweep.expressions.store(key, {along: update.number}, sweep.b.select(update.inside, place, -1))
    sorting = order_phases(OrderedRows("argsort", key, order, along, rank, ()), machine)
    return [*sweep.finish(), *sorting, _take_sorted(layout, machine, key, order)]


def _take_sorted(layout: Layout, machine: Machine, key: Element, order: Element) -> Phase:
    launch, target, axes = LaunchBuilder(machine, THREADS), layout.stage.target, deciding_axes(layout)[0]
    b, expressions = launch.b, Expressions(launch, {target.buffer})
    (along,), (rank,) = key.axes, order.axes
    others = [axis for axis in layout.stage.axes if axis not in axes]
    total = launch.index(count([rank, *others]))
    number = launch.thread_number(total.dtype)

    def update_at(at: Value) -> tuple[Value, Point]:
        """Its key and its point."""
        found = expressions.load(order, {rank: at}).to(total.dtype)
        return expressions.load(key, {along: found}), {**point, **launch.point_at(found, axes)}

    with b.when(number < total):
        point = launch.point_at(number, [rank, *others])
        last = launch.size(count(axes) - 1, dtype=total.dtype)
        first, is_set = point[rank], layout.node.kind == "set"
        own, start = update_at(first)
        located, inside = locate(expressions, layout, start)
        # The thread of a run's first update takes the run. For "set", that of the last needs no other.
        beside = b.minimum(first + 1, last) if is_set else b.maximum(first - 1, 0)
        with b.when(inside & (beside.eq(first) | update_at(beside)[0].ne(own))):
            if is_set:
                expressions.store(target, located, _after(expressions, layout, None, start))
            else:
                result = b.variable(expressions.load(target, located))
                with launch.loop(first, last + 1, breaks=True) as at:
                    its_key, its_point = update_at(at)
                    b.break_if(its_key.ne(own))
                    result.set(_after(expressions, layout, result.get(), its_point))
                expressions.store(target, located, result.get())
    return launch.finish(ceil_divide(count([rank, *others]), THREADS))
