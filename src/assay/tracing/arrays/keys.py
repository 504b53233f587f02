"""The parts of an indexing key, and the view that its slices, integers and new axes give."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from assay.ir.dtypes import BOOL, I64
from assay.ir.size import Dim
from assay.ops import Slice
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.positions import Window, position, window
from assay.tracing.arrays.shapes import with_unit_axes
from assay.tracing.arrays.table import call
from assay.tracing.arrays.traced_array import TracedArray

Parts: TypeAlias = list[tuple[Any, range]]  # each item with the axes that it indexes


def index_array(item: Any) -> TracedArray:
    """Like `as_array`, but an empty list holds integers, and a range takes no memory."""
    if isinstance(item, range):
        return call(np.arange, item.start, item.stop, item.step)
    array = as_array(item)
    return as_array(item, I64) if 0 in array.dims and not isinstance(item, np.ndarray) else array


def _item(item: Any) -> Any:
    """One part of a key as None, Ellipsis, a slice, an integer (perhaps traced) or an index array."""
    if item is None or item is ... or type(item) in (slice, int):
        return item
    if isinstance(item, bool | np.bool_ | np.ndarray | list | tuple | range):
        array = index_array(item)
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


def is_mask(item: Any) -> bool:
    return type(item) is TracedArray and item.element is BOOL


def is_index_array(item: Any) -> bool:
    return type(item) is TracedArray and bool(item.dims or item.element is BOOL)


def keeps_axes(item: Any) -> bool:
    return item is None or item is ... or type(item) is slice


def has_ellipsis(key: Any) -> bool:
    return key is ... or (isinstance(key, tuple) and any(item is ... for item in key))


def parse(x: TracedArray, key: Any) -> Parts:
    """There is always an Ellipsis among the parts."""
    items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    items += [] if ellipses else [...]
    widths = [0 if item is None or item is ... else item.ndim if is_mask(item) else 1 for item in items]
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


def sliced(x: TracedArray, windows: dict[int, Window]) -> TracedArray:
    if not windows:
        return x.derive(None, x.dims, x.element_strides())
    starts, dims, steps = zip(
        *(windows.get(axis, (0, dim, 1)) for axis, dim in enumerate(x.dims)), strict=True
    )
    strides = tuple(stride * step for stride, step in zip(x.element_strides(), steps, strict=True))
    return x.derive(Slice(starts, dims, steps), dims, strides)


def pieces(x: TracedArray, axis: int, lengths: Sequence[Dim]) -> list[TracedArray]:
    """Views that follow each other along an axis, for lengths that are known to fit."""
    starts = itertools.accumulate(lengths, initial=0)
    return [sliced(x, {axis: (at if n != 0 else 0, n, 1)}) for at, n in zip(starts, lengths, strict=False)]


def basic_view(x: TracedArray, parts: Parts) -> TracedArray:
    """The axes that index arrays take are kept whole."""
    windows: dict[int, Window] = {}
    kept: list[int | None] = []
    for item, axes in parts:
        if type(item) is slice:
            windows[axes[0]] = window(item, x.dims[axes[0]])
        if item is None:
            kept.append(None)
        elif keeps_axes(item) or is_index_array(item):
            kept += axes
        else:
            windows[axes[0]] = (position(item, x.dims[axes[0]], axes[0]), 1, 1)
    view = sliced(x, windows)
    if kept == list(range(x.ndim)):
        return view
    return with_unit_axes(view, tuple(1 if axis is None else view.dims[axis] for axis in kept), kept)
