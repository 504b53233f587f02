"""The ufuncs that work on the bits of a number."""

from __future__ import annotations

import math

import numpy as np

from assay.ir.dtypes import F16, F32, I32, I64, U8, DType, from_numpy
from assay.ir.graph import Value
from assay.ops import Bitcast
from assay.tracing.arrays.state import active


def _single_or_double(x: Value) -> tuple[Value, DType, int, int]:
    """The value in at least 32 bits, an integer dtype as wide, the fraction's bits and the bias."""
    wide = active().convert(x, F32) if x.dtype.is_half else x
    return (wide, I32, 23, 127) if wide.dtype is F32 else (wide, I64, 52, 1023)


def ldexp(x: Value, exponent: Value) -> Value:
    trace = active()
    apply = trace.apply
    result, integer, fraction, bias = _single_or_double(x)

    def clamped(n: Value, low: int, high: int) -> Value:
        return apply("minimum", apply("maximum", n, low), high)

    def two_to(n: Value) -> Value:
        return trace.add(Bitcast(result.dtype), apply("left_shift", apply("add", n, bias), fraction))

    left = trace.convert(clamped(exponent, -3 * bias, 3 * bias), integer)
    # Three factors span the whole range. A step down leaves so much to go that, if it has to round, the
    # result is zero anyway; so nothing is rounded twice.
    up, down, none = (trace.literal(n, integer) for n in (bias, 2 - bias + fraction, 0))
    for _ in range(2):
        step = apply("where", apply("less", left, 1 - bias), down, none)
        step = apply("where", apply("greater", left, bias), up, step)
        result, left = apply("multiply", result, two_to(step)), apply("subtract", left, step)
    return trace.convert(apply("multiply", result, two_to(clamped(left, 1 - bias, bias))), x.dtype)


def frexp(x: Value) -> tuple[Value, Value]:
    trace = active()
    apply = trace.apply
    wide, integer, fraction, bias = _single_or_double(x)
    is_small = apply("less", apply("absolute", wide), 2.0 ** (1 - bias))
    normal = apply("where", is_small, apply("multiply", wide, 2.0**fraction), wide)
    bits, field = trace.add(Bitcast(integer), normal), (2 * bias + 1) << fraction
    exponent = apply("subtract", apply("right_shift", apply("bitwise_and", bits, field), fraction), bias - 1)
    exponent = apply("where", is_small, apply("subtract", exponent, fraction), exponent)
    mantissa = ldexp(x, apply("negative", exponent))  # exact, and unlike bits it has a gradient
    splits = apply("bitwise_and", apply("isfinite", wide), apply("not_equal", wide, 0))
    return apply("where", splits, mantissa, x), trace.convert(apply("where", splits, exponent, 0), I32)


def spacing(x: Value) -> Value:
    trace = active()
    apply, towards = trace.apply, trace.literal(math.inf, x.dtype)
    if x.dtype is F16:  # NumPy measures upwards here, and away from zero for the wider floats
        return apply(
            "where", apply("isinf", x), math.nan, apply("subtract", apply("nextafter", x, towards), x)
        )
    if x.dtype.is_half:
        towards = apply("copysign", towards, x)
    else:
        towards = apply("where", apply("less", x, 0), -math.inf, towards)
    return apply("subtract", apply("nextafter", x, towards), x)


def bitwise_count(x: Value) -> Value:
    """Of the magnitude, by adding neighbouring fields of 1, 2, 4 and more bits."""
    trace = active()
    apply, unsigned = trace.apply, from_numpy(np.dtype(f"u{x.dtype.size}"))
    assert unsigned is not None
    bits = trace.convert(apply("absolute", x), unsigned)
    ones = 256**x.dtype.size - 1
    for width in (1, 2, 4):
        mask = ones // (2**width + 1)
        upper = apply("bitwise_and", apply("right_shift", bits, width), mask)
        bits = apply("add", apply("bitwise_and", bits, mask), upper)
    for width in (8, 16, 32)[: x.dtype.size.bit_length() - 1]:  # no byte's count can carry
        bits = apply("add", bits, apply("right_shift", bits, width))
    return trace.convert(bits, U8)
