"""The schedules of maps, reductions and scans.

A kernel is cut into jobs, each of one launch or a few. In a job, a *team* of threads takes each row through
all the stages. A map is the case of a team of one, with rows of one element.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from assay.gpu.rows.cutting import cut
from assay.gpu.rows.job import Job
from assay.gpu.rows.layout import RowsConfig, choose_layout
from assay.gpu.rows.parts import Parts, split_reduction
from assay.gpu.rows.scan import scan_phase
from assay.gpu.rows.transpose import find_transpose, transpose_phase
from assay.gpu.rows.walk import walk_phase
from assay.kernels.expr import Element
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage
from assay.loops.phase import Machine, Phase

__all__ = ["RowsConfig", "rows_configs", "schedule_rows", "stage_phases"]


def rows_configs(kernel: Kernel, machine: Machine) -> list[RowsConfig]:
    best = RowsConfig(256, 4, machine.target.vector_bytes)
    others = [replace(best, elements=8), replace(best, threads=128), replace(best, threads=512)]
    if len(kernel.stages) > 1:
        others.append(replace(best, fused=False))
    return [best, *others, replace(best, elements=2, vector_bytes=1)]


def schedule_rows(kernel: Kernel, machine: Machine, config: RowsConfig) -> list[Phase]:
    phases: list[Phase] = []
    for job in cut(kernel, machine, config):
        phases += _job_phases(job, machine, config, len(phases))
    return phases


def stage_phases(stages: Iterable[Stage], machine: Machine) -> list[Phase]:
    """The default code for the maps, reductions and scans that another schedule needs."""
    kernels = (Kernel((stage,), 0) for stage in stages)
    return [phase for k in kernels for phase in schedule_rows(k, machine, rows_configs(k, machine)[0])]


def _job_phases(job: Job, machine: Machine, config: RowsConfig, number: int) -> list[Phase]:
    """`number` is how many phases come before these."""
    stage = job.stages[0]
    if len(job.stages) == 1 and (transpose := find_transpose(stage, machine.hints)):
        return [transpose_phase(job, transpose, machine, config)]
    layout = choose_layout(job, machine, config)
    if layout.long is None:
        return [(scan_phase if stage.scanned else walk_phase)(job, machine, layout)]

    parts = Parts.of(job, layout, machine, number)
    machine = parts.known_to(machine)
    if stage.scanned:
        totals = parts.workspace(job.scan_dtype)
        running = Stage((*job.rows, parts.axis), totals, totals, stage.combine, scanned=parts.axis)
        before = Element(totals.buffer, totals.offset - parts.step)
        phases = [
            scan_phase(job, machine, layout, parts, total=totals),
            *_job_phases(Job.single(running, {parts.axis}), machine, config, number + 1),
            scan_phase(job, machine, layout, parts, carried=before),
        ]
    else:
        first, values, rest = split_reduction(job, layout, parts)
        phases = [
            walk_phase(first, machine, layout, parts, values),
            *_job_phases(rest, machine, config, number + 1),
        ]
    return [replace(phase, choices={**parts.choices, **phase.choices}) for phase in phases]
