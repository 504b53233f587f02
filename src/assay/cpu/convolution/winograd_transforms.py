"""The transforms of Winograd's minimal filtering F(m x m, 3 x 3), as matrices and as loop IR.

Along each direction, m outputs are `outputs @ ((weights @ w) * (inputs @ x))` for m + 2 inputs x.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from assay.cpu.sweep import sweep
from assay.cpu.tile import lanes_of
from assay.ir.dtypes import DType
from assay.ir.graph import Array
from assay.kernels.prepared import Panels, aligned_zeros
from assay.loops.builder import Builder
from assay.loops.code import Value

TAPS = 3
# The interpolation points are 0, infinity, and these with both signs. For F(4), rounding errors are least
# near 2/3 and 3/2, at under half of those with the usual 1 and 2. Only the weights' matrix is then inexact.
_POINTS = {2: (1.0,), 4: (11 / 16, 3 / 2)}
# A tile with a result this large, or not finite, is computed again directly. Its results share their rounding
# errors, so a NaN or a fill value such as 1e20 would otherwise spoil those whose windows do not hold it.
LARGEST_RESULT = 2.0**48
# So is a pixel whose results are all below this share of its tile's mean. They would be mostly rounding
# error, where a window of zeros should give exactly 0.
LEAST_SHARE = 2.0**-10
_WEIGHTS_AT_ONCE = 768  # they stay in cache, and the BLAS wakes no threads for so few

Matrix = tuple[tuple[float, ...], ...]


class Transforms(NamedTuple):
    inputs: Matrix
    weights: Matrix
    outputs: Matrix

    @property
    def scales(self) -> tuple[float, ...]:
        """The factor in each row of `weights`. What is left are the powers of its point."""
        return tuple(row[0] or row[-1] for row in self.weights)

    @property
    def powers(self) -> Matrix:
        return tuple(
            tuple(x / scale for x in row) for row, scale in zip(self.weights, self.scales, strict=True)
        )


@functools.cache
def transforms(size: int) -> Transforms:
    """The Toom-Cook construction."""
    points = [0.0, *(sign * point for point in _POINTS[size] for sign in (1, -1))]

    def polynomial(roots: Sequence[float]) -> tuple[float, ...]:
        return (*np.poly(np.array(roots))[::-1].tolist(), *[0.0] * (len(points) - len(roots)))

    others = {point: [other for other in points if other != point] for point in points}
    scales = {point: math.prod(point - other for other in others[point]) for point in points}
    return Transforms(
        (*(polynomial(others[point]) for point in points), polynomial(points)),
        (*(tuple(point**tap / scales[point] for tap in range(TAPS)) for point in points), (0.0, 0.0, 1.0)),
        tuple((*(point**row for point in points), float(row == size - 1)) for row in range(size)),
    )


def evaluated(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    """The product with the inputs' or the weights' matrix. Opposite points share their even and odd parts."""
    results = [_weighted(matrix[0], values)]
    for plus, minus in zip(matrix[1:-1:2], matrix[2:-1:2], strict=True):
        same = _weighted([p if p == m else 0 for p, m in zip(plus, minus, strict=True)], values)
        factors = [0 if p == m else p for p, m in zip(plus, minus, strict=True)]
        scale = next(factor for factor in reversed(factors) if factor)
        opposite = _weighted([factor / scale for factor in factors], values)
        results += [_weighted((1, sign * scale), (same, opposite)) for sign in (1, -1)]
    return [*results, _weighted(matrix[-1], values)]


def interpolated(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    """The product with the outputs' matrix. Rows take the sums or the differences of opposite points."""
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    both = [[x + y for x, y in pairs], [x - y for x, y in pairs]]
    return [
        _weighted((*row[1:-1:2], row[0], row[-1]), (*both[number % 2], values[0], values[-1]))
        for number, row in enumerate(matrix)
    ]


def both_ways(
    product: Callable[[Matrix, Sequence[Value]], list[Value]], matrix: Matrix, rows: Iterable[Sequence[Value]]
) -> list[tuple[Value, ...]]:
    """Transforms a square along its rows, and then down its columns."""
    columns = zip(*(product(matrix, row) for row in rows), strict=True)
    return list(zip(*(product(matrix, column) for column in columns), strict=True))


def transform_line(
    b: Builder, dtype: DType, matrix: Matrix, sources: list[Value], targets: list[Value], channels: Value
) -> None:
    """`evaluated`, for each channel of some pixels. The targets have room for whole vectors."""
    width, masked = lanes_of(b.target, dtype), b.target.can_mask(dtype.size)
    for (at,) in sweep(b, b.constant(0), channels, width, 1, masked):
        mask, channel = at.mask(), at.base + at.delta
        values = [b.load(source, channel, dtype, at.lanes, mask) for source in sources]
        for target, value in zip(targets, evaluated(matrix, values), strict=True):
            b.store(target, channel, value)


def _weighted(factors: Sequence[float], values: Sequence[Value]) -> Value:
    """Zeros are left out, and a factor of 1 starts the sum."""
    terms = sorted(
        (term for term in zip(factors, values, strict=True) if term[0]), key=lambda term: term[0] != 1
    )
    (factor, total), *rest = terms
    total = total if factor == 1 else total * factor
    for factor, value in rest:
        if abs(factor) == 1:
            total = total + value if factor == 1 else total - value
        else:
            total = total.builder.fma(value, factor, total)
    return total


@dataclass(frozen=True)
class TransformedPanels(Panels):
    """From weights (..., tap, tap, channel, output), the panels of a matrix for each point of a tile."""

    size: int = 2

    def arranged(self, array: Array) -> Array:
        matrix, panels = np.array(transforms(self.size).weights), super().arranged(array)
        both, groups, count = np.kron(matrix, matrix), array.shape[:-4], math.prod(panels.shape[-3:])
        taps, result = (
            panels.reshape(*groups, TAPS**2, count),
            aligned_zeros((*groups, len(both), count), array),
        )
        with np.errstate(all="ignore"):
            for start in range(0, count, _WEIGHTS_AT_ONCE):  # in float64, so that each is rounded once
                part = slice(start, start + _WEIGHTS_AT_ONCE)
                result[..., part] = both @ taps[..., part].astype(np.float64)
        return result
