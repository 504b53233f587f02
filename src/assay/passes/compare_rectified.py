"""After `y = where(x <= 0, 0, x)`, the test `x <= 0` becomes `y <= 0`, which is the same even for a NaN.

A ReLU's gradient then reads what the next layer reads, so `x` is never stored, and the ReLU can be the
epilogue of the product that makes it.
"""

from __future__ import annotations

from assay.ir.graph import Graph, GraphBuilder, Node, Value, count_uses, rewrite
from assay.ops import Elementwise
from assay.ops.creation import constant_of

_WHERE, _AT_MOST = Elementwise("where"), Elementwise("less_equal")


def compare_rectified(graph: Graph) -> Graph:
    if not (rectifiers := set(filter(_rectifies, graph.nodes))):
        return graph
    uses, later = count_uses(graph), dict[Value, Value]()

    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Value | tuple[Value, ...]:
        results = builder.add_node(node.op, *(later.get(x, x) for x in inputs))
        if node in rectifiers and uses[node.inputs[0]] > 1 and inputs[0] not in later:
            later[inputs[0]] = builder.add(_AT_MOST, *results, inputs[1])
        return results

    return rewrite(graph, rule)


def _rectifies(node: Node) -> bool:
    if node.op != _WHERE or (test := node.inputs[0].node) is None or test.op != _AT_MOST:
        return False
    _, bound, x = node.inputs
    return test.inputs == (x, bound) and not bound.shape and constant_of(bound) is not None
