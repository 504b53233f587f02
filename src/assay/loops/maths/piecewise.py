"""Odd float32 functions that level off at 1, as a short polynomial for each of 8 or 32 intervals.

The coefficients are looked up in registers. The leading bits of `abs(x) + offset` name the interval, so
intervals widen as the function flattens.
"""

from __future__ import annotations

from assay.ir.dtypes import F32
from assay.loops.code import Value
from assay.loops.maths import x86
from assay.loops.maths.floats import bits_of, copysign, numbers


def available(x: Value) -> bool:
    return x.dtype is F32 and x86.table_length(x) > 0


def evaluate(function: str, x: Value) -> Value:
    b, name = x.builder, f"{function} in {x86.table_length(x)}"
    limit, offset, shift, degree, slope_error = numbers(f"{name} pieces", x)
    size = b.minimum(limit, abs(x))
    index = (bits_of(size + offset) >> int(shift)).view(F32)
    step = size - x86.lookup(numbers(f"{name} centres", x), index)

    def term(power: int) -> Value:
        return x86.lookup(numbers(f"{name} terms {power}", x), index)

    # Each term is looked up just before its use, or several vectors side by side would run out of registers.
    slope = term(int(degree))
    for power in reversed(range(1, int(degree))):
        slope = b.fma(slope, step, term(power))
    value = term(0)
    if slope_error:  # what rounding took from the slope at 0; away from 0 this changes nothing
        value = b.fma(step, slope_error, value)
    return copysign(b.fma(step, slope, value), x)
