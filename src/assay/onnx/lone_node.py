"""A step that runs one node outside compiled code. It holds a copy of the node, and none of the model."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from assay.counters import count
from assay.onnx.host_steps import BODY_NEEDS_STEPS, way_to_run
from assay.onnx.model import Graph, Node

if TYPE_CHECKING:
    from assay.onnx.runner import Runner


class LoneNode(NamedTuple):
    """It serves operands of the kinds that it first met, since others may well have a lowering."""

    node: Node  # its graphs are hollow
    end: int
    live: frozenset[str] | None  # the names that are needed after it; None if it is the last
    reason: str
    varying: tuple[str, ...]
    kinds: list[Any]

    @staticmethod
    def of(
        node: Node, end: int, live: frozenset[str] | None, reason: str, varying: Mapping[str, Any]
    ) -> LoneNode:
        attributes = {
            name: _hollow(item) if isinstance(item, Graph) else copy.deepcopy(item)
            for name, item in node.attributes.items()
        }
        node = replace(node, attributes=attributes, opsets=dict(node.opsets))
        return LoneNode(node, end, live, reason, tuple(varying), _kinds(varying, tuple(varying)))

    def may_fit(self, given: Mapping[str, Any]) -> bool:
        return _kinds(given, self.varying) == self.kinds


def _hollow(graph: Graph) -> Graph:
    hollow = replace(graph, nodes=(), initializers={})
    vars(hollow)["free"] = graph.free
    return hollow


def _kinds(given: Mapping[str, Any], names: tuple[str, ...]) -> list[Any]:
    return [
        (x.dtype.kind in "OUS" or x.dtype, x.ndim, x.size == 0) if type(x) is np.ndarray else type(x).__name__
        for x in map(given.get, names)
    ]


class HostStep:
    def __init__(self, lone: LoneNode, mark: str, runner: Runner) -> None:
        self.lone, self.node, self.end, self.live = lone, lone.node, lone.end, lone.live
        self.mark, self.last_run, self._runner = mark, 0, runner
        runner.adopt_graphs(lone)
        self._run, self.host_call = way_to_run(lone.node, lone.reason, runner)

    def detached(self) -> HostStep:
        """A part of a protocol buffer keeps all of it. Only host calls and functions need the node's."""
        needs_proto = self.host_call or self.lone.reason == BODY_NEEDS_STEPS
        node = replace(self.node, proto=copy.deepcopy(self.node.proto) if needs_proto else None)
        return HostStep(self.lone._replace(node=node), self.mark, self._runner)

    def run(self, given: dict[str, Any]) -> bool:
        if not self.lone.may_fit(given):
            return False
        if self.host_call:
            count("host_calls")
        results = self._run(_Operands(self._runner, {name: given[name] for name in self.lone.varying}))
        given.update(zip(self.node.outputs, results, strict=False))
        return True


class _Operands(dict[str, Any]):
    """Constants are read only if they are asked for."""

    def __init__(self, runner: Runner, varying: Mapping[str, Any]) -> None:
        super().__init__(varying)
        self._runner = runner

    def __missing__(self, name: str) -> Any:
        return self._runner.constant(name)


class NoNodes:
    """The step of a graph whose outputs are all inputs or constants."""

    end, live, host_call, last_run, mark = 0, None, None, 0, "no nodes"

    def may_fit(self, given: Mapping[str, Any]) -> bool:
        return True

    run = may_fit
