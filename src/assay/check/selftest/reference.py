"""The maths functions at a higher precision, and errors measured against that."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from assay.check.floats import BINARY_FORMATS
from assay.ir.dtypes import F64, DType
from assay.ir.graph import Array
from assay.loops.maths.step_down import C_NAMES

# What the C library's float64 functions may err by, in ULP. The worst that glibc lists is 5, for erfc.
_LIBRARY_ERROR = 6.0
_LONG_DOUBLE_IS_LONGER = np.finfo(np.longdouble).nmant > 52
_ADDS_POWERS = ("logaddexp", "logaddexp2")


class _LongDouble(ctypes.c_longdouble):
    """ctypes rounds its own type to a Python float, but leaves a subclass alone."""


def limit(function: str, dtype: DType, from_library: bool) -> float:
    """The largest error in ULP that is no fault. The last 0.01 is for the reference's own rounding."""
    allowed = 0.5 if dtype.is_half or function == "sqrt" else 3.0 if function in _ADDS_POWERS else 2.0
    if dtype is F64 and function != "sqrt":
        allowed += _LIBRARY_ERROR * (from_library + (not _LONG_DOUBLE_IS_LONGER))
    return allowed + 0.01


def by_numpy(function: str, operands: Sequence[Array]) -> Array:
    """Quick, but it may run vector code that is as faulty as the code under test."""
    wide = np.longdouble if operands[0].itemsize == 8 else np.float64
    return _evaluate(_call_numpy, function, [x.astype(wide) for x in operands])


def by_scalars(function: str, operands: Sequence[Array]) -> Array:
    """From the C library's long double functions, one value at a time."""
    return _evaluate(_call_library, function, [x.astype(np.float64).astype(np.longdouble) for x in operands])


def _evaluate(call: Callable[..., Array], function: str, operands: Sequence[Array]) -> Array:
    x, y = operands[0], operands[-1]
    if function == "expit":
        small = call("exp", -abs(x))
        return np.where(x < 0, small, 1) / (1 + small)
    if function in _ADDS_POWERS:
        added = call("log1p", call(function.removeprefix("logadd"), np.where(x == y, 0, -abs(x - y))))
        return np.maximum(x, y) + (
            added if function == "logaddexp" else added / call("log1p", np.ones_like(x))
        )
    return call(function, *operands)


def _call_numpy(function: str, *operands: Array) -> Array:
    if hasattr(np, function):
        return getattr(np, function)(*operands)
    if operands[0].dtype == np.float64:
        return np.array(list(map(getattr(math, function), operands[0].tolist())))
    return _call_library(function, *operands)


def _call_library(function: str, *operands: Array) -> Array:
    row = _LongDouble * len(operands[0])
    results = map(_library_function(function), *(row.from_buffer_copy(x.tobytes()) for x in operands))
    return np.frombuffer(b"".join(map(bytes, results)), np.longdouble)


@functools.cache
def _library_function(function: str) -> Any:
    arguments = [_LongDouble] * getattr(getattr(np, function, None), "nin", 1)
    return ctypes.PYFUNCTYPE(_LongDouble, *arguments)((C_NAMES[function] + "l", ctypes.CDLL(None)))


def ulp(function: str, dtype: DType, operands: Sequence[Array], exact: Array) -> Array:
    """The spacing of floats at the exact results, or at the terms that may have cancelled in them."""
    fraction_bits, top = BINARY_FORMATS[dtype]
    size = abs(exact)
    if function in _ADDS_POWERS:  # the added term also inherits the rounding of x - y
        gap = np.fmin(abs(operands[0].astype(exact.dtype) - operands[1].astype(exact.dtype)), 2000)
        size = size + (3 + gap) * (np.exp(-gap) if function == "logaddexp" else np.exp2(-gap))
    exponent = np.frexp(np.clip(size, 2.0 ** (2 - top), 2.0 ** (top - 1)))[1]
    return np.ldexp(exact.dtype.type(1), exponent - 1 - fraction_bits)


def errors(function: str, dtype: DType, operands: Sequence[Array], got: Array, exact: Array) -> Array:
    """In ULP. A wrong NaN, infinity or sign of zero counts as infinite."""
    got = got.astype(np.float64).astype(exact.dtype)
    # Where infinity would be if the floats went on.
    top = np.fmin(np.ldexp(exact.dtype.type(1), BINARY_FORMATS[dtype][1]), np.finfo(exact.dtype).max)
    distance = abs(np.clip(got, -top, top) - np.clip(exact, -top, top))
    result = (distance / ulp(function, dtype, operands, exact)).astype(np.float64)
    wrong_zero = (exact == 0) & (np.signbit(got) != np.signbit(exact)) & (function not in _ADDS_POWERS)
    result[np.isnan(result) | wrong_zero | (np.isinf(exact) & (got != exact))] = np.inf
    result[np.isnan(got) & np.isnan(exact)] = 0
    return result
