"""The points of a stage's loops at given sizes, and the places in a buffer that they touch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from assay.ir.graph import Array
from assay.ir.size import Dim, Symbol, coefficient, evaluate, terms
from assay.kernels.expr import Element, extent
from assay.kernels.stage import Stage


class Grid:
    """A range of each open loop. The first loop is the first axis of every array made from it."""

    def __init__(self, sizes: Mapping[Symbol, int], ranges: Mapping[Symbol, range]) -> None:
        self.sizes, self.ranges = sizes, ranges
        self.shape = tuple(map(len, ranges.values()))

    @staticmethod
    def whole(sizes: Mapping[Symbol, int], axes: Sequence[Symbol]) -> Grid:
        return Grid(sizes, {axis: range(evaluate(extent(axis), sizes)) for axis in axes})

    def inside(self, axes: Sequence[Symbol]) -> Grid:
        return Grid(self.sizes, {**Grid.whole(self.sizes, axes).ranges, **self.ranges})

    def offsets(self, dim: Dim) -> Array:
        def atom(part: Any) -> Any:
            if not isinstance(part, Symbol):
                return self.offsets(part.numerator) // np.maximum(self.offsets(part.divisor), 1)
            if part not in self.ranges:
                return self.sizes[part]
            steps = self.ranges[part]
            return np.arange(steps.start, steps.stop).reshape([-1 if a == part else 1 for a in self.ranges])

        parts = (math.prod(map(atom, monomial), start=factor) for monomial, factor in terms(dim).items())
        return np.asarray(sum(parts, np.zeros((1,) * len(self.ranges), np.int64)))

    def strided(self, element: Element) -> tuple[int, list[int], list[int]] | None:
        """The first offset, the shape and the steps, if every loop has a fixed step."""
        steps = [coefficient(element.offset, axis) for axis in self.ranges]
        if None in steps:
            return None
        first = evaluate(
            element.offset, {**self.sizes, **{a: steps.start for a, steps in self.ranges.items()}}
        )
        shape = [len(steps) if axis in element.axes else 1 for axis, steps in self.ranges.items()]
        return first, shape, [evaluate(step or 0, self.sizes) for step in steps]

    def span(self, element: Element) -> tuple[int, int]:
        """The least and the greatest offset."""
        if (layout := self.strided(element)) is None:
            offsets = self.offsets(element.offset)
            return int(offsets.min()), int(offsets.max())
        first, shape, steps = layout
        reaches = [(count - 1) * step for count, step in zip(shape, steps, strict=True)]
        return first + sum(min(r, 0) for r in reaches), first + sum(max(r, 0) for r in reaches)

    def select(self, array: Array, origin: int, element: Element) -> tuple[Array, Any]:
        """An array and a key that pick an element's places from a buffer whose offset 0 is at `origin`."""
        if (layout := self.strided(element)) is None:
            return array, self.offsets(element.offset) + origin
        first, shape, steps = layout
        size = array.itemsize
        raw = array.view(f"u{size}")  # a buffer can't hold bfloat16
        strides = [step * size for step in steps]
        return np.ndarray(shape, raw.dtype, raw, (origin + first) * size, strides).view(array.dtype), ...


def accesses(stage: Stage, sizes: Mapping[Symbol, int]) -> Iterator[tuple[Element, Grid]]:
    """Each element that a stage really reads or writes, with the loops that it depends on."""
    for element in (*stage.reads, stage.target):
        grid = Grid.whole(sizes, [axis for axis in stage.all_axes if axis in element.axes])
        if 0 not in grid.shape:
            yield element, grid
