"""Shapes, and arrays of positions along their axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from assay.ir.graph import Value
from assay.ir.size import Dim, Shape
from assay.ops import Iota
from assay.tracing.arrays.found_sizes import size_as_value
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import TracedArray, new_array


def replaced(dims: Shape, axis: int, *new: Dim) -> Shape:
    return (*dims[:axis], *new, *dims[axis + 1 :])


def positions_along(dims: Shape, axis: int) -> Value:
    """Each element's index on one axis."""
    trace = active()
    line = trace.reshape(trace.shared(Iota(dims[axis])), (dims[axis], *[1] * len(dims[axis + 1 :])))
    return trace.broadcast(line, dims)


def iota(size: Dim) -> Any:
    return new_array(active().shared(Iota(size)))


def size_scalar(size: Dim) -> Any:
    return new_array(size_as_value(size), is_scalar=True)


def stretched(x: TracedArray, unit: Shape, wide: Shape, dims: Shape) -> Any:
    """Reshaped to `unit`, broadcast to `wide`, and reshaped to `dims`."""
    trace = active()
    return new_array(trace.reshape(trace.broadcast(trace.reshape(x.read(), unit), wide), dims))


def batch_indices(positions: Value) -> list[Value]:
    """The indices that take each row of the positions to its own row of an array."""
    return [positions_along(positions.shape, axis) for axis in range(len(positions.shape) - 1)]


def tiled(x: TracedArray, counts: Sequence[Dim]) -> Any:
    """`np.tile`, for counts that are known not to be negative."""
    rank = max(x.ndim, len(counts))
    pairs = list(zip(*((1,) * (rank - len(dims)) + tuple(dims) for dims in (counts, x.dims)), strict=True))
    unit = tuple(part for _, dim in pairs for part in (1, dim))
    wide = tuple(part for pair in pairs for part in pair)
    return stretched(x, unit, wide, tuple(count * dim for count, dim in pairs))


def element_places(dims: Shape, index: Value, axis: int, kind: type[Exception], problem: str) -> list[Value]:
    """For each axis, where the elements are that an index picks along one. On the others it must fit."""
    for size, wanted in zip(replaced(dims, axis), replaced(index.shape, axis), strict=True):
        active().require_size(size, wanted, kind, problem)
    return [index if other == axis else positions_along(index.shape, other) for other in range(len(dims))]
