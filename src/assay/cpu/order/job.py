"""Where the rows of an ordering stage lie, and which of them a task takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from assay.cpu.task import PhaseBuilder, Scope
from assay.ir.dtypes import I64, DType
from assay.ir.size import Dim, Symbol, substitute
from assay.kernels.expr import Element, extent
from assay.kernels.ordering import OrderedRows, step
from assay.loops.code import Operand, Value

ELEMENTS_IN_TASK = 4096
_ELEMENTS_FOR_A_START = 8  # what it costs to begin a row


@dataclass(frozen=True)
class Line:
    """Elements that lie `step` apart."""

    pointer: Value
    step: Value
    dtype: DType

    def widest(self, lanes: int) -> int:
        """Vectors pay only where there are no gaps."""
        return lanes if self.step.constant == 1 else 1

    def after(self, count: Operand) -> Line:
        return Line(
            self.pointer.builder.offset(self.pointer, self.step * count, self.dtype), self.step, self.dtype
        )

    def _places(self, lanes: int) -> Operand:
        b = self.pointer.builder
        return 0 if self.widest(lanes) == lanes else b.vector(range(lanes), I64) * self.step

    def load(self, position: Operand, lanes: int = 1) -> Value:
        return self.pointer.builder.load(self.after(position).pointer, self._places(lanes), self.dtype, lanes)

    def store(self, position: Operand, x: Value) -> None:
        self.pointer.builder.store(self.after(position).pointer, self._places(x.lanes), x)


def dense(pointer: Value, dtype: DType) -> Line:
    return Line(pointer, pointer.builder.constant(1), dtype)


class Job(OrderedRows):
    """The rows, and how tasks share them."""

    def lines(self, scope: Scope, row: Value) -> tuple[Line, Line]:
        """A row's elements, and its results."""
        indices = dict(zip(self.row_axes, scope.unflatten(row, [*map(extent, self.row_axes)]), strict=True))
        return _line(scope, self.source, self.along, indices), _line(scope, self.target, self.rank, indices)

    @property
    def rows_in_task(self) -> Dim:
        return ELEMENTS_IN_TASK // (self.length + _ELEMENTS_FOR_A_START) + 1

    @property
    def row_tasks(self) -> Dim:
        return (self.rows + self.rows_in_task - 1) // self.rows_in_task

    @contextmanager
    def each_row(self, phase: PhaseBuilder) -> Iterator[tuple[Line, Line]]:
        """The loop over the rows of one of `row_tasks`."""
        b, size = phase.main.b, phase.main.size
        first = phase.task * size(self.rows_in_task)
        with b.loop(first, b.minimum(first + size(self.rows_in_task), size(self.rows))) as row:
            yield self.lines(phase.main, row)


def _line(scope: Scope, element: Element, axis: Symbol | None, indices: Mapping[Symbol, Value]) -> Line:
    start = scope.size(substitute(element.offset, {axis: 0} if axis else {}), indices)
    pointer = scope.b.offset(scope.pointer(element.buffer), start, element.dtype)
    return Line(pointer, scope.size(step(element, axis)), element.dtype)
