"""The driver: a graph in, a callable out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from assay import config
from assay.counters import count
from assay.cpu.launches import Chooser, KernelUse, make_launches
from assay.cpu.task import Machine
from assay.dump import Dump
from assay.errors import Location
from assay.ir.graph import Graph
from assay.ir.signature import Signature
from assay.ir.size import Symbol, as_symbol, estimate, symbols
from assay.ir.text import format_graph
from assay.ir.verify import verify
from assay.kernels.steps import Program, RunOnHost, all_steps
from assay.llvm.machine import assembly, host, object_code
from assay.llvm.module import module_text
from assay.ops import HostCall
from assay.passes.build_stages import build_stages
from assay.passes.group_stages import group_stages
from assay.passes.pipeline import GRAPH_PASSES, run_pass
from assay.passes.plan_memory import plan_memory
from assay.runtime.load import load
from assay.runtime.shared import runtime
from assay.target import choose_target

# An axis that has changed once may well grow, so it is not planned for as a tiny one.
_LEAST_HINT = 32
# One module for all kernels would need memory in proportion to the program.
_KERNELS_IN_MODULE = 32


@dataclass(frozen=True)
class KernelSummary:
    name: str
    ops: tuple[str, ...]
    locations: tuple[Location, ...]
    schedule: str  # the chosen config, in words
    configs: tuple[str, ...]  # every candidate config, the chosen one first
    scratch_bytes: int


@dataclass(frozen=True)
class HostCallSummary:
    name: str
    reason: str
    location: Location | None


@dataclass(frozen=True)
class Compiled:
    # Takes the arguments that the signature describes, and gives a tuple of the results that are not written
    # into an input. If the arguments don't fit, it does nothing and gives NotImplemented.
    call: Callable[..., Any]
    kernels: tuple[KernelSummary, ...]
    host_calls: tuple[HostCallSummary, ...]
    target: str
    arena_bytes: int  # memory for intermediates, at the hinted sizes


def compile_graph(
    graph: Graph, signature: Signature | None = None, name: str = "main", choose: Chooser | None = None
) -> Compiled:
    """`choose` picks among each kernel's candidate configs, in place of the formula."""
    signature = signature or Signature.plain(graph)
    lengths = {as_symbol(dim) for value in graph.inputs for dim in value.shape}
    hints = {s: max(size, _LEAST_HINT) if s in lengths else size for s, size in signature.hints.items()}
    machine = Machine(choose_target(host(), config.cpu_name()), runtime().pool.threads, hints)
    known = _given_sizes(graph, signature)
    dump = Dump(name)

    verify(graph, known)
    dump.write("traced.txt", partial(format_graph, graph, brief=True))
    for graph_pass in GRAPH_PASSES:
        graph, pass_name = run_pass(graph_pass, graph), graph_pass.__name__
        verify(graph, known, pass_name)
        dump.write(f"{pass_name}.txt", partial(format_graph, graph, brief=True))

    program = group_stages(build_stages(graph, signature, hints), hints)
    program, uses = make_launches(program, machine, choose)
    program, memory = plan_memory(program, known)
    call = load(graph, signature, program, memory, _generate(uses, machine, dump))
    count("compiles")
    kernels = tuple(_summary(use, signature) for use in uses)
    return Compiled(
        call, kernels, _host_calls(program), machine.target.name, estimate(memory.size, signature.hints)
    )


def _given_sizes(graph: Graph, signature: Signature) -> set[Symbol]:
    shapes = [*(value.shape for value in graph.inputs), *(p.strides or () for p in signature.parameters)]
    return {*signature.sizes, *(symbol for shape in shapes for dim in shape for symbol in symbols(dim))}


def _generate(uses: Sequence[KernelUse], machine: Machine, dump: Dump) -> list[bytes]:
    codes = list({use.code.name: use.code for use in uses}.values())
    dump.write(
        "kernels.txt", lambda: "".join(f"{c.name}: {c.configs[0]}\n{c.kernel.text}\n\n" for c in codes)
    )
    objects = []
    for start in range(0, len(codes), _KERNELS_IN_MODULE):
        functions = [
            phase.function for code in codes[start : start + _KERNELS_IN_MODULE] for phase in code.phases
        ]
        text = module_text(functions, machine.target)
        dump.write("kernels.ll", partial(str, text))
        objects.append(object_code(text, machine.target))
        dump.write("kernels.s", partial(assembly, text, machine.target))
    return objects


def _summary(use: KernelUse, signature: Signature) -> KernelSummary:
    configs = tuple(map(str, use.code.configs))
    return KernelSummary(
        use.code.name,
        tuple(node.op.label for node in use.nodes) or ("copy",),
        tuple(dict.fromkeys(node.location for node in use.nodes if node.location)),
        configs[0],
        configs,
        max(estimate(phase.scratch_bytes, signature.hints) for phase in use.code.phases),
    )


def _host_calls(program: Program) -> tuple[HostCallSummary, ...]:
    nodes = [step.node for step in all_steps(program.steps) if isinstance(step, RunOnHost)]
    return tuple(
        HostCallSummary(n.op.title, n.op.reason, n.location) for n in nodes if isinstance(n.op, HostCall)
    )
