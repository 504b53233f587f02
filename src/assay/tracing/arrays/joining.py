"""Joining, splitting and padding."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from assay.ops import Concatenate
from assay.tracing.arrays.creation import full
from assay.tracing.arrays.found_sizes import require_equal, require_same_shape
from assay.tracing.arrays.indexing import along, setitem
from assay.tracing.arrays.keys import sliced
from assay.tracing.arrays.layout import is_plain, joined_layout, named_layout, resolved_order
from assay.tracing.arrays.operands import (
    as_array,
    as_axis,
    as_dim,
    common_type,
    deliver,
    element_type,
    is_sequence,
    require_cast,
)
from assay.tracing.arrays.shapes import atleast_1d, atleast_2d, atleast_3d, expand_dims, flatten, moveaxis
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import from_dim, is_python_number

_FEW_SECTIONS = 16  # each start is a sum of so many quotients; with more, the remainder is guarded


def _arrays(sequence: Any) -> list[TracedArray]:
    if not hasattr(sequence, "__getitem__"):
        raise TypeError('arrays to stack must be passed as a "sequence" type such as list or tuple.')
    return [as_array(item) for item in sequence]


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> TracedArray:
    trace, parts = active(), _arrays(arrays)
    if not parts:
        raise ValueError("need at least one array to concatenate")
    if axis is None:
        if any(map(is_python_number, arrays)):
            raise NoLowering("it has no lowering for Python numbers")
        parts, axis = [flatten(part) for part in parts], 0
    first = parts[0].dims
    if not first:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = as_axis(axis, len(first))
    element = common_type(parts) if dtype is None else element_type(dtype)
    values = []
    for number, part in enumerate(parts):
        if part.ndim != len(first):
            raise ValueError(
                "all the input arrays must have same number of dimensions, but the array at index 0 has "
                f"{len(first)} dimension(s) and the array at index {number} has {part.ndim} dimension(s)"
            )
        dims = (*first[:axis], part.dims[axis], *first[axis + 1 :])
        message = (
            "all the input array dimensions except for the concatenation axis must match exactly, but "
            f"the arrays at index 0 and {number} have shapes {{}} and {{}}"
        )
        require_same_shape(part.dims, dims, (ValueError, message, first, part.dims))
        require_cast(part, element, casting)
        values.append(trace.reshape(trace.convert(part.read(), element), dims))
    values = [value for value in values if value.shape[axis] != 0] or values[:1]
    joined = values[0] if len(values) == 1 else trace.add(Concatenate(axis), *values)
    return deliver(new_array(joined, *joined_layout(parts)), out)


@implements(np.stack)
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> TracedArray:
    parts = _arrays(arrays)
    if not parts:
        raise ValueError("need at least one array to stack")
    for part in parts:
        require_same_shape(
            part.dims, parts[0].dims, (ValueError, "all input arrays must have the same shape")
        )
    axis = as_axis(axis, parts[0].ndim + 1)
    return concatenate([expand_dims(part, axis) for part in parts], axis, out, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> TracedArray:
    parts = [atleast_1d(part) for part in _arrays(tup)]
    return concatenate(parts, 0 if parts and parts[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> TracedArray:
    return concatenate([atleast_2d(part) for part in _arrays(tup)], 0, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> TracedArray:
    return concatenate([atleast_3d(part) for part in _arrays(tup)], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> TracedArray:
    return concatenate([atleast_2d(part).T if part.ndim < 2 else part for part in _arrays(tup)], 1)


def _sections(x: TracedArray, axis: int, count: int, even: bool) -> list[TracedArray]:
    size = x.dims[axis]
    if count <= 0:
        raise (ValueError if count or not even else ZeroDivisionError)(
            "number sections must be larger than 0."
        )
    if even:
        require_equal(size % count, 0, (ValueError, "array split does not result in an equal division"))
        lengths = [size // count] * count
    elif count <= _FEW_SECTIONS:
        lengths = [(size + count - 1 - part) // count for part in range(count)]
    else:
        longer = active().sizes.pin(size % count)
        lengths = [size // count + (part < longer) for part in range(count)]
    starts = itertools.accumulate(lengths, initial=0)
    return [
        sliced(x, {axis: (start if length != 0 else 0, length, 1)})
        for start, length in zip(starts, lengths, strict=False)
    ]


def _split(ary: Any, indices_or_sections: Any, axis: Any, even: bool = True) -> list[TracedArray]:
    x, given = as_array(ary), indices_or_sections
    axis = range(x.ndim)[axis]
    given = as_array(given) if isinstance(given, np.ndarray) else given
    if not is_sequence(given):
        return _sections(x, axis, int(given), even)
    return [along(x, axis, start, stop) for start, stop in itertools.pairwise([None, *given, None])]


implements(np.split)(lambda ary, indices_or_sections, axis=0: _split(ary, indices_or_sections, axis))
implements(np.array_split)(
    lambda ary, indices_or_sections, axis=0: _split(ary, indices_or_sections, axis, even=False)
)


def _define_split(function: Any, least_rank: int, axis: int) -> None:
    @implements(function)
    def split(ary: Any, indices_or_sections: Any) -> list[TracedArray]:
        x = as_array(ary)
        if x.ndim < least_rank:
            raise ValueError(f"{function.__name__} only works on arrays of {least_rank} or more dimensions")
        return _split(x, indices_or_sections, min(axis, x.ndim - 1))


_define_split(np.hsplit, 1, 1)
_define_split(np.vsplit, 2, 0)
_define_split(np.dsplit, 3, 2)


def unstack(x: Any, /, *, axis: Any = 0) -> tuple[TracedArray, ...]:
    if not as_array(x).dims:
        raise ValueError("Input array must be at least 1-d.")
    return tuple(moveaxis(x, axis, 0))


if hasattr(np, "unstack"):  # it came with NumPy 2.1
    implements(np.unstack)(unstack)


@implements(np.block)
def block(arrays: Any) -> TracedArray:
    levels = [[arrays]]
    while all(isinstance(item, list) and item for item in levels[-1]):
        levels.append([part for item in levels[-1] for part in item])
    if len(levels) == 1 or any(isinstance(item, list | tuple) for item in levels[-1]):
        raise NoLowering("it has no lowering with these arguments")
    parts = [as_array(item) for item in levels.pop()]
    rank, dtype = max(len(levels), *(part.ndim for part in parts)), common_type(parts).numpy
    is_sure = all(map(is_plain, parts))  # else NumPy's choice of order depends on the size
    parts = [expand_dims(part, tuple(range(rank - part.ndim))) for part in parts]
    for depth, lists in enumerate(reversed(levels), 1):
        rest = iter(parts)
        parts = [concatenate(list(itertools.islice(rest, len(item))), -depth, dtype=dtype) for item in lists]
    parts[0].storage.is_sure &= is_sure or rank < 2
    return parts[0]


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """A (before, after) pair for each axis, from one number, one pair, or a list of them."""

    def items(item: Any) -> list[Any] | None:
        return list(item) if is_sequence(item) else None

    outer = items(given)
    nested = bool(outer) and all(items(row) is not None for row in outer or ())
    rows = [items(row) or [] for row in outer or ()] if nested else [[given] if outer is None else outer]
    fits = len(rows) in (1, rank) and {len(row) for row in rows} in ({1}, {2})
    if not fits or any(items(item) is not None or isinstance(item, dict) for row in rows for item in row):
        raise NoLowering("it has no lowering with these arguments")
    return [(row[0], row[-1]) for row in rows * (rank if len(rows) == 1 else 1)]


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> TracedArray:
    trace, x = active(), as_array(array)
    if not x.dims or mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise NoLowering("it has no lowering for this mode")
    if constant_values is not None and mode != "constant":
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {{'constant_values'}}")
    widths = [(as_dim(before), as_dim(after)) for before, after in _pairs(pad_width, x.ndim)]
    for width in itertools.chain(*widths):
        trace.require_size(width, 0, ValueError, "index can't contain negative values")
    layout = (
        named_layout(resolved_order(x, "A"), x.ndim)
        if x.storage.is_sure and x.view_strides is None
        else (None, False)
    )
    if mode != "constant":
        for axis, (before, after) in enumerate(widths):
            x = _extended(x, axis, before, after, mode)
        return new_array(x.read(), *layout)
    dims = tuple(before + dim + after for dim, (before, after) in zip(x.dims, widths, strict=True))
    fills = _pairs(0 if constant_values is None else constant_values, x.ndim)
    result = full(tuple(from_dim(trace, dim) for dim in dims), 0, x.dtype)
    edges = [
        (from_dim(trace, before), from_dim(trace, before + dim))
        for dim, (before, _) in zip(x.dims, widths, strict=True)
    ]
    if all(fill is fills[0][0] for pair in fills for fill in pair):
        setitem(result, ..., as_array(fills[0][0])[()])
    else:
        for axis, ((start, stop), (low, high)) in enumerate(zip(edges, fills, strict=True)):
            setitem(along(result, axis, None, start), ..., as_array(low)[()])
            setitem(along(result, axis, stop, None), ..., as_array(high)[()])
    setitem(result, tuple(itertools.starmap(slice, edges)), x)
    return new_array(result.read(), *layout)


def _periodic(x: TracedArray, axis: int, before: Any, after: Any, mode: str) -> TracedArray:
    """Padding that is wider than the array, cut from several copies of one period."""
    trace, period = active(), x
    if mode != "wrap":
        if np.lib.NumpyVersion(np.__version__) < "2.1.0":  # whose wide reflections may not be periodic
            raise NoLowering("the padding is wider than the array")
        mirrored = along(x, axis, 1, -1) if mode == "reflect" else x
        period = concatenate([x, along(mirrored, axis, None, None, -1)], axis)
    outer, length, inner = period.dims[:axis], period.dims[axis], period.dims[axis + 1 :]
    size, copies = x.dims[axis], 2
    # By doubling, so that one variant serves many sizes.
    while not all(trace.sizes.at_least(copies * length, needed) for needed in (before, size + after)):
        copies *= 2
    wide = trace.broadcast(
        trace.reshape(period.read(), (*outer, 1, length, *inner)), (*outer, copies, length, *inner)
    )
    tiled = new_array(trace.reshape(wide, (*outer, copies * length, *inner)))
    cuts = (copies * length - before, copies * length), (0, size + after)
    return concatenate([along(tiled, axis, *(from_dim(trace, end) for end in cut)) for cut in cuts], axis)


def _extended(x: TracedArray, axis: int, before: Any, after: Any, mode: str) -> TracedArray:
    trace, size = active(), x.dims[axis]
    if before == 0 and after == 0:
        return x
    skip = int(mode == "reflect")  # the edge is not repeated
    if mode != "edge" and not all(trace.sizes.at_least(size, width + skip) for width in (before, after)):
        if trace.sizes.at_least(size, 2):
            return _periodic(x, axis, before, after, mode)
        mode = "edge"
    if mode == "edge" and not trace.sizes.at_least(size, 1):
        raise NoLowering("the array is empty")

    def part(start: Any, count: Any) -> TracedArray:
        return along(x, axis, from_dim(trace, start), from_dim(trace, start + count))

    def repeated(edge: TracedArray, count: Any) -> TracedArray:
        return new_array(trace.broadcast(edge.read(), (*x.dims[:axis], count, *x.dims[axis + 1 :])))

    if mode == "edge":
        sides = [repeated(part(0, 1), before), repeated(part(size - 1, 1), after)]
    elif mode == "wrap":
        sides = [part(size - before, before), part(0, after)]
    else:
        sides = [
            along(side, axis, None, None, -1)
            for side in (part(skip, before), part(size - skip - after, after))
        ]
    return concatenate([sides[0], x, sides[1]], axis)
