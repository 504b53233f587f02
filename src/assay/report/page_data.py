"""All that the page shows, as plain data. Steps, lines and kinds of kernel are known by position."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

from assay.errors import Location
from assay.ir.size import Symbol, evaluate
from assay.programs.image import Work
from assay.report.limits import limits
from assay.report.program import Measured, ReportedProgram
from assay.report.report import HostCall, Kernel, Report, tally
from assay.report.source import listing
from assay.report.table import printable
from assay.runtime.stopwatch import TIMED_SECONDS


def page_data(report: Report) -> dict[str, Any]:
    programs = report._programs
    is_timed = any(kernel.seconds is not None for kernel in report.kernels)
    measured = [program.measured(0 if is_timed else TIMED_SECONDS / len(programs)) for program in programs]
    used = [at for program in programs for kernel in program.kernels for at in kernel.locations]
    lines = listing([*used, *(call._location for call in report.host_calls if call._location)])
    flow = _Flow({location: position for position, location in enumerate(lines)})
    kernels = iter(report.kernels)
    between = len(report.host_calls) - sum(len(program.host_calls) for program in programs)
    calls = iter(report.host_calls[between:])
    for program, found in zip(programs, measured, strict=True):
        own = [next(kernels) for _ in program.kernels], [next(calls) for _ in program.host_calls]
        flow.add_program(program, found, *own)
    flow.steps += map(flow.host_call, report.host_calls[:between])

    obstacles = dict.fromkeys(found.obstacle for found in measured if found.obstacle and not is_timed)
    plan = report._plan
    return {
        "name": printable(report.name),
        "target": report.target,
        "cached": report.cached,
        "arena_bytes": report.arena_bytes,
        "fallback": report.fallback and _message(report.fallback),
        "checks": [*map(_message, report.program_checks)],
        "untimed": [*map(_message, obstacles)],
        "lines": [*lines.values()],
        "kinds": [*flow.kinds.values()],
        "steps": flow.steps,
        "edges": flow.edges,
        "refusals": flow.refusals,
        "limits": _limits(programs, flow.steps),
        "on_gpu": any(program.target.is_gpu for program in programs),
        "plan": plan and {"table": plan._table(), "verdict": plan._verdict()},
    }


class _Flow:
    """The steps of all the programs, in the order in which they run."""

    def __init__(self, lines: Mapping[Location, int]) -> None:
        self._lines, self._programs = lines, 0
        self._kind_numbers: dict[tuple[int, str], int] = {}
        self.kinds: dict[tuple[int, str], dict[str, Any]] = {}  # what the uses of one kernel share
        self.steps: list[dict[str, Any]] = []
        self.edges: list[tuple[int, int]] = []
        self.refusals: list[dict[str, Any]] = []

    def add_program(
        self, program: ReportedProgram, found: Measured, kernels: Sequence[Kernel], calls: Sequence[HostCall]
    ) -> None:
        anatomy, places = program.anatomy, {}
        self._programs += 1
        for number in (*anatomy.order, *range(len(anatomy.work), len(kernels))):  # custom ops come last
            places[number] = len(self.steps)
            if number < 0:
                self.steps.append(self.host_call(calls[~number]) | {"program": self._programs})
                continue
            kernel = kernels[number]
            self.steps.append(
                {
                    "name": printable(kernel.name),
                    "program": self._programs,
                    "kind": self._kind(kernel),
                    "ops": printable(tally(kernel.ops)),
                    "lines": [self._lines[at] for at in program.kernels[number].locations],
                    "seconds": found.seconds[number] if found.seconds else kernel.seconds,
                    **_work(anatomy.work[number] if number < len(anatomy.work) else None, found.sizes),
                }
            )
        self.edges += ((places[source], places[reader]) for source, reader in anatomy.edges)
        for source, reader, op, location, stored, apart in anatomy.refusals:
            line = self._lines.get(location) if location else None
            ends = {"source": places[source], "reader": places[reader]}
            self.refusals.append(
                {**ends, "op": printable(op), "line": line, "stored": stored, "apart": apart}
            )

    def host_call(self, call: HostCall) -> dict[str, Any]:
        lines = [self._lines[call._location]] if call._location else []
        return {"name": printable(call.name), "reason": _message(call.reason), "lines": lines}

    def _kind(self, kernel: Kernel) -> int:
        key = self._programs, kernel.name
        if key not in self.kinds:
            self._kind_numbers[key] = len(self.kinds)
            self.kinds[key] = {
                "verdict": kernel.verdict,
                "checked": _message(kernel.checked),
                "chosen": kernel.chosen,
                "tuning": kernel.tuning,
                "candidates": [*map(astuple, kernel.candidates)],
                "functions": [*map(str, kernel.functions)],
            }
        return self._kind_numbers[key]


def _work(work: Work, sizes: Mapping[Symbol, int]) -> dict[str, Any]:
    if work is None:
        return {}
    operations, moved, is_double = work
    try:
        return {
            "operations": evaluate(operations, sizes),
            "bytes": evaluate(moved, sizes),
            "double": is_double,
        }
    except KeyError:  # a size that data decides
        return {}


def _limits(programs: Sequence[ReportedProgram], steps: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """Those of this CPU, if it runs all the kernels and one of them can be plotted."""
    threads = [program.threads for program in programs if program.threads]
    if len(threads) < len(programs) or not any(step.get("seconds") and step.get("bytes") for step in steps):
        return None
    return {"threads": max(threads), **limits(programs[0].target, max(threads))._asdict()}


def _message(text: str) -> str:
    return printable(text.replace(os.getcwd() + os.sep, "") if os.getcwd() != os.sep else text)
