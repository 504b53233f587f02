"""Computes equal ops on equal inputs once."""

from __future__ import annotations

from collections.abc import Hashable

from assay.ir.graph import Graph, GraphBuilder, Node, Value, rewrite
from assay.ops import Elementwise, HostCall

_COMMUTATIVE = {Elementwise("add"), Elementwise("multiply")}


def share_subexpressions(graph: Graph) -> Graph:
    known: dict[Hashable, tuple[Value, ...]] = {}

    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> tuple[Value, ...] | None:
        op = node.op
        if op.has_effect or op.defines or isinstance(op, HostCall):  # a host function need not be hashable
            return None
        key = op, frozenset(inputs) if op in _COMMUTATIVE else tuple(inputs)
        if key not in known:
            known[key] = builder.add_node(op, *inputs)
        return known[key]

    return rewrite(graph, rule)
