"""Reductions, running totals and norms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, F32, F64, I64, DType
from assay.ir.graph import Value
from assay.ir.size import product
from assay.ops import Reduce, Scan
from assay.tracing.arrays import formulas
from assay.tracing.arrays.found_sizes import is_found, size_as_value
from assay.tracing.arrays.layout import C_LAYOUT, Layout, common_layout, is_plain, without_axes
from assay.tracing.arrays.operands import (
    as_array,
    as_axes,
    as_axis,
    assigned_value,
    deliver,
    dims_of,
    element_type,
    integer_range,
    is_sequence,
    numpy_type,
    operand,
    spread,
    stretches_to,
    value_of,
)
from assay.tracing.arrays.selection import selection_of
from assay.tracing.arrays.shapes import flatten
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import concrete
from assay.tracing.arrays.ufuncs import call_ufunc

_UNSUPPORTED = "it has no lowering with these arguments"
_ABSENT: Any = np._NoValue  # type: ignore[attr-defined]
_KINDS: dict[np.ufunc, str] = {
    **{np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"},
    **{np.logical_or: "max", np.logical_and: "min"},
}
_SHORT_ROW = 16  # elements; a longer row is cheaper to skip through a gather than to read and mask
_COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


@functools.lru_cache(maxsize=256)
def _accumulator(ufunc: np.ufunc, given: DType, asked: DType | None) -> np.dtype[Any]:
    return ufunc.reduce(np.zeros(1, (asked or given).numpy), dtype=numpy_type(asked)).dtype


def _operand(ufunc: np.ufunc, x: TracedArray, dtype: Any) -> Value:
    """The array in the dtype that the ufunc reduces it in."""
    if ufunc not in _KINDS:
        raise NoLowering("it has no lowering")
    element = element_type(_accumulator(ufunc, x.element, None if dtype is None else element_type(dtype)))
    return active().convert(x.read(), element)


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    if isinstance(axis, list):
        raise TypeError("'list' object cannot be interpreted as an integer")
    return tuple(range(rank)) if axis is None else tuple(sorted(as_axes(axis, rank)))


def _reduced(kind: str, value: Value, axes: tuple[int, ...]) -> Value:
    if not axes:
        return value
    return active().add(Reduce(kind, axes), _masked(kind, value, axes) if kind in _COMBINERS else value)


def _masked(kind: str, value: Value, axes: tuple[int, ...]) -> Value:
    """`x[mask].sum()` is `where(mask, x, 0).sum()`, which needs neither the count nor the positions."""
    trace = active()
    for axis in axes:
        if (selection := selection_of(value.shape[axis])) is None:
            continue
        row = trace.sizes.typical(product(value.shape[:axis] + value.shape[axis + 1 :]))
        # A complex product is not left as it is by a factor of 1.
        suits = row <= _SHORT_ROW and value.dtype.kind != "c"
        if suits and (whole := selection.unselected(value, axis)) is not None:
            return trace.apply(
                "where", selection.spread(whole.shape, axis), whole, _neutral(kind, whole.dtype)
            )
    return value


def _kept(value: Value, x: TracedArray, axes: tuple[int, ...]) -> Value:
    return active().reshape(value, tuple(1 if axis in axes else dim for axis, dim in enumerate(x.dims)))


def _result(
    value: Value, x: TracedArray, axes: tuple[int, ...], keepdims: Any, layout: Layout | None = None
) -> TracedArray:
    layout = layout or common_layout([x], x.ndim)
    if keepdims is not _ABSENT and keepdims:
        return new_array(_kept(value, x, axes), *layout, is_scalar=True)
    return new_array(value, *without_axes(layout, axes), is_scalar=True)


def _neutral(kind: str, dtype: DType) -> Value:
    if kind in ("sum", "prod"):
        return active().literal(int(kind == "prod"), dtype)
    ends = (
        (False, True)
        if dtype is BOOL
        else integer_range(dtype)
        if dtype.is_integer
        else (-math.inf, math.inf)
    )
    return active().literal(ends[kind == "min"], dtype)


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    /,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = _ABSENT,
    where: Any = True,
) -> TracedArray:
    trace, x = active(), as_array(array)
    value, kind = _operand(ufunc, x, dtype), _KINDS[ufunc]
    axes = () if not x.dims and type(axis) is int and axis in (0, -1) else _axes(axis, x.ndim)
    needs_elements = ufunc.identity is None
    layout = common_layout([x], x.ndim)
    if initial is None or (needs_elements and value.dtype.kind == "c"):
        raise NoLowering(_UNSUPPORTED)
    if where is not True:
        mask = as_array(where)
        if (
            mask.element is not BOOL
            or not stretches_to(mask.dims, x.dims)
            or (needs_elements and initial is _ABSENT)
        ):
            raise NoLowering(_UNSUPPORTED)
        value = trace.apply("where", spread(mask.read(), x.dims), value, _neutral(kind, value.dtype))
        layout = common_layout([x, mask], x.ndim)
    for dim in (x.dims[axis] for axis in axes if needs_elements):
        if initial is _ABSENT:
            problem = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
            trace.require_size(dim, 1, ValueError, problem)
        elif not is_found(dim) and not trace.sizes.at_least(dim, 1):
            raise NoLowering("the array is empty")
    result = _reduced(kind, value, axes)
    if initial is not _ABSENT:
        start = assigned_value(initial, result.dtype)
        if start.shape:
            raise NoLowering(_UNSUPPORTED)
        result = trace.apply(_COMBINERS[kind], start, result)
    return deliver(_result(result, x, axes, keepdims, layout), out)


def _define_total(ufunc: np.ufunc, *functions: Any) -> None:
    @implements(*functions)
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = _ABSENT,
        where: Any = True,
    ) -> TracedArray:
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)


def _define_extreme(ufunc: np.ufunc, *functions: Any) -> None:
    @implements(*functions)
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = _ABSENT,
        where: Any = True,
    ) -> TracedArray:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)


def _define_search(kind: str, *functions: Any) -> None:
    @implements(*functions)
    def search(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> TracedArray:
        trace, x = active(), as_array(a)
        source, place = _one_axis(x, axis)
        trace.require_size(source.dims[place], 1, ValueError, f"attempt to get {kind} of an empty sequence")
        axes = (place,) if source is x else tuple(range(x.ndim))
        return deliver(_result(_reduced(kind, source.read(), (place,)), x, axes, keepdims, C_LAYOUT), out)


def _one_axis(x: TracedArray, axis: Any) -> tuple[TracedArray, int]:
    """For a function that works along one axis, or else on the flattened array."""
    source = flatten(x) if axis is None or not x.dims else x
    return source, 0 if axis is None else as_axis(axis, source.ndim)


@implements(np.ufunc.accumulate)
def accumulate(
    ufunc: np.ufunc, /, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> TracedArray:
    x = as_array(array)
    if not x.dims or axis is None or isinstance(axis, tuple):
        raise NoLowering(_UNSUPPORTED)
    value = _operand(ufunc, x, dtype)
    kind = (
        {"sum": "max", "prod": "min"}.get(_KINDS[ufunc], _KINDS[ufunc])
        if value.dtype is BOOL
        else _KINDS[ufunc]
    )
    return deliver(
        new_array(active().add(Scan(kind, as_axis(axis, x.ndim)), value), *common_layout([x], x.ndim)), out
    )


def _define_running(ufunc: np.ufunc, *functions: Any) -> None:
    @implements(*functions)
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> TracedArray:
        return accumulate(ufunc, *_one_axis(as_array(a), axis), dtype, out)


_define_total(np.add, np.sum, np.ndarray.sum)
_define_total(np.multiply, np.prod, np.ndarray.prod)
_define_extreme(np.maximum, np.max, np.amax, np.ndarray.max)
_define_extreme(np.minimum, np.min, np.amin, np.ndarray.min)
_define_extreme(np.logical_or, np.any, np.ndarray.any)
_define_extreme(np.logical_and, np.all, np.ndarray.all)
_define_search("argmax", np.argmax, np.ndarray.argmax)
_define_search("argmin", np.argmin, np.ndarray.argmin)
_define_running(np.add, np.cumsum, np.ndarray.cumsum)
_define_running(np.multiply, np.cumprod, np.ndarray.cumprod)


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
        raise NoLowering(_UNSUPPORTED)
    return active().broadcast(mask.read(), x.dims)


def _count(x: TracedArray, axes: tuple[int, ...], dtype: DType, mask: Value | None) -> Value:
    trace = active()
    if mask is None:
        count = trace.sizes.resolve(product(x.dims[axis] for axis in axes))
        return (
            trace.convert(size_as_value(count), dtype) if is_found(count) else trace.size_value(count, dtype)
        )
    return trace.convert(_reduced("sum", trace.convert(mask, I64), axes), dtype)


def _total(value: Value, axes: tuple[int, ...], mask: Value | None) -> Value:
    if mask is not None:
        value = active().apply("where", mask, value, _neutral("sum", value.dtype))
    return _reduced("sum", value, axes)


@implements(np.mean, np.ndarray.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> TracedArray:
    trace, x = active(), as_array(a)
    axes, mask = _axes(axis, x.ndim), _selection(x, where)
    if dtype is not None and element_type(dtype).is_integer and mask is None:
        return deliver(_result(_integer_mean(x, axes, dtype), x, axes, keepdims), out)
    value = _float_operand(x, dtype)
    total = _total(_widened(value), axes, mask)
    result = trace.apply("divide", total, _count(x, axes, total.dtype, mask))
    return deliver(_result(trace.convert(result, value.dtype), x, axes, keepdims), out)


def _quotient(total: Value, count: Value) -> Value:
    """As NumPy divides by a count: in float64, with a cast back."""
    trace = active()
    return trace.convert(trace.apply("divide", trace.convert(total, F64), count), total.dtype)


def _integer_mean(x: TracedArray, axes: tuple[int, ...], dtype: Any) -> Value:
    value = _operand(np.add, x, dtype)
    # With fewer elements the quotient may be NaN, or be rounded out of range.
    if not active().sizes.at_least(product(x.dims[axis] for axis in axes), 2 if value.dtype.size == 8 else 1):
        raise NoLowering("it has no lowering for an integer mean of so few elements")
    return _quotient(_reduced("sum", value, axes), _count(x, axes, F64, None))


def _freedom(x: TracedArray, axes: tuple[int, ...], mask: Value | None, ddof: Any) -> Value:
    apply = active().apply
    return apply("maximum", apply("subtract", _count(x, axes, F64, mask), value_of(operand(ddof), F64)), 0)


def _squared_deviations(
    x: TracedArray, centre: Any, axes: tuple[int, ...], dtype: DType, mask: Value | None
) -> TracedArray:
    """In the dtype that the array and its centre promote to, whatever `dtype` the sums have."""
    if centre is None:
        total = _total(active().convert(x.read(), dtype), axes, mask)
        centre = _result(_quotient(total, _count(x, axes, F64, mask)), x, axes, True)
    if not stretches_to(dims_of(operand(centre)), x.dims):
        raise NoLowering(_UNSUPPORTED)
    squares = call_ufunc(np.square, call_ufunc(np.subtract, x, centre))
    if squares.element.kind == "c" or "bf16" in (dtype.name, squares.element.name):
        raise NoLowering(_UNSUPPORTED)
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
        correction: Any = _ABSENT,
    ) -> TracedArray:
        trace, x = active(), as_array(a)
        given, axes, mask = _float_operand(x, dtype), _axes(axis, x.ndim), _selection(x, where)
        if correction is not _ABSENT:
            if ddof != 0:
                raise ValueError("ddof and correction can't be provided simultaneously.")
            ddof = correction
        narrows = dtype is not None and not np.can_cast(x.dtype, given.dtype.numpy)
        if given.dtype.kind == "c" or is_sequence(ddof):
            raise NoLowering(_UNSUPPORTED)
        if narrows or mean is not None:
            terms = _squared_deviations(x, mean, axes, given.dtype, mask)
            element = terms.element if dtype is None and x.element.is_float else given.dtype
            total = _total(trace.convert(terms.read(), element), axes, mask)
            result = finish(_quotient(total, _freedom(x, axes, mask, ddof)))
            return deliver(_result(result, terms, axes, keepdims), out)
        value = _widened(given)
        count = _count(x, axes, value.dtype, mask)
        centre = _kept(trace.apply("divide", _total(value, axes, mask), count), x, axes)
        deviation = trace.apply("subtract", value, spread(centre, x.dims))
        if type(ddof) is not int or ddof:
            count = trace.convert(_freedom(x, axes, mask, ddof), value.dtype)
        squares = _total(trace.apply("multiply", deviation, deviation), axes, mask)
        result = trace.convert(finish(trace.apply("divide", squares, count)), given.dtype)
        return deliver(_result(result, x, axes, keepdims), out)


_define_spread(lambda value: value, np.var, np.ndarray.var)
_define_spread(lambda value: active().apply("sqrt", value), np.std, np.ndarray.std)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> TracedArray:
    trace, array, ord = active(), as_array(x), concrete(ord)
    axes = tuple(range(array.ndim)) if axis is None else as_axes(axis, array.ndim)
    is_vector, is_whole = len(axes) == 1, axis is None and ord is None
    if array.element.kind == "c" or not (is_whole or len(axes) in (1, 2)):
        raise NoLowering(_UNSUPPORTED)
    # To NumPy bfloat16 is not inexact, so it is widened as integers are.
    value, ordered = (
        _float_operand(array, float if array.element.name == "bf16" else None),
        tuple(sorted(axes)),
    )
    if ord is None or ord in ((2,) if is_vector else ("fro", "f")):
        # As in NumPy nothing is scaled, so the squares may overflow.
        result = trace.apply("sqrt", _reduced("sum", trace.apply("multiply", value, value), ordered))
    elif isinstance(ord, str) or not (is_vector or abs(ord) in (1, math.inf)):
        raise NoLowering("it has no lowering for this order")
    else:
        result = _other_norm(trace.apply("absolute", value), float(ord), axes)
    return _result(result, array, ordered, keepdims)


def _other_norm(sizes: Value, order: float, axes: tuple[int, ...]) -> Value:
    trace = active()
    if len(axes) == 2:  # the largest or smallest sum of a column, or of a row
        summed, compared = axes if abs(order) == 1 else axes[::-1]
        sizes, axes, order = (
            _reduced("sum", sizes, (summed,)),
            (compared - (compared > summed),),
            order * math.inf,
        )
    if math.isinf(order):
        if not trace.sizes.at_least(sizes.shape[axes[0]], 1):
            if order < 0 or np.lib.NumpyVersion(np.__version__) < "2.3.0":  # NumPy raises
                raise NoLowering("the array is empty")
            return _reduced("sum", sizes, axes)
        return _reduced("max" if order > 0 else "min", sizes, axes)
    if order == 0:
        return _reduced("sum", trace.convert(trace.convert(sizes, BOOL), sizes.dtype), axes)
    total = _reduced("sum", formulas.power(sizes, trace.literal(order, sizes.dtype), sizes.shape), axes)
    return formulas.power(total, trace.literal(1 / order, total.dtype), total.shape)
