"""What the driver hands to the program check, and how that asks for another build."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from assay.check.summaries import KernelSummary
from assay.ir.graph import Graph
from assay.records import dataclass
from assay.target import Target


@dataclass(frozen=True)
class Avoid:
    """The parts of the compiler that a build must do without."""

    passes: frozenset[str] = frozenset()
    kernels: frozenset[str] = frozenset()  # by name; their references run in their place
    fusion: bool = False  # if so, nothing is generated: every op runs its reference
    sharing: bool = False  # if so, each intermediate has room of its own in the arena


class Build(Protocol):
    """A program that is ready to run."""

    @property
    def call(self) -> Callable[..., Any]: ...

    @property
    def target(self) -> Target: ...

    @property
    def kernels(self) -> Sequence[KernelSummary]: ...

    @property
    def graphs(self) -> Sequence[tuple[str, Graph]]:
        """The graph after each pass, with the pass's name."""
