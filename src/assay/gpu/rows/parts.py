"""Long rows that several blocks share. A later launch combines the parts in a fixed order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from assay.gpu.launch import UNBOUNDED, choice_bound, largest
from assay.gpu.rows.batch import units
from assay.gpu.rows.job import Job
from assay.gpu.rows.layout import Layout
from assay.ir.dtypes import I64, DType
from assay.ir.size import Dim, Symbol, coefficient, estimate, substitute
from assay.kernels.expr import Element, Expr, Pick, Reduction, dense_element, extent, new_axis, with_node
from assay.kernels.stage import Stage
from assay.loops.phase import Machine

_LEAST_TURNS = 2  # of each part, where the length is not known


@dataclass(frozen=True)
class Parts:
    axis: Symbol
    along: tuple[Symbol, ...]  # the axes whose units are cut
    rows: tuple[Symbol, ...]  # with `axis`, in the order in which the threads go through them
    choices: Mapping[Symbol, Dim]
    typical: int

    @staticmethod
    def of(job: Job, layout: Layout, machine: Machine, number: int) -> Parts:
        """A number of parts that follows a size is a choice, so that the check can try it at a small one."""
        assert layout.long is not None
        pace, choices = layout.paces[layout.long.shape], {}
        count: Dim = layout.parts
        if not isinstance(length := units(layout.long.axes, pace.lanes), int):
            if largest(length, machine.fixed) == UNBOUNDED:
                least = _LEAST_TURNS * layout.team * pace.copies
                count = length // max(estimate(length, machine.hints) // layout.parts, least) + 1
            symbol = Symbol(f"_parts{number}")
            choices[symbol], count = count, symbol.dim
        axis = new_axis(count)
        rows = (axis, *layout.rows) if layout.by_columns else (*layout.rows, axis)
        return Parts(axis, layout.long.axes, rows, choices, layout.parts)

    def known_to(self, machine: Machine) -> Machine:
        bounds = {symbol: choice_bound(rule, machine.fixed) for symbol, rule in self.choices.items()}
        hints = {**machine.hints, **dict.fromkeys(bounds, self.typical)}
        return replace(machine, hints=hints, fixed={**machine.fixed, **bounds})

    def workspace(self, dtype: DType) -> Element:
        return dense_element(dtype, self.rows)

    @property
    def step(self) -> Dim:
        """In a workspace, from one part to the next."""
        return coefficient(self.workspace(I64).offset, self.axis) or 0


def split_reduction(job: Job, layout: Layout, parts: Parts) -> tuple[Job, Element | None, Job]:
    """The job that reduces each part, where a search leaves the values it finds, and the rest of the job."""
    assert layout.long is not None and layout.long.reduction is not None
    node = layout.long.reduction
    results, values = parts.workspace(node.dtype), None
    total: Expr = Reduction(node.kind, (parts.axis,), results)
    if node.kind.startswith("arg"):
        values, winner = parts.workspace(node.body.dtype), new_axis(extent(parts.axis))
        found = Element(results.buffer, substitute(results.offset, {parts.axis: winner.dim}))
        total = Pick("clipped", (winner,), found, Reduction(node.kind, (parts.axis,), values))
    first = replace(job, rows=parts.rows, stages=(Stage(parts.rows, results, node),))
    rest = replace(job.stages[0], value=with_node(job.stages[0].value, node, total))
    return first, values, replace(job, stages=(rest,), parts=job.parts | {parts.axis})
