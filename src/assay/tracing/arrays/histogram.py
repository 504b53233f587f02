"""`np.histogram`. Each step has the dtype that it has in NumPy, so the edges and the counts are the same."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, F32, F64, I64
from assay.ir.graph import Value
from assay.ir.size import Dim
from assay.ops import Reduce, SearchSorted
from assay.tracing.arrays.arguments import as_dim, comparable
from assay.tracing.arrays.counting import binned
from assay.tracing.arrays.examples import NOTHING
from assay.tracing.arrays.found_sizes import require, require_same_shape, size_as_value
from assay.tracing.arrays.indexing import along
from assay.tracing.arrays.operands import as_array, common_type, operand, value_of
from assay.tracing.arrays.progressions import linspace
from assay.tracing.arrays.searching import any_of, in_common_type, previous
from assay.tracing.arrays.shapes import flatten
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import call, implements
from assay.tracing.arrays.taking import taken
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import TracedScalar, compute, from_dim
from assay.tracing.arrays.ufuncs import call_ufunc

_REVERSED = "max must be larger than min in range parameter."


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[TracedArray, TracedArray]:
    trace, given = active(), comparable(a)
    x, terms, dtype = flatten(given), trace.literal(1, I64), I64
    if weights is not None:
        terms = _weights(comparable(weights), given)
        dtype, terms = terms.dtype, trace.convert(terms, F64) if terms.dtype.is_float else terms
    edges, places = _edges_and_places(x, bins, range)
    counts = new_array(trace.convert(binned(places, terms, _bin_count(edges)), dtype))
    if density:
        widths = call(
            np.ndarray.astype,
            call_ufunc(np.subtract, along(edges, 0, 1, None), along(edges, 0, None, -1)),
            float,
        )
        counts = call_ufunc(np.divide, call_ufunc(np.divide, counts, widths), call(np.sum, counts))
    return counts, edges


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> TracedArray:
    return _edges_and_places(flatten(comparable(a)), bins, range)[0]


def _bin_count(edges: TracedArray) -> Dim:
    return along(edges, 0, 1, None).dims[0]


def _weights(weights: TracedArray, x: TracedArray) -> Value:
    if weights.element is BOOL:
        raise NoLowering(UNSUPPORTED)
    require_same_shape(weights.dims, x.dims, (ValueError, "weights should have the same shape as a."))
    return active().reshape(weights.read(), flatten(x).dims)


def _edges_and_places(x: TracedArray, bins: Any, limits: Any) -> tuple[TracedArray, Value]:
    """The edges, and each element's bin, which is out of range for an element that is not counted."""
    if isinstance(bins, str) or x.element is BOOL or x.element.name == "bf16":
        raise NoLowering(UNSUPPORTED)
    if isinstance(bins, list | tuple | range) or (isinstance(bins, np.ndarray) and bins.ndim):
        edges = as_array(bins)
        return edges, _between_edges(x, edges)
    count = as_dim(bins)
    active().require_size(count, 1, ValueError, "`bins` must be positive, when an integer")
    return _equal_bins(x, count, limits)


def _between_edges(x: TracedArray, edges: TracedArray) -> Value:
    trace = active()
    apply = trace.apply
    if edges.ndim != 1:
        raise ValueError("`bins` must be 1d, when an array")
    table, values = in_common_type(edges, x)
    falls = any_of(apply("greater", previous(edges.read()), edges.read()))
    trace.require(apply("invert", falls), ValueError, "`bins` must increase monotonically, when an array")
    places = apply("subtract", trace.add(SearchSorted("right"), table, values), 1)
    last = trace.size_value(edges.dims[0] - 1)  # the last bin includes its right edge
    return apply("where", apply("equal", values, taken(table, last, 0)), apply("subtract", last, 1), places)


def _equal_bins(x: TracedArray, count: Dim, limits: Any) -> tuple[TracedArray, Value]:
    trace = active()
    apply = trace.apply
    first, last = _found_limits(x) if limits is None else _given_limits(x, *limits)
    dtype = common_type([operand(first), operand(last), x])
    dtype = dtype if dtype.is_float else F64
    edges = _even_edges(first, last, count, dtype)
    if limits is None and not trace.sizes.always_at_least(x.dims[0], 1):
        is_empty = apply("equal", size_as_value(x.dims[0]), 0)
        edges = apply("where", is_empty, _even_edges(0, 1, count, dtype), edges)
    pairs = (along(new_array(edges), 0, *ends).read() for ends in ((None, -1), (1, None)))
    problem = ValueError, "Too many bins for data range. Cannot create {} finite-sized bins.", count
    require(apply("invert", any_of(apply("greater_equal", *pairs))), problem)

    values = trace.convert(x.read(), dtype)
    span_type = common_type(map(operand, (first, last)))
    span = call_ufunc(np.subtract, last, first, dtype=(span_type if span_type.is_float else F64).numpy)
    offsets = new_array(apply("subtract", values, value_of(operand(first), dtype)))
    guess = call_ufunc(np.multiply, call_ufunc(np.divide, offsets, span), from_dim(trace, count))
    final = trace.size_value(count - 1)
    places = apply("minimum", trace.convert(guess.read(), I64), final)
    # Rounding may have put the guess one bin out.
    places = apply("subtract", places, trace.convert(apply("less", values, taken(edges, places, 0)), I64))
    is_past = apply("greater_equal", values, taken(edges, apply("add", places, 1), 0))
    places = apply("minimum", apply("add", places, trace.convert(is_past, I64)), final)
    if limits is not None:
        inside = call_ufunc(np.greater_equal, x, first).read(), call_ufunc(np.less_equal, x, last).read()
        places = apply("where", apply("bitwise_and", *inside), places, -1)
    return new_array(edges), places


def _even_edges(first: Any, last: Any, count: Dim, dtype: Any) -> Value:
    return linspace(first, last, from_dim(active(), count + 1), dtype=dtype.numpy).read()


def _found_limits(x: TracedArray) -> tuple[Any, Any]:
    trace = active()
    if x.dims == (0,):
        return 0, 1
    has_some = trace.apply("greater", size_as_value(x.dims[0]), 0)
    ends = (trace.add(Reduce(kind, (0,)), x.read()) for kind in ("min", "max"))
    low, high = (trace.apply("where", has_some, end, 0) for end in ends)
    return _apart(low, high, "autodetected")


def _given_limits(x: TracedArray, first: Any, last: Any) -> tuple[Any, Any]:
    trace, ends = active(), [operand(first), operand(last)]
    arrays = [end for end in ends if type(end) is TracedArray]
    if not arrays and not any(type(end) is TracedScalar and end.value is not None for end in ends):
        if first > last:
            raise ValueError(_REVERSED)
        if not (compute(math.isfinite, first) and compute(math.isfinite, last)):
            raise ValueError(f"supplied range of [{first}, {last}] is not finite")
        return (first - 0.5, last + 0.5) if first == last else (first, last)
    dtype = common_type(ends)
    is_mixed = len({end.element for end in arrays}) != 1 or (
        len(arrays) == 1 and dtype is not arrays[0].element
    )
    if is_mixed or any(end.dims for end in arrays) or (x.element.is_float and not dtype.is_float):
        raise NoLowering("it has no lowering for a range of these types")
    low, high = (value_of(end, dtype) for end in ends)
    trace.require(trace.apply("invert", trace.apply("greater", low, high)), ValueError, _REVERSED)
    return _apart(low, high, "supplied")


def _apart(low: Value, high: Value, origin: str) -> tuple[Any, Any]:
    """Finite limits, of which equal ones are moved apart."""
    trace = active()
    apply, is_point = trace.apply, trace.apply("equal", low, high)
    dtype = low.dtype if low.dtype.is_float else F64
    if dtype not in (F32, F64):
        raise NoLowering("it has no lowering for a range of 16-bit floats")
    low, high = trace.convert(low, dtype), trace.convert(high, dtype)
    is_finite = apply("bitwise_and", apply("isfinite", low), apply("isfinite", high))
    require(is_finite, (ValueError, origin + " range of [{}, {}] is not finite", low, high))
    ends = (
        apply("where", is_point, apply("add", end, half), end) for end, half in ((low, -0.5), (high, 0.5))
    )
    first, last = (new_array(end, is_scalar=True) for end in ends)
    # From constants NumPy makes the edges itself: compiled code could round a product and a sum only once.
    is_known = all(trace.values.dependence(end) == NOTHING for end in (low, high))
    return (first.pin(), last.pin()) if is_known else (first, last)
