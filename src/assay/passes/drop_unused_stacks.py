"""Drops the stacks of a counted loop that nothing reads: they would take memory for every turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from assay.ir.graph import Graph, GraphBuilder, Node, Value, count_uses, rewrite
from assay.ops import Loop


def drop_unused_stacks(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Loop) for node in graph.nodes):
        return graph
    used = count_uses(graph)

    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        op = node.op
        if not isinstance(op, Loop):
            return None
        kept = [number for number, value in enumerate(node.outputs) if number < op.carried or value in used]
        body = replace(op.body, outputs=tuple(op.body.outputs[number] for number in kept))
        results = dict(zip(kept, builder.add_node(replace(op, body=body), *inputs), strict=True))
        return [results.get(number, unread) for number, unread in enumerate(node.outputs)]

    return rewrite(graph, rule)
