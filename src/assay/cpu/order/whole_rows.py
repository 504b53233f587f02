"""The schedule in which one thread sorts a whole row."""

from __future__ import annotations

from assay.cpu.order.items import Coder
from assay.cpu.order.job import Job
from assay.cpu.task import PhaseBuilder
from assay.kernels.ordering import step
from assay.loops.phase import Phase


def holds_items(job: Job, coder: Coder) -> bool:
    """Whether the target can serve as one of the sort's two buffers."""
    fits = job.target.dtype.size == coder.sorter.dtype.size
    return fits and step(job.target, job.rank) == 1 and job.count == job.length


def sort_rows(job: Job, coder: Coder) -> list[Phase]:
    phase = PhaseBuilder(coder.sorter.target)
    main, size = phase.main, job.length * coder.sorter.dtype.size
    spare, length = main.scratch_at(phase.reserve(size)), main.size(job.length)
    with job.each_row(phase) as (source, target):
        items = target.pointer if holds_items(job, coder) else main.scratch_at(phase.reserve(size))
        packing = coder.packing(coder.span(source, length), length)
        coder.encode(source, main.b.constant(0), length, items, packing)
        coder.sort(source, items, spare, length, packing)
        count = main.b.minimum(main.size(job.count), length)
        coder.decode(items, count, target, length)
    return [phase.finish(job.row_tasks)]
