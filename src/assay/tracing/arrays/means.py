"""Means, variances and norms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, F32, F64, I64, DType
from assay.ir.graph import Value
from assay.ir.size import product
from assay.tracing.arrays import formulas
from assay.tracing.arrays.arguments import ABSENT, as_axes, is_sequence
from assay.tracing.arrays.broadcasting import deliver, spread, stretches_to
from assay.tracing.arrays.found_sizes import is_found, size_as_value
from assay.tracing.arrays.layout import is_plain
from assay.tracing.arrays.operands import as_array, dims_of, element_type, operand, value_of
from assay.tracing.arrays.reductions import (
    as_result,
    in_accumulator,
    neutral,
    reduced,
    reduced_axes,
    with_kept_axes,
)
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray
from assay.tracing.arrays.traced_scalar import concrete
from assay.tracing.arrays.ufuncs import call_ufunc


def _float_operand(x: TracedArray, dtype: Any) -> Value:
    element = element_type(dtype) if dtype is not None else x.element if x.element.kind in "fc" else F64
    if element.kind not in "fc":
        raise NoLowering("it has no lowering for an integer result")
    return active().convert(x.read(), element)


def _widened(value: Value) -> Value:
    return active().convert(value, F32) if value.dtype.is_half else value


def _selection(x: TracedArray, where: Any) -> Value | None:
    if where is True:
        return None
    mask = as_array(where)
    if (
        mask.element is not BOOL
        or not stretches_to(mask.dims, x.dims)
        or not (is_plain(mask) and is_plain(x))
    ):
        raise NoLowering(UNSUPPORTED)
    return active().broadcast(mask.read(), x.dims)


def _count(x: TracedArray, axes: tuple[int, ...], dtype: DType, mask: Value | None) -> Value:
    trace = active()
    if mask is None:
        count = trace.sizes.resolve(product(x.dims[axis] for axis in axes))
        return (
            trace.convert(size_as_value(count), dtype) if is_found(count) else trace.size_value(count, dtype)
        )
    return trace.convert(reduced("sum", trace.convert(mask, I64), axes), dtype)


def _total(value: Value, axes: tuple[int, ...], mask: Value | None) -> Value:
    if mask is not None:
        value = active().apply("where", mask, value, neutral("sum", value.dtype))
    return reduced("sum", value, axes)


@implements(np.mean, np.ndarray.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> TracedArray:
    trace, x = active(), as_array(a)
    axes, mask = reduced_axes(axis, x.ndim), _selection(x, where)
    if dtype is not None and element_type(dtype).is_integer and mask is None:
        return deliver(as_result(_integer_mean(x, axes, dtype), x, axes, keepdims), out)
    value = _float_operand(x, dtype)
    total = _total(_widened(value), axes, mask)
    result = trace.apply("divide", total, _count(x, axes, total.dtype, mask))
    return deliver(as_result(trace.convert(result, value.dtype), x, axes, keepdims), out)


def _quotient(total: Value, count: Value) -> Value:
    """As NumPy divides by a count: in float64, with a cast back."""
    trace = active()
    return trace.convert(trace.apply("divide", trace.convert(total, F64), count), total.dtype)


def _integer_mean(x: TracedArray, axes: tuple[int, ...], dtype: Any) -> Value:
    value = in_accumulator(np.add, x, dtype)
    # With fewer elements the quotient may be NaN, or be rounded out of range.
    if not active().sizes.at_least(product(x.dims[axis] for axis in axes), 2 if value.dtype.size == 8 else 1):
        raise NoLowering("it has no lowering for an integer mean of so few elements")
    return _quotient(reduced("sum", value, axes), _count(x, axes, F64, None))


def either_ddof(ddof: Any, correction: Any) -> Any:
    """The two are names for one argument."""
    if correction is not ABSENT and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    return ddof if correction is ABSENT else correction


def _freedom(x: TracedArray, axes: tuple[int, ...], mask: Value | None, ddof: Any) -> Value:
    apply = active().apply
    return apply("maximum", apply("subtract", _count(x, axes, F64, mask), value_of(operand(ddof), F64)), 0)


def _squared_deviations(
    x: TracedArray, centre: Any, axes: tuple[int, ...], dtype: DType, mask: Value | None
) -> TracedArray:
    """In the dtype that the array and its centre promote to, whatever `dtype` the sums have."""
    if centre is None:
        total = _total(active().convert(x.read(), dtype), axes, mask)
        centre = as_result(_quotient(total, _count(x, axes, F64, mask)), x, axes, True)
    if not stretches_to(dims_of(operand(centre)), x.dims):
        raise NoLowering(UNSUPPORTED)
    squares = call_ufunc(np.square, call_ufunc(np.subtract, x, centre))
    if squares.element.kind == "c" or "bf16" in (dtype.name, squares.element.name):
        raise NoLowering(UNSUPPORTED)
    return squares


def _define_spread(finish: Callable[[Value], Value], *functions: Any) -> None:
    @implements(*functions)
    def variance(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = ABSENT,
    ) -> TracedArray:
        trace, x = active(), as_array(a)
        given, axes, mask = _float_operand(x, dtype), reduced_axes(axis, x.ndim), _selection(x, where)
        ddof = either_ddof(ddof, correction)
        narrows = dtype is not None and not np.can_cast(x.dtype, given.dtype.numpy)
        if given.dtype.kind == "c" or is_sequence(ddof):
            raise NoLowering(UNSUPPORTED)
        if narrows or mean is not None:
            terms = _squared_deviations(x, mean, axes, given.dtype, mask)
            element = terms.element if dtype is None and x.element.is_float else given.dtype
            total = _total(trace.convert(terms.read(), element), axes, mask)
            result = finish(_quotient(total, _freedom(x, axes, mask, ddof)))
            return deliver(as_result(result, terms, axes, keepdims), out)
        value = _widened(given)
        count = _count(x, axes, value.dtype, mask)
        centre = with_kept_axes(trace.apply("divide", _total(value, axes, mask), count), x, axes)
        deviation = trace.apply("subtract", value, spread(centre, x.dims))
        if type(ddof) is not int or ddof:
            count = trace.convert(_freedom(x, axes, mask, ddof), value.dtype)
        squares = _total(trace.apply("multiply", deviation, deviation), axes, mask)
        result = trace.convert(finish(trace.apply("divide", squares, count)), given.dtype)
        return deliver(as_result(result, x, axes, keepdims), out)


_define_spread(lambda value: value, np.var, np.ndarray.var)


_define_spread(lambda value: active().apply("sqrt", value), np.std, np.ndarray.std)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> TracedArray:
    trace, array, ord = active(), as_array(x), concrete(ord)
    axes = tuple(range(array.ndim)) if axis is None else as_axes(axis, array.ndim)
    is_vector, is_whole = len(axes) == 1, axis is None and ord is None
    if array.element.kind == "c" or not (is_whole or len(axes) in (1, 2)):
        raise NoLowering(UNSUPPORTED)
    # To NumPy bfloat16 is not inexact, so it is widened as integers are.
    value = _float_operand(array, float if array.element.name == "bf16" else None)
    ordered = tuple(sorted(axes))
    if ord is None or ord in ((2,) if is_vector else ("fro", "f")):
        # As in NumPy nothing is scaled, so the squares may overflow.
        result = trace.apply("sqrt", reduced("sum", trace.apply("multiply", value, value), ordered))
    elif isinstance(ord, str) or not (is_vector or abs(ord) in (1, math.inf)):
        raise NoLowering("it has no lowering for this order")
    else:
        result = _other_norm(trace.apply("absolute", value), float(ord), axes)
    return as_result(result, array, ordered, keepdims)


def _other_norm(sizes: Value, order: float, axes: tuple[int, ...]) -> Value:
    trace = active()
    if len(axes) == 2:  # the largest or smallest sum of a column, or of a row
        summed, compared = axes if abs(order) == 1 else axes[::-1]
        sizes = reduced("sum", sizes, (summed,))
        axes, order = (compared - (compared > summed),), order * math.inf
    if math.isinf(order):
        if not trace.sizes.at_least(sizes.shape[axes[0]], 1):
            if order < 0 or np.lib.NumpyVersion(np.__version__) < "2.3.0":  # NumPy raises
                raise NoLowering("the array is empty")
            return reduced("sum", sizes, axes)
        return reduced("max" if order > 0 else "min", sizes, axes)
    if order == 0:
        return reduced("sum", trace.convert(trace.convert(sizes, BOOL), sizes.dtype), axes)
    total = reduced("sum", formulas.power(sizes, trace.literal(order, sizes.dtype), sizes.shape), axes)
    return formulas.power(total, trace.literal(1 / order, total.dtype), total.shape)
