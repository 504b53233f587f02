"""Elementwise functions that are no ufuncs. Most choose between cases."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, F64, DType
from assay.ir.graph import Value
from assay.tracing.arrays import formulas
from assay.tracing.arrays.arguments import ABSENT, comparable
from assay.tracing.arrays.broadcasting import broadcast_dims, broadcastable, deliver, spread
from assay.tracing.arrays.creation import array, copyto
from assay.tracing.arrays.layout import common_layout
from assay.tracing.arrays.operands import (
    as_array,
    common_type,
    dims_of,
    element_type,
    integer_range,
    is_in_range,
    operand,
    require_cast,
    truth,
    value_of,
    weak_type,
)
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import call, implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import is_python_number
from assay.tracing.arrays.ufuncs import call_ufunc


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> TracedArray:
    conditions, choices = list(map(as_array, condlist)), list(map(operand, [*choicelist, default]))
    if (
        not conditions
        or len(choices) != len(conditions) + 1
        or any(x.element is not BOOL for x in conditions)
    ):
        raise NoLowering(UNSUPPORTED)
    dtype = common_type(choices)
    if dtype.is_integer:  # a Python int that is out of range wraps round here
        choices = list(map(as_array, choices))
        for choice in choices[:-1]:
            require_cast(as_array(choice), dtype, "same_kind")
    *values, result = (new_array(value_of(choice, dtype)) for choice in choices)
    for condition, value in zip(conditions[::-1], values[::-1], strict=True):
        result = where(condition, value, result)
    return new_array(result.read())


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    given: list[Any] = [item if is_python_number(item) else comparable(item) for item in (a, b, rtol, atol)]
    x, y, rtol, atol = given
    if is_python_number(y):
        x, y = as_array(x) if is_python_number(x) else x, y * 1.0
    else:
        y = y.astype(np.result_type(y.dtype, 1.0))
    is_near = (abs(x - y) <= atol + rtol * abs(y)) & call_ufunc(np.isfinite, y) | (x == y)
    return is_near | np.isnan(x) & call_ufunc(np.isnan, y) if equal_nan else is_near


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    comparable(x)
    result: Any = array(x, copy=copy)
    if result.dtype.kind == "f":
        largest = np.finfo(result.dtype).max
        places = np.isnan(result), result == math.inf, result == -math.inf
        numbers = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
        replaced = result.copy()  # in case one of the numbers has no lowering
        for place, number in zip(places, numbers, strict=True):
            copyto(replaced, number, where=place)
        copyto(result, replaced)
    return result if result.dims else result[()]


implements(np.isposinf)(lambda x: call_ufunc(np.equal, comparable(x), math.inf))
implements(np.isneginf)(lambda x: call_ufunc(np.equal, comparable(x), -math.inf))


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = math.pi * call(np.asarray, comparable(x))
    # At 0 the series gives the second derivative too.
    return np.where(angle == 0, 1 - angle * angle / 6, np.sin(angle) / angle)[()]


@implements(np.where)
def where(condition: Any, x: Any = ABSENT, y: Any = ABSENT, /) -> Any:
    if x is ABSENT:
        return call(np.nonzero, condition)
    if y is ABSENT:
        raise ValueError("either both or neither of x and y should be given")
    trace = active()
    operands = broadcastable([as_array(condition), operand(x), operand(y)])
    # Not `result_type`: here a Python float widens a bfloat16 array that follows it, so NumPy is asked.
    kinds = map(weak_type, operands[1:])
    dtype = element_type(
        np.where(True, *(k() if isinstance(k, type) else np.zeros(1, k) for k in kinds)).dtype
    )
    dims = broadcast_dims([dims_of(item) for item in operands])
    # A Python int wraps round here, where a ufunc would raise.
    choices = [as_array(item) if dtype.is_integer else item for item in operands[1:]]
    values = [truth(operands[0]), *(value_of(item, dtype) for item in choices)]
    result = trace.apply("where", *(spread(value, dims) for value in values))
    return new_array(
        result, *common_layout([item for item in operands if type(item) is TracedArray], len(dims))
    )


@implements(np.clip)
def clip(
    a: Any, a_min: Any = ABSENT, a_max: Any = ABSENT, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    if a_min is ABSENT and a_max is ABSENT:
        return clip_method(a, min, max, out)
    if a_min is ABSENT or a_max is ABSENT or min is not None or max is not None:
        raise NoLowering(UNSUPPORTED)
    return clip_method(a, a_min, a_max, out)


@implements(np.ndarray.clip)
def clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    a = as_array(a)
    if a.element.is_integer:
        low, high = integer_range(a.element)
        min = None if min.__class__ is int and not is_in_range(min, a.element) and min < low else min
        max = None if max.__class__ is int and not is_in_range(max, a.element) and max > high else max
    if min is None and max is None:
        return call_ufunc(np.positive, a, out=out)
    if min is None or max is None:
        return (
            call_ufunc(np.minimum, a, max, out=out)
            if min is None
            else call_ufunc(np.maximum, a, min, out=out)
        )
    return call_ufunc(np._core.umath.clip, a, min, max, out=out)  # type: ignore[attr-defined]


@implements(np.round, np.around, np.ndarray.round)
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, decimals = as_array(a), operator.index(decimals)
    if a.element.is_integer and decimals >= 0 and out is None:
        # Before NumPy 2.4 this is the array itself.
        probe = np.zeros(1, int)
        return a if probe.round() is probe else call_ufunc(np.positive, a)
    is_covered = a.element.name in ("f16", "f32", "f64") or (a.element.is_integer and out is None)
    if not is_covered or abs(decimals) > 22 or (a.is_scalar and out is not None):
        raise NoLowering(UNSUPPORTED)
    if not decimals:
        return call_ufunc(np.rint, a, out=out)
    there, back = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
    scale = 10.0 ** abs(decimals)
    result = call_ufunc(back, call_ufunc(np.rint, call_ufunc(there, a, scale)), scale).read()
    if a.element.is_integer:
        result = _rounded_integers(result, a.element, decimals)
    order, is_sure = common_layout([a], a.ndim)
    return deliver(new_array(result, order, is_sure and order is None, is_scalar=True), out)


def _rounded_integers(rounded: Value, dtype: DType, decimals: int) -> Value:
    """The cast back from float64. What was rounded past an end of the range becomes what that end does."""
    trace, (low, high) = active(), integer_range(dtype)
    result = trace.convert(rounded, dtype)
    for end, beyond, limit in ((low, "less", low), (high, "greater_equal", high + 1)):
        answer = formulas.platform_answer(lambda x: x.round(decimals), end, dtype)
        if answer is None:
            raise NoLowering("NumPy's result is not settled where it overflows")
        result = trace.apply("where", trace.apply(beyond, rounded, trace.literal(limit, F64)), answer, result)
    return result
