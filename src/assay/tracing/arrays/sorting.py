"""Sorting, and the functions that follow from a sorted row."""

from __future__ import annotations

from typing import Any

import numpy as np

from assay.ir.graph import Value
from assay.ops import Argsort, Sort
from assay.tracing.arrays.arguments import as_axis, as_dims, comparable
from assay.tracing.arrays.found_sizes import require_same_shape
from assay.tracing.arrays.layout import copy_layout
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.shapes import flatten, one_axis
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.storage import inverse
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.taking import taken_from_rows
from assay.tracing.arrays.traced_array import TracedArray, new_array


def _to_the_end(axis: int, rank: int) -> tuple[int, ...]:
    return (*range(axis), *range(axis + 1, rank), axis)


def _is_stable(kind: Any, order: Any, stable: Any) -> bool:
    """Odd arguments go to NumPy, which also raises its own errors."""
    is_known = kind is None or (stable is None and kind in ("quicksort", "heapsort", "mergesort", "stable"))
    if order is not None or not is_known:
        raise NoLowering(UNSUPPORTED)
    return bool(stable) or kind in ("mergesort", "stable")


def _sorted(x: TracedArray, axis: int, is_stable: bool) -> Value:
    trace, axes = active(), _to_the_end(axis, x.ndim)
    rows = trace.transpose(comparable(x).read(), axes)
    if is_stable and x.element.is_float:  # Sort would put -0.0 before 0.0
        return trace.transpose(taken_from_rows(rows, trace.shared(Argsort(), rows)), inverse(axes))
    return trace.transpose(trace.add(Sort(), rows), inverse(axes))


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> TracedArray:
    x = flatten(a) if axis is None else as_array(a)
    place = 0 if axis is None else as_axis(axis, x.ndim)
    return new_array(_sorted(x, place, _is_stable(kind, order, stable)), *copy_layout(x))


@implements(np.ndarray.sort)
def sort_method(
    x: TracedArray, /, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> None:
    x.write(_sorted(x, as_axis(axis, x.ndim), _is_stable(kind, order, stable)), "sort array")


@implements(np.argsort, np.ndarray.argsort)
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> TracedArray:
    trace, (x, place) = active(), one_axis(comparable(a), axis)
    _is_stable(kind, order, stable)
    axes = _to_the_end(place, x.ndim)
    return new_array(trace.transpose(trace.shared(Argsort(), trace.transpose(x.read(), axes)), inverse(axes)))


def _check_partition(a: Any, kth: Any, axis: Any, kind: Any, order: Any) -> None:
    """A sorted row is partitioned at every place, so the places need only exist."""
    trace, (x, place) = active(), one_axis(a, axis)
    if (
        kind != "introselect"
        or order is not None
        or as_array(kth).ndim > 1
        or not as_array(kth).element.is_integer
    ):
        raise NoLowering(UNSUPPORTED)
    if 0 in x.dims:
        return
    for position in as_dims(kth):
        least = position + 1 if trace.sizes.at_least(position, 0) else -position
        if not trace.sizes.holds(x.dims[place], least):
            raise NoLowering("kth may be out of bounds")


@implements(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None) -> TracedArray:
    _check_partition(a, kth, axis, kind, order)
    return sort(a, axis)


@implements(np.ndarray.partition)
def partition_method(
    x: TracedArray, kth: Any, /, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> None:
    _check_partition(x, kth, axis, kind, order)
    sort_method(x, axis)


@implements(np.argpartition, np.ndarray.argpartition)
def argpartition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> TracedArray:
    _check_partition(a, kth, axis, kind, order)
    return argsort(a, axis)


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> TracedArray:
    trace, columns = active(), [comparable(key) for key in keys]
    if not columns or not columns[0].dims:
        raise NoLowering(UNSUPPORTED)
    dims = columns[0].dims
    for column in columns:
        require_same_shape(column.dims, dims, (ValueError, "all keys need to be the same shape"))
    axes = _to_the_end(as_axis(axis, len(dims)), len(dims))
    first, *others = (trace.transpose(trace.reshape(column.read(), dims), axes) for column in columns)
    order = trace.add(Argsort(), first)
    for rows in others:
        order = taken_from_rows(order, trace.add(Argsort(), taken_from_rows(rows, order)))
    return new_array(trace.transpose(order, inverse(axes)))
