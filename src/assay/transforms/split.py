"""Decides what the forward part of a region stores for the backward part, and what that computes again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from assay.errors import error
from assay.ir.graph import Graph, Node, Value
from assay.ir.regions import all_nodes, copy_nodes, fresh_names, sizes_in, sizes_used
from assay.ir.size import Symbol
from assay.ops import (
    Broadcast,
    Convert,
    Elementwise,
    Gather,
    HostCall,
    Reshape,
    StopGradient,
    Transpose,
    View,
)
from assay.ops.emitter import Emitter

_CHEAP = Elementwise | Convert | View | Gather | StopGradient


class SplitRegion:
    """An `ops.rules.Split`.

    The `backward` nodes read the values of `forward`, the `gradients` of its outputs and the `totals` of some
    inputs. They make `results`, the gradients of its inputs.
    """

    def __init__(
        self,
        forward: Graph,
        backward: Sequence[Node],
        gradients: Mapping[int, Value],
        totals: Mapping[int, Value],
        results: dict[int, Value],
        carried: int,
        fixed: int,
        shares_sizes: bool,
    ) -> None:
        self._gradients, self._totals, self._results = gradients, totals, results
        self._needed = set(results.values())
        self._needed_sizes: set[Symbol] = set()
        self._nodes: list[Node] = []
        for node in reversed(backward):
            if node.op.has_effect or self._is_needed(node):
                self._compute(node)
        self.stored: list[Value] = []
        self._local = set() if shares_sizes else {s for node in forward.nodes for s in node.op.defines}
        free = self._free_values(forward, carried, fixed)
        for node in reversed(forward.nodes):
            if self._is_needed(node):
                self._store_or_compute(node, free)
        self.stored += [x for x in forward.inputs[:carried] if x in self._needed]
        self._nodes.reverse()
        self.forward = replace(forward, outputs=(*forward.outputs, *self.stored))
        self.reads = [i >= carried and x in self._needed for i, x in enumerate(forward.inputs)]
        self.reached = [position in results for position in range(len(forward.inputs))]

    def _is_needed(self, node: Node) -> bool:
        return not (self._needed.isdisjoint(node.outputs) and self._needed_sizes.isdisjoint(node.op.defines))

    def _compute(self, node: Node) -> None:
        self._nodes.append(node)
        self._needed.update(node.inputs)
        self._needed_sizes |= sizes_used(node)

    def _free_values(self, forward: Graph, carried: int, fixed: int) -> set[Value]:
        """Those that are the same in each turn of a loop, or follow cheaply from inputs that still exist."""
        same = set(forward.inputs[len(forward.inputs) - fixed :])
        free = set(forward.inputs[carried:])
        for node in forward.nodes:
            if same.issuperset(node.inputs) and not _host_call_in(node):
                same.update(node.outputs)
                free.update(node.outputs)
            elif isinstance(node.op, _CHEAP) and free.issuperset(node.inputs):
                free.update(node.outputs)
        return free

    def _store_or_compute(self, node: Node, free: set[Value]) -> None:
        needed = [x for x in node.outputs if x in self._needed]
        if not self._local.isdisjoint({*sizes_in(needed), *self._needed_sizes.intersection(node.op.defines)}):
            # Nothing outside the region can hold an array whose size is known only inside.
            if call := _host_call_in(node):
                problem = (
                    f"can't differentiate a branch or loop that needs the result of {call.op.label}: it is a "
                    "host call, and sizes in it depend on data; move it out of the branch or loop"
                )
                raise error(TypeError, problem, call.location)
            self._compute(node)
        elif not node.op.defines and (free.issuperset(needed) or self._saves_memory(node, free)):
            self._compute(node)
        else:
            self.stored += needed

    def _saves_memory(self, node: Node, free: set[Value]) -> bool:
        if isinstance(node.op, Broadcast | Reshape | Transpose | StopGradient):
            return True
        return isinstance(node.op, Elementwise | Convert) and all(
            x in free or x in self._needed or x.shape != node.output.shape or _is_broadcast(x)
            for x in node.inputs
        )

    def pull_back(
        self,
        b: Emitter,
        inputs: Mapping[int, Value],
        stored: Sequence[Value],
        gradients: Mapping[int, Value],
        totals: Mapping[int, Value] | None = None,
    ) -> dict[int, Value]:
        new = {self.forward.inputs[position]: x for position, x in inputs.items()}
        new.update(zip(self.stored, stored, strict=True))
        new.update((self._gradients[position], g) for position, g in gradients.items())
        new.update((self._totals[position], total) for position, total in (totals or {}).items())
        copy_nodes(b.builder, self._nodes, new, fresh_names(self._nodes))
        return {position: new[g] for position, g in self._results.items()}


def _is_broadcast(x: Value) -> bool:
    return x.node is not None and isinstance(x.node.op, Broadcast)


def _host_call_in(node: Node) -> Node | None:
    return next((inner for inner in all_nodes([node]) if isinstance(inner.op, HostCall)), None)
