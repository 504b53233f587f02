"""Finds the indices that only count along one of their axes."""

from __future__ import annotations

import numpy as np

from assay.ir.graph import Value
from assay.ir.size import Dim, product
from assay.ops.creation import Constant, Iota
from assay.ops.elementwise import Convert
from assay.ops.movement import Broadcast, Reshape, Transpose


def counted_axis(index: Value, length: Dim) -> int | None:
    """The axis, of this length, on which each element's position is its value. None if none is seen to be."""
    return next(
        (axis for axis, dim in enumerate(index.shape) if dim == length != 1 and _counts(index, axis)), None
    )


def _counts(x: Value, axis: int) -> bool:
    length = x.shape[axis]
    while x.node and x.dtype.is_integer and isinstance(length, int) and length < 2 ** (x.dtype.bits - 1):
        op = x.node.op
        if isinstance(op, Constant):
            return bool((np.moveaxis(op.value, axis, -1) == np.arange(length)).all())
        if not isinstance(op, Broadcast | Reshape | Transpose | Convert):
            return isinstance(op, Iota)
        (source,) = x.node.inputs
        if isinstance(op, Transpose):
            axis = op.axes[axis]
        elif isinstance(op, Reshape):
            outer = {product(source.shape[:old]): old for old, dim in enumerate(source.shape) if dim != 1}
            axis = outer.get(product(x.shape[:axis]), -1)
        else:
            axis -= x.type.rank - source.type.rank
        if axis < 0 or source.shape[axis] != length:
            break
        x = source
    return False
