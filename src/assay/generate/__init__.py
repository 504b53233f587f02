"""Machine code for each distinct kernel: the first candidate that passes its check, or else its reference.

The formula gives the order of the candidates. A denylist, remembered faults and the tuner may change it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from assay.cache.notes import GENERATED_FAULTS, Notes
from assay.check.faults import Outcome
from assay.dump import Dump
from assay.generate.generated import Generated
from assay.generate.rounds import compile_round
from assay.ir.graph import Node
from assay.kernels.distinct import Distinct, Use
from assay.kernels.steps import Program, Step, map_blocks
from assay.llvm import machine as llvm
from assay.loops.phase import Machine
from assay.schedules import Config, candidates, op_of

if TYPE_CHECKING:
    from assay.devices.device import Device
    from assay.tuning.terms import Terms

__all__ = ["Chooser", "Generated", "generate", "with_handovers"]

Chooser: TypeAlias = "Callable[[Sequence[Config]], Config]"


def generate(
    kernels: Mapping[Distinct, Sequence[Node]],
    machine: Machine,
    dump: Dump,
    notes: Notes,
    *,
    check: bool,
    avoid: Collection[str],
    terms: Terms | None,
    choose: Chooser | None,
    device: Device | None = None,
) -> tuple[list[Generated], list[bytes]]:
    """What runs each kernel, and the object code. The kernels named in `avoid` get no code."""
    results = []
    for distinct, nodes in kernels.items():
        hints = {**machine.hints, **distinct.typical, **distinct.fixed}
        own = replace(machine, hints=hints, fixed=distinct.fixed)
        configs = [] if distinct.name in avoid else candidates(distinct.kernel, own)
        if choose and configs:
            configs.insert(0, configs.pop(configs.index(choose(configs))))
        results.append(Generated(distinct, own, configs, nodes, is_tuning=bool(terms and terms.limits)))
    tunable = [(result, op) for result in results if result.untried and (op := op_of(result.distinct.kernel))]
    if tunable and (terms or notes.read(GENERATED_FAULTS)):
        results += _select(tunable, terms, notes, device)
    objects: list[bytes] = []
    unsettled = results
    while unsettled:
        unsettled = compile_round(unsettled, objects, dump, check, device)
    for result in results:
        if result.handover:
            result.outcome = Outcome("passed", "on seeded data, at the sizes that it was tuned for")
        elif result.config is None:
            result.outcome = Outcome("replaced", "its NumPy reference runs in its place")
    return results, objects


def _select(
    tunable: Sequence[tuple[Generated, str]], terms: Terms | None, notes: Notes, device: Device | None
) -> Iterator[Generated]:
    """Puts each kernel's candidates in order. Gives the epilogues of those that a user's function wins."""
    with llvm.LOCK:  # a fork waits for it, so no child finds the tuner half imported
        from assay.tuning.problem import Problem
        from assay.tuning.selection import Selection

    for number, (result, op) in enumerate(tunable, 1):
        problem = Problem(op, result.title, result.distinct, result.machine, device.name if device else None)
        result.selection = Selection(problem, result.untried, terms, notes)
        result.selection.tune(f"Tuning {number}/{len(tunable)}: {problem.title}")
        result.untried = result.selection.order
        if result.handover and (epilogue := result.handover.epilogue):
            yield Generated(
                epilogue, result.machine, candidates(epilogue.kernel, result.machine), result.nodes
            )


def with_handovers(program: Program, generated: Sequence[Generated]) -> Program:
    """The program with a call of a user's function, and its epilogue, for each kernel that one has won."""
    handovers = {code.distinct: code.handover for code in generated}

    def steps(step: Step) -> list[Step]:
        handover = handovers[step.distinct] if isinstance(step, Use) else None
        return handover.steps(step) if handover else [step]

    if not any(handovers.values()):
        return program
    return replace(
        program, steps=map_blocks(program.steps, lambda block: [s for x in block for s in steps(x)])
    )
