"""What an ordering stage asks for: which rows, how long they are, and where they lie."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from assay.ir.size import Dim, Symbol, coefficient, estimate, product
from assay.kernels.expr import Element, Hints, Ranked, dense_element, extent, points, step_of
from assay.kernels.stage import Stage, tidy


@dataclass(frozen=True)
class OrderedRows:
    """Each row has `length` elements `along` the source, and gets `count` results along `rank`."""

    kind: str
    source: Element
    target: Element
    along: Symbol
    rank: Symbol | None  # None for a single result
    row_axes: tuple[Symbol, ...]

    @classmethod
    def of(cls, stage: Stage) -> Self:
        node = stage.value
        assert isinstance(node, Ranked)
        (along,), (rank,) = node.over, node.operands[0].axes or [None]
        rows = tuple(axis for axis in stage.axes if axis != rank)
        return cls(node.kind, node.body, stage.target, along, rank, rows)

    @property
    def length(self) -> Dim:
        return extent(self.along)

    @property
    def count(self) -> Dim:
        return extent(self.rank) if self.rank else 1

    @property
    def rows(self) -> Dim:
        return product(map(extent, self.row_axes))

    def has_columns(self, hints: Hints, line: int) -> bool:
        """Whether the source or target goes across memory that is fetched `line` bytes at a time."""
        sides = (self.source, self.along), (self.target, self.rank)
        return any(self._is_column(*side, hints, line) for side in sides)

    def through_copies(self, hints: Hints, line: int) -> tuple[list[Stage], Self, list[Stage]]:
        """The same work on rows in place of columns, and the copies that run before and after it."""
        before, rows, after = [], self, []
        if self._is_column(self.source, self.along, hints, line):
            copy = dense_element(self.source.dtype, axes := (*self.row_axes, self.along))
            before, rows = [tidy(Stage(axes, copy, self.source), hints)], replace(rows, source=copy)
        if self.rank and self._is_column(self.target, self.rank, hints, line):
            copy = dense_element(self.target.dtype, axes := (*self.row_axes, self.rank))
            if before and self.kind == "sort":  # which can work in place
                copy = Element(rows.source.buffer, copy.offset)
            after, rows = [tidy(Stage(axes, self.target, copy), hints)], replace(rows, target=copy)
        return before, rows, after

    def _is_column(self, element: Element, along: Symbol | None, hints: Hints, line: int) -> bool:
        """Whether each step along a row is to a new cache line, which it shares with the rows beside it."""
        gap = abs(estimate(step(element, along), hints)) * element.dtype.size
        beside = (axis for axis in self.row_axes if coefficient(element.offset, axis) == 1)
        return gap >= line and points(beside, hints) * element.dtype.size >= line


def step(element: Element, axis: Symbol | None) -> Dim:
    return step_of(element, axis) if axis else 1
