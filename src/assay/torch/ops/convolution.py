"""Convolutions and their gradients."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from assay.ir.graph import Value
from assay.lowering.biased import transposed_with_bias, with_bias
from assay.nn.calls import Call, new_call
from assay.nn.convolving import conv_operands, taps_first
from assay.nn.options import per_axis, span
from assay.ops import Conv
from assay.ops.convolution import conv_transposed
from assay.torch.ops.common import Lowering, aten, widened
from assay.torch.ops.images import all_but_channels, channels_first, each_axis
from assay.torch.ops.table import lowers
from assay.tracing.arrays.arguments import as_dim
from assay.tracing.arrays.traced_array import new_array


def _geometry(
    b: Call,
    image: Value,
    filters: Value,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: Any,
) -> Conv:
    """Its shape is that of the result, also if it is transposed."""
    taps, rank, shape = filters.shape[2:], image.type.rank - 2, []
    strides = per_axis(each_axis(stride, rank), "stride", rank)
    dilations = per_axis(each_axis(dilation, rank), "dilation", rank)
    before = per_axis(each_axis(padding, rank), "padding", rank, 0)
    for axis, (length, step) in enumerate(zip(image.shape[1:-1], strides, strict=True)):
        reach = span(b.fixed(taps[axis]), dilations[axis]) - 2 * before[axis]
        if transposed:
            shape.append((length - 1) * step + reach + as_dim(each_axis(output_padding, rank)[axis]))
        else:
            shape.append((length - reach) // step + 1)
        b.require_size(shape[-1], 1, "the result would be empty")
    return Conv(tuple(shape), strides, dilations, before, b.fixed(as_dim(groups)))


@lowers(aten.convolution.default)
def convolution(
    node: Lowering,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: Any,
) -> Any:
    if x.dtype != weight.dtype or (bias is not None and bias.dtype != x.dtype):
        raise TypeError("the input, the weight and the bias must have one dtype")
    b = new_call()
    image, filters, dtype = conv_operands(b, x, weight)
    op = _geometry(b, image, filters, stride, padding, dilation, transposed, output_padding, groups)
    if transposed:
        return channels_first(transposed_with_bias(b, op, image, filters, bias, dtype), x)
    return channels_first(with_bias(b, b.add(op, image, taps_first(b, filters)), bias, dtype), x)


@lowers(aten.convolution_backward.default)
def _convolution_backward(
    node: Lowering,
    g: Any,
    x: Any,
    weight: Any,
    bias_sizes: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: Any,
    wanted: list[bool],
) -> Any:
    b = new_call()
    image, filters, _ = conv_operands(b, x, weight)
    flow = conv_operands(b, g, weight)[0]
    forward = _geometry(b, image, filters, stride, padding, dilation, transposed, output_padding, groups)
    backward, filters = replace(forward, shape=image.shape[1:-1]), taps_first(b, filters)
    flow = b.reshape(flow, (image.shape[0], *forward.shape, flow.shape[-1]))
    of_x = of_weight = None
    if wanted[0]:
        pulled = b.add(backward, flow, filters) if transposed else conv_transposed(b, backward, flow, filters)
        of_x = channels_first(pulled, x)
    if wanted[1]:  # the two images of a transposed convolution change places
        source, result = (flow, image) if transposed else (image, flow)
        pulled = forward.weight_gradient(b, source, result, filters.shape)
        of_weight = new_array(b.transpose(pulled, (x.ndim - 1, x.ndim - 2, *range(x.ndim - 2))))
    return of_x, of_weight, widened(g).sum(axis=all_but_channels(g)) if wanted[2] else None
