"""The matrix product of quantised models."""

from __future__ import annotations

from typing import Any

import numpy as np

from assay.ir.dtypes import I8, I32, U8
from assay.ir.graph import Array, TensorType
from assay.ops.contraction import Matmul
from assay.records import dataclass

_EXACT_IN_FLOAT32 = 2**24 // (255 * 128)  # terms
# Of the 16-bit sums. A step of a tile has a few dozen, and is taken twice if one of them may overflow.
_MOST_OVERFLOWING = 0.006
_SAMPLED_COLUMNS = 64


@dataclass(frozen=True)
class IntegerMatmul(Matmul):
    """uint8 times int8, summed in int32.

    `narrow_terms` is how many neighbouring products nearly always have a sum that fits in 16 bits: 1, 2 or 4.
    It steers only the schedule.
    """

    name = "integer_matmul"
    narrow_terms: int = 1

    def infer(self, *inputs: TensorType) -> TensorType:
        a, b = inputs
        self.require(a.dtype is U8 and b.dtype is I8, "takes uint8 and int8", a, b)
        return super().infer(TensorType(I32, a.shape), TensorType(I32, b.shape))

    def reference(self, *inputs: Array) -> Any:
        """NumPy multiplies only floats quickly."""
        a, b = inputs
        total = np.zeros((*a.shape[:-1], b.shape[-1]), np.int32)
        for start in range(0, a.shape[-1], _EXACT_IN_FLOAT32):
            part = slice(start, start + _EXACT_IN_FLOAT32)
            total += (a[..., part].astype(np.float32) @ b[..., part, :].astype(np.float32)).astype(np.int32)
        return total


def narrow_terms(weights: Array) -> int:
    """For `IntegerMatmul`, from a sample of the columns."""
    *_, depth, columns = weights.shape
    sample = np.ascontiguousarray(weights[..., : depth - depth % 8, :: max(columns // _SAMPLED_COLUMNS, 1)])
    for terms in (4, 2) if sample.size else ():
        if may_overflow(sample.reshape(-1, 2 * terms, sample.shape[-1])).mean() <= _MOST_OVERFLOWING:
            return terms
    return 1


def may_overflow(weights: Array) -> Array:
    """[..., 4 or 8, n] gives [..., 2, n]: one int16 sums the products of rows 0, 1, 4 and 5, one the rest.

    A sum is furthest from 0 when 255 meets the weights of one sign, and 0 meets the others.
    """
    *outer, depth, columns = weights.shape
    terms = weights.reshape(*outer, depth // 4, 2, 2, columns)
    total = terms.sum((-4, -2), np.int16)
    of_one_sign = (np.abs(terms).view(np.uint8).sum((-4, -2), np.int16) + np.abs(total)) >> 1
    return np.asarray(of_one_sign > np.iinfo(np.int16).max // 255)
