"""What each node of a segment is lowered to, as a graph that can run without the others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from torch import fx

from assay.check.program.unrolling import Unrolling
from assay.ir.graph import Array, Graph, Node, Value
from assay.ir.size import as_symbol
from assay.ops import HostCall
from assay.torch.check.reference import Occasion, outcomes
from assay.torch.frozen import Freezer
from assay.torch.scope import Scope
from assay.torch.trace import GraphTrace


class Lowered:
    """Traces the segment again, since the first trace keeps none of this."""

    def __init__(self, occasion: Occasion, freezer: Freezer) -> None:
        plan = occasion.plan
        # For each piece of work, the tensors that it reads, views included, and those that it makes.
        self.operands: dict[fx.Node, dict[fx.Node, Value]] = {}
        self.results: dict[fx.Node, dict[fx.Node, Value]] = {}
        self._effects: dict[fx.Node, list[Node]] = {}
        with GraphTrace(plan, occasion.args, occasion.made, freezer) as trace:
            scope, nodes = Scope(trace), trace.builder.nodes

            def tensors(of: Sequence[fx.Node]) -> dict[fx.Node, Value]:
                return {x: scope.values[x] for x in of if type(scope.values.get(x)) is Value}

            for node in plan.work[occasion.start : occasion.end]:
                read = [*plan.reads(node), *plan.views_under(node.all_input_nodes)]
                earlier, count = tensors(read), len(nodes)
                scope.lower(node)
                self.results[node] = tensors(outcomes(plan, node))
                self.operands[node] = {x: v for x, v in tensors(read).items() if x not in self.results[node]}
                self.operands[node].update(earlier)
                self._effects[node] = [x for x in nodes[count:] if x.op.has_effect or x.op.defines]
            inputs = trace.builder.inputs
            self._given = dict(zip(inputs, trace.values.given(inputs), strict=True))
            self._order = {node: number for number, node in enumerate(nodes)}
            self._sizes = dict(trace.sizes.examples)

    def alone(
        self, node: fx.Node, outputs: Sequence[Value], known: Mapping[Value, Array]
    ) -> Unrolling | None:
        """The ops that lead from `known` values to the outputs, or None if a draw is among them."""
        inputs: dict[Value, Array] = {}
        needed = set(self._effects.get(node, ()))
        pending = [*outputs, *(x for effect in needed for x in effect.inputs)]
        while pending:
            value = pending.pop()
            if value in known or value.node is None:
                inputs[value] = known[value] if value in known else self._given[value]
            elif value.node not in needed:
                needed.add(value.node)
                pending += value.node.inputs
        if any(isinstance(x.op, HostCall) for x in needed):
            return None
        sizes = dict(self._sizes)
        for value, array in inputs.items():  # some depend on data
            sizes.update({s: n for s, n in zip(map(as_symbol, value.shape), array.shape, strict=True) if s})
        graph = Graph(tuple(inputs), tuple(sorted(needed, key=self._order.__getitem__)), tuple(outputs))
        return Unrolling(graph, list(inputs.values()), sizes)
