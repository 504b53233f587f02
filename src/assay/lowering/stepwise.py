"""Step by step formulas for the front ends, in float64, where so many roundings do no harm."""

from __future__ import annotations

import math
from typing import Any

from assay.tracing.arrays import is_traced, numpy_proxy
from assay.tracing.arrays.state import NoLowering
from assay.tracing.control.loops import scan

np: Any = numpy_proxy

_MOST_ELIMINATED = 8  # rows; each adds kernels, and LAPACK is quick on larger matrices


def determinant(x: Any) -> Any:
    """Gaussian elimination with the largest pivot of each column, on all matrices of a stack at once."""
    if is_traced(size := x.shape[-1]) or size > _MOST_ELIMINATED:
        raise NoLowering(f"only a fixed size of at most {_MOST_ELIMINATED} rows is compiled")
    rest, result = x.astype(np.float64), np.ones((*x.shape[:-2], 1, 1))
    for rows in range(size, 0, -1):
        place = np.argmax(np.abs(rest[..., :1]), -2, keepdims=True)
        chosen = np.take_along_axis(rest, place, -2)
        pivot = chosen[..., :1]
        result = result * np.where(place == 0, pivot, -pivot)
        others = np.where(np.arange(1, rows)[:, None] == place, rest[..., :1, :], rest[..., 1:, :])
        rest = others[..., 1:] - others[..., :1] / np.where(pivot == 0, 1, pivot) * chosen[..., 1:]
    return result[..., 0, 0].astype(x.dtype)


def running_log_sum_exp(x: Any, axis: int) -> Any:
    """No one shift suits all prefixes."""
    rows = np.moveaxis(x, axis, 0)

    def step(before: Any, row: Any) -> Any:
        total = np.logaddexp(before, row.astype(np.float64))
        return total, total.astype(x.dtype)

    return np.moveaxis(scan(step, np.full(rows.shape[1:], -math.inf), rows)[1], 0, axis)
