"""A segment's nodes in eager PyTorch, one at a time. It draws nothing twice, and writes to no input."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import fx

from assay.torch.check.unspecified import specified
from assay.torch.ops.drawing import scale_for
from assay.torch.plan import Plan, aten, meta


class Occasion(NamedTuple):
    """One call of a segment, with its inputs as they were before."""

    plan: Plan
    start: int
    end: int
    args: list[Any]
    made: dict[int, Any]
    draws: Mapping[fx.Node, torch.Tensor]  # that the compiled code has made


def written_by(node: fx.Node) -> list[fx.Node]:
    return node.all_input_nodes[:1] if node.target is aten.copy_.default else []


def outcomes(plan: Plan, node: fx.Node) -> list[fx.Node]:
    """The stored nodes that have a new value after this work."""
    return written_by(node) or plan.results(node)


class Reference:
    def __init__(self, occasion: Occasion) -> None:
        self._occasion, self._plan = occasion, occasion.plan
        self._values: dict[fx.Node, Any] = {}

    def work(self) -> Iterator[fx.Node]:
        """Forgets each value once the loop has gone past its last use."""
        plan = self._plan
        work = plan.work[self._occasion.start : self._occasion.end]
        last_reader = {x: node for node in work for x in plan.reads(node)}
        for node in work:
            yield node
            for x in (*plan.reads(node), *plan.results(node)):
                if last_reader.get(x, node) is node:
                    self._values.pop(x, None)

    def value(self, node: fx.Node) -> Any:
        if not self._plan.is_view(node):
            occasion = self._occasion
            known = node in self._values
            return self._values[node] if known else self._plan.real(node, occasion.args, occasion.made)
        views: dict[fx.Node, Any] = {}
        for view in self._plan.views_under([node]):
            args, kwargs = fx.node.map_arg(
                (view.args, view.kwargs), lambda x: views[x] if x in views else self.value(x)
            )
            views[view] = self._plan.attribute(view) if view.op == "get_attr" else call(view, args, kwargs)
        return views[node]

    def arguments(self, node: fx.Node) -> Any:
        return fx.node.map_arg((node.args, node.kwargs), self.value)

    def run(self, node: fx.Node, args: Any, kwargs: Any) -> dict[fx.Node, Any]:
        """The values of its `outcomes`."""
        if (drawn := self._occasion.draws.get(node)) is None:
            result = call(node, args, kwargs)
        elif node.target is aten.native_dropout.default:
            result = args[0] * drawn * scale_for(args[1]), drawn
        else:
            result = drawn
        found = {x: _as_expected(x, value) for x, value in parted(self._plan, node, result).items()}
        self._values.update(found)
        return found


def parted(plan: Plan, node: fx.Node, result: Any) -> dict[fx.Node, Any]:
    if node in plan.items:
        return {item: result[item.args[1]] for item in plan.items[node]}
    return dict.fromkeys(written_by(node) or [node], result)


def call(node: fx.Node, args: Any, kwargs: Any) -> Any:
    op: Any = node.target
    if op is aten.copy_.default:
        return torch.empty_like(args[0]).copy_(args[1])
    if op in (aten.view.default, aten._unsafe_view.default):  # real strides may not be the traced ones
        op = aten.reshape.default
    return specified(op, args, kwargs)


def _as_expected(node: fx.Node, value: Any) -> Any:
    """A few ops give another float than PyTorch's tracing says."""
    expected = meta(node)
    if isinstance(value, torch.Tensor) and isinstance(expected, torch.Tensor) and value.is_floating_point():
        return value.to(expected.dtype)
    return value
