"""Convolutions, with PyTorch's axes."""

from __future__ import annotations

from typing import Any

from assay.ir.dtypes import BOOL, DType
from assay.ir.graph import Array, Value
from assay.nn.calls import Call, named, new_call, promoted, real_array
from assay.nn.options import Padding, PerAxis, image_array, integer, place_windows
from assay.ops import Conv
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
        image, filters, dtype = _operands(b, x, w)
        outputs, channels, *taps = map(b.fixed, filters.shape)
        if image.shape[-1] != channels * groups:
            raise ValueError(
                f"x has {image.shape[-1]} channels on axis 1, but w of shape {filters.shape} with "
                f"groups={groups} takes {channels * groups}; w must be (outputs, channels // groups, *window)"
            )
        if outputs % groups:
            raise ValueError(f"the {outputs} filters of w can't be shared among {groups} groups")
        axes = place_windows(b, image.shape[1:-1], taps, stride, padding, dilation)
        op = Conv(
            *zip(*((a.count, a.stride, a.dilation, a.before) for a in axes), strict=True), groups=groups
        )
        return b.image(b.convert(b.add(op, image, b.transpose(filters, (*range(2, x.ndim), 1, 0))), dtype), x)


def _operands(b: Call, x: Any, w: Any) -> tuple[Value, Value, DType]:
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
