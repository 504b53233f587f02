"""Makes reductions, scans and matmuls of 16-bit floats work in float32."""

from __future__ import annotations

from assay.ir.dtypes import F32
from assay.ir.graph import Graph, GraphBuilder, Node, Value, rewrite
from assay.ops import Convert, Matmul, Reduce, Scan


def widen_accumulators(graph: Graph) -> Graph:
    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Value | None:
        if not isinstance(node.op, Reduce | Scan | Matmul) or not inputs[0].dtype.is_half:
            return None
        wide = builder.add(node.op, *(builder.add(Convert(F32), value) for value in inputs))
        return builder.add(Convert(node.output.dtype), wide)

    return rewrite(graph, rule)
