"""Drops the nodes that no output, effect or live size needs."""

from __future__ import annotations

from assay.ir.graph import Graph
from assay.ir.regions import sizes_used
from assay.ir.size import Symbol


def remove_dead_code(graph: Graph) -> Graph:
    live = set(graph.outputs)
    live_sizes: set[Symbol] = set()
    kept, defines_sizes = [], any(node.op.defines for node in graph.nodes)
    for node in reversed(graph.nodes):
        op = node.op
        if not live.isdisjoint(node.outputs) or op.has_effect or not live_sizes.isdisjoint(op.defines):
            kept.append(node)
            live.update(node.inputs)
            if defines_sizes:
                live_sizes |= sizes_used(node)
    return graph if len(kept) == len(graph.nodes) else Graph(graph.inputs, tuple(kept[::-1]), graph.outputs)
