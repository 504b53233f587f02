"""The account of how one call of a function would run."""

from __future__ import annotations

import linecache
import os
import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from assay.check.summaries import KernelSummary
from assay.errors import Location, error
from assay.files import write_text
from assay.programs.image import Linked
from assay.report.program import ReportedProgram, RunWith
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
    _location: Location | None = field(default=None, repr=False, compare=False)


class ShownPlan(Protocol):
    """What a report needs of a parallel plan."""

    def _table(self) -> tuple[Sequence[str], Sequence[Sequence[str]]]: ...

    def _verdict(self) -> list[str]: ...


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
    # Only the page shows these. The programs have all the kernels, and the last of the host calls.
    _programs: tuple[ReportedProgram, ...] = field(default=(), compare=False)
    _plan: ShownPlan | None = field(default=None, compare=False)

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            **_public(self),
            "kernels": [kernel._to_dict() for kernel in self.kernels],
            "host_calls": [_public(call) for call in self.host_calls],
            "program_checks": list(self.program_checks),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a page to an ".html" file, or `to_dict()` to a ".json" file."""
        import json

        file = Path(path)
        suffix = file.suffix.lower()
        if suffix not in (".html", ".json"):
            problem = f"a report is written as JSON or as a page, so {file.name!r} must end in .json or .html"
            raise error(ValueError, f"save: {problem}")
        write_text(file, self._page() if suffix == ".html" else json.dumps(self.to_dict(), indent=2) + "\n")

    def _page(self) -> str:
        from assay.report.page import page

        return page(self)

    def _repr_html_(self) -> str:
        """For Jupyter."""
        from assay.report.page import framed

        return framed(self)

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


def _public(record: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if not name.startswith("_")}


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


def report_compiled(
    name: str, build: Linked, program_checks: list[str], run_with: RunWith | None = None
) -> Report:
    host_calls = [
        HostCall(call.name, call.reason, source_line(call.location) if call.location else None, call.location)
        for call in build.host_calls
    ]
    kernels = [_kernel(summary, build.cached) for summary in build.kernels]
    return Report(
        name,
        kernels,
        host_calls,
        target=build.target.name,
        arena_bytes=build.image.arena_bytes,
        program_checks=program_checks,
        cached=build.cached,
        _programs=(ReportedProgram(build, run_with),),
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
