"""The graph verifier, which runs after every pass."""

from __future__ import annotations

from collections.abc import Iterable

from assay.errors import AssayError, InternalError
from assay.ir.graph import Graph, Node, Value, result_types
from assay.ir.size import Size, Symbol, symbols


class Verifier:
    """For one graph after another. It infers the types of each op once, while its operands keep theirs."""

    def __init__(self) -> None:
        # By the identities of an op and its types, which the node keeps alive. With the sizes that it uses.
        self._typed: dict[tuple[int, ...], tuple[Node, list[Size]]] = {}

    def verify(self, graph: Graph, sizes: Iterable[Symbol] = (), stage: str = "the front end") -> None:
        """Raise `InternalError`, naming `stage`, unless the graph is well formed.

        `sizes` are the symbols that have a value besides those in the shapes of the inputs.
        """
        known = {*sizes, *(s for value in graph.inputs for dim in value.shape for s in symbols(dim))}
        defined: set[Value] = set(graph.inputs)
        if len(defined) != len(graph.inputs) or any(value.node for value in graph.inputs):
            raise _invalid(stage, "an input is listed twice or is the result of a node")
        for position, node in enumerate(graph.nodes):
            if problem := self._problem(node, defined, known):
                raise _invalid(stage, f"node {position} ({node.op.label}){problem}")
            for region in node.op.regions:
                self.verify(region, known, stage)
            defined.update(node.outputs)
        if not defined.issuperset(graph.outputs):
            raise _invalid(stage, "an output is not defined")

    def _problem(self, node: Node, defined: set[Value], known: set[Symbol]) -> str | None:
        """Adds the sizes that the node defines to `known`."""
        if not defined.issuperset(node.inputs):
            return " reads a value that is not defined before it"
        if not defined.isdisjoint(node.outputs):
            return " is listed twice"
        key = id(node.op), len(node.inputs), *[id(value.type) for value in node.inputs + node.outputs]
        if key not in self._typed:
            try:
                expected = result_types(node.op, node.inputs)
            except AssayError as cause:
                return f": {cause}"
            if expected != tuple(value.type for value in node.outputs):
                return f" should give {expected}"
            dims = [*node.op.sizes(), *(dim for type in expected for dim in type.shape)]
            if negative := [dim for dim in dims if isinstance(dim, int) and dim < 0]:
                return f" has the negative size {negative[0]}"
            self._typed[key] = node, [dim for dim in dims if isinstance(dim, Size)]
        if not known.isdisjoint(defines := node.op.defines):
            return " defines a size that already has a value"
        known.update(defines)
        for size in self._typed[key][1]:
            if not size.symbols <= known:
                return f" uses the size {size} before it has a value"
        return None


def _invalid(stage: str, problem: str) -> InternalError:
    return InternalError(f"invalid graph after {stage}: {problem}")
