"""Everyday functions that are a few slices, joins or ufuncs, and so can fuse and keep sizes symbolic."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL
from assay.ir.size import Shape
from assay.ops import Iota
from assay.tracing.arrays.data_numbers import python_number
from assay.tracing.arrays.indexing import along, flip
from assay.tracing.arrays.joining import concatenate
from assay.tracing.arrays.layout import copy_layout, is_plain
from assay.tracing.arrays.operands import as_array, as_axes, as_axis, is_sequence, new_shape, truth
from assay.tracing.arrays.reductions import reduce
from assay.tracing.arrays.shapes import flatten, swapaxes
from assay.tracing.arrays.sizes import FOUND, mentions
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import TracedScalar
from assay.tracing.arrays.ufuncs import call_ufunc, where

_UNSUPPORTED = "it has no lowering with these arguments"


def _array(a: Any, least_rank: int = 1) -> TracedArray:
    """Odd cases go to NumPy, which also raises its own errors."""
    x = as_array(a)
    if x.ndim < least_rank or any(mentions(dim, FOUND) for dim in x.dims):
        raise NoLowering(_UNSUPPORTED)
    return x


def _integers(given: Any) -> list[Any]:
    """One Python int or several, none of which depends on data."""
    items = list(given) if isinstance(given, tuple | list) else [given]
    for item in items:
        from_data = type(item) is TracedScalar and (item.value is not None or mentions(item.dim or 0, FOUND))
        if item.__class__ is not int or from_data:
            raise NoLowering(_UNSUPPORTED)
    return items


def _counts(given: Any) -> Shape:
    counts = _integers(given)
    if any(count < 0 for count in counts):
        raise NoLowering(_UNSUPPORTED)
    return new_shape(counts)


def _stretched(x: TracedArray, unit: Shape, wide: Shape, dims: Shape) -> TracedArray:
    trace = active()
    return new_array(trace.reshape(trace.broadcast(trace.reshape(x.read(), unit), wide), dims))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> TracedArray:
    x, shifts = _array(a), _integers(shift)
    axes = [0] if axis is None else [as_axis(place, x.ndim) for place in _integers(axis)]
    if len(shifts) not in (1, len(axes)):
        raise NoLowering(_UNSUPPORTED)
    result = flatten(x) if axis is None else x
    for place, distance in zip(axes, shifts * len(axes), strict=False):
        size = result.shape[place]
        cut = -distance if -size <= distance <= size else -distance % (size or 1)
        result = concatenate([along(result, place, cut, None), along(result, place, None, cut)], place)
    return new_array(active().reshape(result.read(), x.dims), *copy_layout(x, "C" if axis is None else "K"))


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1) -> TracedArray:
    x, n = _array(a), operator.index(n)
    if n < 1:
        raise NoLowering(_UNSUPPORTED)
    place, difference = as_axis(axis, x.ndim), np.not_equal if x.element is BOOL else np.subtract
    for _ in range(n):
        x = call_ufunc(difference, along(x, place, 1, None), along(x, place, None, -1))
    return x


implements(np.flipud)(lambda m: flip(_array(m), 0))
implements(np.fliplr)(lambda m: flip(_array(m, 2), 1))


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> TracedArray:
    x, turns = _array(m, 2), operator.index(k) % 4
    first, second = as_axes(axes, x.ndim)
    flipped = flip(x, ((), second, (first, second), first)[turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> TracedArray:
    return concatenate([as_array(arr), as_array(values)], axis)


@implements(np.tile)
def tile(A: Any, reps: Any) -> TracedArray:
    x, counts = _array(A), _counts(reps)
    if not is_plain(x):  # the result's memory order then depends on the counts
        raise NoLowering("it has no lowering for this memory order")
    rank = max(x.ndim, len(counts))
    pairs = list(zip(*((1,) * (rank - len(dims)) + dims for dims in (counts, x.dims)), strict=True))
    unit = tuple(part for _, dim in pairs for part in (1, dim))
    wide = tuple(part for pair in pairs for part in pair)
    return _stretched(x, unit, wide, tuple(count * dim for count, dim in pairs))


@implements(np.repeat, np.ndarray.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> TracedArray:
    if is_sequence(repeats):
        raise NoLowering("it has no lowering for several counts")
    x, (count,) = flatten(_array(a)) if axis is None else _array(a), _counts(repeats)
    end = 1 if axis is None else as_axis(axis, x.ndim) + 1
    before, after = x.dims[:end], x.dims[end:]
    dims = (*before[:-1], before[-1] * count, *after)
    return _stretched(x, (*before, 1, *after), (*before, count, *after), dims)


@implements(np.meshgrid)
def meshgrid(*xi: Any, indexing: Any = "xy") -> tuple[TracedArray, ...]:
    if indexing not in ("xy", "ij"):
        raise NoLowering(_UNSUPPORTED)
    lines, axes = [flatten(x) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    dims = tuple(lines[axis].dims[0] for axis in axes)
    return tuple(
        _stretched(line, tuple(dim if a == axis else 1 for a, dim in enumerate(dims)), dims, dims)
        for line, axis in zip(lines, axes, strict=True)
    )


def _diagonal_numbers(dims: Shape) -> TracedArray:
    """For each element of a matrix, its column less its row."""
    rows, columns = (new_array(active().shared(Iota(dim))) for dim in dims)
    return call_ufunc(np.subtract, columns, rows[:, None])


def _triangle(m: Any, k: Any, keeps: np.ufunc) -> TracedArray:
    x = _array(m, 2)
    if k.__class__ is not int:
        raise NoLowering(_UNSUPPORTED)
    return where(call_ufunc(keeps, _diagonal_numbers(x.dims[-2:]), k), x, x.dtype.type(0))


implements(np.triu)(lambda m, k=0: _triangle(m, k, np.greater_equal))
implements(np.tril)(lambda m, k=0: _triangle(m, k, np.less_equal))


@implements(np.diag)
def diag(v: Any) -> TracedArray:
    x = _array(v)
    if x.ndim != 1:
        raise NoLowering("it has no lowering for a matrix")
    return where(call_ufunc(np.equal, _diagonal_numbers(x.dims * 2), 0), x, x.dtype.type(0))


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
