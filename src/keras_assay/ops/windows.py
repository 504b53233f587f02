"""Convolutions, pools and other ops on the windows of an image."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras.src.backend.common import backend_utils, standardize_data_format

from assay import nn
from assay.errors import error
from assay.lowering.biased import transposed_with_bias
from assay.lowering.patches import folded, unfolded
from assay.nn.calls import named, new_call
from assay.nn.calls import promoted as element_of
from assay.nn.convolving import conv_operands
from assay.nn.options import per_axis, place_windows, span
from assay.ops import Conv
from keras_assay.ops.common import array, floating, np, widened
from keras_assay.ops.table import NN, provides


def _in_planes(layer: Callable[[Any], Any], x: Any, data_format: str | None) -> Any:
    """Runs a layer that has the channels on axis 1."""
    if standardize_data_format(data_format) == "channels_first":
        return layer(x)
    return np.moveaxis(layer(np.moveaxis(x, -1, 1)), 1, -1)


def _filters(kernel: Any) -> Any:
    return kernel.transpose(kernel.ndim - 1, kernel.ndim - 2, *range(kernel.ndim - 2))


def _lowered(padding: Any) -> Any:
    return padding.lower() if isinstance(padding, str) else padding


@provides(NN)
def conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: Any = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Any:
    w = _filters(array(kernel))

    def layer(x: Any) -> Any:
        if x.ndim != w.ndim or x.shape[1] % w.shape[1] != 0:
            raise error(
                ValueError,
                f"conv: a kernel of shape {array(kernel).shape} does not suit inputs of shape "
                f"{array(inputs).shape}, whose channels must be a multiple of the kernel's input channels",
            )
        groups = x.shape[1] // w.shape[1]
        return nn.conv(x, w, stride=strides, padding=_lowered(padding), dilation=dilation_rate, groups=groups)

    return _in_planes(layer, array(inputs, w.dtype), data_format)


@provides(NN)
def depthwise_conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: Any = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Any:
    x, w = array(inputs), array(kernel)
    backend_utils.check_conv_input_channels(x, w, standardize_data_format(data_format))
    w = w.reshape(*w.shape[:-2], 1, w.shape[-2] * w.shape[-1])
    return conv(x, w, strides, padding, data_format, dilation_rate)


@provides(NN)
def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: Any = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Any:
    x = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(x, pointwise_kernel, data_format=data_format)


@provides(NN)
def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Any:
    x, w = array(inputs), array(kernel)
    backend_utils.check_conv_transpose_input_channels(x, w, standardize_data_format(data_format))

    def layer(x: Any) -> Any:
        b, rank = new_call(), x.ndim - 2
        image, filters, dtype = conv_operands(b, x, _filters(w))
        steps, gaps = per_axis(strides, "strides", rank), per_axis(dilation_rate, "dilation_rate", rank)
        # They pad the image once zeros have been put between its elements.
        pairs = backend_utils.compute_conv_transpose_padding_args_for_jax(
            x.shape, w.shape, steps, padding, output_padding, gaps
        )
        cuts = [span(b.fixed(taps), gap) - 1 for taps, gap in zip(filters.shape[2:], gaps, strict=True)]
        shape = [(image.shape[1 + i] - 1) * steps[i] + 1 + sum(pairs[i]) - cuts[i] for i in range(rank)]
        op = Conv(tuple(shape), steps, gaps, tuple(cuts[i] - pairs[i][0] for i in range(rank)))
        return b.image(transposed_with_bias(b, op, image, filters, None, dtype), x)

    with named("conv_transpose"):
        return _in_planes(layer, x, data_format)


@provides(NN)
def max_pool(
    inputs: Any, pool_size: Any, strides: Any = None, padding: str = "valid", data_format: str | None = None
) -> Any:
    options: dict[str, Any] = {"stride": strides, "padding": padding}
    return _in_planes(lambda x: nn.max_pool(x, pool_size, **options), array(inputs), data_format)


@provides(NN)
def average_pool(
    inputs: Any, pool_size: Any, strides: Any = None, padding: str = "valid", data_format: str | None = None
) -> Any:
    options: dict[str, Any] = {"stride": strides, "padding": padding, "count_include_pad": False}
    return _in_planes(lambda x: nn.avg_pool(x, pool_size, **options), floating(inputs), data_format)


def _adaptive(pool: Callable[[Any, Any], Any], x: Any, output_size: Any) -> Any:
    """One axis after another. `pool` gets windows along the last axis, and which of their taps count."""
    for axis, count in enumerate(per_axis(output_size, "output_size", x.ndim - 2), 2):
        length, window = x.shape[axis], np.arange(count)[:, None]
        places = window * length // count + np.arange((length + count - 1) // count + 1)
        last = ((window + 1) * length - 1) // count
        windows = np.take(np.moveaxis(x, axis, -1), np.minimum(places, last), -1, mode="clip")
        x = np.moveaxis(pool(windows, places <= last), -1, axis)
    return x


@provides(NN)
def adaptive_average_pool(inputs: Any, output_size: Any, data_format: str | None = None) -> Any:
    def mean(windows: Any, counts: Any) -> Any:
        return np.where(counts, windows, 0).sum(-1) / counts.sum(-1).astype(windows.dtype)

    x = floating(inputs)
    return array(_in_planes(lambda x: _adaptive(mean, x, output_size), widened(x), data_format), x.dtype)


@provides(NN)
def adaptive_max_pool(inputs: Any, output_size: Any, data_format: str | None = None) -> Any:
    def first_maximum(windows: Any, counts: Any) -> Any:
        is_chosen = np.arange(windows.shape[-1]) == windows.argmax(-1, keepdims=True)
        return np.where(is_chosen, windows, np.zeros((), windows.dtype)).sum(-1, windows.dtype)

    return _in_planes(lambda x: _adaptive(first_maximum, x, output_size), array(inputs), data_format)


@provides(NN)
def unfold(input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Any:
    with named("unfold"):
        b, x = new_call(), array(input)
        image, taps = b.move_axis(b.value(x, element_of(x)), 1, -1), per_axis(kernel_size, "kernel_size", 2)
        axes = place_windows(b, image.shape[1:-1], taps, stride, padding, dilation)
        return b.image(b.move_axis(unfolded(b, image, axes), 1, -1), x[..., 0])


@provides(NN)
def fold(
    x: Any, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    with named("fold"):
        b, x, taps = new_call(), array(x), per_axis(kernel_size, "kernel_size", 2)
        axes = place_windows(b, per_axis(output_size, "output_size", 2), taps, stride, padding, dilation)
        image = folded(b, b.widen(b.value(x, element_of(x))), axes)
        return b.image(b.convert(image, element_of(x)), x[..., None])


@provides(NN)
def depth_to_space(x: Any, block_size: int, data_format: str = "channels_last") -> Any:
    x, k = array(x), block_size
    if data_format == "channels_last":
        n, h, w, c = x.shape
        return x.reshape(n, h, w, k, k, c // k**2).swapaxes(2, 3).reshape(n, h * k, w * k, c // k**2)
    n, c, h, w = x.shape
    return x.reshape(n, c // k**2, k, k, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, c // k**2, h * k, w * k)


@provides(NN)
def space_to_depth(x: Any, block_size: int, data_format: str = "channels_last") -> Any:
    x, k = array(x), block_size
    if data_format == "channels_last":
        n, h, w, c = x.shape
        return x.reshape(n, h // k, k, w // k, k, c).swapaxes(2, 3).reshape(n, h // k, w // k, c * k**2)
    n, c, h, w = x.shape
    blocks = x.reshape(n, c, h // k, k, w // k, k).transpose(0, 1, 3, 5, 2, 4)
    return blocks.reshape(n, c * k**2, h // k, w // k)
