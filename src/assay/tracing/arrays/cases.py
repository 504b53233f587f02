"""Elementwise functions that are no ufuncs, and that choose between cases."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL
from assay.tracing.arrays.compositions import UNSUPPORTED
from assay.tracing.arrays.creation import array, copyto
from assay.tracing.arrays.operands import as_array, common_type, operand, require_cast, value_of
from assay.tracing.arrays.sorting import comparable
from assay.tracing.arrays.state import NoLowering
from assay.tracing.arrays.table import call, implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import is_python_number
from assay.tracing.arrays.ufuncs import call_ufunc, where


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
