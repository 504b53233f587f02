"""Sums of the products of neighbouring small integers, for whole registers."""

from __future__ import annotations

from assay.ir.dtypes import I16, I32
from assay.loops.code import Type, Value


def add_byte_products(total: Value, a: Value, w: Value) -> Value:
    """Adds four products of bytes to each int32. `w` is signed, and `a` is signed only on NEON."""
    if total.builder.target.has_byte_dot:
        return total.builder.pure("byte_dot", total.type, total, a, w)
    return total + _summed_products(a, w, 4)


def word_products(a: Value, w: Value) -> Value:
    """The sum of two products of int16 in each int32."""
    if a.builder.target.is_x86:
        return a.builder.pure("x86_word_products", Type(I32, a.lanes // 2), a, w)
    return _summed_products(a, w, 2)


def saturated_byte_products(a: Value, w: Value) -> Value:
    """The sum of two products of a uint8 and an int8 in each int16. Needs AVX2."""
    return a.builder.pure("x86_byte_products", Type(I16, a.lanes // 2), a, w)


def _summed_products(a: Value, w: Value, count: int) -> Value:
    b = a.builder
    lefts, rights = (
        [b.shuffle(x, x, range(i, x.lanes, count)).to(I32) for i in range(count)] for x in (a, w)
    )
    first, *others = (left * right for left, right in zip(lefts, rights, strict=True))
    return sum(others, first)
