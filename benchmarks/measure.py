"""Takes the measurements of one row, from workers that take turns."""

import statistics
from typing import Any

from benchmarks.process import Worker, WorkerError
from benchmarks.results import CHECK_MODES, Machine, Result

WARM_STARTS = 3


def time_row(row: str, workers: dict[str, Worker], rounds: int, seconds: float) -> Result:
    result = Result(row)
    samples: dict[str, list[float]] = {}
    for engine, worker in workers.items():
        try:
            prepared = worker.ask("prepare", engine, row)
        except WorkerError as error:
            result.errors[engine] = str(error)
        else:
            result.forms[engine], result.bytes = prepared["form"], prepared["bytes"]
            result.extras |= {f"{engine} {title}": x for title, x in prepared.get("extras", {}).items()}
            samples[engine] = []
    # Interleaved, so that a slow spell of the machine falls on every engine alike.
    for _ in range(rounds):
        for engine in list(samples):
            try:
                samples[engine] += workers[engine].ask("time_prepared", seconds / rounds)
            except WorkerError as error:
                result.errors[engine] = str(error)
                del samples[engine]
    result.seconds = {engine: statistics.median(times) for engine, times in samples.items()}
    return result


def in_fresh_process(function: str, row: str, check: str) -> Any:
    with Worker("benchmarks.first_call") as fresh:
        return fresh.ask(function, row, check)


def warm_start(row: str) -> float:
    with Worker("benchmarks.first_call") as fresh:
        fresh.ask("seconds", row, "first")  # fills the cache
        tries = []
        for _ in range(WARM_STARTS):
            fresh.end()
            tries.append(fresh.ask("extra_seconds", row, "first"))
    return statistics.median(tries)


def add_first_call(result: Result) -> None:
    try:
        for check in CHECK_MODES:
            result.first_call_seconds[check] = in_fresh_process("seconds", result.row, check)
            result.peak_bytes[check] = in_fresh_process("peak_bytes", result.row, check)
        result.warm_extra_seconds = warm_start(result.row)
    except WorkerError as error:
        result.errors["assay"] = f"in a fresh process: {error}"


def probe(machine: Machine, probes: Worker) -> None:
    """Noise only ever lowers a peak, so keep the best."""
    machine.fma_peak = max(machine.fma_peak, probes.ask("fma_peak"))
    machine.bandwidth = max(machine.bandwidth, probes.ask("bandwidth"))
