"""Computes equal ops on equal inputs once."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from assay.ir.graph import Graph, GraphBuilder, Node, Value, rewrite
from assay.ops import Constant, Elementwise, HostCall

_COMMUTATIVE = {Elementwise("add"), Elementwise("multiply")}


def share_scalars(graph: Graph) -> Graph:
    """A trace has a node for each use of a number. That is half of a gradient's nodes."""
    return _shared(graph, lambda node: isinstance(node.op, Constant) and not node.output.shape)


def share_subexpressions(graph: Graph) -> Graph:
    def is_pure(node: Node) -> bool:  # a host function need not be hashable
        return not (node.op.has_effect or node.op.defines or isinstance(node.op, HostCall))

    return _shared(graph, is_pure)


def _shared(graph: Graph, may_share: Callable[[Node], bool]) -> Graph:
    known: dict[Hashable, tuple[Value, ...]] = {}

    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> tuple[Value, ...] | None:
        op = node.op
        if not may_share(node):
            return None
        key = op, frozenset(inputs) if op in _COMMUTATIVE else tuple(inputs)
        if key not in known:
            known[key] = builder.add_node(op, *inputs)
        return known[key]

    return rewrite(graph, rule)
