"""What a build makes, and that bound to this process. A warm start only links."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from assay.cache.notes import Stamps
from assay.check.summaries import CandidateSummary, HostCallSummary, KernelSummary
from assay.errors import Location
from assay.ir.graph import Graph
from assay.ir.regions import all_nodes
from assay.ir.size import Dim, Symbol
from assay.llvm.machine import LOCK
from assay.locks import cached_property
from assay.ops import NativeCall
from assay.programs.description import Description
from assay.records import dataclass
from assay.runtime.load import Code, link
from assay.target import Target

if TYPE_CHECKING:
    from assay.devices.program import DeviceCode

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
class Image:
    """A program that is ready to link."""

    code: Code | DeviceCode
    target: Target
    kernels: tuple[KernelSummary, ...]
    host_calls: tuple[HostCallSummary, ...]
    arena_bytes: int  # memory for intermediates, at the hinted sizes
    stamps: Stamps  # of the tuning results and the remembered faults that the build went by
    anatomy: Anatomy
    # The argument that gives each size, and its axis if it is an array.
    sizes: dict[Symbol, tuple[int, int | None]]


@dataclass(frozen=True)
class Linked:
    """An image in this process."""

    # Takes the arguments that the signature describes, and gives a tuple of the results that are not written
    # into an input. If the arguments don't fit, it does nothing and gives NotImplemented.
    call: Callable[..., Any]
    image: Image
    kernels: tuple[KernelSummary, ...]  # one for each use, so a name may come again; then the custom ops
    cached: bool  # the image was read from the cache
    is_sound: bool  # the build met no fault, and avoids nothing
    description: Description | None  # None if the graph has been let go

    @property
    def target(self) -> Target:
        return self.image.target

    @property
    def host_calls(self) -> tuple[HostCallSummary, ...]:
        return self.image.host_calls

    @cached_property
    def graphs(self) -> tuple[tuple[str, Graph], ...]:
        """Made again from the description, as only the search for a culprit needs them."""
        with LOCK:
            from assay.programs.making import run_passes

        return tuple(run_passes(self.description)) if self.description else ()


def link_image(
    graph: Graph, image: Image, cached: bool, *, is_sound: bool = True, description: Description | None = None
) -> Linked:
    """Of the graph's nodes it needs only the custom ops, and it keeps none."""
    call = link(graph, image.code) if isinstance(image.code, Code) else image.code.link(graph)
    kernels = (*image.kernels, *_custom_ops(graph))
    return Linked(call, image, kernels, cached, is_sound, description)


def _custom_ops(graph: Graph) -> Iterator[KernelSummary]:
    """Their notes come from the functions of this process, which no image holds."""
    for node in all_nodes(graph.nodes):
        if isinstance(op := node.op, NativeCall):
            only = CandidateSummary("custom op", "ok", f"from the library {op.digest[:12]}", scratch_bytes=0)
            lines = (node.location,) if node.location else ()
            yield KernelSummary(
                op.title, (op.label,), lines, only.name, (only,), "unchecked", op.function.note
            )
