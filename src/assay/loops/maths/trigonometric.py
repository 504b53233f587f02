"""sin, cos and tan: subtract a multiple of pi or pi/2, then an odd polynomial."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from assay.ir.dtypes import F32, F64, I64, U64, DType
from assay.loops.builder import Builder
from assay.loops.code import Function, Type, Value
from assay.loops.gpu_builder import builder_for
from assay.loops.maths.coefficients import TURNS_PER_RADIAN
from assay.loops.maths.exponential import clamp
from assay.loops.maths.floats import bits_of, call_where, flip_sign, layout, numbers, polynomial
from assay.loops.maths.pairs import Pair, exact_product, exact_sum, fused, ordered_sum, quotient, times
from assay.target import Target


def _is_huge(x: Value) -> Value:
    """Whether three floats of pi are too few to reduce `x`. NaN needs no reducing."""
    return abs(x) > (1e5 if x.dtype is F32 else 1e12)


def _sine(x: Value, quarter_turns: int) -> Value:
    """`sin(x + quarter_turns * pi / 2)` for 0 or 1 of them."""
    b, rounder = x.builder, layout(x).rounder
    if quarter_turns:
        shifted = b.fma(x, 1 / math.pi, 0.5) + rounder
        n = shifted - rounder - 0.5
    else:
        shifted = b.fma(x, 1 / math.pi, rounder)
        n = shifted - rounder
    r = x
    for part in numbers("pi in three", x):
        r = fused(n, -part, r)
    slow = _huge_sine_argument(b.target, x.dtype)
    r = call_where(_is_huge(x), flip_sign(r, bits_of(shifted)), slow, x, b.constant(quarter_turns, U64))
    square = r * r
    cube = b.fma(r, square, 0.0)  # never -0.0, so that the negative polynomial keeps the sign of a zero
    return clamp(fused(cube, polynomial(square, numbers("sin", x), 1), r), -1.0, 1.0)


def tan(x: Value) -> Value:
    b, rounder = x.builder, layout(x).rounder
    shifted = b.fma(x, 2 / math.pi, rounder)
    n = shifted - rounder
    first, second, third = (-part / 2 for part in numbers("pi in three", x))
    product = exact_product(n, second)
    r = exact_sum(fused(n, first, x), product.high)
    reduced = exact_sum(r.high, r.low + b.fma(n, third, product.low))
    result = b.select(x.eq(0), x, _reduced_tan(reduced, (bits_of(shifted) & 1).ne(0)))
    return call_where(_is_huge(x), result, _huge_tan(b.target, x.dtype), x)


def _reduced_tan(r: Pair, odd: Value) -> Value:
    """`tan(r)` for `abs(r) <= pi / 4`, or `tan(r + pi / 2)` where `odd`."""
    b, square = odd.builder, r.high * r.high
    series = polynomial(square, numbers("tan", square))
    tangent = ordered_sum(r.high, b.fma(r.high * square, series, b.fma(r.low, square, r.low)))
    return b.select(odd, quotient(b.coerce(-1.0, square.type), None, tangent).rounded(), tangent.high)


def _scalar_function(target: Target, name: str, dtype: DType, *others: Type) -> Builder:
    """The start of a function of a huge angle."""
    b = builder_for(target, name, [Type(dtype), *others], Type(dtype))
    with b.when(abs(b.arguments[0]).eq(math.inf)):
        b.ret(math.nan)
    return b


@functools.cache
def _huge_sine_argument(target: Target, dtype: DType) -> Function:
    """An angle within pi/2 of 0 whose sine is `_sine` of the arguments."""
    b = _scalar_function(target, "reduce_angle", dtype, Type(U64))
    x, quarter_turns = b.arguments
    high, low = _turns(x.to(F64))
    # Sine is odd, and cosine is even.
    negative = (x < 0).to(U64) & ~quarter_turns
    count, r = _nearest_part_of_turn(high + (quarter_turns << 62), low, 1)
    b.ret(flip_sign(r.rounded(), count ^ negative).to(dtype))
    return b.function


@functools.cache
def _huge_tan(target: Target, dtype: DType) -> Function:
    b = _scalar_function(target, "huge_tan", dtype)
    (x,) = b.arguments
    count, r = _nearest_part_of_turn(*_turns(x.to(F64)), 2)
    result = _reduced_tan(ordered_sum(*r), (count & 1).ne(0)).to(dtype)
    b.ret(b.select(x < 0, -result, result))
    return b.function


def _turns(x: Value) -> tuple[Value, Value]:
    """128 bits of the fraction of `abs(x) / (2 pi)`, by Payne and Hanek's method, for a large float64."""
    b, bits = x.builder, abs(x).view(U64)
    mantissa = (bits & ((1 << 52) - 1)) | (1 << 52)
    # Earlier bits of 1 / (2 pi) make whole turns. The table begins with 64 zeros before the point.
    start = (bits >> 52) - (1023 + 52 - 64)
    table, shift = b.table(np.array(TURNS_PER_RADIAN, np.uint64)), start & 63
    words = [b.load(table, (start >> 6).to(I64) + i, U64) for i in range(4)]
    window = [(words[i] << shift) | ((words[i + 1] >> 1) >> (63 - shift)) for i in range(3)]
    carried = _multiply_high(mantissa, window[2])
    low = mantissa * window[1] + carried
    return mantissa * window[0] + _multiply_high(mantissa, window[1]) + (low < carried).to(U64), low


def _multiply_high(x: Value, y: Value) -> Value:
    x_high, x_low, y_high, y_low = x >> 32, x & 0xFFFFFFFF, y >> 32, y & 0xFFFFFFFF
    first = x_low * y_high + ((x_low * y_low) >> 32)
    second = x_high * y_low + (first & 0xFFFFFFFF)
    return x_high * y_high + (first >> 32) + (second >> 32)


def _nearest_part_of_turn(high: Value, low: Value, bits: int) -> tuple[Value, Pair]:
    """The nearest number of parts, of which a turn has `2**bits`, and the angle left over."""
    count = (high + (1 << (63 - bits))) >> (64 - bits)
    rest = (high << bits).to(I64) >> bits
    # Three pieces that convert exactly, since the first two may cancel.
    top = (rest >> 21).to(F64) * 2.0**-43
    middle = (((rest & ((1 << 21) - 1)) << 22) | (low >> 42).to(I64)).to(F64) * 2.0**-86
    bottom = (low & ((1 << 42) - 1)).to(I64).to(F64) * 2.0**-128
    head = ordered_sum(top, middle)
    return count, times(Pair(head.high, head.low + bottom), *(4 * part for part in numbers("pi/2", top)))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "tan": tan,
}
