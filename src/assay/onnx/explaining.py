"""The report of one run of a model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from assay.onnx.runner import Step, steps_taken
from assay.onnx.segment import Segment
from assay.report import Report, report_compiled
from assay.report.parts import joined, with_times
from assay.report.report import HostCall
from assay.runtime.stopwatch import Stopwatch


def explain_run(name: str, run: Callable[[], object], timed: bool) -> Report:
    inputs: dict[Step, dict[str, Any]] = {}
    with steps_taken(inputs) as taken:
        run()
    if timed:  # a program is linked anew once it has passed its check
        with steps_taken(inputs) as taken:
            run()
    steps = list(dict.fromkeys(taken))
    programs = {step: step.compiled for step in steps if isinstance(step, Segment) and step.compiled}
    parts = []
    for segment, compiled in programs.items():
        verdict = compiled.verdict
        run_with = partial(segment.run_with, inputs[segment])
        parts.append(report_compiled(name, compiled.build, [verdict] if verdict else [], run_with))
    if timed:
        watches = [Stopwatch.of(x.build.call) for x in programs.values()]
        parts = with_times(parts, watches, run)
    own = [
        HostCall(step.node.title, step.host_call, str(step.node.location), step.node.location)
        for step in steps
        if not isinstance(step, Segment) and step.host_call
    ]
    is_interpreted = any(isinstance(step, Segment) and not step.compiled for step in steps)
    return joined(
        name, parts, own, "ASSAY_DISABLE is set, or the compiler failed" if is_interpreted else None
    )
