"""Arithmetic on the Python numbers that loops, branches and `grad` handle, such as a loop's counter.

It goes beyond `data_numbers` at a price: an int that outgrows 64 bits, or a power that would be complex,
raises. A function without control flow or transforms does not pay it, and runs as plain Python instead.
"""

from __future__ import annotations

import math
import operator
from typing import Any

from assay.ir.dtypes import BOOL, F64, I64
from assay.ir.graph import Value
from assay.tracing.arrays import formulas
from assay.tracing.arrays.operands import is_in_range, value_of
from assay.tracing.arrays.state import active

_COMPARISONS: dict[Any, str] = {
    **{operator.eq: "equal", operator.ne: "not_equal", operator.lt: "less", operator.le: "less_equal"},
    **{operator.gt: "greater", operator.ge: "greater_equal"},
}
_BITWISE: dict[Any, str] = {
    **{operator.and_: "bitwise_and", operator.or_: "bitwise_or", operator.xor: "bitwise_xor"},
    operator.invert: "invert",
}
_GROWING: dict[Any, str] = {
    **{operator.add: "add", operator.sub: "subtract", operator.mul: "multiply"},
    **{operator.neg: "negative", abs: "absolute"},
}
_DIVIDING: dict[Any, str] = {operator.floordiv: "floor_divide", operator.mod: "remainder"}
_ROUNDING: dict[Any, str] = {
    **{int: "trunc", math.trunc: "trunc", math.floor: "floor", math.ceil: "ceil", round: "rint"}
}


def lower(function: Any, operands: list[Any]) -> Value | None:
    """The result as a bool, i64 or f64; or None if only Python can compute it."""
    floats = [isinstance(x, float) for x in operands]
    if not all(is_float or is_in_range(x, I64) for x, is_float in zip(operands, floats, strict=True)):
        return None
    trace, dtype = active(), F64 if any(floats) or function is operator.truediv else I64
    if function in _BITWISE and len(operands) == 2 and all(x.__class__ is bool for x in operands):
        dtype = BOOL
    values = [value_of(x, dtype) for x in operands]
    if function in _COMPARISONS:
        return trace.apply(_COMPARISONS[function], *values)
    if function in _DIVIDING or function is operator.truediv:
        trace.require(trace.apply("not_equal", values[1], 0), ZeroDivisionError, "division by zero")
        return trace.apply(_DIVIDING.get(function, "divide"), *values)
    if function in _ROUNDING and len(values) == 1:
        return values[0] if dtype is I64 else _as_int(trace.apply(_ROUNDING[function], values[0]))
    if dtype is F64:
        return _power(*values) if function is operator.pow else None
    return _of_integers(function, operands, values)


def _of_integers(function: Any, operands: list[Any], values: list[Value]) -> Value | None:
    trace = active()
    if function in _BITWISE:
        return trace.apply(_BITWISE[function], *values)
    if function in _GROWING:
        _require_small(trace.apply(_GROWING[function], *(trace.convert(x, F64) for x in values)))
        return trace.apply(_GROWING[function], *values)
    count = operands[-1]
    if function is operator.rshift and type(count) is int and count >= 0:
        return trace.apply("right_shift", values[0], min(count, 63))
    if function is operator.pow and type(count) is int and count >= 0:
        _require_small(formulas.power(trace.convert(values[0], F64), value_of(count, F64), ()))
        return formulas.power(values[0], values[1], ())
    if function in (min, max) and len(values) == 2 and all(x.__class__ is int for x in operands):
        return trace.apply("minimum" if function is min else "maximum", *values)
    return None


def _require_small(result: Value) -> None:
    trace = active()
    fits = trace.apply("less", trace.apply("absolute", result), 2.0**63 - 2.0**12)
    problem = "this Python int needs over 64 bits, which compiled code can't hold; use a float or a NumPy int"
    trace.require(fits, OverflowError, problem)


def _as_int(whole: Value) -> Value:
    trace = active()
    trace.require(trace.apply("equal", whole, whole), ValueError, "cannot convert float NaN to integer")
    _require_small(whole)
    return trace.convert(whole, I64)


def _power(base: Value, exponent: Value) -> Value:
    trace = active()
    result = formulas.power(base, exponent, (), half_is_root=False)
    is_finite = trace.apply("bitwise_and", trace.apply("isfinite", base), trace.apply("isfinite", exponent))

    def require(condition: Value, kind: type[Exception], problem: str) -> None:
        trace.require(trace.apply("bitwise_or", condition, trace.apply("invert", is_finite)), kind, problem)

    require(
        trace.apply(
            "bitwise_or", trace.apply("not_equal", base, 0), trace.apply("greater_equal", exponent, 0)
        ),
        ZeroDivisionError,
        "0.0 cannot be raised to a negative power",
    )
    require(trace.apply("equal", result, result), ValueError, "this power of a negative number is complex")
    require(trace.apply("isfinite", result), OverflowError, "Numerical result out of range")
    return result
