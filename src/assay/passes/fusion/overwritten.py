"""Finds the arrays whose first content nobody sees, so that it need not be written."""

from __future__ import annotations

from assay.ir.graph import Graph, Node
from assay.ops import Update


def is_filled_by_updates(first: Node, graph: Graph) -> bool:
    """Whether a chain of strided updates, between which nothing looks, replaces every element of its base."""
    assert isinstance(first.op, Update)
    steps, left, phases = first.op.steps, first.output.type.count, set()
    node = first
    while isinstance(node.op, Update) and node.op.steps == steps and max(steps, default=1) > 1:
        phase = tuple(start % step for start, step in zip(node.op.starts, steps, strict=True))
        if phase in phases or not all(isinstance(number, int) for number in phase):
            return False
        phases.add(phase)
        if (left := left - node.inputs[1].type.count) == 0:
            return True
        users = [(user, at) for user in graph.nodes for at, x in enumerate(user.inputs) if x is node.output]
        if len(users) != 1 or users[0][1] != 0 or node.output in graph.outputs:
            return False
        node = users[0][0]
    return False
