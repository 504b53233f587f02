"""Where a thread is in a job: its team, its rows, and the turns that it takes along a row."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from assay.gpu.conditions import both, only_if
from assay.gpu.expressions import Expressions, Point
from assay.gpu.launch import LaunchBuilder, divide, largest
from assay.gpu.rows.batch import Batch, guarded, is_wide, units
from assay.gpu.rows.job import Job, Pass, Reads
from assay.gpu.rows.layout import Layout
from assay.gpu.rows.parts import Parts
from assay.gpu.rows.team import Team
from assay.ir.dtypes import BOOL
from assay.ir.size import Dim, ceil_divide
from assay.kernels.expr import Element, Expr
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

Known: TypeAlias = Mapping[Expr, Sequence[Value]]  # a value for each point of a batch

_SPARE_WORDS = 64  # a thread with a loop of its own has one point at a time
_PART_UNITS = 32  # parts start at multiples of this, so that a warp's loads fill their cache lines


class Span(NamedTuple):
    """The units of a row that are a team's."""

    start: Value
    stop: Value
    units: Dim  # of the whole row
    length: Value  # the same for all teams, and at least `stop - start`
    is_whole: bool


class Sweep:
    def __init__(
        self, job: Job, machine: Machine, layout: Layout, parts: Parts | None, state_bytes: int
    ) -> None:
        self.job, self.layout, self.parts = job, layout, parts
        self.launch = launch = LaunchBuilder(machine, layout.threads)
        self.b = b = launch.b
        b.function.resident_blocks = 1
        self.code = Expressions(launch, job.written, _SPARE_WORDS)
        self.true = b.constant(True, BOOL)
        teams, pace = layout.threads // layout.team, layout.pace
        self.team = Team(launch, layout.team, teams if layout.by_columns else 1, state_bytes)

        axes = parts.rows if parts else layout.rows
        count = units(axes, pace.lanes)
        self.blocks = ceil_divide(count, teams * pace.copies)
        dtype = launch.index_dtype(count * pace.lanes)
        first = b.block().to(dtype) * (teams * pace.copies) + self.team.number.to(dtype)
        is_even = teams * pace.copies == 1 or (isinstance(count, int) and count % (teams * pace.copies) == 0)
        stop = launch.size(count, {}, dtype)
        exist = [self.true if is_even else first + copy * teams < stop for copy in range(pace.copies)]
        if layout.team == 1 and not is_even:  # no other thread waits for it
            with b.when(~exist[0]):
                b.ret()
            exist[0] = self.true
        self.all_rows = Batch.of_units(launch, axes, pace.lanes, first, teams, exist)
        self.active = exist[0]  # whether the team has a row
        self.rows = Batch.of_units(launch, axes, pace.lanes, first, teams, [self.true, *exist[1:]])

    def finish(self) -> Phase:
        return self.launch.finish(self.blocks)

    # Along a row

    def span(self, one: Pass) -> Span:
        b, launch, parts = self.b, self.launch, self.parts
        lanes = self.layout.paces[one.shape].lanes
        count, is_cut = units(one.axes, lanes), parts is not None and one.axes == parts.along
        dtype = launch.index_dtype(count * lanes * (2 if is_cut else 1))
        stop = launch.size(count, {}, dtype)
        if parts is None or not is_cut:
            return Span(b.constant(0, dtype), stop, count, stop, True)
        assert parts.axis.extent is not None
        granules = launch.size(parts.axis.extent * _PART_UNITS, {}, dtype)
        length = divide(stop + (granules - 1), granules) * _PART_UNITS
        start = self.rows.points[0][parts.axis].to(dtype) * length
        return Span(start, b.minimum(start + length, stop), count, length, False)

    def turn_units(self, one: Pass) -> int:
        return self.layout.team * self.layout.paces[one.shape].copies

    def has_one_turn(self, one: Pass) -> bool:
        count = units(one.axes, self.layout.paces[one.shape].lanes)
        return largest(count, self.launch.bounds) <= self.turn_units(one)

    def batch(self, one: Pass, span: Span, first: Value, exists: Value) -> Batch:
        """The thread's points in the turn in which its first unit is `first`, if that `exists`."""
        pace, size, turn = self.layout.paces[one.shape], self.layout.team, self.turn_units(one)
        sure = 0  # how many copies all members have in every turn
        if span.is_whole and isinstance(span.units, int):
            sure = (span.units % turn or turn) // size
        exist = [exists] + [
            exists if copy < sure else both(exists, first + copy * size < span.stop)
            for copy in range(1, pace.copies)
        ]
        return Batch.of_units(self.launch, one.axes, pace.lanes, first, size, exist).within(self.rows)

    def turns(self, one: Pass) -> Iterator[tuple[Batch, bool]]:
        """Opens the code for each kind of turn. Gives its points, and whether it is one that holds."""
        span, holds, turn = self.span(one), self.layout.paces[one.shape].holds, self.turn_units(one)
        first = span.start + self.team.member.to(span.stop.dtype)
        if holds or self.has_one_turn(one):
            is_full = span.is_whole and isinstance(span.units, int) and span.units >= self.layout.team
            with only_if(both(self.active, self.true if is_full else first < span.stop)):
                yield self.batch(one, span, first, self.true), holds
            if self.has_one_turn(one):
                return
            first = first + turn
        with only_if(self.active), self.launch.loop(first, span.stop, turn) as unit:
            yield self.batch(one, span, unit, self.true), False

    # Expressions

    def scalars(self, elements: Collection[Element]) -> list[Element]:
        """Those that need no loading ahead: they are the same in all threads and never change."""
        return [x for x in elements if not x.axes and x.buffer not in self.job.written]

    def for_rows(self, one: Pass, known: Known) -> dict[Expr, Sequence[Value]]:
        """Adds the parts of a pass that have one value for the row. Their direct reads may be `known`."""
        missing, count = [x for x in one.before if x not in known], len(self.rows.points)

        def compute() -> list[Value]:
            found = self.prepared(self.rows, one.row_reads, known)
            values = [self.code.evaluate_all(missing, *at) for at in found]
            return [row[number] for number in range(len(missing)) for row in values]

        values = (
            guarded(self.active, [x.dtype for x in missing for _ in range(count)], compute) if missing else []
        )
        return {**known, **{x: values[number * count :][:count] for number, x in enumerate(missing)}}

    def spread(self, known: Known, batch: Batch) -> dict[Expr, Sequence[Value]]:
        """The rows' values at each point of a turn."""
        return {x: [*values] * (len(batch.points) // len(values)) for x, values in known.items()}

    def prepared(self, batch: Batch, reads: Reads, known: Known) -> list[tuple[Point, dict[Expr, Value]]]:
        """Loads what is not known yet. Gives for each point where to evaluate, and what is known there."""
        code, skipped = self.code, [*known, *self.scalars(reads.direct)]
        found = dict(known)
        found.update(batch.load(code, [x for x in reads.direct if x not in skipped]).items())
        points = batch.safe_points() if reads.indirect else batch.points
        at = [(point, {x: values[n] for x, values in found.items()}) for n, point in enumerate(points)]
        for pick in reads.picks:  # as of an embedding: whole units of a row that data chooses
            is_steady = all(batch.along not in operand.axes for operand in pick.operands)
            fits = is_wide(pick.body, batch.along, batch.lanes, self.launch.machine.hints)
            if is_steady and fits and code.has_entries(pick).constant:
                firsts = [code.picked(pick, *one) for one in at[:: batch.lanes]]
                chosen = batch.with_axes([steps for steps in firsts for _ in range(batch.lanes)])
                for (_, values), value in zip(at, chosen.load(code, [pick.body])[pick.body], strict=True):
                    values[pick] = value
        return at
