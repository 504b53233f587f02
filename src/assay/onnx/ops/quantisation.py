"""From floats to codes and back: `x = (code - zero) * scale`."""

from __future__ import annotations

from typing import Any

import numpy

from assay.onnx.ops import narrow
from assay.onnx.ops.common import Lowering, axis_of, dtype_of, np, widened
from assay.onnx.ops.table import MICROSOFT, lowers
from assay.onnx.values import Narrow, is_narrow
from assay.tracing.arrays.state import NoLowering


def quantised(quotient: Any, zero: Any, dtype: numpy.dtype[Any]) -> Any:
    """The integer code of a value that is already divided by its scale. NaN gets the least."""
    low, high = narrow.limits(dtype)
    if dtype.itemsize > 2:  # float32 can't hold the limits
        quotient = quotient.astype(np.float64)
    code = np.rint(widened(quotient))
    code = np.fmin(np.fmax(code if zero is None else code + zero.astype(code.dtype), low), high)
    return narrow.encode(code.astype(np.int8), dtype) if is_narrow(dtype) else code.astype(dtype)


def dequantised(code: Any, scale: Any, zero: Any) -> Any:
    """In float32."""
    values = code.astype(np.float32)
    return (values if zero is None else values - zero.astype(np.float32)) * scale.astype(np.float32)


def single(x: Any, name: str) -> Any:
    """A scale or a zero point for a whole tensor, as a scalar."""
    if x is not None and x.size != 1:
        raise ValueError(f"{name} must be one number, not of the shape {x.shape}")
    return None if x is None else x.reshape(())


def _spread(given: Any, x: Any, axis: int, block: int, name: str) -> Any:
    """A scale or a zero point, in a shape that broadcasts to that of `x`."""
    if given is None or (given.ndim <= 1 and given.size == 1):
        return single(given, name)
    axis = axis_of(axis, x.ndim)
    length, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    if block < 0:
        raise ValueError(f"block_size can't be {block}")
    expected = (*before, (length + block - 1) // block, *after) if block else (length,)
    if given.shape != expected:
        raise ValueError(f"{name} has the shape {given.shape}, but an input of {x.shape} needs {expected}")
    if not block:
        return given.reshape(length, *(1 for _ in after))
    return np.repeat(given, block, axis)[(slice(None),) * axis + (slice(length),)]


@lowers("QuantizeLinear", narrow=True)
@lowers("QuantizeLinear", domain=MICROSOFT, narrow=True)
def quantize_linear(
    node: Lowering,
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = (
        dtype_of(output_dtype) if output_dtype else numpy.dtype(numpy.uint8 if zero is None else zero.dtype)
    )
    if zero is not None and zero.dtype != dtype:
        raise ValueError(f"output_dtype is {dtype}, but the zero point is {zero.dtype}")
    scale = _spread(narrow.decode(scale), x, axis, block_size, "the scale")
    zero = _spread(narrow.decode(zero), x, axis, block_size, "the zero point")
    if precision:
        x, scale = x.astype(dtype_of(precision)), scale.astype(dtype_of(precision))
    elif x.dtype != scale.dtype and x.element.is_float:
        x, scale = x.astype(np.float32), scale.astype(np.float32)
    quotient = x / scale
    if narrow.is_integer(dtype):
        return quantised(quotient, zero, dtype)
    if not is_narrow(dtype):
        raise NoLowering(f"it has no lowering for codes of {dtype}")
    if zero is not None and narrow.width(dtype) < 8:  # that of a float8 is always 0
        quotient = quotient + zero
    return narrow.encode(quotient, dtype, saturate=bool(saturate))


@lowers("DequantizeLinear", narrow=True)
@lowers("DequantizeLinear", domain=MICROSOFT, narrow=True)
def dequantize_linear(
    node: Lowering,
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    if type(scale) is Narrow and not output_dtype:
        raise ValueError(f"a scale of {scale.dtype} needs an output_dtype")
    dtype, x = dtype_of(output_dtype) if output_dtype else scale.dtype, narrow.decode(x)
    scale = _spread(narrow.decode(scale), x, axis, block_size, "the scale")
    zero = _spread(narrow.decode(zero), x, axis, block_size, "the zero point")
    return dequantised(x, scale, zero).astype(dtype)


@lowers("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Lowering, x: Any) -> Any:
    low, high = np.min(x, initial=0), np.max(x, initial=0)
    scale = np.where(low == high, np.float32(1), (high - low) / np.float32(255))
    zero = quantised(-low / scale, None, numpy.dtype(numpy.uint8))
    return quantised(x / scale, zero, zero.dtype), scale, zero
