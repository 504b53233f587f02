"""What the ops on batches of images share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from assay.ir.graph import Value
from assay.nn.calls import new_call
from assay.tracing.arrays.traced_array import new_array


def channels_last(x: Any, rank: int) -> Value:
    """[batch, *space, channels], from an image with `rank` spatial axes that may lack a batch axis."""
    return new_call().move_axis((x if x.ndim == rank + 2 else x[None]).read(), 1, -1)


def channels_first(image: Value, like: Any) -> Any:
    """With a batch axis only if `like` has one."""
    x = new_array(new_call().move_axis(image, -1, 1))
    return x if x.ndim == like.ndim else x[0]


def each_axis(option: Any, rank: int) -> list[Any]:
    """ATen lets one number stand for all the spatial axes."""
    items = list(option) if isinstance(option, Sequence) else [option]
    return items * rank if len(items) == 1 else items


def per_channel(vector: Any, x: Any) -> Any:
    """Shaped to go along axis 1 of `x`."""
    return vector.reshape(x.shape[1], *[1] * (x.ndim - 2))


def all_but_channels(x: Any) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))
