"""The compiler proper: from a description to an image. A cache hit does not import it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

from assay.cache.notes import Notes
from assay.check.build import HostCallSummary, KernelSummary
from assay.check.faults import Fault, Setback
from assay.check.selftest import trusted_target
from assay.dump import Dump
from assay.errors import Location
from assay.generate import Generated, generate, with_handovers
from assay.ir.dtypes import DType
from assay.ir.graph import Graph, Node
from assay.ir.signature import Signature
from assay.ir.size import Symbol, as_symbol, ceil_divide, estimate, symbols
from assay.ir.text import format_graph
from assay.ir.verify import Verifier
from assay.kernels.distinct import Use, find_distinct
from assay.kernels.expr import Apply
from assay.kernels.kernel import Kernel
from assay.kernels.steps import CallNative, RunOnHost, Step, all_steps
from assay.llvm.machine import LOCK
from assay.loops.launches import make_launches
from assay.loops.phase import Machine
from assay.ops import Elementwise, HostCall, NativeCall
from assay.passes.fusion.pipeline import fuse
from assay.passes.move_to_host import move_everything_to_host
from assay.passes.pipeline import GRAPH_PASSES, run_pass
from assay.passes.plan_memory import ALIGNMENT, MemoryPlan, plan_memory
from assay.programs.anatomy import anatomy
from assay.programs.description import Description, Image
from assay.runtime.load import Code, assemble
from assay.target import Target

if TYPE_CHECKING:
    from assay.devices.device import Device

# An axis that has changed once may well grow, so it is not planned for as a tiny one.
_LEAST_HINT = 32


def make_image(description: Description, dump: Dump) -> tuple[Image, list[Fault | Setback]]:
    """It reads no setting: whatever may change the code belongs in the description, and so in the key."""
    graph, signature, avoid = description.graph, description.signature, description.avoid
    known, hints = _given_sizes(graph, signature), _hints(graph, signature)
    verify = Verifier().verify
    verify(graph, known)
    dump.write("traced.txt", partial(format_graph, graph, brief=True))
    for name, result in run_passes(description):
        if result is not graph:
            verify(graph := result, known, name)
        dump.write(f"{name}.txt", partial(format_graph, graph, brief=True))

    target, check = description.target, description.checked
    device = None if description.device == "cpu" else _device(description.device)
    target, found = trusted_target(target, dict(_functions_used(graph)), device) if check else (target, [])
    machine = Machine(description.target if device else target, description.threads, hints)
    terms = description.terms  # a denylist and added candidates speak of single convolutions
    program, refused = fuse(
        graph, signature, hints, target, chains=not (terms and (terms.denied or terms.added))
    )
    drawn = anatomy(program, refused, hints, partial(_host_call, target))
    program, kernels = find_distinct(program, hints)
    uses = [step for step in all_steps(program.steps) if isinstance(step, Use)]
    avoided = {kernel.name for kernel in kernels} if avoid.fusion else avoid.kernels
    if device and found:
        avoided |= {kernel.name for kernel in kernels if _is_distrusted(kernel.kernel, target)}
    first_uses, notes = {use.distinct: use.nodes for use in reversed(uses)}, Notes()
    generated, objects = generate(
        {kernel: first_uses[kernel] for kernel in kernels},
        machine,
        dump,
        notes,
        check=check,
        avoid=avoided,
        terms=description.terms,
        choose=description.choose,
        device=device,
    )
    program = with_handovers(program, generated)
    program = make_launches(
        program, {code.distinct: code.implementation for code in generated}, machine.threads
    )
    program, memory = plan_memory(program, known, [value.shape for value in graph.outputs])
    memory = _unshared(memory) if avoid.sharing else memory
    if device:
        from assay.devices.program import DeviceCode

        functions = {f.name: (code.module, f.threads) for code in generated for f in code.functions}
        assembled: Code | DeviceCode = DeviceCode(
            device.name, signature, program, memory, tuple(objects), functions
        )
    else:
        assembled = assemble(graph, signature, program, memory, objects, machine.threads)

    by_kernel = {code.distinct: code for code in generated}
    summaries = tuple(_summary(use.nodes, by_kernel[use.distinct]) for use in uses)
    faults = [*found, *_kernel_faults(generated, summaries)]
    host_calls = tuple(filter(None, (_host_call(target, step) for step in all_steps(program.steps))))
    arena_bytes = estimate(memory.size, signature.hints)
    sizes = _size_sources(graph, signature)
    return Image(assembled, target, summaries, host_calls, arena_bytes, notes.stamps, drawn, sizes), faults


def run_passes(description: Description) -> Iterator[tuple[str, Graph]]:
    graph, avoid = description.graph, description.avoid
    for graph_pass in (*GRAPH_PASSES, *([move_everything_to_host] if avoid.fusion else [])):
        if graph_pass.__name__ not in avoid.passes:
            graph = run_pass(graph_pass, graph)
            yield graph_pass.__name__, graph


def _device(name: str) -> Device:
    with LOCK:  # a fork waits for it, so no child finds these half imported
        import assay.check.selftest.on_device
        import assay.devices.program  # noqa: F401
        from assay.devices import open_device

    return open_device(name)


def _is_distrusted(kernel: Kernel, target: Target) -> bool:
    """Whether it uses a maths function that has failed its self-test."""
    applied = (node for stage in kernel.stages for node in stage.expressions if isinstance(node, Apply))
    return any(
        target.most_lanes(node.op.function, "f32" if node.dtype.is_half else node.dtype.name) is not None
        for node in applied
        if isinstance(node.op, Elementwise)
    )


def _host_call(target: Target, step: Step) -> HostCallSummary | None:
    op = step.node.op if isinstance(step, RunOnHost | CallNative) else None
    if type(op) is HostCall:
        return HostCallSummary(op.title, op.reason, step.node.location)
    if isinstance(op, NativeCall) and target.is_gpu and not op.function.takes_device_memory:
        return HostCallSummary(op.title, "this custom op is not CUDA code", step.node.location)
    return None


def _unshared(memory: MemoryPlan) -> MemoryPlan:
    sizes = (ALIGNMENT * ceil_divide(buffer.size, ALIGNMENT) for buffer in memory.offsets)
    *starts, end = accumulate(sizes, initial=0)
    return MemoryPlan(dict(zip(memory.offsets, starts, strict=True)), end, memory.late)


def _given_sizes(graph: Graph, signature: Signature) -> set[Symbol]:
    shapes = [*(value.shape for value in graph.inputs), *(p.strides or () for p in signature.parameters)]
    return {*signature.sizes, *(symbol for shape in shapes for dim in shape for symbol in symbols(dim))}


def _size_sources(graph: Graph, signature: Signature) -> dict[Symbol, tuple[int, int | None]]:
    sources: dict[Symbol, tuple[int, int | None]] = {
        symbol: (number, axis)
        for number, value in enumerate(graph.inputs)
        for axis, dim in enumerate(value.shape)
        if (symbol := as_symbol(dim))
    }
    return sources | {s: (number, None) for number, s in enumerate(signature.sizes, len(graph.inputs))}


def _hints(graph: Graph, signature: Signature) -> dict[Symbol, int]:
    lengths = {as_symbol(dim) for value in graph.inputs for dim in value.shape}
    return {s: max(size, _LEAST_HINT) if s in lengths else size for s, size in signature.hints.items()}


def _functions_used(graph: Graph) -> Iterator[tuple[tuple[str, DType], Location | None]]:
    """Last use first, so that in a dict the first line wins."""
    for node in reversed(graph.nodes):
        if isinstance(node.op, Elementwise):
            yield (node.op.function, node.inputs[-1].dtype), node.location
        for region in node.op.regions:
            yield from _functions_used(region)


def _summary(nodes: Sequence[Node], code: Generated) -> KernelSummary:
    return KernelSummary(
        code.distinct.name,
        tuple(node.op.label for node in nodes) or ("copy",),
        tuple(dict.fromkeys(node.location for node in nodes if node.location)),
        code.chosen,
        code.candidates,
        code.outcome.verdict,
        code.outcome.how,
        code.selection.tuning if code.selection else None,
        code.listing,
    )


def _kernel_faults(
    generated: Sequence[Generated], summaries: Sequence[KernelSummary]
) -> Iterator[Fault | Setback]:
    first_uses = {summary.name: summary for summary in reversed(summaries)}
    for code in generated:
        summary = first_uses[code.distinct.name]
        yield from code.faults(summary.title, next(iter(summary.locations), None))
