"""Matrix products. Front ends reduce `dot`, `tensordot` and `einsum` to this one op."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from assay.ir.graph import Array, Op, TensorType
from assay.ops.reduction import widened


@dataclass(frozen=True)
class Matmul(Op):
    """[..., m, k] times [..., k, n], with the same leading axes and dtype on both sides."""

    name = "matmul"

    def infer(self, *inputs: TensorType) -> TensorType:
        a, b = inputs
        fits = a.rank == b.rank >= 2 and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2]
        self.require(fits and a.dtype is b.dtype, "the operands don't match", a, b)
        return TensorType(a.dtype, (*a.shape[:-1], b.shape[-1]))

    def reference(self, *inputs: Array) -> Any:
        a, b = inputs
        return np.matmul(widened(a), widened(b)).astype(a.dtype, copy=False)
