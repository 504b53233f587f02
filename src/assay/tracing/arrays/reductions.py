"""Reductions by a ufunc, searches for an extreme, and running totals."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, DType
from assay.ir.graph import Value
from assay.ir.size import product
from assay.ops import Reduce, Scan
from assay.ops.reduction import identity
from assay.tracing.arrays.arguments import ABSENT, as_axes, as_axis
from assay.tracing.arrays.broadcasting import deliver, spread, stretches_to
from assay.tracing.arrays.found_sizes import is_found
from assay.tracing.arrays.layout import C_LAYOUT, Layout, common_layout, without_axes
from assay.tracing.arrays.operands import as_array, assigned_value, element_type, numpy_type
from assay.tracing.arrays.selection import selection_of
from assay.tracing.arrays.shapes import one_axis
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array

_KINDS: dict[np.ufunc, str] = {
    **{np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"},
    **{np.logical_or: "max", np.logical_and: "min"},
}
_SHORT_ROW = 16  # elements; a longer row is cheaper to skip through a gather than to read and mask
_COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


@functools.lru_cache(maxsize=256)
def _accumulator(ufunc: np.ufunc, given: DType, asked: DType | None) -> np.dtype[Any]:
    return ufunc.reduce(np.zeros(1, (asked or given).numpy), dtype=numpy_type(asked)).dtype


def in_accumulator(ufunc: np.ufunc, x: TracedArray, dtype: Any) -> Value:
    """The array in the dtype that the ufunc reduces it in."""
    if ufunc not in _KINDS:
        raise NoLowering("it has no lowering")
    element = element_type(_accumulator(ufunc, x.element, None if dtype is None else element_type(dtype)))
    return active().convert(x.read(), element)


def reduced_axes(axis: Any, rank: int) -> tuple[int, ...]:
    if isinstance(axis, list):
        raise TypeError("'list' object cannot be interpreted as an integer")
    return tuple(range(rank)) if axis is None else tuple(sorted(as_axes(axis, rank)))


def reduced(kind: str, value: Value, axes: tuple[int, ...]) -> Value:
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
                "where", selection.spread(whole.shape, axis), whole, neutral(kind, whole.dtype)
            )
    return value


def with_kept_axes(value: Value, x: TracedArray, axes: tuple[int, ...]) -> Value:
    return active().reshape(value, tuple(1 if axis in axes else dim for axis, dim in enumerate(x.dims)))


def as_result(
    value: Value, x: TracedArray, axes: tuple[int, ...], keepdims: Any, layout: Layout | None = None
) -> TracedArray:
    layout = layout or common_layout([x], x.ndim)
    if keepdims is not ABSENT and keepdims:
        return new_array(with_kept_axes(value, x, axes), *layout, is_scalar=True)
    return new_array(value, *without_axes(layout, axes), is_scalar=True)


def neutral(kind: str, dtype: DType) -> Value:
    return active().literal(identity(kind, dtype), dtype)


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    /,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = ABSENT,
    where: Any = True,
) -> TracedArray:
    trace, x = active(), as_array(array)
    value, kind = in_accumulator(ufunc, x, dtype), _KINDS[ufunc]
    axes = () if not x.dims and type(axis) is int and axis in (0, -1) else reduced_axes(axis, x.ndim)
    needs_elements = ufunc.identity is None
    layout = common_layout([x], x.ndim)
    if initial is None or (needs_elements and value.dtype.kind == "c"):
        raise NoLowering(UNSUPPORTED)
    if where is not True:
        mask = as_array(where)
        if (
            mask.element is not BOOL
            or not stretches_to(mask.dims, x.dims)
            or (needs_elements and initial is ABSENT)
        ):
            raise NoLowering(UNSUPPORTED)
        value = trace.apply("where", spread(mask.read(), x.dims), value, neutral(kind, value.dtype))
        layout = common_layout([x, mask], x.ndim)
    for dim in (x.dims[axis] for axis in axes if needs_elements):
        if initial is ABSENT:
            problem = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
            trace.require_size(dim, 1, ValueError, problem)
        elif not is_found(dim) and not trace.sizes.at_least(dim, 1):
            raise NoLowering("the array is empty")
    result = reduced(kind, value, axes)
    if initial is not ABSENT:
        start = assigned_value(initial, result.dtype)
        if start.shape:
            raise NoLowering(UNSUPPORTED)
        result = trace.apply(_COMBINERS[kind], start, result)
    return deliver(as_result(result, x, axes, keepdims, layout), out)


def _define_total(ufunc: np.ufunc, *functions: Any) -> None:
    @implements(*functions)
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ABSENT,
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
        initial: Any = ABSENT,
        where: Any = True,
    ) -> TracedArray:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)


def _define_search(kind: str, *functions: Any) -> None:
    @implements(*functions)
    def search(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> TracedArray:
        trace, x = active(), as_array(a)
        source, place = one_axis(x, axis)
        trace.require_size(source.dims[place], 1, ValueError, f"attempt to get {kind} of an empty sequence")
        axes = (place,) if source is x else tuple(range(x.ndim))
        return deliver(as_result(reduced(kind, source.read(), (place,)), x, axes, keepdims, C_LAYOUT), out)


@implements(np.ufunc.accumulate)
def accumulate(
    ufunc: np.ufunc, /, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> TracedArray:
    x = as_array(array)
    if not x.dims or axis is None or isinstance(axis, tuple):
        raise NoLowering(UNSUPPORTED)
    value = in_accumulator(ufunc, x, dtype)
    kind = _KINDS[ufunc]
    if value.dtype is BOOL:
        kind = {"sum": "max", "prod": "min"}.get(kind, kind)
    totals = active().add(Scan(kind, as_axis(axis, x.ndim)), value)
    return deliver(new_array(totals, *common_layout([x], x.ndim)), out)


def _define_running(ufunc: np.ufunc, *functions: Any) -> None:
    @implements(*functions)
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> TracedArray:
        return accumulate(ufunc, *one_axis(a, axis), dtype, out)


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
