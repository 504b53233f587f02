"""Computes now what depends on constants alone."""

from __future__ import annotations

import numpy as np

from assay.interpret import run_node
from assay.ir.graph import Array, Graph, GraphBuilder, Node, Value, rewrite
from assay.ops import Broadcast, Constant, Iota, Scatter, Update
from assay.ops.creation import constant_of

# Anything up to this many elements is folded. Larger results are folded only if they are no larger than
# an input: a constant must not take memory that fusion would have saved.
_SMALL = 256


def fold_constants(graph: Graph) -> Graph:
    # Broadcasts and ranges stay ops, which cost no memory, but their users can still be folded.
    known: dict[Value, Array] = {}

    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Value | None:
        op = node.op
        if not all(value in known for value in node.inputs):
            return None
        # What a function gives must not go into a stored program, whose key says nothing of the function.
        calls = any(map(callable, op.attributes().values()))
        if len(node.outputs) != 1 or op.regions or calls or any(op.sizes()):
            return None
        count = node.output.type.count
        if not isinstance(count, int):
            return None
        if not isinstance(op, Constant | Broadcast):
            stored = [data.size for data in map(constant_of, inputs) if data is not None]
            # Each folded update would copy the whole array.
            limit = _SMALL if isinstance(op, Update | Scatter) else max([_SMALL, *stored])
            if max([count, *(known[value].size for value in node.inputs)]) > limit:
                return None
        elif count > np.iinfo(np.intp).max // 16:  # too large for NumPy even as a view
            return None
        (known[node.output],) = run_node(node, [known[value] for value in node.inputs], {})
        return (
            None if isinstance(op, Constant | Broadcast | Iota) else builder.add(Constant(known[node.output]))
        )

    return rewrite(graph, rule)
