"""Logarithms: x = 2**e m, and a polynomial for log(m) once m is near 1."""

from __future__ import annotations

import math
from collections.abc import Callable

from assay.ir.dtypes import F32
from assay.loops.code import Value
from assay.loops.maths import x86
from assay.loops.maths.exponential import LN2, exp, exp2
from assay.loops.maths.floats import bits_of, copysign, except_where, layout, numbers, polynomial
from assay.loops.maths.pairs import Pair, exact_product, exact_sum, ordered_sum, quotient, times


def split(x: Value) -> tuple[Value, Value]:
    """e and m, with m between sqrt(1/2) and sqrt(2). Where `log(x)` is not finite, neither is `e + m`."""
    b, form = x.builder, layout(x)
    if x86.has_avx512(x):
        e, m = x86.exponent(x), x86.mantissa(x)
        upper = m > math.sqrt(2)
        return b.select(upper, e + 1.0, e), b.select(upper, m * 0.5, m)
    subnormal = x < 2.0 ** (1 - form.bias)
    e, m = _split_normal(b.select(subnormal, x * 2.0**form.fraction_bits, x))
    return _with_special_values(x, b.select(subnormal, e - form.fraction_bits, e)), m


def _split_normal(x: Value) -> tuple[Value, Value]:
    form = layout(x)
    unit = 1 << form.fraction_bits
    gap = round((2 - math.sqrt(2)) * unit)  # from the bits of sqrt(1/2) to those of 1
    bits = bits_of(x) + gap
    # An integer in the low bits of `unit` as a float: AVX2 can't convert 64-bit integers.
    e = ((bits >> form.fraction_bits) | (form.bias + form.fraction_bits) * unit).view(x.dtype)
    return e - (unit + form.bias), ((bits & (unit - 1)) + (form.bias * unit - gap)).view(x.dtype)


def _log_near_one(m: Value) -> Pair:
    """`m - 1` and the rest of `log(m)`."""
    f = m - 1.0
    if m.dtype is F32:
        return Pair(f, f * f * polynomial(f, numbers("log", m)))
    s = f / (m + 1.0)  # log(m) = 2 atanh(s), and 2 s = f - s f
    z = s * s
    return Pair(f, s * m.builder.fma(z, polynomial(z, numbers("log", m)), -f))


def _with_special_values(x: Value, result: Value) -> Value:
    b = x.builder
    outside = b.select(x.eq(0), -math.inf, b.coerce(math.nan, x.type))
    return b.select(x > 0, b.select(x < math.inf, result, x), outside)


def _table_index(m: Value) -> Value:
    """A table has evenly spaced points from 1 to 2. This has the position of the nearest in its low bits."""
    return m.builder.fma(m, x86.table_length(m) - 1, layout(m).rounder + 1)


def log(x: Value) -> Value:
    b = x.builder
    if x86.has_avx512(x):
        # Special values need no work: they show in the exponent, or as a NaN mantissa.
        m = x86.mantissa(x)
        index = _table_index(m)
        r = b.fma(m, x86.lookup(numbers("log inverses", x), index), -1.0)
        base = b.fma(x86.exponent(x), LN2, x86.lookup(numbers("log values", x), index))
        return b.fma(r, polynomial(r, (1.0, *numbers("log near a point", x))), base)

    def combine(e: Value, m: Value) -> Value:
        return b.fma(e, LN2, _log_near_one(m).rounded())

    normal = (x >= 2.0 ** (1 - layout(x).bias)) & (x < math.inf)
    return except_where(~normal, combine(*_split_normal(x)), lambda: combine(*split(x)))


def log_of_sum(x: Pair, doubled: Value | None = None) -> Value:
    """The logarithm of a pair that is not subnormal, or of twice that in the lanes that are `doubled`."""
    b = x.high.builder
    e, m = _split_normal(x.high)
    if doubled is not None:
        e = b.select(doubled, e + 1.0, e)
    f, rest = _log_near_one(m)
    high, low = numbers("ln2 short", e)
    return _with_special_values(x.high, b.fma(e, high, f + (rest + b.fma(e, low, x.low / x.high))))


def log1p(x: Value) -> Value:
    return copysign(log_of_sum(exact_sum(x, 1.0)), x)


def log2(x: Value) -> Value:
    e, m = split(x)
    fraction = times(_log_near_one(m), *numbers("1/ln2", x))
    return _with_special_values(x, _plus_pair(e, fraction))


def log10(x: Value) -> Value:
    e, m = split(x)
    high, low = numbers("log10(2) short", x)
    fraction = times(_log_near_one(m), *numbers("1/ln10", x))
    return _with_special_values(x, _plus_pair(e * high, fraction._replace(low=e * low + fraction.low)))


def _plus_pair(larger: Value, x: Pair) -> Value:
    head = ordered_sum(larger, x.high)
    return head.high + (head.low + x.low)


def precise_log(x: Value) -> Pair:
    """With so many extra bits that `exp(y * log(x))` loses none. NaN where the logarithm is not finite."""
    b = x.builder
    if x86.has_avx512(x) and x.dtype is F32:  # registers hold too short a table for float64
        e, m = x86.exponent(x), x86.mantissa(x)
        inverse, high, low = (
            x86.lookup(numbers(f"precise log {name}", x), _table_index(m))
            for name in ("inverses", "highs", "lows")
        )
        r = b.fma(m, inverse, -1.0)  # exact, since the inverses have few bits
        half = r * -0.5
        near = b.fma(r, half, r)
        rest = b.fma(
            r * r * r, polynomial(r, numbers("precise log near a point", x)), b.fma(r, half, r - near)
        )
        ln2_high, ln2_low = numbers("ln2 short", x)
        base, base_low = b.fma(e, ln2_high, high), b.fma(e, ln2_low, low)
    else:
        e, m = split(x)
        s = quotient(m - 1.0, None, ordered_sum(1.0, m))  # log(m) = 2 s + 2/3 s**3 + ...
        square = exact_product(s.high, s.high)
        cube = exact_product(square.high, s.high)
        third = times(cube._replace(low=b.fma(square.low, s.high, cube.low)), *numbers("2/3", x))
        near, rest = ordered_sum(s.high + s.high, third.high)
        slope = polynomial(square.high, (2.0, 2.0, 2.0))
        series = cube.high * square.high * polynomial(square.high, numbers("precise log", x))
        rest = series + b.fma(s.low, slope, third.low + rest)
        base, base_low = (e * part for part in numbers("ln2 short", x))
    head = ordered_sum(base, near)
    return ordered_sum(head.high, head.low + base_low + rest)


def log_of_added_powers(
    x: Value, y: Value, log1p_of_power: Callable[[Value], Value], ln_base: float
) -> Value:
    b = x.builder
    gap = b.select(x.eq(y), 0.0, -abs(x - y))  # equal infinities have no difference
    added = log1p_of_power(gap)
    return b.maximum(x, y) + (added if ln_base == 1 else added * (1 / ln_base))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "log": log,
    "log2": log2,
    "log10": log10,
    "log1p": log1p,
    "logaddexp": lambda x, y: log_of_added_powers(x, y, lambda gap: log1p(exp(gap)), 1),
    "logaddexp2": lambda x, y: log_of_added_powers(x, y, lambda gap: log1p(exp2(gap)), LN2),
}
