"""Matrix products."""

from __future__ import annotations

from typing import Any

from assay.onnx.ops.common import Lowering
from assay.onnx.ops.table import lowers


@lowers("MatMul")
def matmul(node: Lowering, a: Any, b: Any) -> Any:
    return a @ b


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
    result = (a.T if transA else a) @ (b.T if transB else b)
    result = result if alpha == 1 else result * alpha
    return result if c is None else result + (c if beta == 1 else c * beta)
