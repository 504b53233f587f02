"""exp and its relatives: x = n ln 2 + r with |r| <= ln 2 / 2, a polynomial in r, and a scaling by 2**n."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from assay.ir.dtypes import F64
from assay.loops.code import Operand, Value
from assay.loops.maths import x86
from assay.loops.maths.floats import bits_of, copysign, layout, numbers, polynomial
from assay.loops.maths.pairs import Pair, fused, ordered_sum

LN2 = math.log(2)


class Exponent(NamedTuple):
    """An integer n of at most twice the exponent bias in size."""

    value: Value
    shifted: Value  # a float with n plus twice the bias in its low bits

    @staticmethod
    def nearest(x: Value, factor: float = 1.0) -> Exponent:
        """The integer nearest to `x * factor`."""
        rounder = layout(x).rounder + 2 * layout(x).bias
        shifted = x + rounder if factor == 1 else x.builder.fma(x, factor, rounder)
        return Exponent(shifted - rounder, shifted)

    def scale(self, x: Operand) -> Value:
        """`x * 2**n` for an `x` of moderate size, rounded once even if that is subnormal."""
        n = self.value
        if x86.has_avx512(n):
            return x86.scale(n.builder.coerce(x, n.type), n)
        bits, shift = bits_of(self.shifted), layout(n).fraction_bits
        half = bits >> 1
        return (half << shift).view(n.dtype) * x * ((bits - half) << shift).view(n.dtype)

    def power(self) -> Value:
        """`2**n`, if that is a normal number."""
        n = self.value
        if x86.has_avx512(n):
            return self.scale(1.0)
        return ((bits_of(self.shifted) - layout(n).bias) << layout(n).fraction_bits).view(n.dtype)


def reach(x: Value) -> float:
    """The largest size of argument that `reduce` takes."""
    return 2 * layout(x).bias * LN2


def clamp(x: Value, low: float, high: float) -> Value:
    """Keeps NaN."""
    return x.builder.minimum(high, x.builder.maximum(low, x))


def _minus_ln2_times(x: Value, n: Value) -> Value:
    high, low = numbers("ln2 short", x)
    return x.builder.fma(n, -low, x.builder.fma(n, -high, x))


def reduce(x: Value) -> tuple[Exponent, Value]:
    """n and r."""
    n = Exponent.nearest(x, 1 / LN2)
    return n, _minus_ln2_times(x, n.value)


def _reduce_precisely(x: Value, x_low: Value | None = None) -> tuple[Exponent, Pair]:
    """n, and `exp(r) - 1` as a first-order part and the rest, for the argument `x + x_low`."""
    b, n = x.builder, Exponent.nearest(x, 1 / LN2)
    high, low = numbers("ln2 short", x)
    r_high = b.fma(n.value, -high, x)
    r_low = n.value * -low if x_low is None else b.fma(n.value, -low, x_low)
    r = r_high + r_low
    return n, Pair(r_high, b.fma(r * r, polynomial(r, numbers("expm1", x)), r_low))


def exp_pair(x: Value, x_low: Value | None = None) -> tuple[Exponent, Pair]:
    """n and `exp(r)`."""
    n, (first, rest) = _reduce_precisely(x, x_low)
    head = ordered_sum(1.0, first)
    return n, ordered_sum(head.high, head.low + rest)


def exp_of_sum(x: Value, x_low: Value) -> Value:
    """`exp(x + x_low)` within `reach`. A result that is a float comes out exactly."""
    n, reduced = _reduce_precisely(x, x_low)
    return n.scale(reduced.rounded() + 1.0)


def exp(x: Value) -> Value:
    # The floor is so low that -inf scales straight to 0: a subnormal on the way would stall the CPU.
    # AVX-512 needs no ceiling: its scaling saturates, and a polynomial of even degree stays positive.
    b, limit = x.builder, reach(x)
    x = b.maximum(-limit, x) if x86.has_avx512(x) else clamp(x, -limit, limit)
    if x86.has_avx512(x) and x.dtype is F64:
        return _exp_by_table(x)
    if x.dtype is F64 and not b.target.has_fma:  # the plain form would then miss e at 1
        n, value = exp_pair(x)
        return n.scale(value.high)
    n, r = reduce(x)
    return n.scale(polynomial(r, (1.0, 1.0, *numbers("exp", x))))


def _exp_by_table(x: Value) -> Value:
    """Here n has a fraction, which picks a power of 2 from a table and leaves a smaller r."""
    b, powers = x.builder, numbers("powers of 2", x)
    rounder = layout(x).rounder / len(powers)
    shifted = b.fma(x, 1 / LN2, rounder)
    n = shifted - rounder
    power, r = x86.lookup(powers, shifted), _minus_ln2_times(x, n)
    return x86.scale(b.fma(power * r, polynomial(r, numbers("exp near a point", x)), power), n)


def exp2(x: Value) -> Value:
    limit = 2.0 * layout(x).bias
    x = clamp(x, -limit, limit)
    n = Exponent.nearest(x)
    return n.scale(polynomial(x - n.value, (1.0, *numbers("exp2", x))))


def expm1(x: Value) -> Value:
    b, form = x.builder, layout(x)
    n, (first, rest) = _reduce_precisely(clamp(x, -(form.fraction_bits + 4) * LN2, reach(x)))
    # 2**n (1 - 2**-n + r + ...), since 2**n alone overflows before the result does.
    inverse = Exponent.nearest(b.maximum(-n.value, -2.0 * form.fraction_bits)).power()
    head = ordered_sum(1.0 - inverse, first)
    return copysign(n.scale(head.high + (head.low + rest)), x)


def expit(x: Value) -> Value:
    return unclamped_expit(clamp(x, -reach(x), (layout(x).fraction_bits + 4) * LN2))


def unclamped_expit(x: Value) -> Value:
    """As `2**n / (2**n + exp(-r))`, which rounds less often than `1 / (1 + exp(-x))` and can't overflow."""
    n, r = reduce(x)
    power = n.scale(1.0)
    mirrored = [c if degree % 2 else -c for degree, c in enumerate((1.0, *numbers("exp", x)))]
    return power / (fused(r, polynomial(r, mirrored), power) + 1.0)


FUNCTIONS: dict[str, Callable[..., Value]] = {"exp": exp, "exp2": exp2, "expm1": expm1, "expit": expit}
