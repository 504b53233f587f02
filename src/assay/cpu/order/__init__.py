"""The schedules of sort, argsort, top-k and nonzero."""

from __future__ import annotations

from dataclasses import dataclass, replace

from assay.cpu.order import long_rows, nonzero
from assay.cpu.order.items import Coder, key_dtype
from assay.cpu.order.job import Job
from assay.cpu.order.quicksort import Sorter
from assay.cpu.order.whole_rows import select_rows, sort_rows
from assay.cpu.task import Machine, Phase
from assay.ir.dtypes import I64
from assay.ir.size import estimate
from assay.kernels.kernel import Kernel

_VECTORS_IN_NETWORK = 16
_ROWS_FOR_A_THREAD = 4  # with so many, whole rows keep the threads evenly busy
_LEAST_SHARE_LEFT_OUT = 16  # a selection pays if it wants at most one element in so many


@dataclass(frozen=True)
class OrderConfig:
    method: str  # "whole rows", "shared rows" or "selection"
    vector_bytes: int  # 1 for no vectors

    def __str__(self) -> str:
        width = f"vectors of {self.vector_bytes} bytes" if self.vector_bytes > 1 else "no vectors"
        return f"order, {self.method}, {width}"


def order_configs(kernel: Kernel, machine: Machine) -> list[OrderConfig]:
    job = Job(kernel.stages[-1])
    rows, length, count = (estimate(size, machine.hints) for size in (job.rows, job.length, job.count))
    chunk = nonzero.CHUNK if job.kind == "nonzero" else long_rows.CHUNK
    methods = ["whole rows"]
    # A lone row whose length may change can be long in any call.
    if length > 2 * chunk or (job.rows == 1 and not isinstance(job.length, int)):
        are_few = machine.threads > 1 and rows < _ROWS_FOR_A_THREAD * machine.threads
        methods.insert(0 if are_few else 1, "shared rows")
    if job.kind == "top_k":
        methods.insert(0 if count * _LEAST_SHARE_LEFT_OUT <= length else len(methods), "selection")
    configs = [OrderConfig(method, machine.target.vector_bytes) for method in methods]
    # These are there for when the instructions of the full width are miscompiled.
    narrow = [replace(configs[0], vector_bytes=32)] if machine.target.vector_bytes > 32 else []
    return [*configs, *narrow, OrderConfig("whole rows", 1)]


def schedule_order(kernel: Kernel, machine: Machine, config: OrderConfig) -> list[Phase]:
    job, target = Job(kernel.stages[-1]), machine.target
    item = key_dtype(job.source.dtype) if job.kind == "sort" else I64
    lanes = max(config.vector_bytes // item.size, 1)
    if job.kind == "nonzero":
        find = nonzero.find_in_long_rows if config.method == "shared rows" else nonzero.find_in_rows
        return find(job, target, lanes)
    coder = Coder(job.kind, job.source.dtype, Sorter(target, item, lanes, _VECTORS_IN_NETWORK))
    if config.method == "shared rows":
        return long_rows.sort_long_rows(job, coder, machine.threads)
    return select_rows(job, coder) if config.method == "selection" else sort_rows(job, coder)
