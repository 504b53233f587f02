"""Matrix products and convolutions of 8-bit codes. Their sums are exact."""

from __future__ import annotations

import math
from typing import Any

import numpy

from assay.ir.dtypes import F32
from assay.ir.graph import Value
from assay.nn.calls import new_call
from assay.nn.convolving import taps_first
from assay.onnx.ops.common import Lowering, np
from assay.onnx.ops.convolution import conv_geometry
from assay.onnx.ops.quantisation import quantised, single
from assay.onnx.ops.table import lowers
from assay.onnx.ops.windows import require_image, with_fixed_channels
from assay.ops import Broadcast, Conv, IntegerMatmul, Restride, Slice, Update
from assay.ops.integer_matmul import narrow_terms
from assay.tracing.arrays import is_traced
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array

_EXACT_IN_FLOAT32 = 2**24 // 255**2  # terms, whatever the zero points are


def integer_matmul(node: Lowering, a: Any, b: Any, a_zero: Any, b_zero: Any) -> Any:
    """`(a - a_zero) @ (b - b_zero)` in int32. The zero points broadcast, and don't vary along the sum."""
    _require_codes(a, b)
    weights = node.constant(b)
    if (
        weights is None
        or 0 in weights.shape
        or b.ndim < 2
        or a.ndim < b.ndim
        or b.shape[:-2] not in ((), a.shape[:-2])
    ):
        depth = a.shape[-1] if a.ndim else 0
        dtype = np.int32 if is_traced(depth) or depth > _EXACT_IN_FLOAT32 else np.float32
        return (_centred(a, a_zero, dtype) @ _centred(b, b_zero, dtype)).astype(np.int32)
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matrices of the shapes {a.shape} and {b.shape} can't be multiplied")
    # The kernel takes uint8 times int8. Moving codes and their zero point alike changes no difference.
    a_zero, b_zero = (np.int32(0) if zero is None else zero.astype(np.int32) for zero in (a_zero, b_zero))
    if a.dtype == numpy.int8:
        a, a_zero = a.view(np.uint8) ^ 0x80, a_zero + 128
    if b.dtype == numpy.uint8:
        b, b_zero, weights = (b ^ 0x80).view(np.int8), b_zero - 128, (weights ^ 0x80).view(numpy.int8)
    trace, (depth, columns) = active(), weights.shape[-2:]
    rows = a.reshape(*weights.shape[:-2], math.prod(a.shape[b.ndim - 2 : -1]), depth)
    sums = new_array(trace.add(IntegerMatmul(narrow_terms(weights)), rows.read(), b.read()))
    sums = sums.reshape(*a.shape[:-1], columns)
    column_sums = new_array(trace.data(weights.sum(-2, numpy.int32, keepdims=b.ndim > 2)))
    if not _is_zero(node, b_zero):
        sums = sums - b_zero * a.sum(-1, np.int32, keepdims=True)
        column_sums = column_sums - b_zero * depth
    return sums if _is_zero(node, a_zero) else sums - a_zero * column_sums


def _require_codes(*operands: Any) -> None:
    for x in operands:
        if x.dtype not in (numpy.uint8, numpy.int8):
            raise ValueError(f"the operands must be uint8 or int8, not {x.dtype}")


def _centred(x: Any, zero: Any, dtype: Any) -> Any:
    return x.astype(dtype) if zero is None else x.astype(dtype) - zero.astype(dtype)


def _is_zero(node: Lowering, x: Any) -> bool:
    fixed = node.constant(x) if is_traced(x) else x
    return fixed is not None and not fixed.any()


def by_row(given: Any, a: Any, name: str) -> Any:
    """A scale or a zero point of the left operand, which may have one for each row."""
    if given is None or given.size == 1:
        return single(given, name)
    if a.ndim < 2 or given.shape not in ((a.shape[-2],), (*a.shape[:-1], 1)):
        raise ValueError(f"{name} has the shape {given.shape}, which does not fit the rows of {a.shape}")
    return given[:, None] if given.ndim == 1 else given


def by_column(given: Any, b: Any, name: str) -> Any:
    if given is None or given.size == 1:
        return single(given, name)
    if b.ndim < 2 or given.shape not in ((b.shape[-1],), (*b.shape[:-2], 1, b.shape[-1])):
        raise ValueError(f"{name} has the shape {given.shape}, which does not fit the columns of {b.shape}")
    return given


def requantised(sums: Any, scale: Any, y_scale: Any, y_zero: Any) -> Any:
    """The codes of `sums * scale`."""
    factor = scale / single(y_scale, "the output's scale")
    return quantised(
        sums.astype(np.float32) * factor, single(y_zero, "the output's zero point"), y_zero.dtype
    )


@lowers("MatMulInteger")
def matmul_integer(node: Lowering, a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
    return integer_matmul(node, a, b, by_row(a_zero, a, "a_zero_point"), by_column(b_zero, b, "b_zero_point"))


@lowers("QLinearMatMul")
def qlinear_matmul(
    node: Lowering,
    a: Any,
    a_scale: Any,
    a_zero: Any,
    b: Any,
    b_scale: Any,
    b_zero: Any,
    y_scale: Any,
    y_zero: Any,
) -> Any:
    scale = by_row(a_scale, a, "a_scale") * by_column(b_scale, b, "b_scale")
    return requantised(matmul_integer(node, a, b, a_zero, b_zero), scale, y_scale, y_zero)


@lowers("ConvInteger")
def conv_integer(
    node: Lowering, x: Any, w: Any, x_zero: Any = None, w_zero: Any = None, **attributes: Any
) -> Any:
    return np.moveaxis(convolved(node, x, w, x_zero, w_zero, attributes), -1, 1)


@lowers("QLinearConv")
def qlinear_conv(
    node: Lowering,
    x: Any,
    x_scale: Any,
    x_zero: Any,
    w: Any,
    w_scale: Any,
    w_zero: Any,
    y_scale: Any,
    y_zero: Any,
    bias: Any = None,
    **attributes: Any,
) -> Any:
    sums = convolved(node, x, w, x_zero, w_zero, attributes)
    sums = sums if bias is None else sums + _by_filter(bias, w, "the bias")
    scale = single(x_scale, "x_scale") * _by_filter(w_scale, w, "w_scale")
    return np.moveaxis(requantised(sums, scale, y_scale, y_zero), -1, 1)


def _by_filter(given: Any, w: Any, name: str) -> Any:
    if given is None or given.size == 1:
        return single(given, name)
    if given.shape != w.shape[:1]:
        raise ValueError(f"{name} has the shape {given.shape}, but there are {w.shape[0]} output channels")
    return given


def convolved(node: Lowering, x: Any, w: Any, x_zero: Any, w_zero: Any, attributes: dict[str, Any]) -> Any:
    """With the channels last."""
    require_image(x)
    _require_codes(x, w)
    if w.ndim != x.ndim:
        raise ValueError(f"the input has {x.ndim} axes, so the weights must have {x.ndim} too, not {w.ndim}")
    x, w = with_fixed_channels(x, w)
    b, image = new_call(), np.moveaxis(x, 1, -1)
    op = conv_geometry(image.dims, w.dims, **attributes)
    x_zero, w_zero = single(x_zero, "x_zero_point"), _by_filter(w_zero, w, "w_zero_point")
    filters = new_array(taps_first(b, w.read()))
    *taps, channels, outputs = map(b.fixed, filters.dims)
    groups, depth = op.groups, math.prod(taps) * channels
    if groups > 1 and channels == 1 and depth <= _EXACT_IN_FLOAT32:  # depthwise, which has no inexact rewrite
        operands = (_centred(y, zero, F32.numpy).read() for y, zero in ((image, x_zero), (filters, w_zero)))
        return new_array(b.add(op, *operands)).astype(np.int32)
    padding = b.number(0, x.element) if x_zero is None else x_zero.read()
    windows = new_array(_windows(op, image.read(), taps, padding))
    pixels = windows.shape[: x.ndim - 1]
    if groups == 1:
        return integer_matmul(
            node, windows.reshape(*pixels, depth), filters.reshape(depth, outputs), x_zero, w_zero
        )
    count, share = math.prod(pixels), outputs // groups
    rows = windows.reshape(count, math.prod(taps), groups, channels).transpose(2, 0, 1, 3)
    columns = filters.reshape(depth, groups, share).transpose(1, 0, 2)
    w_zero = w_zero if w_zero is None or not w_zero.ndim else w_zero.reshape(groups, 1, share)
    sums = integer_matmul(node, rows.reshape(groups, count, depth), columns, x_zero, w_zero)
    return sums.transpose(1, 0, 2).reshape(*pixels, outputs)


def _windows(op: Conv, image: Value, taps: list[int], padding: Value) -> Value:
    """[n, *space, c] gives [n, *positions, *taps, c]."""
    b, rank = new_call(), len(taps)
    batch, *space, channels = image.shape
    starts = [(count - 1) * stride + 1 for count, stride in zip(op.shape, op.strides, strict=True)]
    spans = [(count - 1) * dilation + 1 for count, dilation in zip(taps, op.dilations, strict=True)]
    padded = []
    for length, before, first, span, stride in zip(space, op.before, starts, spans, op.strides, strict=True):
        after = first + span - 1 - before - length
        # What is symbolic here comes of rounding to whole strides, so one more is always enough.
        padded.append(before + length + (max(after, 0) if isinstance(after, int) else after + stride - 1))
    if padded != space:
        whole = b.add(Broadcast((batch, *padded, channels)), padding)
        image = b.add(Update((0, *op.before, 0), (1,) * (rank + 2)), whole, image)
    sums = ((0,), *((axis, rank + axis) for axis in range(1, rank + 1)), (2 * rank + 1,))
    every = b.add(Restride((batch, *starts, *spans, channels), sums), image)
    shape = (batch, *op.shape, *taps, channels)
    return b.add(Slice((0,) * len(shape), shape, (1, *op.strides, *op.dilations, 1)), every)
