"""What a build tells of itself: kernels, host calls and sizes for `explain`, and faults for a warning."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from assay.check.faults import Fault, Setback
from assay.check.summaries import HostCallSummary, KernelSummary
from assay.errors import Location
from assay.generate import Generated
from assay.ir.graph import Graph, Node
from assay.ir.signature import Signature
from assay.ir.size import Symbol, as_symbol
from assay.kernels.steps import CallNative, RunOnHost, Step
from assay.ops import Attend, HostCall, NativeCall
from assay.target import Target


def host_call_of(target: Target, step: Step) -> HostCallSummary | None:
    op = step.node.op if isinstance(step, RunOnHost | CallNative) else None
    if type(op) is HostCall:
        return HostCallSummary(op.title, op.reason, step.node.location)
    if isinstance(op, NativeCall) and target.is_gpu and not op.function.takes_device_memory:
        return HostCallSummary(op.title, "this custom op is not CUDA code", step.node.location)
    return None


def size_sources(graph: Graph, signature: Signature) -> dict[Symbol, tuple[int, int | None]]:
    """See `Image.sizes`."""
    sources: dict[Symbol, tuple[int, int | None]] = {
        symbol: (number, axis)
        for number, value in enumerate(graph.inputs)
        for axis, dim in enumerate(value.shape)
        if (symbol := as_symbol(dim))
    }
    return sources | {s: (number, None) for number, s in enumerate(signature.sizes, len(graph.inputs))}


def _lines_of(node: Node) -> tuple[Location | None, ...]:
    return *(node.op.absorbed if isinstance(node.op, Attend) else ()), node.location


def kernel_summary(nodes: Sequence[Node], code: Generated) -> KernelSummary:
    return KernelSummary(
        code.distinct.name,
        tuple(node.op.label for node in nodes) or ("copy",),
        tuple(dict.fromkeys(line for node in nodes for line in _lines_of(node) if line)),
        code.chosen,
        code.candidates,
        code.outcome.verdict,
        code.outcome.how,
        code.selection.tuning if code.selection else None,
        code.listing,
    )


def kernel_faults(
    generated: Sequence[Generated], summaries: Sequence[KernelSummary]
) -> Iterator[Fault | Setback]:
    first_uses = {summary.name: summary for summary in reversed(summaries)}
    for code in generated:
        summary = first_uses[code.distinct.name]
        yield from code.faults(summary.title, next(iter(summary.locations), None))
