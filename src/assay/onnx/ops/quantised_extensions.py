"""ONNX Runtime's own ops on 8-bit codes, which its quantiser and its optimiser write."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from assay import nn
from assay.onnx.ops.common import Lowering, np
from assay.onnx.ops.integer_products import by_column, by_row, matmul_integer, requantised
from assay.onnx.ops.pooling import average_pool
from assay.onnx.ops.quantisation import dequantised, dynamic_quantize_linear, quantised, single
from assay.onnx.ops.table import MICROSOFT, lowers


def _values(x: Any, scale: Any, zero: Any) -> Any:
    return dequantised(x, single(scale, "a scale"), single(zero, "a zero point"))


def _codes(values: Any, scale: Any, zero: Any, like: Any) -> Any:
    return quantised(values / single(scale, "a scale"), single(zero, "a zero point"), like.dtype)


@lowers("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    node: Lowering,
    a: Any,
    b: Any,
    a_scale: Any,
    b_scale: Any,
    a_zero: Any = None,
    b_zero: Any = None,
    bias: Any = None,
) -> Any:
    left, right = by_row(a_scale, a, "a_scale"), by_column(b_scale, b, "b_scale")
    sums = matmul_integer(node, a, b, a_zero, b_zero).astype(np.float32)
    result = sums * (left.astype(np.float32) * right.astype(np.float32))
    return (result if bias is None else result + bias).astype(a_scale.dtype)


@lowers("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    node: Lowering, a: Any, b: Any, b_scale: Any, b_zero: Any = None, bias: Any = None
) -> Any:
    codes, scale, zero = dynamic_quantize_linear(node, a)
    return matmul_integer_to_float(node, codes, b, scale, b_scale, zero, b_zero, bias)


@lowers("QGemm", domain=MICROSOFT)
def qgemm(
    node: Lowering,
    a: Any,
    a_scale: Any,
    a_zero: Any,
    b: Any,
    b_scale: Any,
    b_zero: Any,
    c: Any = None,
    y_scale: Any = None,
    y_zero: Any = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    a, b = a.T if transA else a, b.T if transB else b
    sums = matmul_integer(node, a, b, a_zero, b_zero)
    sums = sums if c is None else sums + c
    scale = alpha * single(a_scale, "a_scale") * by_column(b_scale, b, "b_scale")
    if (y_scale is None) != (y_zero is None):
        raise ValueError("y_scale and y_zero_point must be given together")
    return sums.astype(np.float32) * scale if y_scale is None else requantised(sums, scale, y_scale, y_zero)


def _of_two(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def lowering(
        node: Lowering,
        a: Any,
        a_scale: Any,
        a_zero: Any,
        b: Any,
        b_scale: Any,
        b_zero: Any,
        scale: Any,
        zero: Any = None,
    ) -> Any:
        return _codes(function(_values(a, a_scale, a_zero), _values(b, b_scale, b_zero)), scale, zero, a)

    return lowering


lowers("QLinearAdd", domain=MICROSOFT)(_of_two(lambda a, b: a + b))
lowers("QLinearMul", domain=MICROSOFT)(_of_two(lambda a, b: a * b))


@lowers("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(node: Lowering, x: Any, x_scale: Any, x_zero: Any, scale: Any, zero: Any = None) -> Any:
    return _codes(1 / (1 + np.exp(-_values(x, x_scale, x_zero))), scale, zero, x)


@lowers("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    node: Lowering, x: Any, x_scale: Any, x_zero: Any, scale: Any, zero: Any = None, *, alpha: float = 0.01
) -> Any:
    values = _values(x, x_scale, x_zero)
    return _codes(np.where(values < 0, values * alpha, values), scale, zero, x)


@lowers("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    node: Lowering, x: Any, x_scale: Any, x_zero: Any, scale: Any, zero: Any, *, axis: int = -1, opset: int
) -> Any:
    values = _values(x, x_scale, x_zero)
    if opset < 13:  # all axes from that one on count as one
        values, axis = values.reshape(*x.shape[:axis], -1), -1
    return _codes(nn.softmax(values, axis).reshape(x.shape), scale, zero, x)


@lowers("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(node: Lowering, scale: Any, zero: Any, *triples: Any, axis: int) -> Any:
    parts = zip(triples[::3], triples[1::3], triples[2::3], strict=True)
    return np.concatenate([_codes(_values(*part), scale, zero, part[0]) for part in parts], axis)


@lowers("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    node: Lowering, x: Any, x_scale: Any, x_zero: Any, scale: Any, zero: Any, *, channels_last: int = 0
) -> Any:
    space = tuple(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))
    centred = x.astype(np.float32) - single(x_zero, "x_zero_point")
    return _codes(centred.mean(space, keepdims=True) * single(x_scale, "x_scale"), scale, zero, x)


@lowers("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    node: Lowering,
    x: Any,
    x_scale: Any,
    x_zero: Any,
    scale: Any,
    zero: Any = None,
    *,
    channels_last: int = 0,
    **windows: Any,
) -> Any:
    values = _values(np.moveaxis(x, -1, 1) if channels_last else x, x_scale, x_zero)
    codes = _codes(average_pool(node, values, **windows), scale, zero, x)
    return np.moveaxis(codes, 1, -1) if channels_last else codes


@lowers("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    node: Lowering,
    test: Any,
    a: Any,
    a_scale: Any,
    a_zero: Any,
    b: Any,
    b_scale: Any,
    b_zero: Any,
    scale: Any,
    zero: Any,
) -> Any:
    return _codes(np.where(test, _values(a, a_scale, a_zero), _values(b, b_scale, b_zero)), scale, zero, a)
