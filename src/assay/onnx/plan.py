"""The nodes that some outputs need, parted into those that depend on the feed and those that don't."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from typing import Any

from assay.onnx.deviations import nodes_of_deviations
from assay.onnx.model import Graph, Node, Tensor

_RANDOM = frozenset(
    ["RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"]
)


class Plan:
    """`frozen` has the source of each name that is the same in every run, those of outer graphs included.

    Such nodes are not among the `nodes`. Each segment that needs one lowers it, so that weights stay
    constants on both sides of a cut.
    """

    def __init__(
        self,
        graph: Graph,
        outputs: Sequence[str] | None = None,
        *,
        overridden: Collection[str] = (),
        outer: Plan | None = None,
    ) -> None:
        self.graph = graph
        self.outputs = tuple(graph.outputs if outputs is None else outputs)
        inherited: Mapping[str, Tensor | Node] = outer.frozen if outer else {}
        self.frozen: dict[str, Tensor | Node] = {x: inherited[x] for x in graph.free if x in inherited}
        self._inherited = frozenset(self.frozen)
        self.frozen.update({name: x for name, x in graph.initializers.items() if name not in overridden})
        self._outer = outer
        self.nodes: list[Node] = []
        wanted = set(self.outputs)
        for node in _needed(graph.nodes, self.outputs):
            # An output comes from a segment, as the reference is slow to load and lacks some ops.
            is_output = node.op != "Constant" and not wanted.isdisjoint(node.outputs)
            if all(name in self.frozen for name in node.reads) and not (is_output or _may_vary(node)):
                self.frozen.update(dict.fromkeys(filter(None, node.outputs), node))
            else:
                self.nodes.append(node)
        self.unrounded = nodes_of_deviations(self.nodes)
        self._last_read = {name: place for place, node in enumerate(self.nodes) for name in node.reads}
        self._last_read.update(dict.fromkeys(self.outputs, len(self.nodes)))
        self._inner: dict[Graph, Plan] = {}

    def inner(self, graph: Graph) -> Plan:
        """The plan for a graph that one of the nodes holds."""
        if graph not in self._inner:
            self._inner[graph] = Plan(graph, outer=self)
        return self._inner[graph]

    def is_read_from(self, name: str, position: int) -> bool:
        """Whether the node at this position, a later one, or the caller needs the value."""
        return self._last_read.get(name, -1) >= position

    def frozen_value(
        self,
        wanted: str,
        known: MutableMapping[tuple[Plan, str], Any],
        of_tensor: Callable[[Tensor], Any],
        of_node: Callable[[Node, dict[str, Any]], list[Any]],
    ) -> Any:
        """`of_node` gets all that a node reads. `known` keeps each result, by the plan that defines it."""
        pending = [first := (self._owner(wanted), wanted)]
        while pending:
            key = plan, name = pending.pop()
            if key in known:
                continue
            if not isinstance(source := plan.frozen[name], Node):
                known[key] = of_tensor(source)
                continue
            reads = {read: (plan._owner(read), read) for read in source.reads}
            if missing := [read for read in reads.values() if read not in known]:
                pending += [key, *missing]
            else:
                results = of_node(source, {read: known[place] for read, place in reads.items()})
                known.update({(plan, x): y for x, y in zip(source.outputs, results, strict=False)})
        return known[first]

    def _owner(self, name: str) -> Plan:
        """The plan in whose graph a frozen name is defined."""
        plan = self
        while plan._outer is not None and name in plan._inherited:
            plan = plan._outer
        return plan


def _needed(nodes: Sequence[Node], outputs: Sequence[str]) -> list[Node]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(node.reads)
            kept.append(node)
    return kept[::-1]


def _may_vary(node: Node) -> bool:
    """Control flow counts, since it may need steps of its own. The reference makes an optional a list."""
    is_training = node.op == "Dropout" and len(node.inputs) > 2 and bool(node.inputs[2])
    return node.op in _RANDOM or node.op == "Optional" or is_training or bool(node.graphs)
