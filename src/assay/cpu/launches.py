"""Turns each kernel of a program into launches. Equal kernels share their code."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from assay.cpu.schedule import Config, candidates, schedule
from assay.cpu.task import Argument, Machine, Panels, Phase
from assay.cpu.tile import pack_constant
from assay.ir.dtypes import U8
from assay.ir.graph import Node
from assay.ir.size import Dim, Symbol
from assay.kernels.expr import Buffer, Element
from assay.kernels.kernel import Kernel, abstract
from assay.kernels.steps import Launch, Program, Step, map_blocks

Chooser = Callable[[Sequence[Config]], Config]


@dataclass(frozen=True)
class KernelCode:
    name: str
    kernel: Kernel
    buffers: tuple[Buffer, ...]  # the kernel's own, in the order that `abstract` gives
    configs: tuple[Config, ...]  # the chosen one first
    phases: tuple[Phase, ...]


@dataclass(frozen=True)
class KernelUse:
    code: KernelCode
    nodes: tuple[Node, ...]


def make_launches(
    program: Program, machine: Machine, choose: Chooser | None = None
) -> tuple[Program, list[KernelUse]]:
    """`choose` picks among each kernel's candidates; without it the formula's choice stands."""
    codes: dict[str, KernelCode] = {}
    uses = []
    packed: dict[Hashable, Buffer] = {}

    def compile_kernel(kernel: Kernel, buffers: Sequence[Buffer]) -> KernelCode:
        name, configs = f"kernel{len(codes)}", candidates(kernel, machine)
        chosen = choose(configs) if choose else configs[0]
        phases = schedule(kernel, machine, chosen)
        for number, phase in enumerate(phases):
            phase.function.name = f"{name}_{number}" if number else name
        others = (config for config in configs if config != chosen)
        return KernelCode(name, kernel, tuple(buffers), (chosen, *others), tuple(phases))

    def launches(step: Step) -> list[Step]:
        if not isinstance(step, Kernel):
            return [step]
        kernel, outside = abstract(step)
        if kernel.text not in codes:
            codes[kernel.text] = compile_kernel(kernel, [*outside])
        code = codes[kernel.text]
        uses.append(
            KernelUse(code, tuple(dict.fromkeys(node for stage in step.stages for node in stage.nodes)))
        )
        places = dict(zip(code.buffers, outside.values(), strict=True))
        return [_launch(phase, places, packed, machine.threads) for phase in code.phases]

    steps = map_blocks(program.steps, lambda block: [launch for step in block for launch in launches(step)])
    return replace(program, steps=steps), uses


def _launch(
    phase: Phase, places: dict[Buffer, Element], packed: dict[Hashable, Buffer], threads: int
) -> Launch:
    def operand(item: Argument) -> Element | Dim:
        if isinstance(item, Panels):
            source = places[item.source]
            key = source.buffer, source.offset, item.shape, item.strides, item.width
            if key not in packed:
                packed[key] = pack_constant(source, item)
            return Element(packed[key], 0)
        if isinstance(item, Symbol):
            return item.dim
        return places.setdefault(item, Element(replace(item), 0))  # else it passes results between phases

    workers = 1 if phase.tasks == 1 else threads
    scratch = Buffer(U8, phase.scratch_bytes * workers) if phase.scratch_bytes != 0 else None
    return Launch(
        phase.function.name, tuple(map(operand, phase.operands)), phase.tasks, scratch, phase.scratch_bytes
    )
