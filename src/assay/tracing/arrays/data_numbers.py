"""Python numbers that come from array data or from a random draw, such as `float(loss)`.

Their values exist only during the compiled call, so their arithmetic, with Python's errors, is in the graph.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from assay.ir.dtypes import F64, I64, U64
from assay.ir.graph import Value
from assay.tracing.arrays import formulas, state_numbers
from assay.tracing.arrays.examples import DATA
from assay.tracing.arrays.operands import is_in_range, value_of
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import TracedArray
from assay.tracing.arrays.traced_scalar import COMPARISONS, TracedScalar, concrete
from assay.tracing.arrays.value_ranges import bounds

_ARITHMETIC: dict[Any, str] = {
    **{operator.add: "add", operator.sub: "subtract", operator.mul: "multiply", operator.truediv: "divide"},
    **{operator.neg: "negative", abs: "absolute"},
}
_OF_SMALL_INTS = frozenset(
    [
        *_ARITHMETIC,
        operator.floordiv,
        operator.mod,
        min,
        max,
        *(getattr(operator, name) for name in COMPARISONS),
    ]
)
MATH_FUNCTIONS: dict[Any, str] = {
    **{getattr(math, name): name for name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tanh")},
    math.fabs: "absolute",
}


def number_of(value: Value) -> TracedScalar:
    number = TracedScalar(active(), 1.0 if value.dtype is F64 else 1 if value.dtype is I64 else True)
    number.value = value
    return number


def python_number(array: Any, kind: type | None = None) -> TracedScalar | None:
    """`kind(array)`, or else `array.item()`, for a 0-d array that depends on data. None for anything else."""
    if type(array) is not TracedArray or array.dims:
        return None
    trace, element, value = active(), array.element, array.read()
    if trace.values.dependence(value) != DATA:
        return None
    if element.is_integer and element is not U64 and kind is not float:
        return number_of(trace.convert(value, I64))
    is_float = element.kind != "c" if kind is float else kind is None and element.is_float
    return number_of(trace.convert(value, F64)) if is_float else None


def compute_in_graph(function: Callable[..., Any], operands: list[Any]) -> Any:
    """A function of Python numbers, of which at least one comes from data."""
    trace, floats = active(), [isinstance(x, float) for x in operands]
    is_unary = len(operands) == 1
    if function is float or (is_unary and function in MATH_FUNCTIONS):
        value = value_of(operands[0], F64)
        return number_of(value if function is float else _math(MATH_FUNCTIONS[function], value))
    if function in _ARITHMETIC and any(floats):  # ints alone could outgrow 64 bits
        values = [value_of(x, F64) for x in operands]
        if function is operator.truediv:
            trace.require(trace.apply("not_equal", values[1], 0), ZeroDivisionError, "float division by zero")
        return number_of(trace.apply(_ARITHMETIC[function], *values))
    if function in (min, max) and all(floats):
        best, *others = (value_of(x, F64) for x in operands)
        for other in others:
            wins = trace.apply("less" if function is min else "greater", other, best)
            best = trace.apply("where", wins, other, best)
        return number_of(best)
    if function is operator.pow and floats[0] and type(operands[1]) is int and operands[1] >= 0:
        base = value_of(operands[0], F64)
        result = formulas.power(base, value_of(operands[1], F64), ())
        _require_finite(base, result, OverflowError, "Numerical result out of range")
        return number_of(result)
    may_lower = trace.regions_opened or _is_exact(function, operands)
    if may_lower and (lowered := state_numbers.lower(function, operands)) is not None:
        return number_of(lowered)
    return function(*(operands if function in (min, max) else concrete(operands)))


def _is_exact(function: Any, operands: list[Any]) -> bool:
    """Whether these are ints so small that no result outgrows an int64, and that a float holds each."""
    if function not in _OF_SMALL_INTS or not all(
        isinstance(x, int) and is_in_range(x, I64) for x in operands
    ):
        return False
    limit = 2**31 if function is operator.mul else 2**53
    ends = (end for x in operands for end in bounds(value_of(x, I64)))
    return all(abs(active().sizes.typical(end)) <= limit for end in ends)


def _math(name: str, value: Value) -> Value:
    trace = active()
    result = trace.apply(name, value)
    in_domain = trace.apply(
        "bitwise_or", trace.apply("equal", result, result), trace.apply("not_equal", value, value)
    )
    trace.require(in_domain, ValueError, "math domain error")
    if name == "exp":
        _require_finite(value, result, OverflowError, "math range error")
    elif name.startswith("log"):
        _require_finite(value, result, ValueError, "math domain error")
    return result


def _require_finite(given: Value, result: Value, kind: type[Exception], message: str) -> None:
    """Python raises where a finite number gives an infinite result."""
    trace = active()
    was_infinite = trace.apply("equal", trace.apply("absolute", given), math.inf)
    is_not = trace.apply("not_equal", trace.apply("absolute", result), math.inf)
    trace.require(trace.apply("bitwise_or", was_infinite, is_not), kind, message)
