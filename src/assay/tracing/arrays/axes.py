"""Shapes and positions along one axis, for the front ends that build on traced arrays."""

from __future__ import annotations

from assay.ir.graph import Value
from assay.ir.size import Dim, Shape
from assay.ops import Iota
from assay.tracing.arrays.state import active


def replaced(dims: Shape, axis: int, *new: Dim) -> Shape:
    return (*dims[:axis], *new, *dims[axis + 1 :])


def positions_along(dims: Shape, axis: int) -> Value:
    """Each element's index on one axis."""
    trace = active()
    line = trace.reshape(trace.shared(Iota(dims[axis])), (dims[axis], *[1] * len(dims[axis + 1 :])))
    return trace.broadcast(line, dims)
