"""What became of each kernel, its candidates and each host call. An image keeps these for `explain`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from assay.errors import Location
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.llvm.listing import Listing

REFERENCE = "NumPy reference"  # what runs a kernel that has no candidate left
STATUSES = (
    "ok",
    "denylisted",
    "disqualified",
    "compile_error",
    "scratch_limit",
    "launch_error",
    "invalid_timing",
    "wrong_result",
    "redzone_modified",
    "crashed",
    "timed_out",
)


@dataclass(frozen=True)
class CandidateSummary:
    name: str
    status: str  # one of `STATUSES` or, without tuning, "not_tried"
    message: str
    seconds: float | None = None
    scratch_bytes: int | None = None

    def __str__(self) -> str:
        return f"{self.name}: {self.status}: {self.message}"


@dataclass(frozen=True)
class KernelSummary:
    name: str
    ops: tuple[str, ...]
    locations: tuple[Location, ...]
    chosen: str  # the name of a candidate
    candidates: tuple[CandidateSummary, ...]
    verdict: str  # "passed", "inconclusive", "replaced" or "unchecked"
    how: str  # "whole" or "at a smaller size", with details
    tuning: str | None = None  # "measured" or "stored", if the tuner chose
    listing: Listing | None = None  # on a GPU

    @property
    def title(self) -> str:
        ops = list(dict.fromkeys(self.ops))
        return f"{self.name} ({', '.join(ops[:6])}{', ...' if len(ops) > 6 else ''})"


@dataclass(frozen=True)
class HostCallSummary:
    name: str
    reason: str
    location: Location | None
