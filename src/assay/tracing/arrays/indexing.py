"""`x[key]` and `x[key] = value`. Basic indices give views; arrays as indices are host calls."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, I64, U64
from assay.ir.graph import TensorType
from assay.ir.size import Dim, Shape, ceil_divide, product
from assay.ops import DefineSize, Slice
from assay.tracing.arrays.examples import DATA, NOTHING
from assay.tracing.arrays.host_function import HostFunction
from assay.tracing.arrays.layout import copy_layout
from assay.tracing.arrays.operands import (
    as_array,
    as_axes,
    as_dim,
    assigned_value,
    broadcast_dims,
    operand,
    store,
    value_of,
)
from assay.tracing.arrays.shapes import unknown_aliasing, with_unit_axes
from assay.tracing.arrays.sizes import FOUND
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import TracedScalar

_REASON = "indexing with an array has no lowering"
_FAR = 2**60  # beyond any axis, and still an int64


def _item(item: Any) -> Any:
    """One part of a key as None, Ellipsis, a slice, an integer (perhaps traced) or an index array."""
    if item is None or item is ... or type(item) in (slice, int):
        return item
    if type(item) is TracedScalar and item.value is not None and item.value.dtype is I64:
        return new_array(item.value, is_scalar=True)
    if isinstance(item, bool | np.bool_ | np.ndarray | list | tuple | range):
        array = as_array(item)
        if 0 in array.dims and not isinstance(item, np.ndarray):
            array = as_array(item, I64)
        if array.element.kind in "biu":
            return array
        if isinstance(item, np.ndarray):
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
    elif hasattr(item.__class__, "__index__"):
        return item
    raise IndexError(
        "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays "
        "are valid indices"
    )


def _is_mask(item: Any) -> bool:
    return type(item) is TracedArray and item.element is BOOL


def _is_index_array(item: Any) -> bool:
    return type(item) is TracedArray and bool(item.dims or item.element is BOOL)


def _parse(x: TracedArray, key: Any) -> list[tuple[Any, range]]:
    """Each part of the key with the axes that it indexes. There is always an Ellipsis among them."""
    items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    items += [] if ellipses else [...]
    widths = [0 if item is None or item is ... else item.ndim if _is_mask(item) else 1 for item in items]
    if sum(widths) > x.ndim:
        raise IndexError(
            f"too many indices for array: array is {x.ndim}-dimensional, but {sum(widths)} were indexed"
        )
    parts, axis = [], 0
    for item, width in zip(items, widths, strict=True):
        width = x.ndim - sum(widths) if item is ... else width
        parts.append((item, range(axis, axis + width)))
        axis += width
    return parts


def _window(item: slice, size: Dim) -> tuple[Dim, Dim, int]:
    """The start, count and step of a slice, clamped as Python does."""
    sizes = active().sizes
    step = 1 if item.step is None else operator.index(item.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if abs(step) >= 2**31:
        size = sizes.pin(size)
    first, last = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Any, default: Dim) -> Dim:
        if given is None:
            return default
        if not hasattr(given.__class__, "__index__"):
            raise TypeError("slice indices must be integers or None or have an __index__ method")
        position = as_dim(given)
        position = max(-_FAR, min(position, _FAR)) if isinstance(position, int) else position
        if sizes.at_least(position, 0):
            return position if sizes.at_least(last, position) else last
        return position + size if sizes.at_least(position + size, first) else first

    start, stop = (
        bound(item.start, first if step > 0 else last),
        bound(item.stop, last if step > 0 else first),
    )
    span = stop - start if step > 0 else start - stop
    count = sizes.resolve(ceil_divide(span, abs(step)) if sizes.at_least(span, 0) else 0)
    return (start if count != 0 else 0), count, (1 if count in (0, 1) else step)


def _position(item: Any, size: Dim, axis: int) -> Dim:
    trace = active()
    bounds = f"is out of bounds for axis {axis} with size {trace.sizes.typical(size)}"
    if type(item) is TracedArray and trace.values.dependence(item.read()) == DATA:
        return _position_from_data(item, size, f"an index is out of bounds for axis {axis}")
    index = as_dim(item)
    problem = f"index {trace.sizes.typical(index)} {bounds}"
    if isinstance(index, int) and abs(index) > _FAR:
        raise IndexError(problem)
    if trace.sizes.at_least(index, 0):
        trace.require_size(size, index + 1, IndexError, problem)
        return index
    trace.require_size(size + index, 0, IndexError, problem)
    return size + index


def _position_from_data(item: TracedArray, size: Dim, problem: str) -> Dim:
    trace = active()
    key = ("position", item.read(), size)
    if key not in trace.memo:
        index, count = trace.convert(item.read(), I64), trace.size_value(size)
        if item.element.kind == "i":
            index = trace.apply(
                "where", trace.apply("less", index, 0), trace.apply("add", index, count), index
            )
        trace.require(
            trace.apply("less", trace.convert(index, U64), trace.convert(count, U64)), IndexError, problem
        )
        trace.memo[key] = trace.sizes.new(FOUND, 0)
        trace.add_node(DefineSize(repr(trace.memo[key])), index)
    return trace.memo[key]


def _sliced(x: TracedArray, windows: dict[int, tuple[Dim, Dim, int]]) -> TracedArray:
    if not windows:
        return x.derive(None, x.dims, x.element_strides())
    starts, dims, steps = zip(
        *(windows.get(axis, (0, dim, 1)) for axis, dim in enumerate(x.dims)), strict=True
    )
    strides = tuple(stride * step for stride, step in zip(x.element_strides(), steps, strict=True))
    return x.derive(Slice(starts, dims, steps), dims, strides)


def _slices(x: TracedArray, parts: list[tuple[Any, range]]) -> dict[int, tuple[Dim, Dim, int]]:
    return {axes[0]: _window(item, x.dims[axes[0]]) for item, axes in parts if type(item) is slice}


def _basic_view(x: TracedArray, parts: list[tuple[Any, range]]) -> TracedArray:
    windows = _slices(x, parts)
    kept: list[int | None] = []
    for item, axes in parts:
        if item is None:
            kept.append(None)
        elif item is ... or type(item) is slice:
            kept += axes
        else:
            windows[axes[0]] = (_position(item, x.dims[axes[0]], axes[0]), 1, 1)
    view = _sliced(x, windows)
    if kept == list(range(x.ndim)):
        return view
    return with_unit_axes(view, tuple(1 if axis is None else view.dims[axis] for axis in kept), kept)


def _has_ellipsis(key: Any) -> bool:
    return key is ... or (isinstance(key, tuple) and any(item is ... for item in key))


def _host_key(parts: list[tuple[Any, range]]) -> tuple[Any, ...]:
    """The key for an array whose slices have been taken already."""
    return tuple(slice(None) if type(item) is slice else item for item, _ in parts)


@implements(operator.getitem)
def getitem(x: TracedArray, key: Any) -> TracedArray:
    parts = _parse(x, key)
    try:
        if any(_is_index_array(item) for item, _ in parts):
            return _gather(_sliced(x, _slices(x, parts)), parts)
        view = _basic_view(x, parts)
    except NoLowering as cause:
        return _index_on_host(x, key, parts, str(cause))
    if not view.dims and not _has_ellipsis(key):
        return new_array(view.read(), is_scalar=True)
    if any(type(item) is TracedArray and not item.is_scalar for item, _ in parts):  # a 0-d array copies
        return new_array(view.read(), copy_layout(view)[0], False)
    return view


def _mask_count(mask: TracedArray, indexed: Shape, first_axis: int, new_sizes: list[Dim]) -> Dim:
    trace = active()
    for axis, (own, wanted) in enumerate(zip(mask.dims, indexed, strict=True), first_axis):
        if not trace.sizes.equal(own, wanted):
            raise IndexError(
                f"boolean index did not match indexed array along axis {axis}; size of axis is "
                f"{trace.sizes.typical(wanted)} but size of corresponding boolean axis "
                f"is {trace.sizes.typical(own)}"
            )
    value = mask.read()
    if trace.values.dependence(value) == NOTHING:
        return int(np.count_nonzero(mask.pin()))
    if ("count", value) in trace.memo:  # so that `x[mask] * y[mask]` is known to fit
        return trace.memo["count", value]
    new_sizes.append(trace.sizes.new(FOUND, trace.sizes.typical(product(mask.dims))))
    return new_sizes[-1]


def _gather(x: TracedArray, parts: list[tuple[Any, range]]) -> TracedArray:
    trace = active()
    shapes: list[Shape] = []
    places: list[int] = []
    new_sizes: list[Dim] = []
    others: list[Dim] = []
    before = 0
    for place, (item, axes) in enumerate(parts):
        if item is None or item is ... or type(item) is slice:
            others += [1] if item is None else x.dims[axes.start : axes.stop]
            continue
        before = before if places else len(others)
        places.append(place)
        if _is_mask(item):
            shapes.append((_mask_count(item, x.dims[axes.start : axes.stop], axes.start, new_sizes),))
        else:
            shapes.append(item.dims if type(item) is TracedArray else ())
    try:
        selected = broadcast_dims(shapes)
    except ValueError:
        shown = " ".join(map(trace.sizes.show, shapes))
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shown}"
        ) from None
    if places[-1] - places[0] >= len(places):  # index arrays that are not side by side go first
        before = 0
    dims = (*others[:before], *selected, *others[before:])
    function = HostFunction(operator.getitem, (x, _host_key(parts)), {}, "indexing")
    (result,) = function.add_pure([TensorType(x.element, dims)], _REASON, new_sizes)
    masks = [item for item, _ in parts if _is_mask(item)]
    if new_sizes and len(masks) == 1:
        trace.memo["count", masks[0].read()] = new_sizes[0]
    return new_array(result, None, False)


def _index_on_host(x: TracedArray, key: Any, parts: list[tuple[Any, range]], reason: str) -> TracedArray:
    """Any index, when sizes that depend on the data leave only the result's rank known."""
    trace = active()
    rank = sum(
        1 if item is None else len(axes)
        for item, axes in parts
        if item is None or item is ... or type(item) is slice
    )
    arrays = [item for item, _ in parts if _is_index_array(item)]
    rank += max((1 if _is_mask(item) else item.ndim for item in arrays), default=0)
    dims = tuple(trace.sizes.new(FOUND, 256) for _ in range(rank))
    function = HostFunction(operator.getitem, (x, tuple(item for item, _ in parts)), {}, "indexing")
    (value,) = function.add_pure([TensorType(x.element, dims)], reason, dims)
    result = new_array(value, None, False, is_scalar=not _has_ellipsis(key))
    if not arrays and not result.is_scalar:
        result.storage.is_sure = False
        result.storage.may_be(x.storage, unknown_aliasing("a slice whose size depends on the data"))
    return result


@implements(operator.setitem)
def setitem(x: TracedArray, key: Any, source: Any) -> None:
    trace = active()
    if x.is_scalar:
        raise TypeError(f"'numpy.{x.dtype}' object does not support item assignment")
    x.require_writable()
    parts = _parse(x, key)
    try:
        if not any(_is_index_array(item) for item, _ in parts):
            _assign(_basic_view(x, parts), source, is_element=not _has_ellipsis(key))
            return
        target, host_key, reason = _sliced(x, _slices(x, parts)), _host_key(parts), _REASON
        mask = parts[0][0]
        is_uniform = isinstance(source, int | float | np.number | np.bool_)
        if len(parts) == 2 and _is_mask(mask) and parts[1][0] is ... and is_uniform:
            _mask_count(mask, x.dims[: mask.ndim], 0, [])
            chosen = trace.reshape(mask.read(), x.dims[: mask.ndim] + (1,) * (x.ndim - mask.ndim))
            value = value_of(operand(source), x.element)
            x.write(trace.apply("where", trace.broadcast(chosen, x.dims), value, x.read()))
            return
    except NoLowering as cause:
        target, host_key, reason = x, tuple(item for item, _ in parts), str(cause)
    host_key = host_key if _has_ellipsis(key) else host_key[:-1]
    function = HostFunction(
        operator.setitem, (target, host_key, source), {}, "item assignment", updated=[target]
    )
    target.write(function.add_pure([TensorType(target.element, target.dims)], reason)[0])


def _assign(view: TracedArray, source: Any, is_element: bool) -> None:
    if type(source) is TracedArray and source.storage is view.storage and source.steps == view.steps:
        return  # the last step of `x[key] += y`
    value = assigned_value(source, view.element)
    is_strict = (is_element and not view.dims) or not isinstance(source, np.ndarray)
    if is_strict and len(value.shape) > view.ndim:  # only an array may have spare axes of size 1
        raise ValueError("setting an array element with a sequence.")
    store(view, value)


def along(x: TracedArray, axis: int, start: Any, stop: Any, step: int | None = None) -> TracedArray:
    """A slice of one axis."""
    return _sliced(x, {axis: _window(slice(start, stop, step), x.dims[axis])})


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> TracedArray:
    x = as_array(m)
    axes = range(x.ndim) if axis is None else as_axes(axis, x.ndim)
    return getitem(x, tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim)))
