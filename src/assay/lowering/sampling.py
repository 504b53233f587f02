"""Reads of a traced image between its pixels."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from assay.ops import Gather
from assay.tracing.arrays import numpy_proxy
from assay.tracing.arrays.broadcasting import broadcast_dims, spread
from assay.tracing.arrays.examples import NOTHING
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array

np: Any = numpy_proxy

# On one axis: the positions to read, each with its weight.
Taps: TypeAlias = list[tuple[Any, Any]]


def picked(x: Any, indices: Sequence[Any]) -> Any:
    """With an index for each of the leading axes. They broadcast, and are clipped."""
    dims = broadcast_dims([index.dims for index in indices])
    values = (active().broadcast(spread(index.astype(np.int64).read(), dims), dims) for index in indices)
    return new_array(active().add(Gather(), x.read(), *values))


def made_now(table: Any) -> Any:
    """A constant if the sizes are fixed. The passes would leave a long table to a kernel of its own."""
    trace, value = active(), table.read()
    if trace.values.dependence(value) != NOTHING:
        return table
    return new_array(trace.data(trace.values.evaluate([value])[0]))


def cubic_weights(distance: Any, a: float) -> Any:
    """Keys' kernel, for distances that are not negative."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def weighted_pixels(x: Any, leading: Sequence[Any], axes: Sequence[Taps], has_zeros: bool) -> Iterator[Any]:
    """The weighted pixels of `x[*leading, *space, channels]`. Outside lie zeros, or else the edge."""
    space = x.shape[len(leading) : -1]
    for corner in itertools.product(*axes):
        places, weights = zip(*corner, strict=True)
        pixels = picked(
            x, [*leading, *(np.clip(at, 0, length) for at, length in zip(places, space, strict=True))]
        )
        if has_zeros:
            inside = ((at >= 0) & (at < length) for at, length in zip(places, space, strict=True))
            pixels = np.where(
                functools.reduce(operator.and_, inside)[..., None], pixels, np.zeros((), x.dtype)
            )
        yield pixels if weights[0] is None else pixels * functools.reduce(operator.mul, weights)[..., None]


def taps_at(at: Any, mode: str) -> Taps:
    below = np.floor(at)
    match mode:
        case "nearest":
            return [(at, None)]
        case "linear":
            return [(below, 1 - (at - below)), (below + 1, at - below)]
        case "cubic":
            return [(below + tap, cubic_weights(abs(at - below - tap), -0.75)) for tap in (-1, 0, 1, 2)]
    raise ValueError(f"mode can't be {mode!r}")


def arange_along(count: Any, rank: int, axis: int = 0) -> Any:
    """`arange(count)` along one of `rank` axes."""
    return np.arange(count).reshape(count, *[1] * (rank - axis - 1))
