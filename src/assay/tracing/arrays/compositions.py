"""Everyday functions that are a few slices, joins or ufuncs, and so can fuse and keep sizes symbolic."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, I64
from assay.tracing.arrays.arguments import (
    ABSENT,
    as_axes,
    as_axis,
    counts_of,
    integers,
    is_from_data,
    known_integer,
    of_rank,
)
from assay.tracing.arrays.axes import iota, size_scalar, stretched, tiled
from assay.tracing.arrays.data_numbers import python_number
from assay.tracing.arrays.found_sizes import is_found
from assay.tracing.arrays.indexing import along, flip, setitem
from assay.tracing.arrays.joining import concatenate
from assay.tracing.arrays.layout import copy_layout, is_plain, resolved_order
from assay.tracing.arrays.operands import as_array, cast_value, truth, value_of
from assay.tracing.arrays.reductions import reduce
from assay.tracing.arrays.shapes import flatten, swapaxes
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import call, implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.ufuncs import call_ufunc


def _rolled(x: TracedArray, distance: Any, axis: int) -> TracedArray:
    if is_from_data(distance) or is_found(x.dims[axis]):
        size = size_scalar(x.dims[axis])
        places = iota(x.dims[axis]) - new_array(value_of(distance, I64)) % size
        return call(np.take, x, np.where(places < 0, places + size, places), axis, mode="clip")
    size = x.shape[axis]
    cut = -distance if -size <= distance <= size else -distance % (size or 1)
    return concatenate([along(x, axis, cut, None), along(x, axis, None, cut)], axis)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> TracedArray:
    x, shifts = as_array(a), integers(shift)
    axes = [0] if axis is None else [as_axis(place, x.ndim) for place in integers(axis)]
    axes *= len(shifts) if len(axes) == 1 else 1
    if len(shifts) not in (1, len(axes)):
        raise NoLowering(UNSUPPORTED)
    result = flatten(x) if axis is None else x
    for place, distance in zip(axes, shifts * len(axes), strict=False):
        result = _rolled(result, distance, place)
    return new_array(active().reshape(result.read(), x.dims), *copy_layout(x, "C" if axis is None else "K"))


def _shifted_spectrum(a: Any, axes: Any, sign: int) -> TracedArray:
    x = of_rank(a)
    places = list(range(x.ndim)) if axes is None else [as_axis(axis, x.ndim) for axis in integers(axes)]
    return roll(x, [sign * (x.shape[axis] // 2) for axis in places], places)


implements(np.fft.fftshift)(lambda x, axes=None: _shifted_spectrum(x, axes, 1))
implements(np.fft.ifftshift)(lambda x, axes=None: _shifted_spectrum(x, axes, -1))


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = ABSENT, append: Any = ABSENT) -> Any:
    n = operator.index(n)
    if n == 0:
        return a
    if n < 0:
        raise NoLowering(UNSUPPORTED)
    x = of_rank(a)
    place = as_axis(axis, x.ndim)
    if prepend is not ABSENT or append is not ABSENT:
        layer = (*x.shape[:place], 1, *x.shape[place + 1 :])
        parts = [as_array(part) for part in (prepend, x, append) if part is not ABSENT]
        x = concatenate([part if part.dims else call(np.broadcast_to, part, layer) for part in parts], place)
    difference = np.not_equal if x.element is BOOL else np.subtract
    for _ in range(n):
        x = call_ufunc(difference, along(x, place, 1, None), along(x, place, None, -1))
    return x


implements(np.flipud)(lambda m: flip(of_rank(m), 0))
implements(np.fliplr)(lambda m: flip(of_rank(m, 2), 1))


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> TracedArray:
    x, turns = of_rank(m, 2), operator.index(known_integer(k) % 4)
    first, second = as_axes(axes, x.ndim)
    flipped = flip(x, ((), second, (first, second), first)[turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> TracedArray:
    return concatenate([as_array(arr), as_array(values)], axis)


def _cut(arr: Any, obj: Any, axis: Any, spare: int) -> tuple[TracedArray, int, Any]:
    """The array, the axis, and one position on it from 0 on, which may lie `spare` places past the last."""
    x = flatten(arr) if axis is None else of_rank(arr)
    axis, position = 0 if axis is None else as_axis(axis, x.ndim), known_integer(obj)
    if is_found(x.dims[axis]) or not -x.shape[axis] <= position < x.shape[axis] + spare:
        raise NoLowering(UNSUPPORTED)
    return x, axis, position + x.shape[axis] if position < 0 else position


def _spliced(x: TracedArray, parts: list[TracedArray], axis: int) -> TracedArray:
    if not is_plain(x) and not x.storage.is_sure:
        return new_array(concatenate(parts, axis).read(), None, False)
    return new_array(concatenate(parts, axis).read(), *copy_layout(x, resolved_order(x, "A")))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> TracedArray:
    x, axis, position = _cut(arr, obj, axis, 0)
    return _spliced(x, [along(x, axis, None, position), along(x, axis, position + 1, None)], axis)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> TracedArray:
    x, axis, position = _cut(arr, obj, axis, 1)
    new = call(np.array, new_array(cast_value(values, x.element)), ndmin=x.ndim)
    new = np.moveaxis(new, 0, axis)  # each item of `values` is one new layer
    layers = call(np.empty, (*x.shape[:axis], new.shape[axis], *x.shape[axis + 1 :]), x.dtype)
    setitem(layers, ..., new)
    return _spliced(x, [along(x, axis, None, position), layers, along(x, axis, position, None)], axis)


@implements(np.tile)
def tile(A: Any, reps: Any) -> TracedArray:
    x, counts = as_array(A), counts_of(reps)
    if not is_plain(x) and all(active().sizes.equal(count, 1) for count in counts):  # it keeps its order
        return call(np.array, x, ndmin=len(counts))
    return tiled(x, counts)


def repeat(a: Any, repeats: Any, axis: Any = None) -> TracedArray:
    """`np.repeat` with one count for all elements."""
    x, (count,) = flatten(a) if axis is None else of_rank(a), counts_of(repeats)
    end = 1 if axis is None else as_axis(axis, x.ndim) + 1
    before, after = x.dims[:end], x.dims[end:]
    dims = (*before[:-1], before[-1] * count, *after)
    return stretched(x, (*before, 1, *after), (*before, count, *after), dims)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> TracedArray:
    return call_ufunc(np.subtract, *(reduce(f, a, axis, keepdims=keepdims) for f in (np.maximum, np.minimum)))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = as_array(a)
    count = reduce(np.add, new_array(truth(x), *copy_layout(x)), axis, keepdims=keepdims)
    if axis is None and not keepdims and type(np.count_nonzero(())) is int:  # before NumPy 2.3
        number = python_number(count)
        return int(count) if number is None else number
    return count
