"""Convolutions, with PyTorch's axes."""

from __future__ import annotations

from typing import Any

from assay.ir.dtypes import BOOL, DType
from assay.ir.graph import Array, Value
from assay.nn.calls import Call, named, new_call, promoted, real_array
from assay.nn.options import (
    Padding,
    PerAxis,
    image_array,
    integer,
    paddings,
    per_axis,
    place_windows,
    require_elements,
    span,
)
from assay.ops import Conv
from assay.ops.convolution import conv_transposed
from assay.tracing.arrays import traceable


@traceable
def conv(
    x: Any, w: Any, *, stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1, groups: int = 1
) -> Array:
    """Slides the filters `w[O, C // groups, *window]` over `x[N, C, *space]`, and gives `[N, O, *space']`.

    The filters are not flipped. There may be 1 to 3 spatial axes. `padding` adds zeros: an int, an int or a
    `(before, after)` pair for each axis, "valid" for none, or "same" for `ceil(size / stride)` results.
    """
    with named("conv"):
        b, x, groups = new_call(), image_array(x), integer(groups, "groups", 1)
        image, filters, dtype = conv_operands(b, x, w)
        outputs, channels, *taps = map(b.fixed, filters.shape)
        if image.shape[-1] != channels * groups:
            raise ValueError(
                f"x has {image.shape[-1]} channels on axis 1, but w of shape {filters.shape} with "
                f"groups={groups} takes {channels * groups}; w must be (outputs, channels // groups, *window)"
            )
        if outputs % groups:
            raise ValueError(f"the {outputs} filters of w can't be shared among {groups} groups")
        axes = place_windows(b, image.shape[1:-1], taps, stride, padding, dilation)
        shape, strides, dilations, before = zip(
            *((a.count, a.stride, a.dilation, a.before) for a in axes), strict=True
        )
        op = Conv(shape, strides, dilations, before, groups)
        return b.image(b.convert(b.add(op, image, taps_first(b, filters)), dtype), x)


@traceable
def conv_transpose(
    x: Any,
    w: Any,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """The adjoint of `conv` by `w[C, O // groups, *window]`: from `[N, C, *space]` to `[N, O, *space']`.

    Each element of `x` adds a copy of the filters to the result, `stride` from its neighbour's. `padding` is
    cut from the ends, and `output_padding` lengthens the far end. "same" gives `size * stride` results.
    """
    with named("conv_transpose"):
        b, x, groups = new_call(), image_array(x), integer(groups, "groups", 1)
        image, filters, dtype = conv_operands(b, x, w)
        channels, _, *taps = map(b.fixed, filters.shape)
        if image.shape[-1] != channels:
            raise ValueError(
                f"x has {image.shape[-1]} channels on axis 1, but w of shape {filters.shape} takes "
                f"{channels}; w must be (channels, outputs // groups, *window)"
            )
        if channels % groups:
            raise ValueError(f"the {channels} channels of x can't be shared among {groups} groups")
        strides, dilations = per_axis(stride, "stride", len(taps)), per_axis(dilation, "dilation", len(taps))
        more = per_axis(output_padding, "output_padding", len(taps), 0)
        pairs, shape, starts = paddings(padding, len(taps)), [], []
        if pairs is None and any(more):
            raise ValueError("output_padding can't go with padding='same', which fixes the result's size")
        for axis, (length, step) in enumerate(zip(image.shape[1:-1], strides, strict=True)):
            if more[axis] >= max(step, dilations[axis]):
                raise ValueError(
                    f"output_padding must be less than the stride or the dilation, not {more[axis]}"
                )
            require_elements(b, length, axis)
            overlap = span(taps[axis], dilations[axis]) - step
            before = max(overlap, 0) // 2 if pairs is None else pairs[axis][0]
            shape.append(length * step + (0 if pairs is None else overlap + more[axis] - sum(pairs[axis])))
            starts.append(before)
            b.require_size(shape[-1], 1, f"the padding cuts away all of axis {axis + 2}; use less")
        op = Conv(tuple(shape), strides, dilations, tuple(starts), groups)
        return b.image(b.convert(conv_transposed(b, op, image, taps_first(b, filters)), dtype), x)


def taps_first(b: Call, filters: Value) -> Value:
    return b.transpose(filters, (*range(2, filters.type.rank), 1, 0))


def conv_operands(b: Call, x: Any, w: Any) -> tuple[Value, Value, DType]:
    """The image with its channels last, the filters and the result's dtype. Only batch and space may vary."""
    w = real_array(w, "w")
    if w.ndim != x.ndim:
        raise ValueError(f"x has {x.ndim} axes, so w must have {x.ndim} too, not {w.ndim}")
    if (dtype := promoted(x, w)) is BOOL:
        raise TypeError("x and w are both bool; convert one to numbers with astype")
    image, filters = (b.widen(b.value(array, dtype)) for array in (x, w))
    filters = b.reshape(filters, tuple(map(b.fixed, filters.shape)))
    if 0 in filters.shape:
        raise ValueError(f"w is empty: its shape is {filters.shape}")
    batch, channels, *space = image.shape
    return b.move_axis(b.reshape(image, (batch, b.fixed(channels), *space)), 1, -1), filters, dtype
