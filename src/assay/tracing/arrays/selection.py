"""What a mask selects, and how to compute on `x[mask]` without gathering it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from assay.ir.dtypes import I64
from assay.ir.graph import Node, Value
from assay.ir.size import Dim, Shape, product
from assay.ops import (
    Bitcast,
    Broadcast,
    Convert,
    Elementwise,
    Gather,
    Nonzero,
    Reduce,
    Reshape,
    Slice,
    Transpose,
)
from assay.records import dataclass
from assay.tracing.arrays.examples import NOTHING
from assay.tracing.arrays.found_sizes import found_size, representative
from assay.tracing.arrays.state import active
from assay.tracing.arrays.value_ranges import bounded


@dataclass(frozen=True, eq=False)
class Selection:
    """The nodes behind the count and the positions are dropped later if nothing uses them."""

    mask: Value  # flattened
    count: Dim
    positions: Value

    @property
    def length(self) -> Dim:
        return self.mask.shape[0]

    def spread(self, dims: Shape, axis: int) -> Value:
        """The mask along one axis of a shape."""
        trace = active()
        return trace.broadcast(trace.reshape(self.mask, (self.length, *[1] * len(dims[axis + 1 :]))), dims)

    def unselected(self, value: Value, axis: int) -> Value | None:
        """A value of which `value` is the selected part along `axis`.

        There is one if `value` is computed position by position from arrays that this mask has indexed.
        """
        memo, pending = active().memo, [(value, axis)]
        while pending:
            current, place = pending.pop()
            if (self, current, place) in memo:
                continue
            node = current.node
            if node and isinstance(node.op, Gather) and node.inputs[1:] == (self.positions,) and not place:
                source = node.inputs[0]
                memo[self, current, place] = source if source.shape[0] == self.length else None
            elif node is None or (places := _axes_of_inputs(node, place)) is None:
                memo[self, current, place] = None
            else:
                parts = list(zip(node.inputs, places, strict=True))
                if missing := [(x, a) for x, a in parts if a is not None and (self, x, a) not in memo]:
                    pending += [(current, place), *missing]
                    continue
                inputs = [x if a is None else memo[self, x, a] for x, a in parts]
                memo[self, current, place] = None if None in inputs else self._widened(node, place, inputs)
        return memo[self, value, axis]

    def _widened(self, node: Node, axis: int, inputs: list[Value]) -> Value:
        trace, op = active(), node.op
        if isinstance(op, Broadcast | Reshape | Slice):
            op = replace(op, shape=(*op.shape[:axis], self.length, *op.shape[axis + 1 :]))
        return trace.add(op, *inputs)


def _axes_of_inputs(node: Node, axis: int) -> list[int | None] | None:
    """For an op that treats each position along an axis of its result alike: that axis in each input.

    An input that is the same for all positions has None.
    """
    op = node.op
    if isinstance(op, Elementwise | Convert | Bitcast):
        return [axis if x.shape else None for x in node.inputs]
    if isinstance(op, Transpose):
        return [op.axes[axis]]
    if not isinstance(op, Broadcast | Reshape | Slice | Reduce):
        return None
    source, result = node.inputs[0].shape, node.output.shape
    if isinstance(op, Reduce):
        return [[a for a in range(len(source)) if a not in op.axes][axis]]
    if isinstance(op, Broadcast):
        own = axis - len(result) + len(source)
        return [own if own >= 0 and source[own] != 1 else None]
    if isinstance(op, Slice):
        return [axis] if (op.starts[axis], result[axis], op.steps[axis]) == (0, source[axis], 1) else None
    cut = product(result[:axis]), result[axis], product(result[axis + 1 :])
    for own, dim in enumerate(source):
        if (product(source[:own]), dim, product(source[own + 1 :])) == cut:
            return [own]
    return None


def selected_by(mask: Value) -> Selection:
    """Masks that are computed alike have one selection, so `x[x > 0] * y[x > 0]` is known to fit."""
    trace = active()
    key = ("selection", representative(mask))
    if key not in trace.memo:
        length = product(mask.shape)
        flat = trace.reshape(mask, (length,))
        if trace.values.dependence(mask) == NOTHING:
            count: Dim = int(np.count_nonzero(trace.values.evaluate([mask])[0]))
        else:
            total = trace.add(Reduce("sum", (0,)), trace.convert(flat, I64))
            count = found_size(bounded(total, 0, length), length)
        trace.memo[key] = Selection(flat, count, bounded(trace.add(Nonzero(count), flat), 0, length - 1))
        if not isinstance(count, int):
            trace.memo["selection", count] = trace.memo[key]
    return trace.memo[key]


def selection_of(dim: Dim) -> Selection | None:
    """The selection whose count this size is."""
    return active().memo.get(("selection", dim))
