"""What a failed check found, and how the user is told."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from assay.check.scripts import save_script
from assay.errors import AssayError, Location, warn
from assay.ir.graph import Array
from assay.llvm.machine import llvm_version
from assay.records import dataclass
from assay.target import Target


class CheckError(AssayError, RuntimeError):
    """A failed check under `strict=True`."""


@dataclass(frozen=True)
class Mismatch:
    """The first wrong element."""

    index: tuple[int, ...]
    got: Any
    expected: Any
    where: str = "the result"
    pattern: str | None = None

    def __str__(self) -> str:
        index = self.index[0] if len(self.index) == 1 else self.index
        place = f" at index {index}" if self.index else ""
        text = f"{self.where} holds {self.got!s}{place}, where {self.expected!s} is right"
        return f"{text}; wrong are {self.pattern}" if self.pattern else text


@dataclass(frozen=True)
class Misstep(Mismatch):
    """Not a wrong element, but a wrong host call, error or shape, or a fault that a device reports."""

    def __str__(self) -> str:
        return self.where


class KernelFinding(NamedTuple):
    """Why one candidate of a kernel failed."""

    status: str  # "wrong_result", "redzone_modified" or, on a device, "crashed" or "launch_error"
    mismatch: Mismatch
    script: Callable[[str], str]  # from the LLVM text to a program that shows the fault


@dataclass(frozen=True)
class Outcome:
    """The end of one kernel's check."""

    verdict: str  # "passed", "inconclusive" or "failed"
    how: str
    finding: KernelFinding | None = None


@dataclass(frozen=True)
class Fault:
    subject: str  # such as "kernel0 (exp, add)", "float32 exp" or "the pass simplify"
    location: Location | None
    target: Target
    mismatch: Mismatch
    remedy: str  # what runs in its place, as a sentence
    script: Callable[[], str]  # the source of a program that shows the fault, and then exits with status 1
    more: str = ""  # lines that follow

    def text(self, strict: bool) -> str:
        where = f" at {self.location}" if self.location else ""
        return (
            f"{self.subject}{where} failed its check on {self.target.name} with LLVM {llvm_version()}: "
            f"{self.mismatch}. {'' if strict else self.remedy + ' '}{save_script(self.script())}{self.more}"
        )


@dataclass(frozen=True)
class Setback:
    """Something that Assay had to work round, with no wrong element to show for it."""

    subject: str
    location: Location | None
    problem: str
    remedy: str
    more: str = ""

    def text(self, strict: bool) -> str:
        where = f" at {self.location}" if self.location else ""
        return f"{self.subject}{where}: {self.problem}.{'' if strict else ' ' + self.remedy}{self.more}"


def announce(faults: Sequence[Fault | Setback], function: str, strict: bool) -> None:
    """One warning for all that went wrong in one call or, if `strict`, an error."""
    if not faults:
        return
    message = f"{function}: " + "\n".join(fault.text(strict) for fault in faults)
    if strict:
        raise CheckError(
            f"{message}\nWithout strict=True, Assay would work round this and give the right answer."
        )
    warn(message, faults[0].location)


def lane_pattern(wrong: Array, lanes: int, judged: Array | None = None) -> str | None:
    """Which elements are wrong, in words, if they follow the vectors along the last axis.

    `judged` marks the elements that were compared.
    """
    wrong = np.atleast_1d(wrong)
    length = wrong.shape[-1]
    judged = np.ones(wrong.shape, bool) if judged is None else np.atleast_1d(judged)
    columns = np.flatnonzero(wrong.reshape(-1, length).any(axis=0))
    if 2 * wrong.sum() > judged.sum() > 1 and (lanes < 2 or len(set(columns % lanes)) == min(lanes, length)):
        return "all elements" if wrong.sum() == judged.sum() else "most elements"
    if lanes < 2 or not len(columns):
        return None
    if length > lanes and columns[0] >= length - length % lanes:
        return "only the tail"
    affected = sorted({int(lane) for lane in columns % lanes})
    suspects = judged & np.isin(np.arange(length) % lanes, affected)
    if len(affected) == min(lanes, length) or wrong.sum() < 2 or 2 * wrong.sum() < suspects.sum():
        return None
    if len(affected) == 1:
        return f"lane {affected[0]} of {lanes}"
    is_run = affected == list(range(affected[0], affected[-1] + 1))
    if not is_run and wrong.sum() < 2 * len(affected):  # any few scattered elements lie in some lanes
        return None
    return f"lanes {f'{affected[0]}-{affected[-1]}' if is_run else ', '.join(map(str, affected))} of {lanes}"
