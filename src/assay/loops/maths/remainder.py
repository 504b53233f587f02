"""Float division with a remainder, exact however far apart the exponents are."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from assay.ir.dtypes import F64, I64, U64, DType
from assay.loops.code import Function, Type, Value
from assay.loops.gpu_builder import builder_for
from assay.loops.maths.exact import floor
from assay.loops.maths.floats import call_where, copysign, layout
from assay.loops.maths.pairs import fused
from assay.target import Target


def fmod(x: Value, y: Value) -> Value:
    b = x.builder
    size, divisor = abs(x), abs(y)
    count = floor(size / divisor)  # rounding can make it one too large
    rest = fused(-count, divisor, size)
    rest = b.select(size < divisor, size, b.select(rest < 0, rest + divisor, rest))
    hard = count >= 2.0 ** layout(x).fraction_bits
    if x.dtype is F64 and not b.target.has_fma:
        hard = hard | (divisor < 2.0**-900) | (size > 2.0**1000)  # out of the range of `fused`
    return copysign(call_where(hard, rest, _long_division(b.target, x.dtype), size, divisor), x)


def remainder(x: Value, y: Value) -> Value:
    b, rest = x.builder, fmod(x, y)
    return b.select(rest.eq(0), copysign(0.0, y), b.select((y < 0) ^ (rest < 0), rest + y, rest))


def floor_divide(x: Value, y: Value) -> Value:
    """By NumPy's steps, whose roundings show once the quotient is large."""
    b, rest = x.builder, fmod(x, y)
    quotient = (x - rest) / y
    quotient = b.select(rest.ne(0) & ((y < 0) ^ (rest < 0)), quotient - 1.0, quotient)
    whole = floor(quotient)
    whole = b.select(quotient - whole > 0.5, whole + 1.0, whole)
    return b.select(y.eq(0), x / y, b.select(quotient.eq(0), copysign(0.0, x / y), whole))


@functools.cache
def _long_division(target: Target, dtype: DType) -> Function:
    """`fmod` of two scalars that are not negative, on their mantissas as integers."""
    b = builder_for(target, "fmod", [Type(dtype)] * 2, Type(dtype))
    x, y = (argument.to(F64) for argument in b.arguments)
    with b.when(~((x < math.inf) & (y > 0))):
        b.ret(math.nan)
    with b.when(x < y):
        b.ret(b.arguments[0])
    (dividend, x_exponent), (divisor, y_exponent) = _as_integers(x), _as_integers(y)
    rest, gap = b.variable(dividend % divisor), x_exponent - y_exponent
    with b.loop(0, gap, 11) as done:  # 11 bits are free above a mantissa
        rest.set((rest.get() << b.minimum(gap - done, 11).to(U64)) % divisor)
    b.ret((rest.get().to(I64).to(F64) * 2.0**-52 * (y_exponent << 52).view(F64)).to(dtype))
    return b.function


def _as_integers(x: Value) -> tuple[Value, Value]:
    """The mantissa and the biased exponent of a float64."""
    bits = x.view(I64)
    exponent = x.builder.maximum(bits >> 52, 1)
    return (bits - ((exponent - 1) << 52)).to(U64), exponent


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "fmod": fmod,
    "remainder": remainder,
    "floor_divide": floor_divide,
}
