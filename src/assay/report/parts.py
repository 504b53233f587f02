"""The reports of programs that run one after another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from assay.report.report import HostCall, Report
from assay.runtime.stopwatch import Stopwatch, median_times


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
        _programs=tuple(program for part in parts for program in part._programs),
    )


def with_times(parts: list[Report], watches: list[Stopwatch], run: Callable[[], object]) -> list[Report]:
    times = median_times([[kernel.name for kernel in part.kernels] for part in parts], watches, run)
    return [
        replace(part, kernels=[replace(x, seconds=time) for x, time in zip(part.kernels, own, strict=True)])
        for part, own in zip(parts, times, strict=True)
    ]
