"""Finds the kernels of a program that do the same, so that each is compiled and checked once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from assay.ir.graph import Node
from assay.ir.size import Symbol, coefficient
from assay.kernels.complex_copies import as_floats
from assay.kernels.expr import Apply, Buffer, Element, Hints, extent
from assay.kernels.kernel import Kernel, abstract
from assay.kernels.loosen import loosen
from assay.kernels.steps import Program, Step, map_blocks

_FEWEST_LENGTHS = 3  # code for any length takes about as long to compile and check as this many short ones
_LENGTH = Symbol("_length")

_Abstract: TypeAlias = tuple[Kernel, dict[Buffer, Element]]


@dataclass(frozen=True, eq=False)
class Distinct:
    name: str
    kernel: Kernel
    buffers: tuple[Buffer, ...]
    fixed: dict[Symbol, int]  # the real lengths of its loosened loops
    typical: dict[Symbol, int] = field(default_factory=dict)  # hints for the lengths that each use gives


@dataclass(frozen=True)
class Use:
    """A step that runs a distinct kernel, whose buffers start at these places."""

    distinct: Distinct
    places: tuple[Element, ...]
    nodes: tuple[Node, ...]
    lengths: dict[Symbol, int] = field(default_factory=dict)


def find_distinct(program: Program, hints: Hints) -> tuple[Program, list[Distinct]]:
    found: dict[str, Distinct] = {}
    families = _families(program.steps)

    def use(step: Step) -> Step:
        if not isinstance(step, Kernel):
            return step
        if step in families:
            (kernel, outside), longest = families[step]
            fixed, typical, lengths = dict[Symbol, int](), {_LENGTH: longest}, {_LENGTH: _length(step)}
        else:
            loose, fixed = loosen(step, hints)
            (kernel, outside), typical, lengths = as_floats(*abstract(step, loose)), {}, {}
        if kernel.text not in found:
            found[kernel.text] = Distinct(f"kernel{len(found)}", kernel, tuple(outside), fixed, typical)
        nodes = dict.fromkeys(node for stage in step.stages for node in stage.nodes)
        return Use(found[kernel.text], tuple(outside.values()), tuple(nodes), lengths)

    steps = map_blocks(program.steps, lambda block: [*map(use, block)])
    return replace(program, steps=steps), [*found.values()]


def _families(steps: Sequence[Step]) -> dict[Kernel, tuple[_Abstract, int]]:
    """The maps that recur at several lengths, as an optimiser's do: each at any length, and the longest."""
    maps: dict[Hashable, list[Kernel]] = defaultdict(list)
    for step in steps:
        if isinstance(step, Kernel) and _length(step):
            ops = (x.op for stage in step.stages for x in stage.expressions if isinstance(x, Apply))
            maps[tuple(ops)].append(step)
    alike: dict[str, dict[Kernel, _Abstract]] = defaultdict(dict)
    for kernel in (kernel for kernels in maps.values() if _varies(kernels) for kernel in kernels):
        general = abstract(kernel, {stage.axes[0]: _LENGTH.dim for stage in kernel.stages})
        alike[general[0].text][kernel] = general
    found: dict[Kernel, tuple[_Abstract, int]] = {}
    for family in filter(_varies, alike.values()):
        longest = max(map(_length, family))
        found |= {kernel: (general, longest) for kernel, general in family.items()}
    return found


def _varies(kernels: Iterable[Kernel]) -> bool:
    return len(set(map(_length, kernels))) >= _FEWEST_LENGTHS


def _length(kernel: Kernel) -> int:
    """That of a map along dense vectors, or 0 for any other kernel."""
    lengths = {tuple(map(extent, stage.all_axes)) for stage in kernel.stages}
    if kernel.local or len(lengths) > 1 or len(shape := lengths.pop()) != 1 or not isinstance(shape[0], int):
        return 0
    for stage in kernel.stages:
        if stage.combine or not stage.axes or stage.target.dtype.kind == "c":
            return 0
        if any(coefficient(offset, stage.axes[0]) != 1 for offset in stage.offsets):
            return 0
    return shape[0]
