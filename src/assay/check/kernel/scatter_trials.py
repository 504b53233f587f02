"""Indices for the trials of a scatter. Arbitrary numbers would miss most bins, or all of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from assay.ir.graph import Array
from assay.ir.size import Symbol, evaluate
from assay.kernels.expr import Buffer, Element, Scattered, extent, postorder

# From the number of bins along an index, and numbers in [0, 1), what the inputs of that index repeat.
Positions = Callable[[int, Array], Array]


def spread(bins: int, noise: Array) -> Array:
    """Over all bins, and a little past both ends."""
    margin = 1 + bins // 16
    return np.floor(noise * (bins + 2 * margin)) - margin


def runs(length: int) -> Positions:
    """All in the last bin, but for one in every `length`."""
    return lambda bins, _: np.array([0, *[bins - 1] * length])


# Each has every update in one place, at an edge of the range.
EDGES: tuple[Positions, ...] = (
    lambda bins, _: np.array([-1]),
    lambda bins, _: np.array([bins - 1]),
    lambda bins, _: np.array([bins]),
)


def index_contents(
    node: Scattered, sizes: Mapping[Symbol, int], positions: Positions, noise: Callable[[int], Array]
) -> dict[Buffer, Array]:
    contents: dict[Buffer, Array] = {}
    for axis, index in zip(node.over, node.operands[1:], strict=True):
        reads = [x for x in postorder(index) if isinstance(x, Element) and x.dtype.kind != "b"]
        for read in reads:
            numbers = positions(evaluate(extent(axis), sizes), noise(len(contents)))
            # A scalar beside an array is an offset or a scale, and should leave the positions as they are.
            is_scale = not read.axes and any(other.axes for other in reads)
            contents[read.buffer] = np.array([1] if is_scale else numbers, np.int64).astype(read.dtype.numpy)
    return contents
