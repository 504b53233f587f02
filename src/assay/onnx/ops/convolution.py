"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from assay.ir.size import Shape
from assay.lowering.biased import transposed_with_bias, with_bias
from assay.nn.calls import new_call
from assay.nn.convolving import conv_operands, taps_first
from assay.nn.options import integer, per_axis, require_elements, span
from assay.onnx.ops.common import Lowering
from assay.onnx.ops.table import lowers
from assay.onnx.ops.windows import channels_first, pad_pairs, require_image, windows_of
from assay.ops import Conv


def conv_geometry(
    image: Shape,
    filters: Shape,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **placement: Any,
) -> Conv:
    """The op for a node's attributes. The shapes are [N, *space, C] and [O, C / group, *taps]."""
    outputs, channels, *taps = map(new_call().fixed, filters)
    _require_kernel(kernel_shape, taps)
    if image[-1] != channels * integer(group, "group", 1) or outputs % group:
        raise ValueError(f"weights of the shape {filters} in {group} groups don't fit {image[-1]} channels")
    axes = windows_of(image[1:-1], taps, **placement)
    shape, strides, dilations, before = zip(
        *((a.count, a.stride, a.dilation, a.before) for a in axes), strict=True
    )
    return Conv(shape, strides, dilations, before, group)


@lowers("Conv")
def conv(node: Lowering, x: Any, w: Any, bias: Any = None, **attributes: Any) -> Any:
    require_image(x)
    b = new_call()
    image, filters, dtype = conv_operands(b, x, w)
    op = conv_geometry(image.shape, filters.shape, **attributes)
    return channels_first(with_bias(b, b.add(op, image, taps_first(b, filters)), bias, dtype))


@lowers("ConvTranspose")
def conv_transpose(
    node: Lowering,
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    require_image(x)
    b, rank = new_call(), x.ndim - 2
    image, filters, dtype = conv_operands(b, x, w)
    channels, _, *taps = map(b.fixed, filters.shape)
    _require_kernel(kernel_shape, taps)
    if image.shape[-1] != channels or channels % integer(group, "group", 1):
        raise ValueError(
            f"weights of the shape {filters.shape} in {group} groups don't fit {image.shape[-1]} channels"
        )
    strides, dilations = per_axis(strides or 1, "strides", rank), per_axis(dilations or 1, "dilations", rank)
    more, pairs = per_axis(output_padding or 0, "output_padding", rank, 0), pad_pairs(auto_pad, pads, rank)
    if output_shape:  # some exporters give the batch and the channels too
        output_shape = per_axis(
            output_shape[2:] if len(output_shape) == x.ndim else output_shape, "output_shape", rank
        )
    shape, starts = [], []
    for axis, (length, step) in enumerate(zip(image.shape[1:-1], strides, strict=True)):
        require_elements(b, length, axis)
        overlap = span(taps[axis], dilations[axis]) + more[axis] - step
        if output_shape:
            cut = max(b.fixed(length) * step + overlap - output_shape[axis], 0)
            shape.append(output_shape[axis])
        else:
            cut = max(overlap, 0) if pairs is None else sum(per_axis(pairs[axis], "pads", 2, 0))
            shape.append(length * step + overlap - cut)
        is_given = pairs is not None and not output_shape
        starts.append(pairs[axis][0] if pairs and is_given else (cut + (auto_pad != "SAME_UPPER")) // 2)
        b.require_size(shape[-1], 1, f"the padding cuts away all of axis {axis + 2}")
    op = Conv(tuple(shape), strides, dilations, tuple(starts), group)
    return channels_first(transposed_with_bias(b, op, image, filters, bias, dtype))


def _require_kernel(kernel_shape: Sequence[int] | None, taps: list[int]) -> None:
    if kernel_shape and list(kernel_shape) != taps:
        raise ValueError(f"kernel_shape is {list(kernel_shape)}, but the weights have a window of {taps}")
