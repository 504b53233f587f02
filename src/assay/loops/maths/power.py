"""Powers and roots."""

from __future__ import annotations

import math
from collections.abc import Callable

from assay.ir.dtypes import F32
from assay.loops.code import Value
from assay.loops.maths.exact import rint, signbit, sqrt
from assay.loops.maths.exponential import Exponent, exp2, exp_of_sum, reach
from assay.loops.maths.floats import copysign, except_where, layout, numbers, polynomial
from assay.loops.maths.logarithm import precise_log, split
from assay.loops.maths.pairs import exact_product, fused


def _half_power(x: Value) -> Value:
    """Unlike a square root, it is positive at -0.0 and -inf."""
    return x.builder.select(x.eq(-math.inf), math.inf, sqrt(x + 0.0))


# Exponents for which a few operations stay within 2 ULP.
_SHORT_FORMS: dict[float, Callable[[Value], Value]] = {
    -1.0: lambda x: 1.0 / x,
    -0.5: lambda x: 1.0 / _half_power(x),
    0.0: lambda x: x.builder.coerce(1.0, x.type),
    0.5: _half_power,
    1.0: lambda x: x,
    1.5: lambda x: abs(x) * _half_power(x),
    2.0: lambda x: x * x,
    3.0: lambda x: x * x * x,
    4.0: lambda x: (x * x) * (x * x),
}


def power(x: Value, y: Value) -> Value:
    if y.constant in _SHORT_FORMS:
        return _SHORT_FORMS[y.constant](x)
    if x.constant == 2:
        return exp2(y)
    b, size = x.builder, abs(x)
    log = precise_log(size)
    product = exact_product(log.high, y)
    result = exp_of_sum(product.high, b.fma(log.low, y, product.low))
    in_range = abs(product.high) < reach(x)
    if y.constant is not None and y.constant.is_integer():
        # Negative bases are common here, so they stay on the fast path.
        result = except_where(~in_range, result, lambda: _saturated(size, y))
        return copysign(result, x) if y.constant % 2 else result

    def unusual() -> Value:
        magnitude = b.select(in_range, result, _saturated(size, y))
        whole = rint(y).eq(y)
        odd = whole & rint(y * 0.5).ne(y * 0.5)
        signed = b.select(odd & signbit(x), -magnitude, magnitude)
        return b.select((x < 0) & (size < math.inf) & ~whole, math.nan, signed)

    return except_where(~(in_range & (x > 0)), result, unusual)


def _saturated(size: Value, y: Value) -> Value:
    """`size ** y` where that is 0, infinite or NaN, or 1 by definition."""
    b = size.builder
    result = b.select((size < 1) ^ (y < 0), 0.0, b.coerce(math.inf, size.type))
    return b.select(size.eq(1) | y.eq(0), 1.0, b.select(size.ne(size) | y.ne(y), math.nan, result))


def cbrt(x: Value) -> Value:
    b, size = x.builder, abs(x)
    e, m = split(size)
    n = Exponent.nearest(e, 1 / 3)
    cube = m * Exponent.nearest(b.fma(n.value, -3.0, e)).power()
    root = polynomial(cube, numbers("cbrt", x))
    for _ in range(1 if x.dtype is F32 else 2):  # Halley's method triples the number of good bits
        square = exact_product(root, root)
        excess = b.fma(square.low, root, fused(square.high, root, -cube))
        root = root - root * excess / b.fma(cube, 3.0, excess + excess)
    return b.select((size > 0) & (size < math.inf), copysign(root * n.power(), x), x)


def hypot(x: Value, y: Value) -> Value:
    b, bias = x.builder, layout(x).bias
    x, y = abs(x), abs(y)
    larger, smaller = b.maximum(x, y), b.minimum(y, x)  # in this order a NaN ends up in one of them
    # Scale by a power of two so that the larger square neither overflows nor underflows.
    limit, step = 2.0 ** (bias // 3), 2.0 ** (3 * bias // 4)
    huge, tiny, one = larger > limit, larger < 1 / limit, b.coerce(1.0, x.type)
    factor = b.select(huge, 1 / step, b.select(tiny, step, one))
    inverse = b.select(huge, step, b.select(tiny, 1 / step, one))
    larger, smaller = larger * factor, smaller * factor
    result = sqrt(b.fma(larger, larger, smaller * smaller)) * inverse
    return b.select(x.eq(math.inf) | y.eq(math.inf), math.inf, result)


FUNCTIONS: dict[str, Callable[..., Value]] = {"power": power, "cbrt": cbrt, "hypot": hypot}
