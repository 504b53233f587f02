"""Takes what only the transforms need out of a graph."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from assay.ir.graph import Graph, GraphBuilder, Node, Value, map_regions, rewrite
from assay.ir.regions import FRESH_PREFIX, all_nodes, renamed
from assay.ir.size import Symbol
from assay.ops.emitter import Emitter
from assay.ops.markers import Marker


def without_markers(graph: Graph) -> Graph:
    """The same results from ops that the passes know. Gives the graph itself if it has no others."""
    graph = _expanded(graph)
    defined = dict.fromkeys(symbol for node in all_nodes(graph.nodes) for symbol in node.op.defines)
    # Fresh names depend on what else the process has traced, and the cache goes by a graph's text.
    fresh = [symbol for symbol in defined if symbol.name.startswith(FRESH_PREFIX)]
    lasting = (s for number in itertools.count() if (s := Symbol(f"local_{number}")) not in defined)
    return renamed(graph, dict(zip(fresh, lasting, strict=False))) if fresh else graph


def _expanded(graph: Graph) -> Graph:
    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        return node.op.expand(Emitter(builder), *inputs) if isinstance(node.op, Marker) else None

    while any(isinstance(node.op, Marker) for node in graph.nodes):  # a custom gradient may hold more
        graph = rewrite(graph, rule)
    has_more = any(isinstance(node.op, Marker) for node in all_nodes(graph.nodes))
    return map_regions(graph, _expanded) if has_more else graph
