"""Matrix products. Front ends reduce `dot`, `tensordot` and `einsum` to this one op."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from assay.ir.graph import Array, Op, TensorType, Value
from assay.ir.layouts import SUM, Way
from assay.ops.reduction import widened
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.rules import Backward, Batching, Gradients
    from assay.ops.sharding import Sharding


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

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        left, right = b.inputs
        return [
            b.add(self, g, b.move_axis(right, -1, -2)) if b.wanted[0] else None,
            b.add(self, b.move_axis(left, -1, -2), g) if b.wanted[1] else None,
        ]

    def batched(self, b: Batching) -> Value:
        left, right = b.inputs
        if all(b.is_batched):
            return b.add(self, left, right)
        if b.is_batched[0]:
            return self._rows_joined(b, left, right)
        turned = self._rows_joined(b, b.move_axis(right, -1, -2), b.move_axis(left, -1, -2))
        return b.move_axis(turned, -1, -2)

    def _rows_joined(self, b: Batching, left: Value, shared: Value) -> Value:
        """One product, with the rows of all elements."""
        size, *leading, m, k = left.shape
        rows = b.reshape(b.move_axis(left, 0, -3), (*leading, size * m, k))
        return b.move_axis(b.reshape(b.add(self, rows, shared), (*leading, size, m, shared.shape[-1])), -3, 0)

    def ways(self, s: Sharding) -> Iterator[Way]:
        rows = s.node.output.type.rank - 2
        yield from s.along(range(rows))
        yield Way((rows, None), (rows,))
        yield Way((None, rows + 1), (rows + 1,))
        yield Way((rows + 1, rows), (SUM,))
