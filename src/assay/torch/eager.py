"""Runs nodes in PyTorch: host calls, the views that a graph returns, and the reference of the check."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import fx

from assay.torch.plan import Plan, nodes_in
from assay.tracing.arrays.recipe import generated

Eager: TypeAlias = Callable[[list[Any], dict[int, Any]], list[Any]]  # of `args` and `made`


def eager_function(plan: Plan, start: int, end: int, results: Sequence[Any]) -> Eager:
    """Does the work in a range, and returns the `results`, which may hold nodes."""
    writer = _Writer(plan, results)
    for position in range(start, end):
        writer.work(position)
    writer.views(nodes_in(list(results)))
    body = [*writer.lines, f"return {writer.source(list(results))}"]
    return generated("args, made", body, writer.namespace, "ATen graph")


class _Writer:
    """All that comes from the graph is an object in the namespace, and never a part of the text."""

    def __init__(self, plan: Plan, results: Sequence[Any]) -> None:
        self.plan = plan
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {}
        self._variables: dict[fx.Node, str] = {}
        self._kept = set(plan.stored_under(nodes_in(list(results))))

    def work(self, position: int) -> None:
        plan, node = self.plan, self.plan.work[position]
        views = self.views(node.all_input_nodes)
        for made in (node, *plan.items.get(node, ())):
            self._assign(made)
        touched = (*plan.reads(node), node, *plan.items.get(node, ()))
        spent = [x for x in touched if x not in self._kept and not plan.is_read_from(x, position + 1)]
        if names := [self._variables.pop(x) for x in (*views, *spent) if x in self._variables]:
            self.lines.append(f"del {', '.join(names)}")

    def views(self, nodes: Sequence[fx.Node]) -> list[fx.Node]:
        views = self.plan.views_under(nodes, self._variables)
        for view in views:
            self._assign(view)
        return views

    def _assign(self, node: fx.Node) -> None:
        if node.op == "get_attr":
            value = self._name(self.plan.attribute(node))
        else:
            keywords = [f"**{self.source(dict(node.kwargs))}"] if node.kwargs else []
            value = f"{self._name(node.target)}({', '.join([*map(self.source, node.args), *keywords])})"
        self._variables[node] = f"v{self.plan.number[node]}"
        self.lines.append(f"{self._variables[node]} = {value}")

    def source(self, item: Any) -> str:
        if isinstance(item, fx.Node):
            return self._variables.get(item) or self.plan.place(item)
        if isinstance(item, list):
            return f"[{', '.join(map(self.source, item))}]"
        if isinstance(item, dict):
            return f"{{{', '.join(f'{self._name(key)}: {self.source(x)}' for key, x in item.items())}}}"
        if isinstance(item, tuple) and nodes_in(item):
            return f"({''.join(f'{self.source(x)}, ' for x in item)})"
        if isinstance(item, slice):
            return f"slice(*{self.source([item.start, item.stop, item.step])})"
        return self._name(item)

    def _name(self, item: Any) -> str:
        if item is None or type(item) in (int, bool):
            return repr(item)
        self.namespace[name := f"g{len(self.namespace)}"] = item
        return name
