"""The compiler proper: from a description to an image. A cache hit does not import it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

from assay.cache.notes import Notes
from assay.check.faults import Fault, Setback
from assay.dump import Dump
from assay.generate import Generated, generate, with_handovers
from assay.ir.graph import Graph
from assay.ir.signature import Signature
from assay.ir.size import Symbol, as_symbol, ceil_divide, estimate, symbols
from assay.ir.text import format_graph
from assay.ir.verify import Verifier
from assay.kernels.distinct import Distinct, Use, find_distinct
from assay.kernels.steps import Program, all_steps
from assay.llvm.machine import LOCK
from assay.loops.launches import make_launches
from assay.loops.phase import Machine
from assay.passes.fusion.pipeline import fuse
from assay.passes.move_to_host import move_everything_to_host
from assay.passes.pipeline import GRAPH_PASSES, run_pass
from assay.passes.plan_memory import ALIGNMENT, MemoryPlan, plan_memory
from assay.programs.accounts import host_call_of, kernel_faults, kernel_summary, size_sources
from assay.programs.anatomy import anatomy
from assay.programs.description import Description
from assay.programs.image import Image
from assay.runtime.load import Code, assemble
from assay.target import Target

if TYPE_CHECKING:
    from assay.devices.device import Device
    from assay.devices.program import DeviceCode

# An axis that has changed once may well grow, so it is not planned for as a tiny one.
_LEAST_HINT = 32


def make_image(description: Description, dump: Dump) -> tuple[Image, list[Fault | Setback]]:
    """It reads no setting: whatever may change the code belongs in the description, and so in the key."""
    signature, terms, device = description.signature, description.terms, _device(description.device)
    graph = _optimise(description, dump)
    target, maths_faults = _test_maths(description, graph, device)
    hints = _hints(description.graph, signature)
    # A GPU has no form to step down to, so there the kernels that use a faulty function are avoided.
    machine = Machine(description.target if device else target, description.threads, hints)

    # A denylist and added candidates speak of single convolutions.
    chains = not (terms and (terms.denied or terms.added))
    program, refused = fuse(graph, signature, hints, target, chains=chains)
    drawn = anatomy(program, refused, hints, partial(host_call_of, target))

    program, kernels = find_distinct(program, hints)
    uses = [step for step in all_steps(program.steps) if isinstance(step, Use)]
    first_uses, notes = {use.distinct: use.nodes for use in reversed(uses)}, Notes()
    generated, objects = generate(
        {kernel: first_uses[kernel] for kernel in kernels},
        machine,
        dump,
        notes,
        check=description.checked,
        avoid=_avoided(description, kernels, target),
        terms=terms,
        choose=description.choose,
        device=device,
    )

    implementations = {code.distinct: code.implementation for code in generated}
    program = make_launches(with_handovers(program, generated), implementations, machine.threads)
    program, memory = plan_memory(program, _given_sizes(description), [x.shape for x in graph.outputs])
    memory = _unshared(memory) if description.avoid.sharing else memory
    assembled: Code | DeviceCode
    if device:
        assembled = _device_code(device, signature, program, memory, generated, objects)
    else:
        assembled = assemble(graph, signature, program, memory, objects, machine.threads)

    by_kernel = {code.distinct: code for code in generated}
    image = Image(
        assembled,
        target,
        kernels=tuple(kernel_summary(use.nodes, by_kernel[use.distinct]) for use in uses),
        host_calls=tuple(filter(None, (host_call_of(target, step) for step in all_steps(program.steps)))),
        arena_bytes=estimate(memory.size, signature.hints),
        stamps=notes.stamps,
        anatomy=drawn,
        sizes=size_sources(graph, signature),
    )
    return image, [*maths_faults, *kernel_faults(generated, image.kernels)]


def run_passes(description: Description) -> Iterator[tuple[str, Graph]]:
    """The name of each pass that is not avoided, and the graph after it."""
    graph, avoid = description.graph, description.avoid
    for graph_pass in (*GRAPH_PASSES, *([move_everything_to_host] if avoid.fusion else [])):
        if graph_pass.__name__ not in avoid.passes:
            graph = run_pass(graph_pass, graph)
            yield graph_pass.__name__, graph


def _optimise(description: Description, dump: Dump) -> Graph:
    graph, known, verify = description.graph, _given_sizes(description), Verifier().verify
    verify(graph, known)
    dump.write("traced.txt", partial(format_graph, graph, brief=True))
    for name, result in run_passes(description):
        if result is not graph:
            verify(graph := result, known, name)
        dump.write(f"{name}.txt", partial(format_graph, graph, brief=True))
    return graph


def _test_maths(description: Description, graph: Graph, device: Device | None) -> tuple[Target, list[Fault]]:
    """The target with each faulty function stepped down, and the faults."""
    if not description.checked:
        return description.target, []
    with LOCK:  # a fork waits for it, so no child finds the self-test half imported
        from assay.check.selftest import functions_used, trusted_target

    return trusted_target(description.target, functions_used(graph), device)


def _avoided(description: Description, kernels: Collection[Distinct], tested: Target) -> set[str]:
    """The names of the kernels whose references run in their place."""
    if description.avoid.fusion:
        return {kernel.name for kernel in kernels}
    names = set(description.avoid.kernels)
    if tested.is_gpu and tested.stepped_down:
        from assay.check.selftest import is_distrusted

        names.update(kernel.name for kernel in kernels if is_distrusted(kernel.kernel, tested))
    return names


def _device(name: str) -> Device | None:
    if name == "cpu":
        return None
    from assay.devices import open_device  # `describe` has imported it

    return open_device(name)


def _device_code(
    device: Device,
    signature: Signature,
    program: Program,
    memory: MemoryPlan,
    generated: Sequence[Generated],
    objects: Sequence[bytes],
) -> DeviceCode:
    with LOCK:  # a fork waits for it, so no child finds the step runner half imported
        from assay.devices.program import DeviceCode

    functions = {f.name: (code.module, f.threads) for code in generated for f in code.functions}
    return DeviceCode(device.name, signature, program, memory, tuple(objects), functions)


def _unshared(memory: MemoryPlan) -> MemoryPlan:
    sizes = (ALIGNMENT * ceil_divide(buffer.size, ALIGNMENT) for buffer in memory.offsets)
    *starts, end = accumulate(sizes, initial=0)
    return MemoryPlan(dict(zip(memory.offsets, starts, strict=True)), end, memory.late)


def _given_sizes(description: Description) -> set[Symbol]:
    graph, signature = description.graph, description.signature
    shapes = [*(value.shape for value in graph.inputs), *(p.strides or () for p in signature.parameters)]
    return {*signature.sizes, *(symbol for shape in shapes for dim in shape for symbol in symbols(dim))}


def _hints(graph: Graph, signature: Signature) -> dict[Symbol, int]:
    lengths = {as_symbol(dim) for value in graph.inputs for dim in value.shape}
    return {s: max(size, _LEAST_HINT) if s in lengths else size for s, size in signature.hints.items()}
