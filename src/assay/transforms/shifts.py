"""Finds the maxima that only keep `exp` from overflowing, as in a softmax or a logsumexp.

A graph's results don't depend on such a shift, so the gradient through it is 0. Computing that 0 would take
as many passes as the rest of the gradient, and add their rounding errors.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from typing import NamedTuple

from assay.ir.graph import Graph, Node, Value
from assay.ir.size import Shape
from assay.ops import Broadcast, Elementwise, Reduce, Reshape

# What each function makes of the `times` of its operands. Then whether they, and the result, are scaled.
_FUNCTIONS = {
    "add": ((1, 1), False, False),
    "subtract": ((1, -1), False, False),
    "multiply": ((1, 1), True, True),
    "divide": ((1, -1), True, True),
    "exp": ((1,), False, True),
    "log": ((1,), True, False),
}


class _Change(NamedTuple):
    """If the maxima grow by d, a value grows by `times * d`, or is multiplied by the `exp` of that."""

    times: int
    is_scaled: bool
    shape: Shape  # in which d broadcasts against the value


def cancelled_maxima(graph: Graph) -> set[Value]:
    maxima = [n.output for n in graph.nodes if isinstance(n.op, Reduce) and n.op.kind == "max"]
    users: dict[Value, list[int]] = defaultdict(list)
    for position, node in enumerate(graph.nodes if maxima else ()):
        for value in node.inputs:
            users[value].append(position)
    outputs = set(graph.outputs)

    def cancels(maximum: Value) -> bool:
        changes, waiting = {maximum: _Change(1, False, maximum.shape)}, list(users[maximum])
        while waiting:
            node = graph.nodes[heapq.heappop(waiting)]
            change = _change_of(node, [changes.get(x) for x in node.inputs])
            if change is None:
                return False
            if change.times and node.output not in changes:
                changes[node.output] = change
                for position in users[node.output]:
                    heapq.heappush(waiting, position)
        return outputs.isdisjoint(changes)

    return set(filter(cancels, maxima))


def _change_of(node: Node, changes: list[_Change | None]) -> _Change | None:
    """None if the result changes in some other way."""
    op, given = node.op, [change for change in changes if change]
    first = given[0]
    if isinstance(op, Broadcast):
        return first._replace(shape=_of_rank(first.shape, node.output))
    if isinstance(op, Reshape) and node.inputs[0].shape == first.shape:
        return first._replace(shape=op.shape)
    if isinstance(op, Reduce) and op.kind == "sum" and first.is_scaled:
        kept = tuple(dim for axis, dim in enumerate(first.shape) if axis not in op.axes)
        return first._replace(shape=kept) if all(first.shape[axis] == 1 for axis in op.axes) else None
    if isinstance(op, Elementwise) and op.function in _FUNCTIONS:
        signs, takes_scaled, gives_scaled = _FUNCTIONS[op.function]
        shapes = {_of_rank(change.shape, node.output) for change in given}
        if len(shapes) == 1 and all(change.is_scaled == takes_scaled for change in given):
            times = sum(sign * change.times for sign, change in zip(signs, changes, strict=True) if change)
            return _Change(times, gives_scaled, *shapes)
    return None


def _of_rank(shape: Shape, value: Value) -> Shape:
    return (1,) * (value.type.rank - len(shape)) + shape
