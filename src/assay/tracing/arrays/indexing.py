"""`x[key]` and `x[key] = value`. Slices and integers give views; a key with arrays in it gives a copy."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from assay.ops import Gather
from assay.tracing.arrays.arguments import as_axes, run_time_integer
from assay.tracing.arrays.broadcasting import store
from assay.tracing.arrays.found_sizes import Problem, require_equal
from assay.tracing.arrays.keys import Parts, basic_view, has_ellipsis, is_index_array, is_mask, parse, sliced
from assay.tracing.arrays.layout import copy_layout
from assay.tracing.arrays.operands import as_array, assigned_value, cast_value
from assay.tracing.arrays.picking import Picked
from assay.tracing.arrays.positions import position_value, window
from assay.tracing.arrays.state import active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array


@implements(operator.getitem)
def getitem(x: TracedArray, key: Any) -> TracedArray:
    parts = parse(x, key)
    if any(is_index_array(item) for item, _ in parts):
        return Picked(x, parts).read()
    if not has_ellipsis(key) and _is_element_from_data(parts):
        # With no size to define in between, the read fuses with what is round it.
        places = [position_value(item, x.dims[axes[0]], axes[0]) for item, axes in parts[:-1]]
        return new_array(active().add(Gather(), x.read(), *places), is_scalar=True)
    view = basic_view(x, parts)
    if not view.dims and not has_ellipsis(key):
        return new_array(view.read(), is_scalar=True)
    if any(type(item) is TracedArray and not item.is_scalar for item, _ in parts):  # a 0-d array copies
        return new_array(view.read(), copy_layout(view)[0], False)
    return view


def _is_element_from_data(parts: Parts) -> bool:
    items = [item for item, _ in parts[:-1]]
    if parts[-1][1] or any(item is None or type(item) is slice for item in items):
        return False
    return any(run_time_integer(item) is not None for item in items)


@implements(operator.setitem)
def setitem(x: TracedArray, key: Any, source: Any) -> None:
    if x.is_scalar:
        raise TypeError(f"'numpy.{x.dtype}' object does not support item assignment")
    x.require_writable()
    parts = parse(x, key)
    if any(is_index_array(item) for item, _ in parts):
        is_one_mask = len(parts) == 2 and is_mask(parts[0][0]) and not parts[1][1] and not has_ellipsis(key)
        _assign_picked(Picked(x, parts), source, is_one_mask)
    else:
        _assign(basic_view(x, parts), source, is_element=not has_ellipsis(key))


def _assign(view: TracedArray, source: Any, is_element: bool) -> None:
    if type(source) is TracedArray and source.storage is view.storage and source.steps == view.steps:
        return  # the last step of `x[key] += y`
    value = assigned_value(source, view.element)
    is_number = is_element and not view.dims and view.element.kind != "b"  # a bool takes an array's truth
    is_strict = is_number or not isinstance(source, np.ndarray)
    if is_strict and len(value.shape) > view.ndim:  # only an array may have spare axes of size 1
        raise ValueError("setting an array element with a sequence.")
    store(view, value)


def _assign_picked(picked: Picked, source: Any, is_one_mask: bool) -> None:
    value = cast_value(source, picked.view.element)
    message = "shape mismatch: value array of shape {} could not be broadcast to indexing result of shape {}"
    problem: Problem = ValueError, message, value.shape, picked.dims
    if is_one_mask and value.shape:
        title = "NumPy boolean array indexing assignment"
        if len(value.shape) > 1:
            raise TypeError(
                f"{title} requires a 0 or 1-dimensional input, input has {len(value.shape)} dimensions"
            )
        message = f"{title} cannot assign {{}} input values to the {{}} output values where the mask is true"
        problem = ValueError, message, value.shape[0], picked.dims[0]
    spare = max(len(value.shape) - len(picked.dims), 0)
    for dim in value.shape[:spare]:
        require_equal(dim, 1, problem)
    picked.assign(picked.updates(active().reshape(value, value.shape[spare:]), problem))


def along(x: TracedArray, axis: int, start: Any, stop: Any, step: int | None = None) -> TracedArray:
    """A slice of one axis."""
    return sliced(x, {axis: window(slice(start, stop, step), x.dims[axis])})


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> TracedArray:
    x = as_array(m)
    axes = range(x.ndim) if axis is None else as_axes(axis, x.ndim)
    return getitem(x, tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim)))
