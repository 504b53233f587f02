"""Sums by bin: `np.bincount` and what `assay.bincount` shares with it."""

from __future__ import annotations

from typing import Any

import numpy as np

from assay.ir.dtypes import F64, I64
from assay.ir.graph import Value
from assay.ir.size import Dim, product
from assay.ops import Concatenate, Cond, Convert, Elementwise, Iota, Scatter, SizeValue, Slice, View
from assay.tracing.arrays.arguments import as_size
from assay.tracing.arrays.axes import batch_indices
from assay.tracing.arrays.found_sizes import found_size, is_found, require, require_equal, size_as_value
from assay.tracing.arrays.keys import index_array
from assay.tracing.arrays.operands import as_array, require_cast
from assay.tracing.arrays.positions import extreme, signed
from assay.tracing.arrays.regions import Region, captured_by
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.value_ranges import bounds, lies_within

_FEW_BINS = 4096  # so many are filled in case they are needed, which saves a pass over the indices
_RECOMPUTED_DEPTH = 16


def binned(bins: Value, weights: Value, length: Dim, kind: str = "sum") -> Value:
    """For each row, the weights combined by bin. A bin outside `range(length)` is skipped."""
    trace = active()
    zeros = trace.broadcast(trace.literal(0, weights.dtype), (*bins.shape[:-1], length))
    updates, places = trace.broadcast(weights, bins.shape), trace.convert(bins, I64)
    return trace.add(Scatter(kind), zeros, updates, *batch_indices(places), places)


def counted(
    bins: Value, weights: Value, least: Dim, most: Dim | None, negative: str, kind: str = "sum"
) -> Value:
    """Like `binned`, with as many bins as the data needs, within limits. A negative bin raises.

    The scatter comes before the search for the least and greatest bin, so that one pass does both.
    """
    trace, sizes = active(), active().sizes
    if most is not None and sizes.holds(least, most):
        least = most
    is_ordered = most is None or sizes.holds(most, least)  # unless a limit comes from data
    if is_ordered and (least == most or bins.type.count == 0 or lies_within(bins, None, least - 1)):
        table = binned(bins, weights, least, kind)
        _require_no_negative(bins, negative)
        return table
    room = min((x for x in (bounds(bins)[1] + 1, most) if isinstance(x, int)), default=_FEW_BINS + 1)
    if isinstance(least, int) and least < room <= _FEW_BINS and is_ordered:
        table = binned(bins, weights, room, kind)
        extra = trace.apply("subtract", _length(bins, least, most, negative), least)
        dims = (*bins.shape[:-1], least + found_size(extra, room - least))
        return trace.add(Slice((0,) * len(dims), dims, (1,) * len(dims)), table)
    if least == 0 or not is_ordered:
        return binned(bins, weights, found_size(_length(bins, least, most, negative), _FEW_BINS), kind)
    table = binned(bins, weights, least, kind)
    extra = trace.apply("subtract", _length(bins, least, most, negative), size_as_value(least))
    return trace.add(Concatenate(len(bins.shape) - 1), table, _rare_bins(bins, weights, least, extra, kind))


def _require_no_negative(bins: Value, message: str) -> None:
    if not lies_within(bins, 0, None):
        lowest = extreme("min", bins)
        require(active().apply("greater_equal", lowest, 0), (ValueError, message + ", and it has {}", lowest))


def _length(bins: Value, least: Dim, most: Dim | None, negative: str) -> Value:
    trace = active()
    apply, highest = trace.apply, extreme("max", bins)
    _require_no_negative(bins, negative)
    if bins.dtype.kind == "u" and not isinstance(bins.type.count, int):  # the greatest of none is 0
        highest = apply("where", apply("equal", size_as_value(bins.type.count), 0), -1, highest)
    highest = apply("maximum", highest, trace.size_value(least - 1))
    if most is not None:
        highest = apply("minimum", highest, trace.size_value(most - 1))
    if bins.dtype.size == 8 or len(bins.shape) > 1:  # else the size in bytes could wrap round
        limit = apply("floor_divide", 2**59, apply("maximum", trace.size_value(product(bins.shape[:-1])), 1))
        require(
            apply("less", highest, limit), (ValueError, "array is too big; it would need the bin {}", highest)
        )
    return apply("add", highest, 1)


def _rare_bins(bins: Value, weights: Value, start: Dim, count: Value, kind: str) -> Value:
    """The `count` bins from `start` on. There are seldom any, and then nothing is read."""
    trace, length = active(), found_size(count, 1)
    with Region("bincount") as some:
        copies: dict[Value, Value] = {}
        wide = trace.convert(_recomputed(bins, copies), I64)
        shifted = trace.apply("subtract", wide, trace.size_value(start))
        some.output(binned(shifted, _recomputed(weights, copies), length, kind))
    with Region("bincount") as none:
        none.output(trace.broadcast(trace.literal(0, weights.dtype), (*bins.shape[:-1], length)))
    inputs = captured_by(some, none)
    return trace.add(Cond(some.graph(inputs), none.graph(inputs)), trace.apply("greater", count, 0), *inputs)


def _recomputed(value: Value, copies: dict[Value, Value], depth: int = _RECOMPUTED_DEPTH) -> Value:
    """What a branch reads is stored in every call, so it gets its own copy of the ops that would fuse."""
    node = value.node
    if node is None or not depth or not isinstance(node.op, Elementwise | Convert | View | Iota | SizeValue):
        return value
    if value not in copies:
        copies[value] = active().add(node.op, *(_recomputed(x, copies, depth - 1) for x in node.inputs))
    return copies[value]


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> TracedArray:
    trace, bins = active(), index_array(x)
    given = None if weights is None else as_array(weights)
    if any(array is not None and array.ndim != 1 for array in (bins, given)):
        raise ValueError("bincount takes 1-d arrays; this object is too deep or of too small depth")
    if minlength is None or (bins.element.kind not in "biu" and not isinstance(x, np.ndarray)):
        raise NoLowering(UNSUPPORTED)
    if not bins.element.is_integer:
        require_cast(bins, I64, "safe")
    least = as_size(minlength, "'minlength' must not be negative")
    terms = trace.literal(1, I64)
    # Where there is nothing to count, NumPy gives integers even if there are weights.
    if given is not None and (is_found(*bins.dims) or trace.sizes.at_least(bins.dims[0], 1)):
        require_cast(given, F64, "safe")
        require_equal(
            given.dims[0], bins.dims[0], (ValueError, "The weights and list don't have the same length.")
        )
        terms = trace.convert(trace.reshape(given.read(), bins.dims), F64)
    negative = "'list' argument must have no negative elements"
    return new_array(counted(signed(bins.read()), terms, least, None, negative))
