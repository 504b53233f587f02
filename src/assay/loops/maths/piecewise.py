"""Odd float32 functions that level off at 1, as a short polynomial for each of 32 intervals.

The coefficients are looked up in registers. The leading bits of `abs(x) + offset` name the interval, so
intervals widen as the function flattens.
"""

from __future__ import annotations

from assay.ir.dtypes import F32
from assay.loops.code import Value
from assay.loops.maths import avx512
from assay.loops.maths.floats import bits_of, copysign, numbers, polynomial


def available(x: Value) -> bool:
    return x.dtype is F32 and avx512.available(x)


def evaluate(name: str, x: Value) -> Value:
    b = x.builder
    limit, offset, shift, degree, slope = numbers(f"{name} pieces", x)
    size = b.minimum(limit, abs(x))
    index = (bits_of(size + offset) >> int(shift)).view(F32)
    step = size - avx512.lookup(numbers(f"{name} centres", x), index)
    value, *rest = (avx512.lookup(numbers(f"{name} terms {i}", x), index) for i in range(int(degree) + 1))
    # Taking 1 out of the slope keeps its rounding error small beside the result.
    return copysign(b.fma(step, polynomial(step, rest), value + step if slope else value), x)
