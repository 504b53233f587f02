"""Joining and splitting."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from assay.ops import Concatenate
from assay.tracing.arrays.arguments import as_axis, is_sequence
from assay.tracing.arrays.broadcasting import deliver
from assay.tracing.arrays.found_sizes import require_equal, require_same_shape
from assay.tracing.arrays.indexing import along
from assay.tracing.arrays.keys import pieces
from assay.tracing.arrays.layout import is_plain, joined_layout
from assay.tracing.arrays.operands import as_array, common_type, element_type, require_cast
from assay.tracing.arrays.shapes import atleast_1d, atleast_2d, atleast_3d, expand_dims, flatten, moveaxis
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import is_python_number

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
    return pieces(x, axis, lengths)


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
        raise NoLowering(UNSUPPORTED)
    parts = [as_array(item) for item in levels.pop()]
    rank, dtype = max(len(levels), *(part.ndim for part in parts)), common_type(parts).numpy
    is_sure = all(map(is_plain, parts))  # else NumPy's choice of order depends on the size
    parts = [expand_dims(part, tuple(range(rank - part.ndim))) for part in parts]
    for depth, lists in enumerate(reversed(levels), 1):
        rest = iter(parts)
        parts = [concatenate(list(itertools.islice(rest, len(item))), -depth, dtype=dtype) for item in lists]
    parts[0].storage.is_sure &= is_sure or rank < 2
    return parts[0]
