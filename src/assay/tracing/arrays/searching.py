"""Places in a sorted table, membership, and the distinct elements of an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from assay.ir.dtypes import F64, I64
from assay.ir.graph import Value
from assay.ir.size import product
from assay.ops import Argsort, Iota, Nonzero, Reduce, Scan, Scatter, SearchSorted, Slice, Sort
from assay.tracing.arrays.arguments import as_axis, comparable
from assay.tracing.arrays.found_sizes import require_equal, size_as_value
from assay.tracing.arrays.operands import as_array, common_type
from assay.tracing.arrays.positions import extreme, signed
from assay.tracing.arrays.selection import selected_by
from assay.tracing.arrays.shapes import flatten, moveaxis
from assay.tracing.arrays.sorting import lexsort
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.taking import taken
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.value_ranges import bounded, lies_within

_FEW = 16  # comparing with so many elements is quicker than searching among them


def in_common_type(*arrays: TracedArray) -> list[Value]:
    dtype = common_type(map(comparable, arrays))
    return [active().convert(x.read(), dtype) for x in arrays]


def previous(row: Value) -> Value:
    """The element before each one. The first stands for its own."""
    trace = active()
    return taken(row, trace.apply("subtract", trace.shared(Iota(row.shape[0])), 1), 0)


def any_of(flags: Value) -> Value:
    return active().add(Reduce("max", (len(flags.shape) - 1,)), flags)


@implements(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> TracedArray:
    table, values = in_common_type(as_array(a), as_array(v))
    if len(table.shape) != 1 or side not in ("left", "right"):
        raise NoLowering(UNSUPPORTED)
    if sorter is not None:
        table = _in_order(table, as_array(sorter))
    return new_array(active().add(SearchSorted(side), table, values), is_scalar=True)


def _in_order(table: Value, sorter: TracedArray) -> Value:
    trace, (size,) = active(), table.shape
    if sorter.ndim != 1 or not sorter.element.is_integer or not np.can_cast(sorter.dtype, np.int64):
        raise NoLowering(UNSUPPORTED)
    require_equal(sorter.dims[0], size, (ValueError, "sorter.size must equal a.size"))
    order = signed(sorter.read())
    if not lies_within(order, 0, size - 1):
        is_past = trace.apply("greater_equal", trace.convert(order, I64), size_as_value(size))
        is_wrong = trace.apply("bitwise_or", any_of(is_past), trace.apply("less", extreme("min", order), 0))
        trace.require(trace.apply("invert", is_wrong), ValueError, "Sorter index out of range.")
    return taken(table, trace.convert(order, I64), 0)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> TracedArray:
    trace, edges = active(), as_array(bins)
    table, values = in_common_type(edges, as_array(x))
    if edges.ndim != 1:
        raise NoLowering(UNSUPPORTED)
    apply, (size,) = trace.apply, edges.dims
    rises = _rises(trace.convert(edges.read(), F64))
    backwards = trace.add(Slice((size - 1,), (size,), (-1,)), table) if size != 0 else table
    places = trace.add(
        SearchSorted("left" if right else "right"), apply("where", rises, table, backwards), values
    )
    places = apply("where", rises, places, apply("subtract", size_as_value(size), places))
    return new_array(bounded(places, 0, size), is_scalar=True)


def _rises(edges: Value) -> Value:
    """The direction of the first step between two edges, which no later step may go against."""
    trace = active()
    apply, before = trace.apply, previous(edges)
    is_step = apply(
        "bitwise_and",
        apply("not_equal", before, edges),
        apply("greater", trace.shared(Iota(edges.shape[0])), 0),
    )
    up, down = apply("less", before, edges), apply("greater", before, edges)
    first_is_up = any_of(taken(up, trace.add(Nonzero(1), is_step), 0))
    rises = apply("bitwise_or", first_is_up, apply("invert", any_of(is_step)))
    is_monotonic = apply("invert", any_of(apply("where", rises, down, up)))
    trace.require(is_monotonic, ValueError, "bins must be monotonically increasing or decreasing")
    return rises


@implements(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> TracedArray:
    trace, arrays = active(), (as_array(element), flatten(test_elements))
    values, table = in_common_type(*arrays)
    if all(x.element.is_integer for x in arrays) and not values.dtype.is_integer:
        raise NoLowering("no dtype holds the integers of both arrays")
    (size,) = table.shape
    if isinstance(size, int) and size <= _FEW:
        dims = (*values.shape, size)
        pairs = trace.broadcast(trace.reshape(values, (*values.shape, 1)), dims), trace.broadcast(table, dims)
        found = any_of(trace.apply("equal", *pairs))
    else:
        table = trace.add(Sort(), table)
        places = trace.add(SearchSorted("left"), table, values)
        is_inside = trace.apply("less", places, size_as_value(size))
        found = trace.apply("bitwise_and", is_inside, trace.apply("equal", taken(table, places, 0), values))
    return new_array(trace.apply("invert", found) if invert else found)


@implements(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    trace, x = active(), comparable(ar)
    place = 0 if axis is None else as_axis(axis, x.ndim)
    if x.ndim > 1 and axis is not None and np.lib.NumpyVersion(np.__version__) < "2.0.1":
        raise NoLowering("the shape of NumPy's inverse is not settled")
    if axis is None or x.ndim == 1:
        row = flatten(x).read()
        order = trace.shared(Argsort(), row)
        ordered = taken(row, order, 0) if return_index or return_inverse else trace.add(Sort(), row)
        # To NumPy bfloat16 is no float, so its NaNs are always distinct.
        firsts = selected_by(_starts_of_runs(ordered, bool(equal_nan) and x.dtype.kind == "f"))
        results = [taken(ordered, firsts.positions, 0)]
    else:
        order, ordered = _sorted_rows(moveaxis(x, place, 0))
        firsts = selected_by(_starts_of_runs(ordered, False))
        results = [taken(x.read(), taken(order, firsts.positions, 0), place)]
    is_first = firsts.mask
    if return_index:
        results.append(taken(order, firsts.positions, 0))
    if return_inverse:
        ranks = trace.apply("subtract", trace.add(Scan("sum", 0), trace.convert(is_first, I64)), 1)
        inverse = trace.add(Scatter("set"), trace.broadcast(trace.literal(0, I64), order.shape), ranks, order)
        results.append(
            bounded(trace.reshape(inverse, x.dims) if axis is None else inverse, 0, firsts.count - 1)
        )
    if return_counts:
        ends = trace.add(Nonzero(firsts.count + 1), is_first)  # the last is the row's length
        pair = (trace.add(Slice((start,), (firsts.count,), (1,)), ends) for start in (1, 0))
        results.append(trace.apply("subtract", *pair))
    values = new_array(results[0], (place, *(a for a in range(x.ndim) if a != place)))
    return (values, *map(new_array, results[1:])) if len(results) > 1 else values


def _sorted_rows(x: TracedArray) -> tuple[Value, Value]:
    """The order of the subarrays, and those flattened and in that order."""
    trace = active()
    width = trace.sizes.pin(product(x.dims[1:]))
    if not 0 < width <= _FEW:  # each column takes a sort of its own
        raise NoLowering(f"it has no lowering for rows of {width} elements")
    rows = new_array(trace.reshape(x.read(), (x.dims[0], width)))
    order = lexsort(rows.T[::-1]).read()
    return order, taken(rows.read(), order, 0)


def _starts_of_runs(ordered: Value, equal_nan: bool) -> Value:
    trace = active()
    before = previous(ordered)
    differs = trace.apply("not_equal", before, ordered)
    if len(ordered.shape) > 1:
        differs = any_of(differs)
    if equal_nan:  # only NaN follows a NaN
        differs = trace.apply("bitwise_and", differs, trace.apply("equal", before, before))
    return trace.apply("bitwise_or", differs, trace.apply("equal", trace.shared(Iota(ordered.shape[0])), 0))


def _define_unique(function: Any, *wanted: bool) -> None:
    @implements(function)
    def lowering(x: Any, /) -> Any:
        results = unique(x, *wanted, equal_nan=False)
        return type(function([0]))(*results) if any(wanted) else results


_define_unique(np.unique_values)
_define_unique(np.unique_counts, False, False, True)
_define_unique(np.unique_inverse, False, True)
_define_unique(np.unique_all, True, True, True)
