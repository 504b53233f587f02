"""Takes a team through a job's passes. What one pass reads or makes stays in registers for the next."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from assay.gpu.conditions import only_if
from assay.gpu.launch import largest
from assay.gpu.rows.batch import Batch, blank, units
from assay.gpu.rows.job import Job, Pass
from assay.gpu.rows.layout import Layout
from assay.gpu.rows.parts import Parts
from assay.gpu.rows.sweep import Known, Sweep
from assay.ir.size import ceil_divide
from assay.kernels.expr import Buffer, Element, Expr, Reduction
from assay.loops.builder import Variable
from assay.loops.code import Value
from assay.loops.combine import LONGEST_RUN
from assay.loops.phase import Machine, Phase


def walk_phase(
    job: Job, machine: Machine, layout: Layout, parts: Parts | None = None, extremes: Element | None = None
) -> Phase:
    """If the job is one search for an extreme, `extremes` may take the value that it finds."""
    nodes = [one.reduction for one in job.passes if one.reduction]
    state_bytes = max((max(x.body.dtype.size, 4) + 8 * x.kind.startswith("arg") for x in nodes), default=0)
    sweep = Sweep(job, machine, layout, parts, state_bytes * layout.pace.lanes)
    _Walk(sweep, extremes).emit()
    return sweep.finish()


class _Access(NamedTuple):
    buffer: Buffer
    key: Hashable  # None unless one thread alone has each element under that key
    writes: bool


class _Walk:
    def __init__(self, sweep: Sweep, extremes: Element | None) -> None:
        self.sweep, self.job, self.b, self.code = sweep, sweep.job, sweep.b, sweep.code
        self.extremes = extremes
        self.results: dict[Expr, Sequence[Value]] = {}  # of reductions, for each row
        self.of_rows: dict[Hashable, tuple[Buffer, Sequence[Value]]] = {}
        self.held: dict[Hashable, tuple[Buffer, list[Variable]]] = {}
        self.pending: list[_Access] = []  # since the last barrier
        self.in_registers = self.find_in_registers()

    def find_in_registers(self) -> set[Buffer]:
        """The local buffers of which each thread reads just what it has written."""
        keys: dict[Buffer, set[Hashable]] = {buffer: set() for buffer in self.job.local}
        for one in self.job.passes:
            for x in (*one.reads.direct, *one.row_reads.direct, *filter(None, [one.target])):
                keys.get(x.buffer, set()).add(one.key(x))
            for x in (*one.reads.indirect, *one.row_reads.indirect):
                keys.get(x.buffer, set()).add(None)
        return {buffer for buffer, found in keys.items() if len(found) == 1}

    def emit(self) -> None:
        changed: set[Buffer] = set()
        early = []
        for one in self.job.passes:  # no load may pass a store, so those that can start now do
            early += [(one, x) for x in one.row_reads.direct if x.axes and x.buffer not in changed]
            changed |= self.job.overlapping(one.target.buffer) if one.target else set()
        self.load_for_rows(early)
        for one in self.job.passes:
            known = self.for_rows(one)
            if one.reduction:
                self.reduce(one, one.reduction, known)
            elif one.target and one.axes:
                self.fill(one, one.target, known)
            elif one.target:
                values = known.get(one.root) or [self.code.evaluate(one.root, {})] * len(
                    self.sweep.rows.points
                )
                self.store_for_rows(one, one.target, values)

    # Order between threads

    def order(self, accesses: Sequence[_Access]) -> None:
        """A barrier, if one of these could meet an earlier access by another member of the team."""

        def meets(a: _Access, b: _Access) -> bool:
            is_own = a.key is not None and a.key == b.key
            return a.writes and b.buffer in self.job.overlapping(a.buffer) and not is_own

        if self.sweep.team.size > 1 and any(
            meets(a, b) or meets(b, a) for a in accesses for b in self.pending
        ):
            self.b.barrier()
            self.pending = []
        self.pending += accesses

    def forget(self, target: Element) -> None:
        stale = self.job.overlapping(target.buffer)
        self.of_rows = {key: entry for key, entry in self.of_rows.items() if entry[0] not in stale}
        self.held = {key: entry for key, entry in self.held.items() if entry[0] not in stale}

    # What has one value for each row. Every member computes it, and the first stores it.

    def load_for_rows(self, wanted: Iterable[tuple[Pass, Element]]) -> None:
        missing = {key: x for one, x in wanted if (key := one.key(x)) not in self.of_rows}
        self.order([_Access(x.buffer, None, False) for x in missing.values()])
        values = self.sweep.all_rows.load(self.code, [*missing.values()])
        self.of_rows |= {key: (x.buffer, values[x]) for key, x in missing.items()}

    def for_rows(self, one: Pass) -> Known:
        scalars = self.sweep.scalars(one.row_reads.direct)
        reads = [x for x in one.row_reads.direct if x not in scalars]
        self.load_for_rows((one, x) for x in reads)
        self.order([_Access(x.buffer, None, False) for x in one.row_reads.indirect])
        return self.sweep.for_rows(one, {**self.results, **{x: self.of_rows[one.key(x)][1] for x in reads}})

    def store_for_rows(self, one: Pass, target: Element, values: Sequence[Value]) -> None:
        if target.buffer not in self.in_registers:
            self.order([_Access(target.buffer, None, True)])
            with only_if(self.sweep.team.member.eq(0)):
                self.sweep.all_rows.store(self.code, target, values)
        self.forget(target)
        self.of_rows[one.key(target)] = target.buffer, values
        self.results = {}

    # Passes along a row

    def start(self, one: Pass) -> dict[Hashable, tuple[Buffer, list[Variable]]]:
        """Makes room for the elements that a pass is to hold."""
        accesses = [_Access(x.buffer, one.key(x), x is one.target) for x in one.accesses]
        self.order([*accesses, *(_Access(x.buffer, None, False) for x in one.reads.indirect)])
        pace, passes = self.sweep.layout.paces[one.shape], self.job.passes
        later = {other.key(x) for other in passes[passes.index(one) + 1 :] for x in other.reads.direct}
        count = pace.lanes * pace.copies * len(self.sweep.rows.points)
        return {
            one.key(x): (x.buffer, [blank(self.b, x.dtype) for _ in range(count)])
            for x in one.accesses
            if pace.holds and one.key(x) in later and (x is one.target or one.key(x) not in self.held)
        }

    def recalled(self, one: Pass, batch: Batch, holds: bool, known: Known) -> Known:
        """All that a turn reads directly, from registers if it is there."""
        found = self.sweep.spread(known, batch)
        for x in one.reads.direct if holds else ():
            if one.key(x) in self.held:
                found[x] = [variable.get() for variable in self.held[one.key(x)][1]]
        found.update(batch.load(self.code, [x for x in one.reads.direct if x not in found]).items())
        return found

    def reduce(self, one: Pass, node: Reduction, known: Known) -> None:
        sweep, rows = self.sweep, len(self.sweep.rows.points)
        kept, pace = self.start(one), sweep.layout.paces[one.shape]
        each = ceil_divide(units(one.axes, pace.lanes), sweep.team.size) * pace.lanes
        runs = [self.code.running(node, largest(each, sweep.launch.bounds)) for _ in range(rows)]
        for batch, holds in sweep.turns(one):
            found = self.recalled(one, batch, holds, known)
            _keep(kept if holds else {}, {one.key(x): found[x] for x in one.reads.direct})
            for number, (point, values) in enumerate(sweep.prepared(batch, one.reads, found)):
                step, run = number // rows + 1, runs[number % rows]
                run.add(self.code.term(node, point, values), batch.valid[number])
                if step % LONGEST_RUN == 0 or step == len(batch.points) // rows:
                    run.end_run()
        self.held |= kept
        states = sweep.team.merge(runs[0].combiner, [run.state() for run in runs])
        self.results[node] = [runs[0].result(node.dtype, state) for state in states]
        if self.extremes and node is self.job.stages[0].value:
            with only_if(sweep.team.member.eq(0)):
                sweep.all_rows.store(self.code, self.extremes, [state[0] for state in states])

    def fill(self, one: Pass, target: Element, known: Known) -> None:
        kept = self.start(one)
        for batch, holds in self.sweep.turns(one):
            found = self.recalled(one, batch, holds, known)
            values = [
                self.code.evaluate(one.root, *at) for at in self.sweep.prepared(batch, one.reads, found)
            ]
            _keep(
                kept if holds else {},
                {**{one.key(x): found[x] for x in one.reads.direct}, one.key(target): values},
            )
            if not holds or target.buffer not in self.in_registers:
                batch.store(self.code, target, values)
        self.held |= kept
        self.forget(target)
        self.held |= {key: entry for key, entry in kept.items() if key == one.key(target)}
        self.results = {}


def _keep(
    kept: dict[Hashable, tuple[Buffer, list[Variable]]], values: dict[Hashable, Sequence[Value]]
) -> None:
    for key, (_, variables) in kept.items():
        for variable, value in zip(variables, values[key], strict=True):
            variable.set(value)
