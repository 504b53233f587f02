"""The schedules of sort, argsort, top-k and nonzero."""

from __future__ import annotations

from dataclasses import dataclass, replace

from assay.cpu.order import nonzero
from assay.cpu.order.items import Coder
from assay.cpu.order.job import Job
from assay.cpu.order.long_rows import chunk_bytes, sort_long_rows
from assay.cpu.order.quicksort import Sorter
from assay.cpu.order.selection import select_in_rows
from assay.cpu.order.short_rows import axis_for_lanes, sort_short_rows
from assay.cpu.order.whole_rows import sort_rows
from assay.cpu.rows import stage_phases
from assay.cpu.task import CACHE_LINE
from assay.ir.dtypes import I64
from assay.ir.size import estimate
from assay.kernels.kernel import Kernel
from assay.loops.keys import key_dtype
from assay.loops.phase import Machine, Phase

_ROWS_FOR_A_THREAD = 4  # with so many, whole rows keep the threads evenly busy
_LEAST_SHARE_LEFT_OUT = 8  # a selection pays if it wants at most one element in so many


@dataclass(frozen=True)
class OrderConfig:
    algorithm = "order"
    method: str  # "whole rows", "shared rows", "rows in lanes" or "selection"
    vector_bytes: int  # 1 for no vectors
    transposes: bool = False  # whether columns are copied into rows, and their results back

    def __str__(self) -> str:
        width = f"vectors of {self.vector_bytes} bytes" if self.vector_bytes > 1 else "no vectors"
        return f"order, {self.method}, {width}" + (", transposed" if self.transposes else "")


def order_configs(kernel: Kernel, machine: Machine) -> list[OrderConfig]:
    job, width = Job.of(kernel.stages[-1]), machine.target.vector_bytes
    rows, length, count = (estimate(size, machine.hints) for size in (job.rows, job.length, job.count))
    chunk = nonzero.CHUNK if job.kind == "nonzero" else chunk_bytes(machine.target) // job.target.dtype.size
    methods = ["whole rows"]
    # A lone row whose length may change can be long in any call.
    if length > 2 * chunk or (job.rows == 1 and not machine.knows(job.length)):
        are_few = machine.threads > 1 and rows < _ROWS_FOR_A_THREAD * machine.threads
        methods.insert(0 if are_few else 1, "shared rows")
    if job.kind == "top_k":
        methods.insert(0 if count * _LEAST_SHARE_LEFT_OUT <= length else len(methods), "selection")
    transposes = job.has_columns(machine.hints, CACHE_LINE)
    configs = [OrderConfig(method, width, transposes) for method in methods]
    if axis_for_lanes(job, machine):
        configs.insert(0, OrderConfig("rows in lanes", width))
    # These are there for when the instructions of the full width are miscompiled.
    narrow = [replace(configs[0], vector_bytes=32)] if width > 32 else []
    return [*configs, *narrow, OrderConfig("whole rows", 1)]


def schedule_order(kernel: Kernel, machine: Machine, config: OrderConfig) -> list[Phase]:
    job = Job.of(kernel.stages[-1])
    before, job, after = job.through_copies(machine.hints, CACHE_LINE) if config.transposes else ([], job, [])
    return [*stage_phases(before, machine), *_schedule(job, machine, config), *stage_phases(after, machine)]


def _schedule(job: Job, machine: Machine, config: OrderConfig) -> list[Phase]:
    item = key_dtype(job.source.dtype) if job.kind == "sort" else I64
    lanes = max(config.vector_bytes // item.size, 1)
    if job.kind == "nonzero":
        find = nonzero.find_in_long_rows if config.method == "shared rows" else nonzero.find_in_rows
        return find(job, machine.target, lanes)
    if config.method == "rows in lanes":
        return sort_short_rows(job, machine, config.vector_bytes)
    coder = Coder(job.kind, job.source.dtype, Sorter(machine.target, item, lanes))
    if config.method == "shared rows":
        return sort_long_rows(job, coder, machine.threads)
    return select_in_rows(job, coder) if config.method == "selection" else sort_rows(job, coder)
