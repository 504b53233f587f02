"""A graph's nodes, parted into those that do work and those that only name a view.

A *stored* node is an input, or a tensor or number that work has made. Only those pass between steps. A view
is made anew from them wherever it is needed, so that it aliases as in PyTorch and is never copied.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

aten = torch.ops.aten


def meta(node: fx.Node) -> Any:
    """What PyTorch expects of a node: a fake tensor, a symbolic number, a sequence of them, or None."""
    return node.meta.get("val")


def nodes_in(arguments: Any) -> list[fx.Node]:
    found: list[fx.Node] = []
    fx.node.map_arg(arguments, found.append)
    return found


def makes_view(op: Any) -> bool:
    if not isinstance(op, OpOverload) or op.namespace not in ("aten", "prims"):
        return False
    return op.is_view or op is aten._unsafe_view.default


class Plan:
    """`role` is "inference", "forward" or "backward".

    Only the first `visible` outputs reach the user; the rest are saved for the backward graph.
    """

    def __init__(self, module: fx.GraphModule, role: str, visible: int | None = None) -> None:
        self.module, self.role = module, role
        # PyTorch has tested the metadata on the fake tensors, for which Dynamo's guards vouch.
        nodes = [x for x in module.graph.nodes if x.target is not aten._assert_tensor_metadata.default]
        for node in nodes:
            if node.target is aten.copy_.default:  # it returns what it has written to
                node.replace_all_uses_with(node.args[0])
        self.number = {node: number for number, node in enumerate(nodes)}
        self.inputs = {node: place for place, node in enumerate(module.graph.find_nodes(op="placeholder"))}
        returned = nodes[-1].args[0]
        self.outputs = list(returned) if isinstance(returned, list | tuple) else [returned]
        self.visible = len(self.outputs) if visible is None else visible
        self.work: list[fx.Node] = []
        self.items: dict[fx.Node, list[fx.Node]] = {}  # of work with several results, the nodes that take one
        self._bases: dict[fx.Node, tuple[fx.Node, ...]] = {}  # of each view, the stored nodes that it needs
        for node in nodes[:-1]:
            if node.op != "placeholder":
                self._sort(node)
        self._last_read = {x: place for place, node in enumerate(self.work) for x in self.reads(node)}
        self._last_read.update(dict.fromkeys(self.stored_under(nodes_in(self.outputs)), len(self.work)))

    def _sort(self, node: fx.Node) -> None:
        whole = node.args[0] if node.target is operator.getitem else None
        if node.op == "get_attr" or makes_view(node.target) or whole in self._bases:
            self._bases[node] = self.reads(node)
        elif isinstance(whole, fx.Node) and whole in self.items:
            self.items[whole].append(node)
        else:
            self.work.append(node)
            if node.users and all(user.target is operator.getitem for user in node.users):
                self.items[node] = []

    def is_view(self, node: fx.Node) -> bool:
        """The module's own attributes count, as views of nothing."""
        return node in self._bases

    def results(self, node: fx.Node) -> list[fx.Node]:
        """The stored nodes that a piece of work makes."""
        return self.items.get(node, [node])

    def reads(self, node: fx.Node) -> tuple[fx.Node, ...]:
        return self.stored_under(node.all_input_nodes)

    def stored_under(self, nodes: Iterable[fx.Node]) -> tuple[fx.Node, ...]:
        return tuple(dict.fromkeys(x for node in nodes for x in self._bases.get(node, (node,))))

    def views_under(self, nodes: Iterable[fx.Node], known: Any = ()) -> list[fx.Node]:
        """The views that must be made, in order, to have these nodes, when those in `known` are at hand."""
        found, pending = set(), list(nodes)
        while pending:
            if (node := pending.pop()) in self._bases and node not in found and node not in known:
                found.add(node)
                pending += node.all_input_nodes
        return sorted(found, key=self.number.__getitem__)

    def is_read_from(self, node: fx.Node, position: int) -> bool:
        """Whether the work at this position, later work, or the caller needs a stored node."""
        return self._last_read.get(node, -1) >= position

    def passed_on(self, start: int, end: int) -> list[fx.Node]:
        """What the work in a range makes for those after it."""
        return [x for node in self.work[start:end] for x in self.results(node) if self.is_read_from(x, end)]

    def spent(self, start: int, end: int) -> list[fx.Node]:
        """What the work in a range is given, and is the last to need."""
        own = {x for node in self.work[start:end] for x in self.results(node)}
        read = dict.fromkeys(x for node in self.work[start:end] for x in self.reads(node))
        return [x for x in read if x not in own and not self.is_read_from(x, end)]

    def place(self, node: fx.Node) -> str:
        """Python for a stored node between steps: `args` has the graph's inputs, and `made` the rest."""
        return f"args[{self.inputs[node]}]" if node in self.inputs else f"made[{self.number[node]}]"

    def real(self, node: fx.Node, args: list[Any], made: dict[int, Any]) -> Any:
        return args[self.inputs[node]] if node in self.inputs else made[self.number[node]]

    def attribute(self, node: fx.Node) -> Any:
        return operator.attrgetter(str(node.target))(self.module)
