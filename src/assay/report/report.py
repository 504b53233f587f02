"""The account of how one call of a function would run."""

from __future__ import annotations

import linecache
import os
import textwrap
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.check.build import Build, KernelSummary
from assay.errors import Location, error
from assay.report.table import candidate_table, printable, time_text

if TYPE_CHECKING:
    from assay.llvm.listing import Listing, Usage

FORMAT_VERSION = 1
_WIDTH = 100
_LINES_SHOWN = 12


@dataclass(frozen=True)
class Candidate:
    """One way to run a kernel. docs/tuning.md lists the statuses."""

    name: str
    status: str
    message: str
    seconds: float | None
    scratch_bytes: int | None


@dataclass(frozen=True)
class Kernel:
    name: str
    ops: list[str]
    source: list[str]  # the user's lines, each as "file:line: text"
    chosen: str  # the name of a candidate
    candidates: list[Candidate]
    verdict: str  # "passed", "inconclusive", "replaced" or "unchecked"
    checked: str  # how
    tuning: str | None = None  # "measured" or "stored", if the tuner chose
    seconds: float | None = None  # in each run of the whole program, if that was timed
    _listing: Listing | None = field(default=None, repr=False)

    @property
    def assembly(self) -> str | None:
        """On a GPU, its PTX or AMD assembly."""
        return self._listing.assembly if self._listing else None

    @property
    def functions(self) -> list[Usage]:
        """On a GPU, the threads, registers and shared memory of each function that it launches."""
        return list(self._listing.usage) if self._listing else []

    def _to_dict(self) -> dict[str, Any]:
        plain = asdict(replace(self, _listing=None))
        del plain["_listing"]
        if self._listing:
            plain |= {"functions": [usage._asdict() for usage in self.functions], "assembly": self.assembly}
        return plain


@dataclass(frozen=True)
class HostCall:
    name: str
    reason: str
    source: str | None


@dataclass(frozen=True, repr=False)
class Report:
    """The kernels and host calls of a function or, in `fallback`, why it runs as plain Python."""

    name: str
    kernels: list[Kernel] = field(default_factory=list)
    host_calls: list[HostCall] = field(default_factory=list)
    fallback: str | None = None
    target: str | None = None
    arena_bytes: int = 0
    program_checks: list[str] = field(default_factory=list)  # a verdict for each variant that has been called
    cached: bool = False  # the code and the verdicts of its kernels were read from the cache

    def to_dict(self) -> dict[str, Any]:
        kernels = [kernel._to_dict() for kernel in self.kernels]
        return {"format_version": FORMAT_VERSION, **asdict(replace(self, kernels=[])), "kernels": kernels}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_dict()` to a ".json" file."""
        import json

        file = Path(path)
        if file.suffix.lower() != ".json":
            raise error(ValueError, f"save: a report is written as JSON, so {file.name!r} must end in .json")
        file.write_text(json.dumps(self.to_dict(), indent=2) + "\n", encoding="utf-8")

    def __repr__(self) -> str:
        if self.fallback is not None:
            return f"{self.name} runs as plain Python: {self.fallback}"
        lines = heading(self)
        for kernel in self.kernels:
            lines += ["", f"kernel {kernel.name}", *_field("ops", tally(kernel.ops))]
            lines += _field("time", time_text(kernel.seconds))
            for candidate in () if kernel.tuning else kernel.candidates:
                if candidate.status not in ("ok", "not_tried", "disqualified"):
                    text = f"{candidate.name}: {candidate.message} ({candidate.status})"
                    lines += _field("rejected", printable(text))
            lines += [
                *_field("schedule", kernel.chosen),
                *_field("check", f"{kernel.verdict}, {kernel.checked}"),
            ]
            for usage in kernel.functions:
                lines += _field("function", str(usage))
            lines += _quote(kernel.source)
            if kernel.tuning:
                lines += _field(
                    "tuning", "measured now" if kernel.tuning == "measured" else "a stored result"
                )
                lines += candidate_table(kernel.candidates, kernel.chosen)
        return "\n".join(lines + ending(self))


def heading(report: Report) -> list[str]:
    target = f" for {report.target}" if report.target else ""
    lines = [
        f"{report.name}: {_several(len(report.kernels), 'kernel')}{target}, "
        f"{_several(len(report.host_calls), 'host call')}, {report.arena_bytes:,} bytes for intermediates"
    ]
    if report.cached:
        lines.append("read from the cache, with the verdicts of its checks")
    return lines


def ending(report: Report) -> list[str]:
    lines = []
    for call in report.host_calls:
        lines += ["", f"host call {printable(call.name)}", *_field("reason", printable(call.reason))]
        lines += _quote([call.source] if call.source else [])
    if report.program_checks:
        lines += ["", "program checks so far", *(f"  {verdict}" for verdict in report.program_checks)]
    return lines


def report_compiled(name: str, build: Build, program_checks: list[str]) -> Report:
    host_calls = [
        HostCall(call.name, call.reason, source_line(call.location) if call.location else None)
        for call in build.host_calls
    ]
    kernels = [_kernel(summary, build.cached) for summary in build.kernels]
    return Report(
        name,
        kernels,
        host_calls,
        target=build.target.name,
        arena_bytes=build.arena_bytes,
        program_checks=program_checks,
        cached=build.cached,
    )


def _kernel(summary: KernelSummary, cached: bool) -> Kernel:
    candidates = [Candidate(**asdict(candidate)) for candidate in summary.candidates]
    source = [source_line(location) for location in dict.fromkeys(summary.locations)]
    tuning = "stored" if cached and summary.tuning else summary.tuning
    return Kernel(
        summary.name,
        list(summary.ops),
        source,
        summary.chosen,
        candidates,
        summary.verdict,
        summary.how,
        tuning,
        _listing=summary.listing,
    )


def source_line(location: Location) -> str:
    text = linecache.getline(location.file, location.line).strip()
    return f"{location}: {text}" if text else str(location)


def _several(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def tally(ops: list[str]) -> str:
    counts = {op: ops.count(op) for op in dict.fromkeys(ops)}
    return ", ".join(op if count == 1 else f"{op} ({count})" for op, count in counts.items())


def _field(title: str, text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=f"  {title:<10}", subsequent_indent=" " * 12)


def _quote(source: list[str]) -> list[str]:
    here = os.getcwd() + os.sep
    shown = [printable(line.removeprefix(here)) for line in source[:_LINES_SHOWN]]
    if len(source) > _LINES_SHOWN:
        shown.append(f"and {_several(len(source) - _LINES_SHOWN, 'more line')}")
    return [f"  {'' if index else 'source':<10}{line}" for index, line in enumerate(shown)]
