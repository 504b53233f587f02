"""Conversions between types."""

from __future__ import annotations

from typing import Any

import numpy

from assay.ir.dtypes import from_numpy
from assay.onnx.ops.common import Lowering, dtype_of, np
from assay.onnx.ops.narrow import decode, encode, width
from assay.onnx.ops.table import lowers
from assay.onnx.values import Narrow, is_narrow
from assay.tracing.arrays.state import NoLowering


def _converted(x: Any, dtype: numpy.dtype[Any], saturate: int, round_mode: str) -> Any:
    if x.dtype == dtype:
        return x
    if is_narrow(dtype):
        return encode(decode(x), dtype, saturate=bool(saturate), round_mode=round_mode)
    if from_numpy(dtype) is None:
        raise NoLowering("compiled code can't hold strings")
    return decode(x).astype(dtype)


@lowers("Cast", narrow=True)
def cast(node: Lowering, x: Any, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    return _converted(x, dtype_of(to), saturate, round_mode)


@lowers("CastLike", narrow=True)
def cast_like(node: Lowering, x: Any, like: Any, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return _converted(x, like.dtype, saturate, round_mode)


@lowers("BitCast", narrow=True)
def bit_cast(node: Lowering, x: Any, *, to: int) -> Any:
    dtype = dtype_of(to)
    if dtype.kind == "O" or width(dtype) != width(x.dtype):
        raise ValueError(f"{x.dtype} can't be read as {dtype}, whose width differs")
    bits = x.bits if type(x) is Narrow else x.astype(np.uint8) if x.dtype == bool else x
    if is_narrow(dtype):
        return Narrow(bits.view(np.uint8), dtype)
    return bits != 0 if dtype.kind == "b" else bits.view(dtype)
