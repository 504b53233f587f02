"""What a plan remembers of its graph: enough to draw it, and to say how another differs."""

from __future__ import annotations

import functools
from typing import NamedTuple

from assay.parallel.step import Step


class Input(NamedTuple):
    name: str
    type: str
    role: str  # "state", "batch" or ""


class Operator(NamedTuple):
    label: str
    place: str  # its layer or source line
    inputs: list[int]  # values are numbered from the graph's inputs on
    types: list[str]


class Sketch(NamedTuple):
    fingerprint: str
    inputs: list[Input]
    nodes: list[Operator]
    outputs: list[int]

    @staticmethod
    def of(step: Step) -> Sketch:
        graph, text = step.graph, functools.cache(str)
        values = [*graph.inputs, *(x for node in graph.nodes for x in node.outputs)]
        numbers = {x: number for number, x in enumerate(values)}
        roles = dict.fromkeys(step.batch, "batch") | dict.fromkeys(step.renewed, "state")
        inputs = [Input(step.name(k), str(x.type), roles.get(k, "")) for k, x in enumerate(graph.inputs)]
        nodes = [
            Operator(
                node.op.label,
                text(node.location or ""),
                [numbers[x] for x in node.inputs],
                [text(x.type) for x in node.outputs],
            )
            for node in graph.nodes
        ]
        return Sketch(step.fingerprint, inputs, nodes, [numbers[x] for x in graph.outputs])

    def difference(self, other: Sketch) -> str:
        """The first thing that `other` has in place of what this has."""
        if len(self.inputs) != len(other.inputs):
            return f"it has {len(self.inputs)} inputs, and this step {len(other.inputs)}"
        for old, new in zip(self.inputs, other.inputs, strict=True):
            if old.type != new.type:
                return f"its {old.name} is {old.type}, and this step's {new.name} is {new.type}"
            if old.role != new.role:
                was, now = (x.role or "neither state nor batch" for x in (old, new))
                return f"its {old.name} is {was}, and this step's is {now}"
        for before, after in zip(self.nodes, other.nodes, strict=False):
            if (before.label, before.types) != (after.label, after.types):
                return f"it has {_described(before)} where this step has {_described(after)}"
            if before.inputs != after.inputs:
                return f"{_described(after)} has other operands there"
        if len(self.nodes) != len(other.nodes):
            return f"it has {len(self.nodes)} ops, and this step {len(other.nodes)}"
        return "the two differ in their results, or in an op's axes or body"


def _described(node: Operator) -> str:
    return f"{node.label} -> {', '.join(node.types) or 'nothing'}" + f" (at {node.place})" * bool(node.place)
