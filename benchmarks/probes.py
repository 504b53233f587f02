"""The machine's limits on all cores: the probes of Assay's report, run for longer and never cached."""

import functools
import os
import platform
import re
from pathlib import Path

import numpy as np

from assay import config
from assay.llvm.machine import host
from assay.report import limits
from assay.target import Target, choose_target

FMA_STEPS = 4_000_000
STREAM_BYTES = 2**30  # over all cores; well past any cache
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def target() -> Target:
    return choose_target(host(), config.cpu_name())


def describe() -> dict[str, str | int]:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name = model[1] if model else platform.machine()
    return {"cpu": f"{name} ({host().cpu})", "cores": CORES, "target": target().name}


def fma_peak() -> float:
    return limits.fma_peak(target(), CORES, FMA_STEPS)


@functools.cache
def stream_buffers() -> np.ndarray:
    return limits.stream_buffers(STREAM_BYTES, CORES)


def bandwidth() -> float:
    return limits.bandwidth(stream_buffers())
