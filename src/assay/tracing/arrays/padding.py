"""`np.pad`."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from assay.tracing.arrays.arguments import as_dim, is_sequence
from assay.tracing.arrays.creation import full
from assay.tracing.arrays.indexing import along, setitem
from assay.tracing.arrays.joining import concatenate
from assay.tracing.arrays.layout import named_layout, resolved_order
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import from_dim


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """A (before, after) pair for each axis, from one number, one pair, or a list of them."""

    def items(item: Any) -> list[Any] | None:
        return list(item) if is_sequence(item) else None

    outer = items(given)
    nested = bool(outer) and all(items(row) is not None for row in outer or ())
    rows = [items(row) or [] for row in outer or ()] if nested else [[given] if outer is None else outer]
    fits = len(rows) in (1, rank) and {len(row) for row in rows} in ({1}, {2})
    if not fits or any(items(item) is not None or isinstance(item, dict) for row in rows for item in row):
        raise NoLowering(UNSUPPORTED)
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
