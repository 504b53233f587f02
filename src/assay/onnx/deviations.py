"""Finds the root of a mean or sum of squares, as a norm that is spelt out has it.

In float16 the square of 256 is infinite, and networks have larger activations than that. ONNX Runtime works
in float32 there, so these nodes do too.
"""

from __future__ import annotations

from collections.abc import Sequence

from assay.onnx.model import Node


def nodes_of_deviations(nodes: Sequence[Node]) -> frozenset[Node]:
    makers = {name: node for node in nodes if not node.domain for name in node.outputs}

    def made_by(names: Sequence[str], *ops: str) -> list[Node]:
        return [makers[name] for name in names if name in makers and makers[name].op in ops]

    found: set[Node] = set()
    for root in made_by(list(makers), "Sqrt", "Pow"):
        for reader in (root, *made_by(root.inputs[:1], "Add")):  # of an epsilon
            for total in made_by(reader.inputs, "ReduceMean", "ReduceSum"):
                for square in made_by(total.inputs[:1], "Pow", "Mul"):
                    found.update((square, total, reader, root))
    return frozenset(found)
