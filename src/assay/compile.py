"""The driver: a graph in, a checked callable out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from assay import config
from assay.cache.notes import Notes
from assay.check.build import Avoid, Build, CandidateSummary, HostCallSummary, KernelSummary
from assay.check.faults import Fault, Setback, announce
from assay.check.selftest import trusted_target
from assay.counters import count
from assay.cpu.launches import make_launches
from assay.cpu.task import Machine
from assay.dump import Dump
from assay.errors import Location
from assay.generate import Chooser, Generated, generate, with_handovers
from assay.ir.dtypes import DType
from assay.ir.graph import Graph, Node
from assay.ir.regions import all_nodes
from assay.ir.signature import Signature
from assay.ir.size import Symbol, as_symbol, estimate, symbols
from assay.ir.text import format_graph
from assay.ir.verify import verify
from assay.kernels.distinct import Use, find_distinct
from assay.kernels.steps import RunOnHost, all_steps
from assay.llvm.machine import LOCK, host
from assay.llvm.toolchain import toolchain
from assay.ops import Elementwise, HostCall, NativeCall
from assay.passes.build_stages import build_stages
from assay.passes.group_stages import group_stages
from assay.passes.join_small_kernels import join_small_kernels
from assay.passes.move_to_host import move_everything_to_host
from assay.passes.pipeline import GRAPH_PASSES, run_pass
from assay.passes.plan_memory import plan_memory
from assay.programs.description import Description, Image
from assay.programs.stored import StoredProgram
from assay.runtime.load import assemble, link
from assay.runtime.shared import runtime
from assay.target import Target, choose_target

if TYPE_CHECKING:
    from assay.check.program import CheckedProgram
    from assay.tuning.terms import Terms

# An axis that has changed once may well grow, so it is not planned for as a tiny one.
_LEAST_HINT = 32


@dataclass(frozen=True)
class Compiled:
    call: Callable[..., Any]  # as `Build.call`, but through `checked` if there is one
    build: Build  # the first; a failed program check makes another
    checked: CheckedProgram | None = None
    verdict: str | None = None  # of the program check that the cached code has already passed


def compile_graph(
    graph: Graph,
    signature: Signature | None = None,
    name: str = "main",
    *,
    check: str = "off",
    strict: bool = False,
    tune: bool = False,
    threads: int = 0,
    choose: Chooser | None = None,
) -> Compiled:
    """`check` is "first", "always" or "off". `choose` picks among each kernel's candidate configs.

    The program uses at most `threads` of the pool's threads; with 0, all of them.
    """
    signature = signature or Signature.plain(graph)
    if check != "off" and any(op.function.reference for _, op in _native_calls(graph)):
        with LOCK:
            from assay.check.native import with_gates

        graph = with_gates(graph, strict, always=check == "always")
    target, threads = choose_target(host(), config.cpu_name()), runtime().pool.share(threads)
    description = Description(
        graph,
        signature,
        target,
        threads,
        check != "off",
        toolchain(),
        terms=_terms(tune, target),
        choose=choose,
    )
    stored = StoredProgram.find(description, name)
    reuse = config.dump_dir() is None  # only a build can be dumped
    told: set[str] = set()  # the program check may build again, and so meet a fault again

    def make_build(graph: Graph, avoid: Avoid) -> Build:
        asked = replace(description, graph=graph, avoid=avoid)
        make = partial(make_image, asked, Dump(name))
        # A build that works round a fault is never stored.
        if stored and avoid == description.avoid:
            image, faults, cached = stored.image(graph, make, reuse=reuse)
        else:
            (image, faults), cached = make(), False
        announce([fault for fault in faults if fault.subject not in told], name, strict)
        told.update(fault.subject for fault in faults)
        return _link(asked, image, cached)

    if check == "off":
        build = make_build(graph, description.avoid)
        compiled = Compiled(build.call, build)
    elif check == "first" and reuse and stored and (passed := stored.passed()):
        build = _link(description, passed[0], cached=True)
        compiled = Compiled(build.call, build, verdict=f"{passed[1]} (from the cache)")
    else:
        # The checks load on first use. A fork waits for this lock, so no child finds them half imported.
        with LOCK:
            import assay.check.kernel
            import assay.check.selftest.trial  # noqa: F401
            from assay.check.program import CheckedProgram

        checked = CheckedProgram(
            graph, signature, make_build, name=name, strict=strict, always=check == "always"
        )
        if stored:
            checked.judged = stored.note_verdict
        compiled = Compiled(checked, checked.build, checked)
    count("cache_hits" if compiled.build.cached else "compiles")
    return compiled


def _terms(tune: bool, target: Target) -> Terms | None:
    denylist = config.denylist_path()
    if not tune and denylist is None:
        return None
    with LOCK:
        from assay.tuning.terms import present_terms

    return present_terms(tune, denylist, target)


def make_image(description: Description, dump: Dump) -> tuple[Image, list[Fault | Setback]]:
    """It reads no setting: whatever may change the code belongs in the description, and so in the key."""
    graph, signature, avoid = description.graph, description.signature, description.avoid
    known, hints = _given_sizes(graph, signature), _hints(graph, signature)
    verify(graph, known)
    dump.write("traced.txt", partial(format_graph, graph, brief=True))
    for name, graph in _run_passes(description):
        verify(graph, known, name)
        dump.write(f"{name}.txt", partial(format_graph, graph, brief=True))

    target, check = description.target, description.checked
    target, found = trusted_target(target, dict(_functions_used(graph))) if check else (target, [])
    machine = Machine(target, description.threads, hints)
    program = join_small_kernels(group_stages(build_stages(graph, signature, hints), hints))
    program, kernels = find_distinct(program, hints)
    uses = [step for step in all_steps(program.steps) if isinstance(step, Use)]
    avoided = [kernel.name for kernel in kernels] if avoid.fusion else avoid.kernels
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
    )
    program = with_handovers(program, generated)
    program = make_launches(
        program, {code.distinct: code.implementation for code in generated}, machine.threads
    )
    program, memory = plan_memory(program, known, [value.shape for value in graph.outputs])
    assembled = assemble(graph, signature, program, memory, objects, machine.threads)

    by_kernel = {code.distinct: code for code in generated}
    summaries = tuple(_summary(use.nodes, by_kernel[use.distinct]) for use in uses)
    faults = [*found, *_kernel_faults(generated, summaries)]
    on_host = [step.node for step in all_steps(program.steps) if isinstance(step, RunOnHost)]
    host_calls = tuple(
        HostCallSummary(n.op.title, n.op.reason, n.location) for n in on_host if isinstance(n.op, HostCall)
    )
    arena_bytes = estimate(memory.size, signature.hints)
    return Image(assembled, target, summaries, host_calls, arena_bytes, notes.stamps), faults


def _run_passes(description: Description) -> Iterator[tuple[str, Graph]]:
    graph, avoid = description.graph, description.avoid
    for graph_pass in (*GRAPH_PASSES, *([move_everything_to_host] if avoid.fusion else [])):
        if graph_pass.__name__ not in avoid.passes:
            graph = run_pass(graph_pass, graph)
            yield graph_pass.__name__, graph


def _link(description: Description, image: Image, cached: bool) -> Build:
    call, run_passes = link(description.graph, image.code), partial(_run_passes, description)
    kernels = (*image.kernels, *(_native_summary(*call) for call in _native_calls(description.graph)))
    return Build(call, image.target, run_passes, kernels, image.host_calls, image.arena_bytes, cached)


def _given_sizes(graph: Graph, signature: Signature) -> set[Symbol]:
    shapes = [*(value.shape for value in graph.inputs), *(p.strides or () for p in signature.parameters)]
    return {*signature.sizes, *(symbol for shape in shapes for dim in shape for symbol in symbols(dim))}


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
    )


def _native_calls(graph: Graph) -> Iterator[tuple[Node, NativeCall]]:
    return ((node, node.op) for node in all_nodes(graph.nodes) if isinstance(node.op, NativeCall))


def _native_summary(node: Node, op: NativeCall) -> KernelSummary:
    only = CandidateSummary("custom op", "ok", f"from the library {op.digest[:12]}", scratch_bytes=0)
    locations = (node.location,) if node.location else ()
    return KernelSummary(op.title, (op.label,), locations, only.name, (only,), "unchecked", op.function.note)


def _kernel_faults(
    generated: Sequence[Generated], summaries: Sequence[KernelSummary]
) -> Iterator[Fault | Setback]:
    first_uses = {summary.name: summary for summary in reversed(summaries)}
    for code in generated:
        summary = first_uses[code.distinct.name]
        yield from code.faults(summary.title, next(iter(summary.locations), None))
