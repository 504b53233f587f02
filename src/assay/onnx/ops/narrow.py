"""The values of a `Narrow`, and back, by arithmetic on bits that compiles and fuses."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy

from assay.onnx.ops.common import np, widened
from assay.onnx.values import Narrow

_POWERS = "float8_e8m0fnu"  # only an exponent: no sign, no fraction and no zero
_LAST_POWER, _POWER_BIAS = 254, 127


class _Format(NamedTuple):
    """A small float. Codes of magnitudes rise with their values."""

    sign: int  # the bit
    fraction: int  # bits
    bias: int
    largest: int  # the code
    overflow: int  # the code for what is larger: that of infinity, or else of NaN, or else of the largest
    nan: int  # what NaN becomes
    has_infinity: bool
    has_negative_zero: bool  # if not, its code is the only NaN


def _info(dtype: numpy.dtype[Any]) -> Any:
    import ml_dtypes

    return ml_dtypes.iinfo(dtype) if is_integer(dtype) else ml_dtypes.finfo(dtype)


def is_integer(dtype: numpy.dtype[Any]) -> bool:
    """For narrow types too."""
    return "int" in dtype.name


def limits(dtype: numpy.dtype[Any]) -> tuple[Any, Any]:
    """The least and the greatest finite value of a numeric type, narrow or not."""
    info, number = _info(dtype), int if is_integer(dtype) else float
    return number(info.min), number(info.max)


def width(dtype: numpy.dtype[Any]) -> int:
    """In bits, of any type."""
    return 8 * dtype.itemsize if dtype.itemsize > 1 or dtype.kind == "b" else int(_info(dtype).bits)


@functools.cache
def _format(dtype: numpy.dtype[Any]) -> _Format:
    info = _info(dtype)
    with numpy.errstate(all="ignore"):
        special = numpy.array([info.max, math.inf, math.nan, -0.0], numpy.float32).astype(dtype)
    largest, overflow, nan, zero = special.view(numpy.uint8).tolist()
    has_infinity = float(special[1]) == math.inf
    return _Format(
        1 << info.bits - 1, info.nmant, 1 - info.minexp, largest, overflow, nan, has_infinity, bool(zero)
    )


def decode(x: Any) -> Any:
    """A `Narrow` as float32, int8 or uint8, which is exact. Any other tensor as it is."""
    if type(x) is not Narrow:
        return x
    if is_integer(x.dtype):
        bits, (low, high) = x.bits & (1 << width(x.dtype)) - 1, limits(x.dtype)
        return (bits.astype(np.int8) ^ high + 1) + low if low else bits
    code = x.bits.astype(np.int32)
    if x.dtype.name == _POWERS:
        power = np.maximum(code << 23, 1 << 22).view(np.float32)  # the least is subnormal
        return np.where(code > _LAST_POWER, math.nan, power)
    form = _format(x.dtype)
    size = code & form.sign - 1
    normal = ((size << 23 - form.fraction) + (127 - form.bias << 23)).view(np.float32)
    subnormal = size.astype(np.float32) * 2.0 ** (1 - form.bias - form.fraction)
    value = np.where(size < 1 << form.fraction, subnormal, normal)
    if form.largest < form.sign - 1:
        value = np.where(size > form.largest, math.nan, value)
    if form.has_infinity:
        value = np.where(size == form.overflow, math.inf, value)
    value = np.where(code & form.sign != 0, -value, value)
    return value if form.has_negative_zero else np.where(code == form.sign, math.nan, value)


def encode(x: Any, dtype: numpy.dtype[Any], *, saturate: bool = True, round_mode: str = "up") -> Narrow:
    """As `Cast` does. To quantise to integers, round and clip first: fractions are cut, and integers wrap."""
    if is_integer(dtype):
        if x.element.is_float:  # ONNX leaves open what is out of range, and its reference gives 0
            x, (low, high) = widened(x), limits(dtype)
            x = np.where((x > low - 1) & (x < high + 1), x, 0).astype(np.int32)
        return Narrow(x.astype(np.uint8) & (1 << width(dtype)) - 1, dtype)
    # Rounding twice could break a tie the wrong way.
    x = x.astype(np.float32 if x.element.size < 4 or x.dtype == numpy.float32 else np.float64)
    code = (
        _power_code(x, saturate, round_mode) if dtype.name == _POWERS else _code(x, _format(dtype), saturate)
    )
    return Narrow(code.astype(np.uint8), dtype)


def _code(x: Any, form: _Format, saturate: bool) -> Any:
    source, size = numpy.finfo(x.dtype), np.abs(x)
    integer, dropped = numpy.dtype(f"i{x.itemsize}"), source.nmant - form.fraction
    bits = size.view(integer)
    rounded = (bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped  # ties go to even
    normal = rounded - (1 - source.minexp - form.bias << form.fraction)
    least = 2.0 ** (1 - form.bias)
    subnormal = np.rint(np.fmin(size, least) * (2.0**form.fraction / least)).astype(integer)
    code = np.where(size < least, subnormal, normal)
    code = np.where(code > form.largest, form.largest if saturate else form.overflow, code)
    is_signed = np.signbit(x) if form.has_negative_zero else np.signbit(x) & (code != 0)
    return np.where(np.isnan(x), form.nan, np.where(is_signed, code | form.sign, code))


def _power_code(x: Any, saturate: bool, round_mode: str) -> Any:
    if round_mode not in ("up", "down", "nearest"):
        raise ValueError(f"round_mode must be 'up', 'down' or 'nearest', not {round_mode!r}")
    size, least = np.abs(x), 2.0**-_POWER_BIAS
    inside = np.clip(size, least, 1 / least)
    fraction, exponent = np.frexp(inside)
    code = exponent + (_POWER_BIAS - 1)
    if round_mode != "down":
        code = code + (fraction > 0.5 if round_mode == "up" else fraction >= 0.75)
    return np.where(np.isnan(x) if saturate else size != inside, _LAST_POWER + 1, code)
