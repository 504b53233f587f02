"""Running results along a row: within a thread's unit, then across its team, then from turn to turn."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from assay.gpu.conditions import both, only_if
from assay.gpu.rows.batch import Batch, guarded
from assay.gpu.rows.job import Job
from assay.gpu.rows.layout import Layout
from assay.gpu.rows.parts import Parts
from assay.gpu.rows.sweep import Sweep
from assay.gpu.rows.team import Team
from assay.kernels.expr import Element
from assay.loops.builder import Variable
from assay.loops.code import Value
from assay.loops.combine import Combiner
from assay.loops.conversion import convert
from assay.loops.phase import Machine, Phase


def scan_phase(
    job: Job,
    machine: Machine,
    layout: Layout,
    parts: Parts | None = None,
    *,
    total: Element | None = None,
    carried: Element | None = None,
) -> Phase:
    """With `total` it stores only each part's last result. Later parts start from what is `carried`."""
    (stage,), one, dtype = job.stages, job.passes[-1], job.scan_dtype
    assert stage.combine is not None and len(job.passes) == 1
    pace = layout.paces[one.shape]
    sweep = Sweep(job, machine, layout, parts, pace.copies * max(dtype.size, 4))
    b, code, team = sweep.b, sweep.code, sweep.team
    combiner = Combiner(b, stage.combine, dtype)
    carries = [b.variable(combiner.neutral(1)) for _ in sweep.rows.points]
    if carried and parts:
        with b.when(both(sweep.active, sweep.rows.points[0][parts.axis] > 0)):
            for carry, value in zip(carries, sweep.rows.load(code, [carried])[carried], strict=True):
                carry.set(value)
    known, span, turn = sweep.for_rows(one, {}), sweep.span(one), sweep.turn_units(one)

    # All teams take the same number of turns, since they meet at barriers.
    stop = b.constant(1, span.length.dtype) if sweep.has_one_turn(one) else span.length
    with sweep.launch.loop(0, stop, turn) as done:
        first = span.start + done + team.member.to(stop.dtype)
        exists = both(sweep.active, first < span.stop)
        batch, inside = sweep.batch(one, span, first, exists), sweep.batch(one, span, first, sweep.true)

        def compute() -> list[Value]:
            found = sweep.prepared(inside, one.reads, sweep.spread(known, inside))
            return [convert(b, code.evaluate(one.root, *at), one.root.dtype, dtype) for at in found]

        values = guarded(exists, [dtype] * len(batch.points), compute)
        values = [
            b.select(valid, x, combiner.neutral(1)) for valid, x in zip(batch.valid, values, strict=True)
        ]
        if team.size == 1:
            results = _in_order(combiner, carries, values)
        else:
            results = _across(team, combiner, carries[0], batch, values)
        if total is None:
            with only_if(exists):
                inside.store(code, stage.target, [convert(b, x, dtype, stage.target.dtype) for x in results])
    if total:
        with only_if(team.member.eq(0)):
            sweep.all_rows.store(code, total, [carry.get() for carry in carries])
    return sweep.finish()


def _in_order(combiner: Combiner, carries: Sequence[Variable], values: Sequence[Value]) -> list[Value]:
    results = []
    for carry, value in zip(itertools.cycle(carries), values):
        results.append(combiner.combine(carry.get(), value))
        carry.set(results[-1])
    return results


def _across(
    team: Team, combiner: Combiner, carry: Variable, batch: Batch, values: Sequence[Value]
) -> list[Value]:
    starts = range(0, len(values), batch.lanes)
    within = [
        [*itertools.accumulate(values[start : start + batch.lanes], combiner.combine)] for start in starts
    ]
    results, so_far = [], carry.get()
    for unit, (before, total) in zip(within, team.prefixes(combiner, [x[-1] for x in within]), strict=True):
        start = combiner.combine(so_far, before)
        results += [combiner.combine(start, x) for x in unit]
        so_far = combiner.combine(so_far, total)
    carry.set(so_far)
    return results
