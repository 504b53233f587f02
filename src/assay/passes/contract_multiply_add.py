"""Turns `a * b + c` into one fused multiply-add where nothing else uses the product.

A product with a second user must round the same way for both: in `s - s.max()`, an unrounded `s` can exceed
its own maximum. Deciding here, and not in LLVM, also keeps every copy that fusion makes of a value alike.
"""

from __future__ import annotations

from assay.ir.graph import Graph, GraphBuilder, Node, Value, count_uses, rewrite
from assay.ops import Elementwise

_ADD, _SUBTRACT, _MULTIPLY = map(Elementwise, ("add", "subtract", "multiply"))


def contract_multiply_add(graph: Graph) -> Graph:
    uses = count_uses(graph)

    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Value | None:
        if node.op not in (_ADD, _SUBTRACT) or not node.output.dtype.is_float or node.output.dtype.is_half:
            return None
        products = [i for i, value in enumerate(node.inputs) if value.node and value.node.op == _MULTIPLY]
        if node.op == _SUBTRACT and len(products) == 2:
            return None  # equal products must cancel to 0, as in a cross product or a discriminant
        for side in products:
            product = inputs[side]
            if uses[node.inputs[side]] == 1 and product.shape == node.output.shape and product.node:
                operands = [*product.node.inputs, inputs[1 - side]]
                if node.op == _SUBTRACT:
                    negated = 0 if side else 2
                    operands[negated] = builder.add(Elementwise("negative"), operands[negated])
                return builder.add(Elementwise("multiply_add"), *operands)
        return None

    return rewrite(graph, rule)
