"""The reports of the graphs that a call runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from assay.report import Report, report_compiled
from assay.report.parts import joined, with_times
from assay.report.report import HostCall, source_line
from assay.runtime.stopwatch import Stopwatch
from assay.torch.runner import Inputs, Runner, steps_taken
from assay.torch.segment import EagerStep, Segment, Step
from assay.torch.sources import location_of, title_of


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Report]:
    """Calls `fn`, and reports each graph of Assay's that it runs, backward ones included."""
    return explain_call(lambda: fn(*args, **kwargs))


def explain_call(call: Callable[[], object], timed: bool = False) -> list[Report]:
    """With `timed` it makes the call for half a second more, and gives each kernel its `seconds`."""
    inputs: Inputs = {}
    with steps_taken(inputs) as taken:
        call()
    graphs: dict[Runner, list[Step]] = {}
    for runner, step in dict.fromkeys(taken):
        graphs.setdefault(runner, []).extend([step] if step else [])
    parts = {
        step: _report(runner.name, step, inputs)
        for runner, steps in graphs.items()
        for step in steps
        if isinstance(step, Segment)
    }
    if timed:
        watches = [Stopwatch.of(x.compiled.build.call) for x in parts]
        parts = dict(zip(parts, with_times(list(parts.values()), watches, call), strict=True))
    return [
        joined(runner.name, [parts[x] for x in steps if isinstance(x, Segment)], _host_calls(steps))
        for runner, steps in graphs.items()
    ]


def _report(name: str, segment: Segment, inputs: Inputs) -> Report:
    compiled, verdict = segment.compiled, segment.compiled.verdict
    against_eager = segment.verdict and f"against eager PyTorch, {segment.verdict}"
    run_with = partial(segment.run_with, *inputs[segment])
    return report_compiled(name, compiled.build, [x for x in (verdict, against_eager) if x], run_with)


def _host_calls(steps: list[Step]) -> list[HostCall]:
    return [
        HostCall(title_of(step.node), step.reason, source_line(at := location_of(step.node)), at)
        for step in steps
        if isinstance(step, EagerStep) and step.reason
    ]
