"""Matrix products and determinants."""

from __future__ import annotations

from typing import Any

from assay.lowering import stepwise
from assay.onnx.ops.common import Lowering, np, widened
from assay.onnx.ops.numbers import alike
from assay.onnx.ops.softmax_forms import unrounded_weights
from assay.onnx.ops.table import lowers
from assay.tracing.arrays.traced_array import new_array


@lowers("MatMul")
def matmul(node: Lowering, a: Any, b: Any) -> Any:
    if weights := unrounded_weights(alike(a, b)[0].read()):
        return (new_array(weights) @ widened(b)).astype(a.dtype)
    return (a @ b).astype(a.dtype)


@lowers("Gemm")
def gemm(
    node: Lowering,
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    if b.ndim != 2 or (a.ndim != 2 and node.version < 29):
        raise ValueError(f"it multiplies matrices, not tensors of {a.ndim} and {b.ndim} axes")
    left, right = alike(np.swapaxes(a, -1, -2) if transA and a.ndim > 1 else a, b.T if transB else b)
    if alpha == 1 and (c is None or beta == 0):
        return matmul(node, left, right)
    result = widened(left) @ widened(right)
    result = result if alpha == 1 else result * alpha
    if c is not None and beta != 0:
        result = result + np.broadcast_to(widened(c) if beta == 1 else widened(c) * beta, result.shape)
    return result.astype(a.dtype)


@lowers("Einsum")
def einsum(node: Lowering, *operands: Any, equation: str) -> Any:
    return np.einsum(equation, *map(widened, alike(*operands))).astype(operands[0].dtype)


@lowers("Det")
def determinant(node: Lowering, x: Any) -> Any:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError("it needs square matrices")
    return stepwise.determinant(x)
