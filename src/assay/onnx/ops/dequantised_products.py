"""Products whose operands both come from 8-bit codes, as in the QDQ form of a quantised model.

They multiply the codes, and scale the exact sums. So they round less than the product of the floats.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from assay.ir.dtypes import F32, I8, U8
from assay.ir.graph import Op, Value
from assay.onnx.ops.common import Lowering, np
from assay.onnx.ops.integer_products import convolved, integer_matmul
from assay.onnx.ops.table import shortcut
from assay.ops import Broadcast, Convert, Elementwise, Reshape
from assay.tracing.arrays.traced_array import new_array

_DEEPEST = 2**31 // 255**2  # terms that can't overflow


class _Coded(NamedTuple):
    codes: Any
    scale: Any
    zero: Any = None


@shortcut("MatMul")
def matmul(node: Lowering, a: Any, b: Any) -> Any:
    if b.ndim != 2 or a.ndim < 2 or not (pair := _operands(node, a, b, 1)):
        return None
    return _product(node, *pair)


@shortcut("Gemm")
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
    if (a.ndim, b.ndim, transA, alpha, beta) != (2, 2, 0, 1, 1):
        return None
    if not (pair := _operands(node, a, b, 0 if transB else 1)):
        return None
    left, right = pair
    result = _product(node, left, right._replace(codes=right.codes.T) if transB else right)
    return result if c is None else result + np.broadcast_to(c, result.shape)


@shortcut("Conv")
def conv(node: Lowering, x: Any, w: Any, bias: Any = None, **attributes: Any) -> Any:
    if (
        w.ndim < 3
        or not (pair := _operands(node, x, w, 0))
        or (bias is not None and bias.shape != w.shape[:1])
    ):
        return None
    image, filters = pair
    sums = convolved(node, image.codes, filters.codes, image.zero, filters.zero, attributes)
    result = sums.astype(np.float32) * (image.scale * filters.scale)
    return np.moveaxis(result if bias is None else result + bias, -1, 1)


def _product(node: Lowering, a: _Coded, b: _Coded) -> Any:
    return integer_matmul(node, a.codes, b.codes, a.zero, b.zero).astype(np.float32) * (a.scale * b.scale)


def _operands(node: Lowering, x: Any, w: Any, axis: int) -> tuple[_Coded, _Coded] | None:
    """`x` must have one scale. The constant `w` may have one for each output, which are along `axis`."""
    left, right = _coded(x.read(), None), _coded(w.read(), axis)
    if left is None or right is None or (weights := node.constant(right.codes)) is None:
        return None
    depth = math.prod(size for other, size in enumerate(weights.shape) if other != axis)
    return (left, right) if depth <= _DEEPEST else None


def _coded(x: Value, axis: int | None) -> _Coded | None:
    """Reads `dequantised` backwards."""
    if x.dtype is not F32 or not (product := _inputs(x, Elementwise("multiply"))):
        return None
    values, *zeros = _inputs(product[0], Elementwise("subtract")) or product[:1]
    factors = [_along(factor, axis) for factor in (product[1], *zeros)]
    found = [_codes(values), factors[0], *(zero and _codes(zero) for zero in factors[1:])]
    if None in found or values.shape != x.shape:
        return None
    codes, *numbers = (new_array(value) for value in found if value)
    return _Coded(codes, *(each.reshape(()) if each.size == 1 else each.ravel() for each in numbers))


def _inputs(x: Value, op: Op) -> tuple[Value, ...]:
    return x.node.inputs if x.node and type(x.node.op) is type(op) and x.node.op == op else ()


def _codes(x: Value) -> Value | None:
    return next((source for source in _inputs(x, Convert(F32)) if source.dtype in (U8, I8)), None)


def _along(x: Value, axis: int | None) -> Value | None:
    """The scalar, or the vector along that axis, that `x` repeats."""
    rank = x.type.rank
    while x.node and (isinstance(x.node.op, Broadcast) or _adds_leading_axes(x)):
        x = x.node.inputs[0]
    varying = {other for other, size in enumerate(x.shape, rank - x.type.rank) if size != 1}
    return x if varying <= {axis} else None


def _adds_leading_axes(x: Value) -> bool:
    assert x.node is not None
    shape = x.node.inputs[0].shape if isinstance(x.node.op, Reshape) else None
    return shape is not None and x.shape == (1,) * (x.type.rank - len(shape)) + shape
