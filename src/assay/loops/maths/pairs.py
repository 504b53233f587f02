"""Arithmetic at twice a float's precision. Nothing here survives overflow, or is exact after underflow."""

from __future__ import annotations

from typing import NamedTuple

from assay.ir.dtypes import F32, F64, U64
from assay.loops.code import Operand, Value


class Pair(NamedTuple):
    """The number `high + low`, where `low` is much the smaller."""

    high: Value
    low: Value

    def rounded(self) -> Value:
        return self.high + self.low


def ordered_sum(larger: Operand, smaller: Value) -> Pair:
    """The exact sum, if `larger` is 0 or its exponent is at least that of `smaller`."""
    high = smaller + larger
    return Pair(high, (larger - high) + smaller)


def exact_sum(x: Value, y: Operand) -> Pair:
    high = x + y
    part = high - x
    return Pair(high, (x - (high - part)) + (y - part))


def exact_product(x: Value, y: Operand) -> Pair:
    b, high = x.builder, x * y
    if b.target.has_fma or x.dtype is F32:
        return Pair(high, fused(x, y, -high))
    (x1, x2), (y1, y2) = _halves(x, 1 << 26), _halves(b.coerce(y, x.type), 0)
    return Pair(high, x1 * y1 - high + x1 * y2 + x2 * y1 + x2 * y2)


def _halves(x: Value, rounding: int) -> Pair:
    """26 bits of a float64, and the rest. That has 26 bits too if rounded; if not, it can't overflow."""
    high = ((x.view(U64) + rounding) & -(1 << 27)).view(F64)
    return Pair(high, x - high)


def fused(x: Value, y: Operand, addend: Operand) -> Value:
    """`x * y + addend` with an exact product, on any target. Dear without FMA, so not the default."""
    b = x.builder
    if b.target.has_fma:
        return b.fma(x, y, addend)
    if x.dtype is F32:
        return (x.to(F64) * b.coerce(y, x.type).to(F64) + b.coerce(addend, x.type).to(F64)).to(F32)
    product = exact_product(x, y)
    total = exact_sum(product.high, addend)
    return total.high - (0.0 - total.low - product.low)  # in this order a sum of -0.0 keeps its sign


def times(x: Pair, high: Operand, low: Operand) -> Pair:
    b = x.high.builder
    product = exact_product(x.high, high)
    return Pair(product.high, b.fma(x.high, low, b.fma(x.low, high, product.low)))


def quotient(x: Value, x_low: Value | None, y: Pair) -> Pair:
    """`(x + x_low) / y`, with one division."""
    inverse = 1.0 / y.high
    high = x * inverse
    rest = x.builder.fma(-high, y.low, fused(-high, y.high, x))
    return Pair(high, (rest if x_low is None else rest + x_low) * inverse)


def square_root(x: Pair) -> Pair:
    b = x.high.builder
    root = b.unary("sqrt", x.high)
    return Pair(root, (fused(-root, root, x.high) + x.low) / b.maximum(root + root, 2.0**-100))
