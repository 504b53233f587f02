"""Ops that write at positions that a tensor gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from assay.ir.dtypes import I64
from assay.ir.graph import Value
from assay.ir.size import product
from assay.onnx.ops.common import Lowering, axis_of, np
from assay.onnx.ops.gathering import components, element_indices, integers, require_between
from assay.onnx.ops.moving import dims_of, moves, sizes_of, with_room
from assay.onnx.ops.table import lowers
from assay.onnx.values import Narrow, map_tensors
from assay.ops import Gather, Scatter, Update
from assay.tracing.arrays.axes import positions_along, replaced
from assay.tracing.arrays.found_sizes import require_same_shape
from assay.tracing.arrays.positions import check, wrapped
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array

_KINDS = {"none": "set", "add": "sum", "mul": "prod", "max": "max", "min": "min"}


def _scattered(x: Any, updates: Any, places: Sequence[Value], reduction: str) -> Any:
    if x.dtype != updates.dtype:
        raise ValueError(f"the data is {x.dtype} and the updates are {updates.dtype}")
    if type(x) is Narrow:
        if reduction != "none":
            raise NoLowering("it has no lowering for types narrower than float16")
        return Narrow(_scattered(x.bits, updates.bits, places, reduction), x.dtype)
    trace, dims = active(), (*places[0].shape, *x.dims[len(places) :])
    problem = ValueError, "the updates have the shape {}, and must have {}", updates.dims, dims
    require_same_shape(updates.dims, dims, problem)
    updates = new_array(trace.reshape(updates.read(), dims))
    if reduction == "mean":
        return _mean(x, updates, places)
    if reduction not in _KINDS:
        raise ValueError(f"there is no reduction {reduction!r}")
    return new_array(trace.add(Scatter(_KINDS[reduction]), x.read(), updates.read(), *places))


def _mean(x: Any, updates: Any, places: Sequence[Value]) -> Any:
    """Terms are divided before they are added wherever their sum could overflow."""

    def total(first: Any, rest: Any) -> Any:
        return _scattered(first, rest, places, "add")

    wide = numpy.dtype({"i": "i8", "u": "u8"}.get(x.dtype.kind, "f8"))
    first, rest = x.astype(wide), updates.astype(wide)
    counts = total(np.ones_like(first), np.ones_like(rest))
    shares: Any = new_array(active().add(Gather(), counts.read(), *places))
    if x.element.is_integer:
        mean = total(first // counts, rest // shares) + total(first % counts, rest % shares) // counts
    else:
        mean = total(first, rest) / counts
        if x.dtype == wide:
            # By halves, since rounding alone could take a mean of the largest numbers past them.
            half, most = total(first / (2 * counts), rest / (2 * shares)), numpy.finfo(wide).max / 2
            half = np.where(np.isfinite(half), np.clip(half, -most, most), half)
            mean = np.where(np.isfinite(mean), mean, 2 * half)
    return mean.astype(x.dtype)


@lowers("Scatter", "ScatterElements", narrow=True)
def scatter_elements(
    node: Lowering, x: Any, indices: Any, updates: Any, *, axis: int = 0, reduction: str = "none"
) -> Any:
    dims, index = dims_of(x), integers(indices)
    axis = axis_of(axis, len(dims))
    places = element_indices(dims, index, axis)
    check(index, dims[axis], axis)
    return _scattered(x, updates, places, reduction)


@lowers("ScatterND", narrow=True)
def scatter_nd(node: Lowering, x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    trace, dims, parts = active(), dims_of(x), components(indices)
    if len(parts) > len(dims):
        raise ValueError(f"its indices name {len(parts)} axes, and the data has {len(dims)}")
    if not parts:  # each update is to all of the data
        first = trace.broadcast(trace.literal(0, I64), indices.dims[:-1])
        stacked = _scattered(map_tensors(lambda a: a[None], x), updates, [first], reduction)
        return map_tensors(lambda a: a[0], stacked)
    for axis, index in enumerate(parts):
        check(index, dims[axis], axis)
    places = [trace.reshape(wrapped(i, n), indices.dims[:-1]) for i, n in zip(parts, dims, strict=False)]
    return _scattered(x, updates, places, reduction)


@moves("TensorScatter")
def tensor_scatter(
    node: Lowering, cache: Any, update: Any, starts: Any = None, *, axis: int = -2, mode: str = "linear"
) -> Any:
    trace, axis = active(), axis_of(axis, cache.ndim)
    if not axis or mode not in ("linear", "circular") or update.ndim != cache.ndim:
        raise ValueError(f"it can't take axis {axis}, the mode {mode!r} and {update.ndim} axes")
    room, length = cache.dims[axis], update.dims[axis]
    dims = replaced(cache.dims, axis, length)
    problem = ValueError, "an update of shape {} doesn't suit a cache of shape {}", update.dims, cache.dims
    require_same_shape(update.dims, dims, problem)
    trace.require_size(room, length, ValueError, "the update is longer than the cache")
    if starts is None:
        whole = Update((0,) * cache.ndim, (1,) * cache.ndim)
        return new_array(trace.add(whole, cache.read(), trace.reshape(update.read(), dims)))
    problem = ValueError, "write indices of shape {} don't suit a cache of shape {}", starts.dims, cache.dims
    require_same_shape(starts.dims, dims[:1], problem)
    *places, steps = (positions_along(dims[: axis + 1], other) for other in range(axis + 1))
    if mode == "linear":
        require_between(
            starts, 0, room - length, "a write index is not from 0 to {}, so the update won't fit"
        )
    else:
        starts = starts % cache.shape[axis]
    written = new_array(steps) + starts.reshape(starts.shape + (1,) * axis)
    written = written if mode == "linear" else written % cache.shape[axis]
    return _scattered(cache, update, [*places, trace.reshape(written.read(), steps.shape)], "none")


@lowers("Col2Im")
def col_to_image(
    node: Lowering,
    x: Any,
    image_shape: Any,
    block_shape: Any,
    *,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    trace, image, block = active(), node.ints(image_shape), node.value(block_shape).tolist()
    rank = len(image)
    dilations, pads, strides = dilations or (1,) * rank, pads or (0,) * 2 * rank, strides or (1,) * rank
    fits = x.ndim == 3 and 0 < rank == len(block) == len(dilations) == len(strides) == len(pads) / 2
    if not fits or min(*block, *dilations, *strides) < 1:
        raise ValueError("its shapes and attributes don't suit one another")
    counts = [
        (image[a] + pads[a] + pads[a + rank] - dilations[a] * (block[a] - 1) - 1) // strides[a] + 1
        for a in range(rank)
    ]
    grid, channels = sizes_of([*block, *counts]), x.dims[1] // product(block)
    wanted = x.dims[0], channels * product(block), product(grid[rank:])
    require_same_shape(x.dims, wanted, (ValueError, "its input has the shape {}, not {}", x.dims, wanted))
    dims = with_room((x.dims[0], channels, *sizes_of(image)), x.itemsize)
    places = [positions_along(dims[:2] + grid, axis) for axis in range(2 + 2 * rank)]
    for axis in range(rank):  # a scatter skips what falls in the padding
        tap, window = new_array(places[2 + axis]), new_array(places[2 + rank + axis])
        places[2 + axis] = (window * strides[axis] + tap * dilations[axis] - pads[axis]).read()
    zeros = trace.broadcast(trace.literal(0, x.element), dims)
    terms = trace.reshape(x.read(), dims[:2] + grid)
    return new_array(trace.add(Scatter("sum"), zeros, terms, *places[: 2 + rank]))
