"""The matrix product of quantised models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from assay.ir.dtypes import I8, I32, U8
from assay.ir.graph import Array, TensorType
from assay.ops.contraction import Matmul

_EXACT_IN_FLOAT32 = 2**24 // (255 * 128)  # terms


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
