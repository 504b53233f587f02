"""One pass of a launch over a scatter's updates, and the reductions that share that pass."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from assay.gpu.counts import at_most
from assay.gpu.expressions import Expressions, Point
from assay.gpu.launch import LaunchBuilder, divide
from assay.gpu.rows.team import Team
from assay.ir.dtypes import BOOL, I32, U64
from assay.ir.size import Dim, Symbol, substitute
from assay.kernels.expr import Buffer, Element, extent, new_axis
from assay.kernels.scatter_layout import Layout, count
from assay.kernels.stage import Stage
from assay.loops.builder import Variable
from assay.loops.code import Value
from assay.loops.combine import Combiner
from assay.loops.phase import Machine, Phase

THREADS = 256
_PARTS = Symbol("_parts")
_UPDATES_IN_TURN = 4  # of one thread, whose loads are under way together
_THREADS_FOR_MULTIPROCESSOR = 1536
_LONGEST_PART = 1 << 31  # so that a block can count in 32 bits


class Update(NamedTuple):
    number: Value  # in the order of the swept axes
    point: Point  # with the axes of the indices, which are in range only if it is `inside`
    exists: Value  # False for a thread past the end, which gets the last update again
    inside: Value


def locate(expressions: Expressions, layout: Layout, point: Point) -> tuple[Point, Value]:
    """The point with the values of the indices, and whether all of those are in range."""
    launch, found = expressions.launch, dict(point)
    inside = launch.b.constant(True, BOOL)
    for axis, node in layout.indices.items():
        index = expressions.evaluate(node, point)
        inside = inside & (index.to(U64) < launch.size(extent(axis)).to(U64))
        found[axis] = index.to(launch.index_dtype(extent(axis)))
    return found, inside


class Sweep:
    """For each point of `groups`, some blocks share the points of `axes`, each taking one stretch of them.

    A block gets about `least` updates or more. `followers` are reductions along the only axis.
    """

    def __init__(
        self,
        layout: Layout,
        machine: Machine,
        axes: Sequence[Symbol],
        followers: Sequence[Stage] = (),
        *,
        groups: Sequence[Symbol] = (),
        threads: int = THREADS,
        least: Dim = 0,
        choices: Mapping[Symbol, Dim] | None = None,
    ) -> None:
        self.layout, self.axes, self.groups, self.followers = layout, axes, groups, followers
        self.unroll = 1 if layout.stage.reductions else _UPDATES_IN_TURN
        rule = _parts(machine, count(axes), count(groups), threads, least + threads * self.unroll)
        self.parts = 1 if rule == 1 else _PARTS.dim
        self.launch = launch = LaunchBuilder(
            machine, threads, {**(choices or {}), **({} if rule == 1 else {_PARTS: rule})}
        )
        self.b = b = launch.b
        self.expressions = Expressions(launch, {layout.stage.target.buffer})
        *group, self.part = launch.unflatten(b.block(), [*map(extent, groups), self.parts])
        self.group = dict(zip(groups, group, strict=True))
        self.combiners = [Combiner(b, stage.combine or "", stage.target.dtype) for stage in followers]
        self.totals = [b.variable(combiner.start(1)[0]) for combiner in self.combiners]

    def turns(self, *, backward: bool = False) -> Iterator[list[Update]]:
        """Opens the block's loop, and gives a thread's updates of one turn. Neighbours have neighbours."""
        b, launch, threads = self.b, self.launch, self.launch.threads
        total, step = launch.index(count(self.axes)), threads * self.unroll
        dtype, parts = total.dtype, launch.size(self.parts, dtype=total.dtype)
        stretch = divide(total + (parts * step - 1), parts * step) * step
        start = self.part.to(dtype) * stretch
        with b.when(start < total), launch.loop(start, b.minimum(start + stretch, total), step) as first:
            updates = []
            for copy in range(self.unroll):
                wanted = first + b.thread().to(dtype) + copy * threads
                number, exists = b.minimum(wanted, total - 1), wanted < total
                number = total - 1 - number if backward else number
                point = {**self.group, **launch.point_at(number, self.axes)}
                located, inside = locate(self.expressions, self.layout, point)
                updates.append(Update(number, located, exists, inside & exists))
                self._follow(number, exists)
            yield updates

    def _follow(self, number: Value, exists: Value) -> None:
        for stage, combiner, total in zip(self.followers, self.combiners, self.totals, strict=True):
            term, old = self.expressions.evaluate(stage.value, {stage.axes[0]: number}), total.get()
            total.set(self.b.select(exists, combiner.combine(old, term), old))

    def finish(self) -> list[Phase]:
        """The launch and, if several blocks have totals of the followers, one that combines those."""
        part = new_axis(self.parts)
        places = [
            stage.target if self.parts == 1 else Element(Buffer(stage.target.dtype, self.parts), part.dim)
            for stage in self.followers
        ]
        _store_totals(self.expressions, self.combiners, self.totals, places, {part: self.part})
        phases = [self.launch.finish(count(self.groups) * self.parts)]
        return [*phases, self._last_totals(places, part)] if places and self.parts != 1 else phases

    def _last_totals(self, places: Sequence[Element], part: Symbol) -> Phase:
        launch = LaunchBuilder(self.launch.machine, THREADS, self.launch.choices)
        b, expressions = launch.b, Expressions(launch)
        combiners = [Combiner(b, combiner.kind, combiner.dtype) for combiner in self.combiners]
        totals = [b.variable(combiner.start(1)[0]) for combiner in combiners]
        with launch.loop(b.thread(), launch.size(self.parts, dtype=I32), THREADS) as number:
            for place, combiner, total in zip(places, combiners, totals, strict=True):
                total.set(combiner.combine(total.get(), expressions.load(place, {part: number})))
        _store_totals(expressions, combiners, totals, [stage.target for stage in self.followers], {})
        return launch.finish(1)


def _store_totals(
    expressions: Expressions,
    combiners: Sequence[Combiner],
    totals: Sequence[Variable],
    places: Sequence[Element],
    point: Point,
) -> None:
    """Of the whole block."""
    b, team = expressions.b, Team(expressions.launch, expressions.launch.threads, 1, U64.size)
    for combiner, total, place in zip(combiners, totals, places, strict=True):
        ((value,),) = team.merge(combiner, [(total.get(),)])
        with b.when(b.thread().eq(0)):
            expressions.store(place, point, value)


def _parts(machine: Machine, updates: Dim, groups: Dim, threads: int, least: Dim) -> Dim:
    """As many as the card runs at once."""
    updates, groups, least = (substitute(dim, machine.fixed) for dim in (updates, groups, least))
    resident = machine.gpu.multiprocessors * (_THREADS_FOR_MULTIPROCESSOR // threads)
    return at_most(1 + updates // (least + 1), 1 + resident // (groups + 1)) + updates // _LONGEST_PART
