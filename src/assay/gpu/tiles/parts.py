"""Cuts a long sum with few results into parts, which a second launch adds up before the epilogue."""

from __future__ import annotations

from dataclasses import dataclass, replace

from assay.gpu.launch import LaunchBuilder, choice_bound, divide
from assay.gpu.rows import stage_phases
from assay.ir.size import Dim, Symbol, estimate, substitute, symbols
from assay.kernels.expr import Reduction, dense_element, new_axis, with_node
from assay.kernels.stage import Stage
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

PARTS = Symbol("_parts")
_FEWEST_PARTS = 3  # that pay for the second launch
_GROWTH = 64  # a sum whose length changes from call to call is planned for as so much longer


def count_parts(length: Dim, shortest: int, units: Dim, wanted: int, machine: Machine) -> Dim:
    """How many parts of about `shortest` terms or more make `units` of work up to the `wanted` number.

    It depends on sizes alone. A size can't hold a minimum, so this is a harmonic sum, which is within half.
    """
    length, units = (substitute(size, machine.fixed) for size in (length, units))
    rule = 1 + length * wanted // (length * units + shortest * wanted)
    hints = dict(machine.hints)
    if not symbols(units):
        hints |= {symbol: _GROWTH * estimate(symbol.dim, hints) for symbol in symbols(length)}
    return rule if estimate(rule, hints) >= _FEWEST_PARTS else 1


def span_of_part(launch: LaunchBuilder, length: Dim, part: Value, unit: int) -> tuple[Value, Value]:
    """The first term of a part, which is a multiple of `unit`, and how many it has."""
    b, count = launch.b, launch.index(length)
    if PARTS not in launch.choices:
        return b.constant(0, count.dtype), count
    share = launch.size(PARTS.dim, dtype=count.dtype) * unit
    share = divide(count + share - 1, share) * unit
    first = part.to(count.dtype) * share
    return first, b.maximum(b.minimum(count - first, share), 0)


@dataclass(frozen=True)
class Cut:
    """`stage` stores the sum of one `part`, or is the whole stage if there is no `rest`."""

    stage: Stage
    count: Dim = 1
    part: Symbol | None = None
    rest: Stage | None = None

    @property
    def choices(self) -> dict[Symbol, Dim]:
        return {PARTS: self.count} if self.part else {}

    def last_phases(self, machine: Machine) -> list[Phase]:
        hints = {**machine.hints, PARTS: estimate(self.count, machine.hints)}
        machine = replace(machine, hints=hints, fixed={**machine.fixed, PARTS: choice_bound(self.count, {})})
        phases = stage_phases([self.rest] if self.rest else [], machine)
        rules = ({s: substitute(rule, self.choices) for s, rule in x.choices.items()} for x in phases)
        return [replace(x, choices=own | self.choices) for x, own in zip(phases, rules, strict=True)]


def cut(stage: Stage, node: Reduction, count: Dim, *, parts_last: bool = False) -> Cut:
    if count == 1:
        return Cut(stage)
    part = new_axis(PARTS.dim)
    axes = (*stage.axes, part) if parts_last else (part, *stage.axes)
    partial = dense_element(node.dtype, axes)
    rest = replace(stage, value=with_node(stage.value, node, Reduction("sum", (part,), partial)))
    return Cut(Stage(axes, partial, node), count, part, rest)
