"""The reports of programs that run one after another."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from assay.report.report import HostCall, Report
from assay.runtime.stopwatch import Stopwatch

_TIMED_SECONDS = 0.5


def joined(name: str, parts: list[Report], between: list[HostCall], fallback: str | None = None) -> Report:
    return Report(
        name,
        [kernel for part in parts for kernel in part.kernels],
        between + [call for part in parts for call in part.host_calls],
        fallback,
        parts[0].target if parts else None,
        max((part.arena_bytes for part in parts), default=0),
        [verdict for part in parts for verdict in part.program_checks],
        cached=bool(parts) and all(part.cached for part in parts),
    )


def with_times(parts: list[Report], watches: list[Stopwatch], run: Callable[[], object]) -> list[Report]:
    """Each kernel gets its median over several runs."""
    names = [[kernel.name for kernel in part.kernels] for part in parts]
    runs: list[list[list[float | None]]] = []
    deadline = time.perf_counter() + _TIMED_SECONDS
    while len(runs) < 3 or (len(runs) < 1000 and time.perf_counter() < deadline):
        for watch in watches:
            watch.start()
        try:
            run()
        finally:
            runs.append([watch.stop(kernels) for watch, kernels in zip(watches, names, strict=True)])

    def median(times: tuple[float | None, ...]) -> float | None:
        known = sorted(seconds for seconds in times if seconds is not None)
        return known[len(known) // 2] if known else None

    timed = []
    for part, of_runs in zip(parts, zip(*runs, strict=True), strict=True):
        pairs = zip(part.kernels, zip(*of_runs, strict=True), strict=True)
        timed.append(
            replace(part, kernels=[replace(kernel, seconds=median(times)) for kernel, times in pairs])
        )
    return timed
