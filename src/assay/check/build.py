"""What the driver hands to the program check, and how that asks for another build."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from assay.errors import Location
from assay.ir.graph import Graph
from assay.ir.size import Dim
from assay.locks import cached_property
from assay.records import dataclass
from assay.target import Target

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
class Avoid:
    """The parts of the compiler that a build must do without."""

    passes: frozenset[str] = frozenset()
    kernels: frozenset[str] = frozenset()  # by name; their references run in their place
    fusion: bool = False  # if so, nothing is generated: every op runs its reference
    sharing: bool = False  # if so, each intermediate has room of its own in the arena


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


# These are plain tuples, which a warm start reads soonest.
# A kernel's operations and the bytes that it moves in one run of the program, and whether it works on
# float64. None if data decides how often it runs.
Work: TypeAlias = tuple[Dim, Dim, bool] | None
# The kernel that stores a value, the first that reads it, the value's op and line, why it is stored and, if
# the reader comes next, why that did not join the first kernel.
Refusal: TypeAlias = tuple[int, int, str, Location | None, str, str | None]


@dataclass(frozen=True)
class Anatomy:
    """A step is a number: k for the use k of a kernel, and ~k for the host call k."""

    work: tuple[Work, ...]  # of each use
    order: tuple[int, ...]
    edges: tuple[tuple[int, int], ...]  # the second step reads a buffer that the first writes
    refusals: tuple[Refusal, ...]


@dataclass(frozen=True)
class Build:
    # Takes the arguments that the signature describes, and gives a tuple of the results that are not written
    # into an input. If the arguments don't fit, it does nothing and gives NotImplemented.
    call: Callable[..., Any]
    target: Target
    run_passes: Callable[[], Iterable[tuple[str, Graph]]]
    kernels: tuple[KernelSummary, ...]  # one for each use, so a name may come again
    host_calls: tuple[HostCallSummary, ...]
    arena_bytes: int  # memory for intermediates, at the hinted sizes
    cached: bool = False  # read from the cache

    @cached_property
    def graphs(self) -> tuple[tuple[str, Graph], ...]:
        """The graph after each pass, with the pass's name. Only the search for a culprit needs them."""
        return tuple(self.run_passes())
