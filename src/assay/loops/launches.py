"""Turns each use of a kernel into the steps that run its code."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from assay.ir.dtypes import U8
from assay.ir.size import Dim, Symbol, substitute
from assay.kernels.distinct import Distinct, Use
from assay.kernels.expr import Buffer, Element
from assay.kernels.prepared import Prepared
from assay.kernels.steps import CallPython, Launch, Program, Step, map_blocks
from assay.loops.phase import Argument, Phase

# A kernel's phases, or a Python function of its buffers' addresses and its sizes that stands in for it.
Implementation = Sequence[Phase] | Callable[..., None]


def make_launches(program: Program, code: Mapping[Distinct, Implementation], threads: int) -> Program:
    packed: dict[Hashable, Buffer] = {}

    def steps_of(step: Step) -> list[Step]:
        if not isinstance(step, Use):
            return [step]
        distinct, implementation = step.distinct, code[step.distinct]
        fixed = distinct.fixed | step.lengths
        if callable(implementation):
            sizes = (fixed.get(symbol, symbol.dim) for symbol in distinct.kernel.sizes)
            return [CallPython(implementation, (*step.places, *sizes))]
        places = dict(zip(distinct.buffers, step.places, strict=True))
        return [_launch(phase, places, fixed, packed, threads) for phase in implementation]

    steps = map_blocks(program.steps, lambda block: [new for step in block for new in steps_of(step)])
    return replace(program, steps=steps)


def _launch(
    phase: Phase,
    places: dict[Buffer, Element],
    fixed: Mapping[Symbol, int],
    packed: dict[Hashable, Buffer],
    threads: int,
) -> Launch:
    known = {**fixed, **{symbol: substitute(rule, fixed) for symbol, rule in phase.choices.items()}}

    def operand(item: Argument) -> Element | Dim:
        if isinstance(item, Symbol):
            return known.get(item, item.dim)
        if isinstance(item, Prepared):
            source = places[item.source]
            key = source.offset, (form := replace(item.at(fixed), source=source.buffer))
            if key not in packed:
                packed[key] = form.made_from(source)
            return Element(packed[key], 0)
        if item not in places:  # it passes results from one phase to the next
            places[item] = Element(Buffer(item.dtype, substitute(item.count, known)), 0)
        return places[item]

    tasks, share = substitute(phase.tasks, known), substitute(phase.scratch_bytes, known)
    scratch = Buffer(U8, share * (1 if tasks == 1 else threads)) if share != 0 else None
    return Launch(phase.function.name, tuple(map(operand, phase.operands)), tasks, scratch, share)
