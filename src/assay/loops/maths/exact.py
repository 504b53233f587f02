"""Float functions whose result is fully determined."""

from __future__ import annotations

import math
from collections.abc import Callable

from assay.loops.code import Value
from assay.loops.maths.floats import bits_of, copysign, layout


def signbit(x: Value) -> Value:
    return x.view(layout(x).signed) < 0


def sqrt(x: Value) -> Value:
    return x.builder.unary("sqrt", x)


def _has_rounding(x: Value) -> bool:
    """Before SSE4, LLVM rounds by calling libm."""
    return x.builder.target.cpu != "x86-64"


def rint(x: Value) -> Value:
    if _has_rounding(x):
        return x.builder.unary("rint", x)
    size, whole = abs(x), 2.0 ** layout(x).fraction_bits
    return x.builder.select(size < whole, copysign((size + whole) - whole, x), x)


def floor(x: Value) -> Value:
    if _has_rounding(x):
        return x.builder.unary("floor", x)
    nearest = rint(x)
    return x.builder.select(nearest > x, nearest - 1.0, nearest)


def ceil(x: Value) -> Value:
    return x.builder.unary("ceil", x) if _has_rounding(x) else -floor(-x)


def trunc(x: Value) -> Value:
    return x.builder.unary("trunc", x) if _has_rounding(x) else copysign(floor(abs(x)), x)


def sign(x: Value) -> Value:
    b = x.builder
    return b.select(x > 0, 1.0, b.select(x < 0, -1.0, abs(x)))


def heaviside(x: Value, at_zero: Value) -> Value:
    b = x.builder
    return b.select(x.eq(0), at_zero, b.select(x > 0, 1.0, b.select(x < 0, 0.0, x)))


def _is_nonzero_number(x: Value) -> bool:
    return x.constant is not None and abs(x.constant) > 0


def maximum(x: Value, y: Value) -> Value:
    """NaN if either is; of two zeros, the second."""
    b = x.builder
    if _is_nonzero_number(y):
        return b.maximum(y, x)
    return b.select(x <= y, y, x) if y.constant == 0 else b.select(x.ne(x), x, b.maximum(x, y))


def minimum(x: Value, y: Value) -> Value:
    b = x.builder
    if _is_nonzero_number(y):
        return b.minimum(y, x)
    return b.select(x >= y, y, x) if y.constant == 0 else b.select(x.ne(x), x, b.minimum(x, y))


def next_bits(x: Value, y: Value, x_bits: Value, y_bits: Value) -> Value:
    """`nextafter` on the bits of floats of any width, whose values are `x` and `y`."""
    b = x.builder
    smallest = (y_bits & (1 << (x_bits.dtype.bits - 1))) | 1
    stepped = b.select(x.eq(0), smallest, b.select((x < y) ^ (x < 0), x_bits + 1, x_bits - 1))
    return b.select(x.ne(x), x_bits, b.select((x < y) | (x > y), stepped, y_bits))


def _unless(vanishes: Value, x: Value) -> Value:
    return x.builder.select(vanishes, 0, x)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "divide": lambda x, y: x / y,
    "guarded_multiply": lambda x, y: _unless(x.eq(0) | y.eq(0), x * y),
    "guarded_divide": lambda x, y: _unless(x.eq(0) | abs(y).eq(math.inf), x / y),
    "multiply_add": lambda x, y, z: x.builder.fma(x, y, z),
    "sqrt": sqrt,
    "absolute": abs,
    "copysign": copysign,
    "sign": sign,
    "signbit": signbit,
    "heaviside": heaviside,
    "isnan": lambda x: x.ne(x),
    "isinf": lambda x: abs(x).eq(math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
    "rint": rint,
    "floor": floor,
    "ceil": ceil,
    "trunc": trunc,
    "maximum": maximum,
    "minimum": minimum,
    "fmax": lambda x, y: x.builder.select(y.ne(y), x, x.builder.maximum(x, y)),
    "fmin": lambda x, y: x.builder.select(y.ne(y), x, x.builder.minimum(x, y)),
    "nextafter": lambda x, y: next_bits(x, y, bits_of(x), bits_of(y)).view(x.dtype),
}
