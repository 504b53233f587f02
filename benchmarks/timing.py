"""The worker of one engine: checks a row's answer, then times it."""

import importlib
import statistics
import time
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks import answers
from benchmarks.engines import Call
from benchmarks.rows import ROWS

WARM_UP_SECONDS = 0.05
TRIAL_SECONDS = 0.2
# Shorter calls are timed in batches, so that reading the clock doesn't count.
SAMPLE_SECONDS = 1e-4

prepared: Call | None = None


def load(engine: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.engines.{engine}_engine")


def version(engine: str) -> str:
    return load(engine).version()


def prepare(engine: str, row_name: str) -> dict[str, Any]:
    """Compiles and checks each form of the row, and keeps the fastest for `time_prepared`."""
    global prepared
    prepared = None
    row = ROWS[row_name]
    arguments = row.arguments()
    expected = answers.reference(row, arguments)
    calls = load(engine).calls(row, arguments)
    for call in calls:
        # The second call may take another path, and gets memory that the first has used.
        for _ in range(2):
            answers.check(row, call.function(*call.arguments), expected)
    prepared = fastest(calls)
    values = sum(array.size for array in arguments + expected)
    return {"form": prepared.form, "bytes": values * np.dtype(row.dtype).itemsize}


def fastest(calls: list[Call]) -> Call:
    if len(calls) == 1:
        return calls[0]
    trials = [(statistics.median(time_calls(call, TRIAL_SECONDS)), call) for call in calls * 2]
    return min(trials, key=lambda trial: trial[0])[1]


def time_prepared(seconds: float) -> list[float]:
    return time_calls(prepared, seconds)


def time_calls(call: Call, seconds: float) -> list[float]:
    warm = min(sample(call, WARM_UP_SECONDS, batch=1))
    return sample(call, seconds, batch=max(1, int(SAMPLE_SECONDS / warm)))


def sample(call: Call, seconds: float, batch: int) -> list[float]:
    _, function, arguments = call
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(batch):
            function(*arguments)
        samples.append((time.perf_counter() - start) / batch)
    return samples
