"""What Assay's first call of a row costs. Each function needs a fresh process."""

import ctypes
import re
import statistics
import time
from pathlib import Path

import numpy as np

import assay
from benchmarks.engines.assay_engine import program_of
from benchmarks.rows import ROWS

LATER_CALLS = 5


def seconds(row_name: str, check: str) -> float:
    row = ROWS[row_name]
    arguments = row.arguments()
    start = time.perf_counter()
    assay.jit(program_of(row), strict=True, check=check)(*arguments)
    return time.perf_counter() - start


def extra_seconds(row_name: str, check: str) -> float:
    """What the first call takes over the median of later ones. The cache must hold the row already."""
    row = ROWS[row_name]
    arguments, times = row.arguments(), []
    jitted = assay.jit(program_of(row), strict=True, check=check)
    for _ in range(1 + LATER_CALLS):
        start = time.perf_counter()
        jitted(*arguments)
        times.append(time.perf_counter() - start)
    if assay.stats()["compiles"]:
        raise RuntimeError("the program was not in the cache")
    return times[0] - statistics.median(times[1:])


def peak_bytes(row_name: str, check: str) -> int | None:
    """Growth of the peak resident size, result included. A later call would hide memory that is reused."""
    reset_peak = Path("/proc/self/clear_refs")
    if not reset_peak.exists():
        return None
    row = ROWS[row_name]
    arguments = row.arguments()
    # Page in the compiler first: its code is no part of the row's memory.
    assay.jit(lambda x: np.exp(x @ x).sum(axis=0), strict=True, check=check)(np.eye(5, dtype=np.float32))
    # Freed memory that is still resident could be used again without showing.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    reset_peak.write_text("5")
    before = peak_resident_bytes()
    result = assay.jit(program_of(row), strict=True, check=check)(*arguments)
    growth = peak_resident_bytes() - before
    del result
    return growth


def peak_resident_bytes() -> int:
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
