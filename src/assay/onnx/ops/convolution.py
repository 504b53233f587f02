"""Convolutions."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from assay.ir.dtypes import DType
from assay.ir.graph import Value
from assay.ir.size import Shape, ceil_divide
from assay.nn.calls import Call, new_call
from assay.nn.convolving import conv_operands, taps_first
from assay.nn.options import integer, per_axis, require_elements, span
from assay.onnx.ops.common import Lowering
from assay.onnx.ops.table import lowers
from assay.onnx.ops.windows import channels_first, pad_pairs, require_image, windows_of
from assay.ops import Concatenate, Conv, Slice
from assay.ops.convolution import conv_transposed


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
    return channels_first(_biased(b, b.add(op, image, taps_first(b, filters)), bias, dtype))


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
    if group == 1 and set(dilations) == {1} and not any(map(operator.mod, taps, strides)):
        return _by_blocks(b, op, image, filters, bias, dtype)
    return channels_first(_biased(b, conv_transposed(b, op, image, taps_first(b, filters)), bias, dtype))


def _by_blocks(b: Call, op: Conv, image: Value, filters: Value, bias: Any, dtype: DType) -> Any:
    """If the stride divides the window, one convolution makes all its phases, as if they were channels."""
    (channels, outputs, *taps), strides, rank = filters.shape, op.strides, len(op.strides)
    shares = [tap // step for tap, step in zip(taps, strides, strict=True)]
    filters = b.reshape(filters, (channels, outputs, *itertools.chain(*zip(shares, strides, strict=True))))
    filters = b.transpose(filters, (*range(2, 2 * rank + 2, 2), 0, *range(3, 2 * rank + 2, 2), 1))
    filters = functools.reduce(
        b.flip, range(rank), b.reshape(filters, (*shares, channels, math.prod(strides) * outputs))
    )
    skipped, starts = zip(*map(divmod, map(b.fixed, op.before), strides), strict=True)
    counts = tuple(
        ceil_divide(start + size, step) for start, size, step in zip(starts, op.shape, strides, strict=True)
    )
    before = tuple(share - 1 - blocks for share, blocks in zip(shares, skipped, strict=True))
    blocks = b.add(Conv(counts, op.dilations, op.dilations, before), image, filters)
    blocks, batch = _biased(b, blocks, bias, dtype, math.prod(strides)), image.shape[0]
    order = itertools.chain(*((axis, axis + rank) for axis in range(1, rank + 1)))
    y = b.transpose(b.reshape(blocks, (batch, *counts, *strides, outputs)), (0, *order, 2 * rank + 1))
    y = b.reshape(y, (batch, *map(operator.mul, counts, strides), outputs))
    return channels_first(b.add(Slice((0, *starts, 0), (batch, *op.shape, outputs), (1,) * (rank + 2)), y))


def _require_kernel(kernel_shape: Sequence[int] | None, taps: list[int]) -> None:
    if kernel_shape and list(kernel_shape) != taps:
        raise ValueError(f"kernel_shape is {list(kernel_shape)}, but the weights have a window of {taps}")


def _biased(b: Call, sums: Value, bias: Any, dtype: DType, copies: int = 1) -> Value:
    """The channels may come in several `copies`. A 16-bit result is rounded once, after the bias."""
    if bias is not None:
        problem = "the bias has the shape {}, but the output channels have {}"
        row = b.require_shape(b.value(bias, sums.dtype), (sums.shape[-1] // copies,), problem)
        row = b.add(Concatenate(0), *[row] * copies) if copies > 1 else row
        sums = b.apply("add", sums, b.stretch(row, sums.shape, range(sums.type.rank - 1)))
    return b.convert(sums, dtype)
