"""The report of one run of a model."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from assay.onnx.runner import steps_taken
from assay.onnx.segment import Segment
from assay.report import Report, report_compiled
from assay.report.report import HostCall
from assay.runtime.stopwatch import Stopwatch

_TIMED_SECONDS = 0.5


def explain_run(name: str, run: Callable[[], object], timed: bool) -> Report:
    with steps_taken() as taken:
        run()
    if timed:  # a program is linked anew once it has passed its check
        with steps_taken() as taken:
            run()
    steps = list(dict.fromkeys(taken))
    programs = [step.compiled for step in steps if isinstance(step, Segment) and step.compiled]
    parts = []
    for compiled in programs:
        verdict = compiled.checked.verdict if compiled.checked else compiled.verdict
        parts.append(report_compiled(name, compiled.build, [verdict] if verdict else []))
    if timed:
        watches = [Stopwatch.of((x.checked or x).build.call) for x in programs]
        parts = _with_times(parts, watches, run)
    own = [
        HostCall(step.node.title, step.host_call, str(step.node.location))
        for step in steps
        if not isinstance(step, Segment) and step.host_call
    ]
    is_interpreted = any(isinstance(step, Segment) and not step.compiled for step in steps)
    return Report(
        name,
        [kernel for part in parts for kernel in part.kernels],
        own + [call for part in parts for call in part.host_calls],
        "ASSAY_DISABLE is set, or the compiler failed" if is_interpreted else None,
        parts[0].target if parts else None,
        max((part.arena_bytes for part in parts), default=0),
        [verdict for part in parts for verdict in part.program_checks],
        cached=bool(parts) and all(part.cached for part in parts),
    )


def _with_times(parts: list[Report], watches: list[Stopwatch], run: Callable[[], object]) -> list[Report]:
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
