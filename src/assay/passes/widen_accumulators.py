"""Makes the ops that combine or order 16-bit floats work in float32."""

from __future__ import annotations

from assay.ir.dtypes import F32
from assay.ir.graph import Graph, GraphBuilder, Node, Value, rewrite
from assay.ops import Conv, Convert, Matmul, Ordering, Reduce, Scan, Scatter, SearchSorted


def widen_accumulators(graph: Graph) -> Graph:
    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Value | None:
        op = node.op
        combines = isinstance(op, Reduce | Scan | Matmul | Conv | Ordering | SearchSorted | Scatter)
        if not combines or op == Scatter("set") or not inputs[0].dtype.is_half:
            return None
        wide = builder.add(op, *(builder.add(Convert(F32), x) if x.dtype.is_half else x for x in inputs))
        return builder.add(Convert(node.output.dtype), wide)

    return rewrite(graph, rule)
