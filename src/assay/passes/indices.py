"""Symbolic indices, with which a pass follows one element through a graph."""

from __future__ import annotations

from assay.ir.size import Shape, Symbol
from assay.kernels.expr import new_axis
from assay.ops import Reduce


def fresh_index(shape: Shape) -> tuple[tuple[Symbol, ...], Shape]:
    """New loops over a shape, and the index that they make. An axis of size 1 needs no loop."""
    axes = [None if dim == 1 else new_axis(dim) for dim in shape]
    return tuple(axis for axis in axes if axis), tuple(axis.dim if axis else 0 for axis in axes)


def reduced_index(op: Reduce, index: Shape, source: Shape) -> tuple[tuple[Symbol, ...], Shape]:
    """New loops over the reduced axes, and the index into the reduction's input."""
    axes, inner = fresh_index(tuple(source[axis] for axis in op.axes))
    inside, outside = iter(inner), iter(index)
    return axes, tuple(next(inside if axis in op.axes else outside) for axis in range(len(source)))
