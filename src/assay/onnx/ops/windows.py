"""Where the attributes of a convolution or a pool put its windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from assay.ir.graph import Value
from assay.ir.size import Shape
from assay.nn.calls import new_call
from assay.nn.options import Windows, place_windows
from assay.tracing.arrays.state import NoLowering
from assay.tracing.arrays.traced_array import new_array

SAME = ("SAME_UPPER", "SAME_LOWER")


def require_image(x: Any) -> None:
    if x.ndim < 3:
        raise ValueError(f"the input must have a batch axis, channels and a spatial axis, not {x.ndim} axes")
    if x.ndim > 5:
        raise NoLowering("it has no lowering for more than 3 spatial axes")


def with_fixed_channels(x: Any, w: Any) -> tuple[Any, Any]:
    """A convolution is made for its filters and its channels, even if the model declares them dynamic."""
    fixed = new_call().fixed
    return x.reshape(x.shape[0], fixed(x.dims[1]), *x.shape[2:]), w.reshape(*map(fixed, w.dims))


def channels_first(value: Value) -> Any:
    return new_array(new_call().move_axis(value, -1, 1))


def pad_pairs(auto_pad: str, pads: Sequence[int] | None, rank: int) -> list[tuple[int, int]] | None:
    """What goes before and after each axis, or None if that follows from its length."""
    if auto_pad not in ("", "NOTSET", "VALID", *SAME):
        raise ValueError(f"auto_pad can't be {auto_pad!r}")
    if auto_pad in SAME:
        return None
    if not pads or auto_pad == "VALID":
        return [(0, 0)] * rank
    if len(pads) != 2 * rank:
        raise ValueError(f"pads must have 2 numbers for each of the {rank} spatial axes, not {len(pads)}")
    return list(zip(pads[:rank], pads[rank:], strict=True))


def windows_of(
    space: Shape,
    taps: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> list[Windows]:
    padding = pad_pairs(auto_pad, pads, len(space)) or "same"
    return place_windows(
        new_call(),
        space,
        taps,
        strides or 1,
        padding,
        dilations or 1,
        bool(ceil_mode),
        auto_pad == "SAME_LOWER",
    )
