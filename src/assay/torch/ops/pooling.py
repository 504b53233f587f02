"""Pools and their gradients. PyTorch spells those of one spatial axis with two."""

from __future__ import annotations

import math
from typing import Any

from torch._prims_common import suggest_memory_format

from assay.ir.dtypes import I32, I64, DType
from assay.ir.graph import TensorType, Value
from assay.ir.size import Dim, product
from assay.lowering.pool_places import flat_places, gathered_at, maxima_places, place_of_maxima
from assay.lowering.sampling import arange_along, picked
from assay.nn.calls import Call, new_call
from assay.nn.options import per_axis, place_windows
from assay.nn.pooling import Axes, divisors, gathered, over_taps, read_windows, window_maxima, window_sums
from assay.torch.ops.common import Lowering, aten, np, widened
from assay.torch.ops.images import channels_first, channels_last, each_axis
from assay.torch.ops.table import decomposes, lowers
from assay.tracing.arrays.arguments import as_dim
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.arrays.traced_scalar import from_dim

# If more windows than this may hold an element, scattering a gradient is less work than looking at them all.
_MOST_WINDOWS_SEARCHED = 9


def _rank(node: Lowering) -> int:
    return 3 if "3d" in node.op.name() else 2


def _placed(
    node: Lowering, x: Any, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[Call, Value, Axes]:
    b, rank = new_call(), _rank(node)
    image, taps = channels_last(x, rank), per_axis(each_axis(window, rank), "kernel_size", rank)
    stride, padding, dilation = (each_axis(option, rank) for option in (stride or taps, padding, dilation))
    axes = place_windows(b, image.shape[1:-1], taps, stride, padding, dilation, ceil_mode)
    if any(b.example(axis.before) > axis.taps // 2 for axis in axes):
        raise ValueError("the padding must be at most half of the window")
    return b, image, axes


def _place_type(image: Value) -> DType:
    return I32 if active().sizes.at_least(2**31 - 2, product(image.shape[1:-1])) else I64


def _like_windows(b: Call, x: Any, image: Value, axes: Axes) -> Value:
    """With the spelling of the sizes that the windows have."""
    shape = image.shape[0], *(axis.count for axis in axes), image.shape[-1]
    value = channels_last(x, len(axes))
    if not active().sizes.same_shape(value.shape, shape):
        raise ValueError("the gradient does not have the shape of the result")
    return b.reshape(value, shape)


@lowers(aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default)
def _max_pool(
    node: Lowering,
    x: Any,
    window: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    b, image, axes = _placed(node, x, window, stride, padding, dilation, ceil_mode)
    maxima = window_maxima(b, image, axes)
    if not node.wants(1):
        return channels_first(maxima, x), None
    places = maxima_places(b, image, maxima, axes, _place_type(image))
    return channels_first(maxima, x), channels_first(places, x)


@lowers(aten.max_pool2d_with_indices_backward.default, aten.max_pool3d_with_indices_backward.default)
def _max_pool_backward(
    node: Lowering,
    g: Any,
    x: Any,
    window: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    places: Any,
) -> Any:
    b, image, axes = _placed(node, x, window, stride, padding, dilation, ceil_mode)
    searched = math.prod(min(-(-axis.span // axis.stride), axis.taps) for axis in axes)
    if searched > _MOST_WINDOWS_SEARCHED or _comes_in_planes(node, len(axes)):
        return _scattered(node, g, x, places)
    flow, chosen = (_like_windows(b, item, image, axes) for item in (widened(g), places))
    return channels_first(gathered_at(b, flow, chosen, axes, _place_type(image)), x)


def _comes_in_planes(node: Lowering, rank: int) -> bool:
    """Whether the last argument is an input whose channels lie apart, which makes a search slow."""
    places = node.scope.trace.arrays.get(node.fx.args[-1])  # type: ignore[arg-type]
    return places is not None and places.element_strides()[-rank - 1] != 1


@lowers(
    aten.adaptive_max_pool2d_backward.default,
    aten.adaptive_max_pool3d_backward.default,
)
def _scattered(node: Lowering, g: Any, x: Any, places: Any) -> Any:
    b, rank = new_call(), _rank(node)
    planes, area = product(x.dims[:-rank]), product(x.dims[-rank:])
    rows = planes, product(g.dims[-rank:])
    terms = b.reshape(widened(g).read(), rows)
    zeros = b.full(0, TensorType(terms.dtype, (planes, area)))
    sums = b.scatter("sum", zeros, terms, b.positions(rows, 0), b.reshape(places.read(), rows))
    return new_array(b.reshape(sums, x.dims))


@decomposes(aten.max_unpool2d.default, aten.max_unpool3d.default)
def _unpool(x: Any, places: Any, size: Any, *geometry: Any) -> Any:
    """PyTorch's decomposition lets a wrong index into the next plane, and drops the channels-last layout."""
    values, positions = (item.flatten(-len(size)) for item in (x, places))
    y = x.new_zeros(*values.shape[:-1], math.prod(size)).scatter(-1, positions, values).unflatten(-1, size)
    return y.contiguous(memory_format=suggest_memory_format(x)) if len(size) == 2 else y


def _divided(b: Call, sums: Value, axes: Axes, with_padding: bool, divisor: Any) -> Value:
    if divisor == 0:
        raise ValueError("the divisor must not be 0")
    counts = divisors(b, sums, axes, with_padding) if divisor is None else b.number_like(divisor, sums.dtype)
    if sums.dtype.is_float:
        return b.apply("divide", sums, counts)
    return b.apply("floor_divide", b.apply("subtract", sums, b.apply("fmod", sums, counts)), counts)


@lowers(aten.avg_pool2d.default, aten.avg_pool3d.default)
def _avg_pool(
    node: Lowering,
    x: Any,
    window: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Any:
    b, image, axes = _placed(node, widened(x), window, stride, padding, 1, ceil_mode)
    (sums,) = window_sums(b, image, axes)
    return channels_first(_divided(b, sums, axes, count_include_pad, divisor_override), x)


@lowers(aten.avg_pool2d_backward.default, aten.avg_pool3d_backward.default)
def _avg_pool_backward(
    node: Lowering,
    g: Any,
    x: Any,
    window: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Any,
) -> Any:
    b, image, axes = _placed(node, x, window, stride, padding, 1, ceil_mode)
    shares = _divided(b, _like_windows(b, widened(g), image, axes), axes, count_include_pad, divisor_override)
    return channels_first(gathered(b, axes, shares), x)


def _adaptive_windows(length: Dim, count: Dim) -> tuple[Any, Any]:
    """A row of positions for each window, and its last. The rows are as long as the longest window."""
    trace = active()
    if not (trace.sizes.at_least(length, 1) and trace.sizes.at_least(count, 1)):
        raise ValueError("a spatial axis is empty")
    if isinstance(length, int) and isinstance(count, int):
        longest: Dim = (length + 2 * count - math.gcd(length, count) - 1) // count
    else:
        longest = (length + count - 1) // count + 1
    total, parts, taps = (from_dim(trace, size) for size in (length, count, longest))
    window, tap = np.arange(parts)[:, None], np.arange(taps)
    return window * total // parts + tap, ((window + 1) * total - 1) // parts


def _adaptive_sums(x: Any, axis: int, count: Dim) -> Any:
    """`axis` is negative."""
    length, after = x.dims[axis], (1,) * (-1 - axis)
    if isinstance(length, int) and isinstance(count, int) and length and count and length % count == 0:
        return x.reshape(*x.shape[:axis], count, length // count, *x.shape[axis:][1:]).sum(axis=axis)
    places, last = _adaptive_windows(length, count)
    is_inside = (places <= last).reshape(*places.shape, *after)
    return np.where(is_inside, np.take(x, places, axis=axis, mode="clip"), 0).sum(axis=axis)


def _adaptive_sizes(like: Any, lengths: Any, counts: Any) -> Any:
    sizes = 1
    for axis, (length, count) in enumerate(zip(lengths, counts, strict=True), -len(counts)):
        places, last = _adaptive_windows(length, count)
        sizes = sizes * (last[:, 0] - places[:, 0] + 1).astype(like.dtype).reshape(-1, *[1] * (-1 - axis))
    return sizes


@lowers(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def _adaptive_avg_pool(node: Lowering, x: Any, size: Any) -> Any:
    if not x.element.is_float:
        raise TypeError("it takes floats")
    rank, sums = _rank(node), widened(x)
    counts = [as_dim(count) for count in each_axis(size, rank)]
    for axis, count in enumerate(counts, -rank):
        sums = _adaptive_sums(sums, axis, count)
    return sums / _adaptive_sizes(sums, x.dims[-rank:], counts)


@lowers(aten._adaptive_avg_pool2d_backward.default, aten._adaptive_avg_pool3d_backward.default)
def _adaptive_avg_pool_backward(node: Lowering, g: Any, x: Any) -> Any:
    """The windows that hold an element are those of the pool from the result's size to the input's."""
    rank, g = _rank(node), widened(g)
    sums = g / _adaptive_sizes(g, x.dims[-rank:], g.dims[-rank:])
    for axis in range(-1, -rank - 1, -1):
        sums = _adaptive_sums(sums, axis, x.dims[axis])
    return sums


@lowers(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_max_pool(node: Lowering, x: Any, size: Any) -> Any:
    b, rank = new_call(), _rank(node)
    image, counts = channels_last(x, rank), map(as_dim, each_axis(size, rank))
    space = image.shape[1:-1]
    tables = [np.minimum(*_adaptive_windows(*pair)).read() for pair in zip(space, counts, strict=True)]
    windows = read_windows(b, image, tables)
    maxima = over_taps(b, "max", windows)
    places = flat_places(b, tables, space, windows.shape, _place_type(image))
    return channels_first(maxima, x), channels_first(place_of_maxima(b, windows, maxima, places), x)


@lowers(aten.fractional_max_pool2d.default, aten.fractional_max_pool3d.default)
def _fractional_max_pool(node: Lowering, x: Any, window: Any, size: Any, samples: Any) -> Any:
    """Each plane has its own windows, which its random samples shift."""
    b, rank = new_call(), _rank(node)
    space, count = x.shape[-rank:], math.prod(x.shape[:-rank])
    if x.element.is_half or samples.dtype != x.dtype or samples.size != count * rank:
        raise NoLowering("it has no lowering for 16-bit floats, or for spare samples")
    shifts = samples.reshape(count, rank)[:, :: -1 if rank == 2 else 1]  # PyTorch's two ops differ
    places = 0
    for axis, (length, taps, parts) in enumerate(zip(space, window, size, strict=True)):
        if parts + taps - 1 > length:
            raise ValueError("the windows don't fit the input")
        index, shift = arange_along(parts, 2 * rank, axis), shifts[:, axis].reshape(count, *[1] * (2 * rank))
        step = np.asarray(length - taps).astype(x.dtype) / np.maximum(parts - 1, 1).astype(x.dtype)
        starts = ((index.astype(x.dtype) + shift) * step).astype(np.int64) - (shift * step).astype(np.int64)
        starts = np.where(index == parts - 1, length - taps, starts)
        places = places * length + starts + arange_along(taps, rank, axis)
    planes = x.reshape(count, math.prod(space), 1)
    windows = picked(planes, [arange_along(count, 2 * rank + 1), places]).read()
    maxima = over_taps(b, "max", windows)
    chosen = place_of_maxima(b, windows, maxima, np.expand_dims(places, -1).read())
    return [new_array(value).reshape(*x.shape[:-rank], *size) for value in (maxima, chosen)]


@lowers(aten.fractional_max_pool2d_backward.default, aten.fractional_max_pool3d_backward.default)
def _fractional_max_pool_backward(node: Lowering, g: Any, x: Any, window: Any, size: Any, places: Any) -> Any:
    return _scattered(node, g, x, places)
