"""How Assay's CPU time and memory grow at ten times each row's size: `python -m benchmarks.growth [ROW...]`.

Each size has a fresh process and no cache. The first call includes the compile and the checks. Memory is the
peak of all calls, with the arguments and the compiler's own code. The exit status is 1 if a row fails, or
grows much faster than its job.
"""

import argparse
import math
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import assay
from benchmarks import attention, rows, scans, scatter, sorting
from benchmarks.engines.assay_engine import program_of
from benchmarks.first_call import peak_resident_bytes

TIMES = 10
# A larger job falls out of the caches, and its results out of the pool. A quadratic cost would show as 10.
MOST_EXCESS_TIME, MOST_EXCESS_MEMORY = 4.0, 1.5
CHECK_BYTES = 256 << 20  # the checks' budget, whatever the size
LATER_SECONDS = 0.1

Arrays = list[np.ndarray]


class Job(NamedTuple):
    program: Callable[..., Any]
    arguments: Callable[[int], Arrays]  # at so many times the row's size
    work_growth: float = TIMES


class Cost(NamedTuple):
    first_seconds: float
    later_seconds: float
    peak_bytes: int
    job_bytes: int  # of the arguments and results
    verdict: str  # of the program check


def lengthened(arrays: Arrays, times: int, growing: Collection[int] | None = None) -> Arrays:
    """Repeats some along their first axis: by default, those that are as long as the first."""
    growing = growing or [n for n, x in enumerate(arrays) if len(x) == len(arrays[0])]
    return [np.concatenate([x] * times) if n in growing else x for n, x in enumerate(arrays)]


def program_arguments(row: rows.Row, times: int) -> Arrays:
    arrays = row.arguments()
    if row.name == "symmetrize":  # it must stay square
        return [np.resize(arrays[0], [round(len(arrays[0]) * math.sqrt(times))] * 2)]
    return lengthened(arrays, times, [0] if row.name == "matmul_1024" else None)


def scatter_arguments(row: scatter.Row, times: int) -> Arrays:
    return row._replace(count=row.count * times).arguments()


def sorting_arguments(name: str, times: int) -> Arrays:
    """Drawn afresh, since repeated elements would change a sort's work. A lookup gets more to look up."""
    draws, rng = sorting.ROWS[name].inputs, np.random.default_rng(0)
    steady = int(name.startswith(("gather", "searchsorted")))
    arrays = [
        np.concatenate([draw(rng) for _ in range(times if n >= steady else 1)])
        for n, draw in enumerate(draws)
    ]
    return [np.sort(arrays[0])] if name == "sort_sorted" else arrays


def scan_arguments(shape: tuple[int, ...], times: int) -> Arrays:
    return scans.arguments_of(shape, scans.STEPS * times)


def attention_arguments(row: attention.Row, times: int) -> Arrays:
    """The work is quadratic in the length, and the memory must not be."""
    return attention.arrays_of(row._replace(length=round(row.length * math.sqrt(times))))


def all_jobs() -> Iterator[tuple[str, Job]]:
    for name, row in rows.ROWS.items():
        yield (
            name,
            Job(program_of(row), partial(program_arguments, row), TIMES ** (2 if name == "nbody" else 1)),
        )
    for name, row in scatter.ROWS.items():
        yield name, Job(scatter.assay_program(row), partial(scatter_arguments, row))
    for name, row in sorting.ROWS.items():
        yield name, Job(row.program, partial(sorting_arguments, name))
    for name, (step, shape) in scans.ROWS.items():
        yield name, Job(scans.program(step, np, assay.scan), partial(scan_arguments, shape))
    for name, row in attention.ROWS.items():
        yield name, Job(partial(assay.nn.attention, causal=row.causal), partial(attention_arguments, row))


JOBS = dict(all_jobs())


def measure(name: str, times: int) -> Cost:
    job = JOBS[name]
    arguments, jitted = job.arguments(times), assay.jit(job.program, strict=True, check="first")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = peak_resident_bytes(), time.process_time()
    results = jitted(*arguments)
    first, later = time.process_time() - start, list[float]()
    argument_bytes = sum(x.nbytes for x in arguments)
    result_bytes = sum(x.nbytes for x in (results if isinstance(results, tuple) else [results]))
    del results
    while len(later) < 2 or sum(later) < LATER_SECONDS:
        start = time.process_time()
        jitted(*arguments)
        later.append(time.process_time() - start)
    peak, verdict = peak_resident_bytes() - before + argument_bytes, jitted._program_checks[0].verdict
    return Cost(first, min(later), peak, argument_bytes + result_bytes, verdict.split(":")[0])


def excesses(small: Cost, large: Cost, work_growth: float) -> list[str]:
    """What grows much faster than the job."""
    most_bytes = MOST_EXCESS_MEMORY * small.peak_bytes * large.job_bytes / small.job_bytes + CHECK_BYTES
    found = {
        "the first call": large.first_seconds > MOST_EXCESS_TIME * work_growth * small.first_seconds,
        "a later call": large.later_seconds > MOST_EXCESS_TIME * work_growth * small.later_seconds,
        "memory": large.peak_bytes > most_bytes,
    }
    return [subject for subject, is_excess in found.items() if is_excess]


def measure_apart(name: str, times: int) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(measure, name, times).result()


def cells(small: Cost, large: Cost, work_growth: float) -> Iterator[str]:
    yield f"{work_growth:g}"
    for field, unit in (
        ("first_seconds", 1),
        ("later_seconds", 1e-3),
        ("peak_bytes", 1e6),
        ("job_bytes", 1e6),
    ):
        before, after = getattr(small, field), getattr(large, field)
        yield f"{after / unit:.4g} ({after / before:.1f}x)"
    yield large.verdict


def run(names: Sequence[str]) -> list[str]:
    """Prints the table, and gives what went wrong."""
    os.environ["ASSAY_CACHE_SIZE"] = "0"
    # Loads the compiler once, for all the processes: that is no part of any row.
    assay.jit(lambda x: np.exp(x @ x).sum(axis=0), strict=True)(np.eye(5, dtype=np.float32))
    titles = "row", "work x", "first call s", "later call ms", "peak MB", "job MB", "program check"
    table, problems = Table(*titles, box=box.MARKDOWN), []
    for name in names:
        try:
            for _ in range(2):  # another process may have disturbed the first try
                costs = measure_apart(name, 1), measure_apart(name, TIMES), JOBS[name].work_growth
                if not excesses(*costs):
                    break
        except Exception as problem:
            problems.append(f"{name} failed: {problem!r}")
            continue
        table.add_row(name, *cells(*costs))
        problems += [f"{name}: {subject} grows faster than the job" for subject in excesses(*costs)]
    Console(width=200).print(table)
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"default: all of {', '.join(JOBS)}")
    names = parser.parse_args().rows
    if unknown := [name for name in names if name not in JOBS]:
        parser.error(f"unknown rows: {', '.join(unknown)}; choose from {', '.join(JOBS)}")
    problems = run(names or list(JOBS))
    print("\n".join(problems) or "Every row grows as its job does.")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
