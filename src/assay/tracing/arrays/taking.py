"""The functions that read or write at given positions, and those that find positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from assay.ir.dtypes import F64, I64
from assay.ir.graph import Value
from assay.ir.size import Dim, dense_strides, product
from assay.ops import Gather, Iota, Reduce, Scan, Scatter, SearchSorted
from assay.tracing.arrays import compositions
from assay.tracing.arrays.arguments import as_axis, is_sequence, run_time_integer
from assay.tracing.arrays.axes import batch_indices
from assay.tracing.arrays.broadcasting import deliver, stretches_to
from assay.tracing.arrays.examples import NOTHING
from assay.tracing.arrays.found_sizes import (
    Problem,
    found_size,
    is_found,
    require,
    size_as_value,
    stretch_found,
)
from assay.tracing.arrays.indexing import getitem, setitem
from assay.tracing.arrays.joining import stack
from assay.tracing.arrays.keys import index_array
from assay.tracing.arrays.operands import as_array, cast_value, require_cast, truth
from assay.tracing.arrays.positions import check, extreme, wrapped
from assay.tracing.arrays.selection import selected_by
from assay.tracing.arrays.shapes import expand_dims, flatten, one_axis
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.value_ranges import bounded, lies_within


def taken(value: Value, positions: Value, axis: int) -> Value:
    """`np.take`, with each position clipped to the axis."""
    trace, rank, count = active(), len(value.shape), len(positions.shape)
    rows = trace.add(
        Gather(), trace.transpose(value, (axis, *range(axis), *range(axis + 1, rank))), positions
    )
    return trace.transpose(
        rows, (*range(count, count + axis), *range(count), *range(count + axis, count + rank - 1))
    )


def taken_from_rows(value: Value, positions: Value) -> Value:
    """`np.take_along_axis` on the last axis, for positions that are in range."""
    return active().add(Gather(), value, *batch_indices(positions), positions)


def _integers(given: Any, casting: str) -> Value:
    """NumPy makes integers of any Python numbers, but casts an array only by the rule."""
    indices = index_array(given)
    if isinstance(given, np.ndarray):
        require_cast(indices, I64, casting)
    elif indices.element.kind not in "biu":
        raise NoLowering(UNSUPPORTED)
    return indices.read()


def _placed(index: Value, size: Dim, mode: Any) -> Value:
    trace = active()
    if mode == "raise":
        return wrapped(index, size)
    wide = trace.convert(index, I64)
    if mode == "wrap":
        return trace.apply("remainder", wide, size_as_value(size))
    if mode != "clip":
        raise NoLowering(UNSUPPORTED)
    return trace.apply("minimum", trace.apply("maximum", wide, 0), trace.size_value(size - 1))


def _check_mode(index: Value, size: Dim, axis: int, mode: Any, uses: Dim, if_empty: str) -> None:
    trace = active()
    if mode == "raise":
        check(index, size, axis, uses)
    elif not trace.sizes.always_at_least(size, 1):
        is_fine = trace.apply("greater", size_as_value(size), 0), trace.apply("equal", size_as_value(uses), 0)
        trace.require(trace.apply("bitwise_or", *is_fine), IndexError, if_empty)


@implements(np.take, np.ndarray.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> TracedArray:
    (x, axis), index = one_axis(a, axis), _integers(indices, "same_kind")
    size, uses = x.dims[axis], product(x.dims[:axis]) * index.type.count
    result = taken(x.read(), _placed(index, size, mode), axis)
    _check_mode(index, size, axis, mode, uses, "cannot do a non-empty take from an empty axes.")
    return deliver(new_array(result, is_scalar=True), out)


@implements(np.ndarray.put)
def put_method(x: TracedArray, /, indices: Any, values: Any, mode: Any = "raise") -> None:
    trace, size = active(), product(x.dims)
    if x.is_scalar:
        raise NoLowering(UNSUPPORTED)
    x.require_writable("put: output array")
    index, value = _integers(indices, "safe"), cast_value(values, x.element)
    count, supply = index.type.count, value.type.count
    index, value = trace.reshape(index, (count,)), trace.reshape(value, (supply,))
    if not trace.sizes.always_equal(supply, count) and not trace.sizes.at_least(supply, 1):
        raise NoLowering("there are no values")
    places = _placed(index, size, mode)
    _check_mode(index, size, 0, mode, count, "cannot replace elements of an empty array")
    if supply != 1 and not trace.sizes.always_equal(supply, count):  # the values are repeated or cut short
        value = taken(value, trace.apply("remainder", trace.shared(Iota(count)), size_as_value(supply)), 0)
    flat = trace.add(
        Scatter("set"), trace.reshape(x.read(), (size,)), trace.broadcast(value, (count,)), places
    )
    x.write(trace.reshape(flat, x.dims))


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    if not isinstance(a, np.ndarray):
        raise TypeError(f"argument 1 must be numpy.ndarray, not {a.__class__.__name__}")
    put_method(as_array(a), ind, v, mode)


def _along_axis(arr: Any, indices: Any, axis: Any) -> tuple[TracedArray, tuple[TracedArray, ...]]:
    """The array, and the key that picks from each of its rows."""
    if not isinstance(arr, np.ndarray) or not isinstance(indices, np.ndarray):
        raise NoLowering(UNSUPPORTED)
    x, index = flatten(arr) if axis is None else as_array(arr), as_array(indices)
    place = 0 if axis is None else as_axis(axis, x.ndim)
    if not index.element.is_integer:
        raise IndexError("`indices` must be an integer array")
    if index.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    grid = ix_(*(new_array(active().shared(Iota(dim))) for dim in x.dims))
    return x, (*grid[:place], index, *grid[place + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> TracedArray:
    return getitem(*_along_axis(arr, indices, axis))


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:  # whether the array changes depends on NumPy's version
        raise NoLowering(UNSUPPORTED)
    setitem(*_along_axis(arr, indices, axis), values)


@implements(np.ix_)
def ix_(*args: Any) -> tuple[TracedArray, ...]:
    grid = []
    for axis, line in enumerate(map(index_array, args)):
        if line.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        line = flatnonzero(line) if line.element.kind == "b" else line
        grid.append(expand_dims(line, tuple(a for a in range(len(args)) if a != axis)))
    return tuple(grid)


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> TracedArray:
    return new_array(selected_by(truth(as_array(a))).positions)


@implements(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Any) -> tuple[TracedArray, ...]:
    trace, x = active(), as_array(a)
    if not x.dims:
        raise NoLowering("the array is 0-d")
    rest, results = flatnonzero(x).read(), []
    for dim, stride in zip(x.dims, dense_strides(x.dims), strict=True):
        index = rest
        if stride != 1:
            index = trace.apply("floor_divide", rest, size_as_value(stride))
            rest = trace.apply("subtract", rest, trace.apply("multiply", index, size_as_value(stride)))
        results.append(new_array(bounded(index, 0, dim - 1) if x.ndim > 1 else index))
    return tuple(results)


@implements(np.argwhere)
def argwhere(a: Any) -> TracedArray:
    x = as_array(a)
    if not x.dims:
        return getitem(argwhere(flatten(x)), (slice(None), slice(0)))
    return new_array(stack(nonzero(x), 1).read(), (1, 0))


@implements(np.ndarray.compress)
def compress_method(a: Any, /, condition: Any, axis: Any = None, out: Any = None) -> TracedArray:
    if as_array(condition).ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, flatnonzero(condition), axis, out)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> TracedArray:
    return compress_method(a, condition, axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> TracedArray:
    return take(arr, flatnonzero(condition))


@implements(np.repeat, np.ndarray.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> TracedArray:
    trace, given = active(), as_array(a)
    is_one_count = not is_sequence(repeats) and run_time_integer(repeats) is None
    if is_one_count and given.dims and not is_found(*given.dims):
        return compositions.repeat(a, repeats, axis)
    (x, axis), counts = one_axis(given, axis), trace.convert(_integers(repeats, "safe"), I64)
    size = x.dims[axis]
    problem: Problem = (
        ValueError,
        "operands could not be broadcast together with shape {} {}",
        (size,),
        counts.shape,
    )
    counts = stretch_found(counts, (size,), problem)
    if not stretches_to(counts.shape, (size,)):
        raise NoLowering("the counts do not suit the axis")
    counts = trace.broadcast(counts, (size,))
    if not lies_within(counts, 0, None):
        is_valid = trace.apply("greater_equal", extreme("min", counts), 0)
        require(is_valid, (ValueError, "repeats may not contain negative values."))
    total = _total(counts)
    places = trace.add(SearchSorted("right"), trace.add(Scan("sum", 0), counts), trace.shared(Iota(total)))
    return new_array(taken(x.read(), places, axis))


def _total(counts: Value) -> Dim:
    trace = active()
    total = trace.add(Reduce("sum", (0,)), counts)
    # The exact sum could wrap round.
    roughly = trace.add(Reduce("sum", (0,)), trace.convert(counts, F64))
    trace.require(trace.apply("less", roughly, 2.0**48), MemoryError, "the result of repeat is too large")
    if (
        trace.values.dependence(total) == NOTHING
        and 0 <= (known := int(trace.values.evaluate([total])[0])) < 2**48
    ):
        return known
    return found_size(total, 2 * counts.shape[0])
