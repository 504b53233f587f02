"""A training step as the search sees it: a graph, and the roles of its inputs."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from assay.ir.graph import Graph, Op
from assay.ir.signature import Signature
from assay.locks import cached_property
from assay.ops import Constant
from assay.passes.pipeline import run_pass
from assay.passes.remove_dead_code import remove_dead_code
from assay.passes.share_subexpressions import share_subexpressions


@dataclass(frozen=True, eq=False)
class Step:
    graph: Graph
    # For each input that is state, the output that renews it, or None if it stays as it is.
    renewed: Mapping[int, int | None]
    batch: frozenset[int]  # the inputs whose axis 0 is the batch
    names: tuple[str, ...] = ()  # of the inputs
    in_place: frozenset[int] = frozenset()  # the outputs that are written over their inputs

    @staticmethod
    def of(graph: Graph, signature: Signature, batch: Collection[int], names: Sequence[str] = ()) -> Step:
        """The step whose state is the inputs that it writes over. Inputs and outputs keep their order."""
        results = enumerate(signature.results)
        renewed = {result.into: k for k, result in results if result.into is not None and not result.is_fresh}
        graph = share_subexpressions(run_pass(remove_dead_code, graph))
        return Step(graph, renewed, frozenset(batch), tuple(names), frozenset(renewed.values()))

    def name(self, index: int) -> str:
        return self.names[index] if index < len(self.names) and self.names[index] else f"input {index}"

    @cached_property
    def fingerprint(self) -> str:
        """Of all that a plan depends on. Source lines and the values of constants don't count."""
        roles = sorted(self.renewed.items()), sorted(self.batch)
        return hashlib.sha256(f"{_structure(self.graph)}{roles}".encode()).hexdigest()[:32]


def _structure(graph: Graph) -> str:
    numbers = {value: number for number, value in enumerate(graph.inputs)}
    lines = [str([value.type for value in graph.inputs])]
    known: dict[Hashable, str] = {}
    for node in graph.nodes:
        key = op_key(node.op), *(value.type for value in node.outputs)
        if key not in known:
            items = [
                _structure(x) if isinstance(x, Graph) else x
                for x in node.op.attributes().values()
                if isinstance(x, Graph | int | str | tuple)
            ]
            known[key] = f"{node.op.name}{items}{key[1:]}"
        lines.append(f"{known[key]}{[numbers[value] for value in node.inputs]}")
        for value in node.outputs:
            numbers[value] = len(numbers)
    return f"{lines}{[numbers[value] for value in graph.outputs]}"


def op_key(op: Op) -> Hashable:
    """Equal for ops that split alike and cost the same, if their inputs and results have the same types."""
    if isinstance(op, Constant):
        return op.name
    try:
        hash(op)
    except TypeError:  # a host function need not be hashable
        return id(op)
    return op
