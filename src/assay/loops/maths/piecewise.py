"""Odd float32 functions that level off at 1, as a short polynomial for each of 8 or 32 intervals.

The coefficients are looked up in registers. The leading bits of `abs(x) + offset` name the interval, so
intervals widen as the function flattens.
"""

from __future__ import annotations

from assay.ir.dtypes import F32
from assay.loops.code import Value
from assay.loops.maths import x86
from assay.loops.maths.floats import bits_of, copysign, numbers, polynomial


def available(x: Value) -> bool:
    return x.dtype is F32 and x86.table_length(x) > 0


def evaluate(function: str, x: Value) -> Value:
    b, name = x.builder, f"{function} in {x86.table_length(x)}"
    limit, offset, shift, degree, slope_error = numbers(f"{name} pieces", x)
    size = b.minimum(limit, abs(x))
    index = (bits_of(size + offset) >> int(shift)).view(F32)
    step = size - x86.lookup(numbers(f"{name} centres", x), index)
    value, *rest = (x86.lookup(numbers(f"{name} terms {i}", x), index) for i in range(int(degree) + 1))
    if slope_error:  # what rounding took from the slope at 0; away from 0 this changes nothing
        value = b.fma(step, slope_error, value)
    return copysign(b.fma(step, polynomial(step, rest), value), x)
