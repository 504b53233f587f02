"""Shapes, and arrays of positions along their axes."""

from __future__ import annotations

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
