"""Whether a trace's host calls would make it much slower than plain NumPy.

It is estimated and not timed, so that the same calls give the same bits in every run.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from assay.ir.graph import Node, Value
from assay.ir.size import estimate
from assay.ops import Constant, HostCall, Update, View
from assay.tracing.arrays import Recipe

# Rough times in seconds. Only gaps of an order of magnitude matter here.
_HOST_CALL = 30e-6  # to leave compiled code and come back
_COPIED_BYTE = 1 / 5e9
_NUMPY_CALL = 1e-6
_NUMPY_BYTE = 1 / 2e9
_TOLERATED = 2e-3  # below this, a function is compiled whatever NumPy would take


def costly_host_call(recipe: Recipe) -> Node | None:
    """The dearest host call, if all of them add over twice the time that NumPy needs for everything."""

    def size(values: Iterable[Value]) -> int:
        hints = recipe.signature.hints
        return sum(v.dtype.size * math.prod(estimate(dim, hints) for dim in v.shape) for v in values)

    in_numpy, added = 0.0, dict[Node, float]()
    for node in recipe.graph.nodes:
        op, touched = node.op, node.outputs
        if isinstance(op, View | Constant):
            continue
        if isinstance(op, HostCall):
            copied = _copied(op, node)
            touched = tuple(v for v in (*node.inputs, *node.outputs) if v not in copied)
            added[node] = _HOST_CALL + size(copied) * _COPIED_BYTE
        elif isinstance(op, Update):
            touched = node.inputs[1:]
        elif any(v.dtype.kind == "c" for v in (*node.inputs, *node.outputs)):
            added[node] = _HOST_CALL  # a later pass makes a host call of it
        else:
            touched = (max((*node.inputs, *node.outputs), key=lambda v: size([v])),)
        in_numpy += _NUMPY_CALL + size(touched) * _NUMPY_BYTE
    is_costly = sum(added.values()) > max(_TOLERATED, 2 * in_numpy)
    return max(added, key=added.__getitem__) if is_costly else None


def _copied(op: HostCall, node: Node) -> list[Value]:
    """The values that a host call copies whole, though NumPy may touch only a few of their elements."""
    updated = getattr(op.function, "updated", ())
    return [
        *(node.inputs[position] for position in updated),
        *node.outputs[len(node.outputs) - len(updated) :],
    ]
