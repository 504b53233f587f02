"""Refuses a tensor that can't fit in memory, before anything is allocated for it."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from assay.onnx.model import Node


@functools.cache
def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def refuse_past_memory(shape: Sequence[int], itemsize: int) -> None:
    """An empty tensor needs no memory, but its strides must still fit in an int64."""
    needed = math.prod(max(size, 1) for size in shape) * itemsize
    if needed > (memory_bytes() if all(shape) else 2**59):
        raise MemoryError(
            f"a tensor of shape {tuple(shape)} would take {needed:,} bytes, "
            f"and this machine has {memory_bytes():,}"
        )


def refuse_large_result(node: Node, operands: Mapping[str, Any]) -> None:
    """For real operands, and the ops whose result can be far larger than they are."""
    if not node.domain and node.op in _SHAPES:
        inputs = [operands[name] if name else None for name in node.inputs]
        shape = _SHAPES[node.op](*inputs, **node.attributes)
        refuse_past_memory(
            [int(size) for size in shape], getattr(node.attributes.get("value"), "itemsize", 1)
        )


def _expanded(x: Any, shape: Any) -> list[int]:
    sizes = shape.tolist()
    rank = max(x.ndim, len(sizes))
    own, given = ([1] * (rank - len(part)) + list(part) for part in (x.shape, sizes))
    return [a if b == 1 else b for a, b in zip(own, given, strict=True)]


def _padded(x: Any, pads: Any, fill: Any = None, axes: Any = None, **_: Any) -> list[int]:
    shape, widths = list(x.shape), pads.tolist()
    for place, axis in enumerate(range(x.ndim) if axes is None else axes.tolist()):
        shape[axis] += widths[place] + widths[place + len(widths) // 2]
    return shape


def _resized(x: Any, *given: Any, axes: Any = None, **attributes: Any) -> list[Any]:
    """The last operand that isn't empty has the sizes if it holds integers, and otherwise the scales."""
    last = next((part.tolist() for part in given[::-1] if part is not None and part.size), None)
    shape = list(x.shape)
    for axis, number in zip(axes or range(x.ndim), last or attributes["scales"], strict=False):
        shape[axis] = number if type(number) is int else shape[axis] * number
    return shape


def _range(start: Any, limit: Any, delta: Any, **_: Any) -> list[Any]:
    return [max((limit.item() - start.item()) / delta.item(), 0)]


_SHAPES: dict[str, Any] = {
    "ConstantOfShape": lambda shape, **_: shape.tolist(),
    "Expand": _expanded,
    "OneHot": lambda indices, depth, values, **_: (*indices.shape, depth.item()),
    "Pad": _padded,
    "Range": _range,
    "Resize": _resized,
    "Tile": lambda x, repeats: [a * b for a, b in zip(x.shape, repeats.tolist(), strict=True)],
    "Upsample": _resized,
}
