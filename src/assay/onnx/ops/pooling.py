"""Pools, and the op that undoes one."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from assay.ir.graph import Value
from assay.nn.calls import Call, new_call
from assay.nn.options import per_axis
from assay.nn.pooling import Axes, divisors, maxima_and_taps, require_poolable, window_maxima, window_sums
from assay.onnx.ops.common import Lowering, np, widened
from assay.onnx.ops.table import lowers
from assay.onnx.ops.windows import channels_first, pad_pairs, require_image, windows_of
from assay.ops import Scatter
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.arrays.traced_scalar import from_dim


def _placed(x: Any, kernel_shape: Any, placement: dict[str, Any]) -> tuple[Call, Value, Axes]:
    require_image(x)
    b = new_call()
    image = b.move_axis(x.read(), 1, -1)
    axes = windows_of(image.shape[1:-1], per_axis(kernel_shape, "kernel_shape", x.ndim - 2), **placement)
    require_poolable(b, axes)
    return b, image, axes


@lowers("MaxPool")
def max_pool(node: Lowering, x: Any, *, kernel_shape: Any, storage_order: int = 0, **placement: Any) -> Any:
    b, image, axes = _placed(x, kernel_shape, placement)
    if not node.wants(1):
        return channels_first(window_maxima(b, image, axes))
    maxima, taps = map(channels_first, maxima_and_taps(b, image, axes))
    batch, channels, *space = x.shape
    indices = np.arange(batch * channels).reshape(batch, channels, *[1] * len(space)) * math.prod(space)
    for place, axis in enumerate(axes):
        tap = taps.astype(np.int64) // math.prod(later.taps for later in axes[place + 1 :]) % axis.taps
        starts = np.arange(maxima.shape[2 + place]) * axis.stride - from_dim(active(), axis.before)
        position = starts.reshape(-1, *[1] * len(space[place + 1 :])) + tap * axis.dilation
        indices = indices + position * math.prod(space[:place] if storage_order else space[place + 1 :])
    return maxima, indices


@lowers("AveragePool")
def average_pool(
    node: Lowering, x: Any, *, kernel_shape: Any, count_include_pad: int = 0, **placement: Any
) -> Any:
    b, image, axes = _placed(widened(x), kernel_shape, placement)
    (sums,) = window_sums(b, image, axes)
    # What `ceil_mode` adds beyond the padding counts only in a dilated window. PyTorch defines the plain
    # case, and ONNX's reference the other, in which ONNX Runtime departs from it.
    counted = [
        replace(axis, may_overhang=False) if count_include_pad and axis.dilation > 1 else axis
        for axis in axes
    ]
    means = b.apply("divide", sums, divisors(b, sums, counted, bool(count_include_pad)))
    return channels_first(means).astype(x.dtype)


@lowers("LpPool")
def lp_pool(node: Lowering, x: Any, *, kernel_shape: Any, p: float = 2, **placement: Any) -> Any:
    b, image, axes = _placed(_power(widened(x), p), kernel_shape, placement)
    return _root(channels_first(window_sums(b, image, axes)[0]), p).astype(x.dtype)


def _power(x: Any, p: float) -> Any:
    if p <= 0:
        raise ValueError(f"p must be positive, not {p}")
    return x * x if p == 2 else abs(x) if p == 1 else abs(x) ** p


def _root(x: Any, p: float) -> Any:
    return np.sqrt(x) if p == 2 else x if p == 1 else x ** (1 / p)


def _space(x: Any) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@lowers("GlobalAveragePool")
def global_average_pool(node: Lowering, x: Any) -> Any:
    return widened(x).mean(axis=_space(x), keepdims=True).astype(x.dtype)


@lowers("GlobalMaxPool")
def global_max_pool(node: Lowering, x: Any) -> Any:
    return x.max(axis=_space(x), keepdims=True)


@lowers("GlobalLpPool")
def global_lp_pool(node: Lowering, x: Any, *, p: float = 2) -> Any:
    return _root(_power(widened(x), p).sum(axis=_space(x), keepdims=True), p).astype(x.dtype)


@lowers("MaxUnpool")
def max_unpool(
    node: Lowering,
    x: Any,
    indices: Any,
    output_shape: Any = None,
    *,
    kernel_shape: Any,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    rank, trace = x.ndim - 2, active()
    if output_shape is None:
        taps, steps = per_axis(kernel_shape, "kernel_shape", rank), per_axis(strides or 1, "strides", rank)
        axes = zip(x.shape[2:], taps, steps, pad_pairs("NOTSET", pads, rank) or (), strict=True)
        shape = [*x.shape[:2], *((length - 1) * step + tap - sum(pair) for length, tap, step, pair in axes)]
    else:
        shape = node.ints(output_shape)
    if len(shape) != x.ndim or indices.shape != x.shape:
        raise ValueError("the indices must have the input's shape, and output_shape must have its rank")
    flat = np.zeros(shape, x.dtype).reshape(-1)
    is_inside = ((indices >= 0) & (indices < flat.size)).all()
    trace.require(is_inside.read(), IndexError, "MaxUnpool: an index lies outside the output")
    updates, places = x.reshape(-1).read(), indices.reshape(x.size).read()
    return new_array(trace.add(Scatter("set"), flat.read(), updates, places)).reshape(shape)
