"""Writes the matmuls that can't fill a register tile as a product and a sum.

Those are bound by memory. As ordinary reductions they fuse with their producers and with each other. One row
times a large constant stays a matmul, so that it reads the packed copy that several rows would.
"""

from __future__ import annotations

from assay.ir.graph import Graph, GraphBuilder, Node, Value, rewrite
from assay.kernels.expr import is_short
from assay.kernels.weights import is_worth_streaming
from assay.ops import Broadcast, Elementwise, Matmul, Reduce, Reshape
from assay.ops.creation import constant_of


def expand_thin_matmuls(graph: Graph) -> Graph:
    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Value | None:
        if type(node.op) is not Matmul:
            return None
        a, b = inputs
        *batch, m, k = a.shape
        n = b.shape[-1]
        if a.dtype.kind == "c" or (a.dtype.size >= 4 and 1 not in (m, n) and not is_short(k)):
            return None
        if m == 1 and a.dtype.size >= 4 and _is_streamed(b):
            return None
        spread = Broadcast((*batch, m, k, n))
        left = builder.add(spread, builder.add(Reshape((*batch, m, k, 1)), a))
        right = builder.add(spread, builder.add(Reshape((*batch, 1, k, n)), b))
        return builder.add(
            Reduce("sum", (len(batch) + 1,)), builder.add(Elementwise("multiply"), left, right)
        )

    return rewrite(graph, rule)


def _is_streamed(b: Value) -> bool:
    weights = constant_of(b)
    return weights is not None and b.dtype.is_float and is_worth_streaming(*weights.shape[-2:])
