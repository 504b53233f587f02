"""What the ops share that only move data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from assay.ir.dtypes import I64
from assay.ir.graph import Value
from assay.ir.size import Dim
from assay.tracing.arrays.broadcasting import broadcast_dims
from assay.tracing.arrays.found_sizes import require, size_as_value
from assay.tracing.arrays.positions import extreme
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.arrays.value_ranges import lies_within


def shaped(x: Any, dims: Sequence[Dim]) -> Any:
    """A reshape that is known to fit. Unlike NumPy's, it never asks how the array lies in memory."""
    return new_array(active().reshape(x.read(), tuple(dims)))


def zeros(dims: Sequence[Dim], like: Any) -> Any:
    return new_array(active().broadcast(active().literal(0, like.element), tuple(dims)))


def with_axis(x: Any) -> Any:
    """PyTorch takes a 0-d tensor for a row of one element."""
    return x if x.ndim else shaped(x, (1,))


def stretched(*arrays: Any) -> list[Any]:
    """Broadcast to one shape."""
    dims = broadcast_dims([x.dims for x in arrays])
    return [new_array(active().broadcast(x.read(), dims)) for x in arrays]


def positions(index: Any) -> Value:
    if index.element.kind != "i":
        raise NoLowering(f"its indices are {index.dtype}")
    return active().convert(index.read(), I64)


def require_inside(index: Value, size: Dim, kind: type[Exception], message: str) -> None:
    """For the ops that take no negative index. The message may show the index and then the size."""
    trace, count = active(), index.type.count
    if count == 0 or lies_within(index, 0, size - 1):
        return
    # The shift wraps round and makes the negative indices the greatest, so one reduction tests both ends.
    shift, limit = -(2**63), size_as_value(size)
    worst = extreme("max", trace.apply("add", index, shift))
    fits = trace.apply("less", worst, trace.apply("add", limit, shift))
    if not trace.sizes.always_at_least(count, 1):
        fits = trace.apply("bitwise_or", fits, trace.apply("equal", size_as_value(count), 0))
    shown = (trace.apply("subtract", worst, shift), size)[: message.count("{}")]
    require(fits, (kind, message, *shown))
