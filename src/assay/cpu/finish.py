"""Applies a cheap epilogue to a tile of sums while they are still in registers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from assay.cpu.access import Prefetch
from assay.cpu.nest import emit_stage
from assay.cpu.task import Machine, Scope
from assay.cpu.tile import Sums
from assay.cpu.vectorise import body_cost, plan_stage
from assay.ir.size import Dim, Symbol, coefficient
from assay.kernels.expr import Apply, Buffer, Element, Expr, Lookup, Nested, new_axis, points, postorder
from assay.kernels.stage import Stage
from assay.loops.code import Value

_MOST_COPIED_COST = 24  # each vector of the tile gets a copy of the code
_ROW, _COLUMN = Symbol("_tile_row"), Symbol("_tile_column")


def with_product(stage: Stage, product: Expr) -> Stage:
    """The epilogue: the stage with its contraction replaced."""
    new: dict[Expr, Expr] = {}
    for node in postorder(stage.value, into_bodies=False):
        if isinstance(node, Apply):
            new[node] = Apply(node.op, node.dtype, *(new[arg] for arg in node.args))
        elif isinstance(node, Lookup):
            new[node] = node.rebuilt(node.over, node.body, *(new[arg] for arg in node.operands))
        else:
            new[node] = product if node is stage.contraction else node
    return replace(stage, value=new[stage.value])


def suits_registers(stage: Stage, n: Symbol) -> bool:
    """Whether the epilogue is short, and moves whole vectors along `n`."""
    assert stage.contraction is not None
    epilogue = with_product(stage, Element(Buffer(stage.contraction.dtype, 0), n.dim))
    return (
        isinstance(n.extent, int)
        and coefficient(stage.target.offset, n) == 1
        and all(coefficient(offset, n) in (0, 1) for offset in epilogue.offsets)
        and not any(isinstance(node, Nested) for node in epilogue.expressions)
        and body_cost(epilogue.value) <= _MOST_COPIED_COST
    )


class Finish:
    """For a stage that `suits_registers`. `others` gives the values of its axes besides `m` and `n`."""

    def __init__(
        self, scope: Scope, stage: Stage, machine: Machine, m: Symbol, n: Symbol, others: Mapping[Symbol, Dim]
    ) -> None:
        self.scope, self.stage, self.machine = scope, stage, machine
        self.m, self.n, self.others = m, n, others

    def emit(self, sums: Sums, rows: list[Value], valid_rows: Value, column: Value) -> None:
        """`rows` are the values of `m`, and `column` is the first of `n`."""
        b, width, total = self.scope.b, len(sums.rows[0]) * sums.lanes, self.n.extent
        assert isinstance(total, int)
        self.scope.values[_COLUMN] = column
        if total < width or total % width == 0:
            self._emit(sums, rows, valid_rows, min(total, width))
        else:
            with b.when(column + width <= total):
                self._emit(sums, rows, valid_rows, width)
            with b.otherwise():
                self._emit(sums, rows, valid_rows, total % width)
        del self.scope.values[_COLUMN], self.scope.values[_ROW]

    def _emit(self, sums: Sums, rows: list[Value], valid_rows: Value, columns: int) -> None:
        scope, b, n = self.scope, self.scope.b, new_axis(columns)
        line = Buffer(sums.dtype, len(sums.rows[0]) * sums.lanes)
        moves = {**self.others, self.m: _ROW.dim, self.n: _COLUMN.dim + n.dim}
        stage = with_product(self.stage, Element(line, n.dim)).with_axes(moves, {})
        stage = replace(stage, axes=(n,))
        plan = plan_stage(stage, self.machine, 1)
        plan = replace(plan, copies=dict.fromkeys(plan.vectors, math.ceil(columns / plan.lanes)))
        prefetches = self._prefetches(len(rows))
        for number, (row, totals) in enumerate(zip(rows, sums.rows, strict=True)):
            with b.when(valid_rows > number):
                # No loop is left to index this array, so LLVM keeps it in registers.
                scope.pointers[line] = array = b.local_array(len(totals) * sums.lanes * sums.dtype.size)
                for at, total in enumerate(totals):
                    b.store(array, at * sums.lanes, total.get())
                scope.values[_ROW] = row
                emit_stage(scope, stage, plan, prefetches)

    def _prefetches(self, rows: int) -> list[Prefetch]:
        """What the tile below will touch. Its rows are more streams than the hardware follows."""
        epilogue, machine = with_product(self.stage, self.stage.target), self.machine
        return [
            Prefetch(element.buffer, element.buffer, rows * step, 1)
            for element in dict.fromkeys((epilogue.target, *epilogue.reads))
            if (step := coefficient(element.offset, self.m))
            and points(element.axes, machine.hints) * element.dtype.size > machine.target.l1_bytes
        ]
