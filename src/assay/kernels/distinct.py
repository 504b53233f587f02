"""Finds the kernels of a program that do the same, so that each is compiled and checked once."""

from __future__ import annotations

from dataclasses import dataclass, replace

from assay.ir.graph import Node
from assay.ir.size import Symbol
from assay.kernels.complex_copies import as_floats
from assay.kernels.expr import Buffer, Element, Hints
from assay.kernels.kernel import Kernel, abstract
from assay.kernels.loosen import loosen
from assay.kernels.steps import Program, Step, map_blocks


@dataclass(frozen=True, eq=False)
class Distinct:
    name: str
    kernel: Kernel
    buffers: tuple[Buffer, ...]
    fixed: dict[Symbol, int]  # the real lengths of its loosened loops


@dataclass(frozen=True)
class Use:
    """A step that runs a distinct kernel, whose buffers start at these places."""

    distinct: Distinct
    places: tuple[Element, ...]
    nodes: tuple[Node, ...]


def find_distinct(program: Program, hints: Hints) -> tuple[Program, list[Distinct]]:
    found: dict[str, Distinct] = {}

    def use(step: Step) -> Step:
        if not isinstance(step, Kernel):
            return step
        loose, fixed = loosen(step, hints)
        kernel, outside = as_floats(*abstract(step, loose))
        if kernel.text not in found:
            found[kernel.text] = Distinct(f"kernel{len(found)}", kernel, tuple(outside), fixed)
        nodes = dict.fromkeys(node for stage in step.stages for node in stage.nodes)
        return Use(found[kernel.text], tuple(outside.values()), tuple(nodes))

    return replace(program, steps=map_blocks(program.steps, lambda block: [*map(use, block)])), [
        *found.values()
    ]
