"""Applies a cheap epilogue to a tile of sums while they are still in registers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from assay.cpu.access import Prefetch
from assay.cpu.finish import with_product
from assay.cpu.nest import emit_stage
from assay.cpu.task import Scope
from assay.cpu.tile import Sums
from assay.cpu.vectorise import plan_stage
from assay.ir.size import Dim, Symbol, coefficient
from assay.kernels.expr import Buffer, Element, new_axis, points
from assay.kernels.stage import Stage
from assay.loops.code import Value
from assay.loops.phase import Machine

_ROW, _COLUMN = Symbol("_tile_row"), Symbol("_tile_column")
SHARED_SETS = 2048  # bytes; addresses that are a multiple of this apart compete in the level 1 cache


class Finish:
    """For a stage that `suits_registers`. `others` gives the values of its axes besides `m` and `n`."""

    def __init__(
        self, scope: Scope, stage: Stage, machine: Machine, m: Symbol, n: Symbol, others: Mapping[Symbol, Dim]
    ) -> None:
        self.scope, self.stage, self.machine = scope, stage, machine
        self.m, self.n, self.others = m, n, others
        step = coefficient(stage.target.offset, m)
        self.rows_compete = isinstance(step, int) and step * stage.target.dtype.size % SHARED_SETS == 0

    def emit(self, sums: Sums, rows: list[Value], valid_rows: Value, column: Value) -> None:
        """`rows` are the values of `m`; past `valid_rows` they and their sums repeat the last."""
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
        scope, b, n, width = self.scope, self.scope.b, new_axis(columns), len(sums.rows[0]) * sums.lanes
        line, results = (
            Element(Buffer(dtype, width), n.dim) for dtype in (sums.dtype, self.stage.target.dtype)
        )
        moves = {**self.others, self.m: _ROW.dim, self.n: _COLUMN.dim + n.dim}
        stage = replace(with_product(self.stage, line).with_axes(moves, {}), axes=(n,))
        plan, prefetches = plan_stage(stage, self.machine, 1), self._prefetches(len(rows))
        plan = replace(plan, copies=dict.fromkeys(plan.vectors, math.ceil(columns / plan.lanes)))

        def run(stage: Stage, number: int) -> None:
            # No loop is left to index this array, so LLVM keeps it in registers.
            scope.pointers[line.buffer] = array = b.local_array(width * line.dtype.size)
            for at, total in enumerate(sums.rows[number]):
                b.store(array, at * sums.lanes, total.get())
            scope.values[_ROW] = rows[number]
            emit_stage(scope, stage, plan, prefetches)

        if columns % plan.lanes or not plan.vectors or not self.rows_compete:
            for number in range(len(rows)):
                with b.when(valid_rows > number):
                    run(stage, number)
            return
        # All loads come first: one waits for an earlier store whose address has the same low bits.
        arrays = [b.local_array(width * results.dtype.size) for _ in rows]
        with b.when(valid_rows > 0):  # the stages take the arrays as fixed, and no load leaves a branch
            for half in (replace(stage, target=results), replace(stage, value=results)):
                for number, array in enumerate(arrays):
                    scope.pointers[results.buffer] = array
                    run(half, number)

    def _prefetches(self, rows: int) -> Sequence[Prefetch]:
        """What the tile below will touch. Its rows are more streams than the hardware follows."""
        epilogue, machine = with_product(self.stage, self.stage.target), self.machine
        return [
            Prefetch(element.buffer, element.buffer, rows * step, 2 if self.rows_compete else 1)
            for element in dict.fromkeys((epilogue.target, *epilogue.reads))
            if (step := coefficient(element.offset, self.m))
            and points(element.axes, machine.hints) * element.dtype.size > machine.target.l1_bytes
        ]
