"""Puts a graph's nodes in an order in which they can run."""

from __future__ import annotations

import graphlib
import heapq
from collections.abc import Collection, Sequence

from assay.onnx.model import Node
from assay.onnx.parsing import Damaged

_MOST_SHOWN = 8


def in_order(nodes: Sequence[Node], given: Collection[str]) -> tuple[Node, ...]:
    """As near to the file's order as can be. `given` has the graph's inputs and initializers."""
    makers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in makers or name in given:
                raise Damaged(f"defines {name!r} twice, the second time at {node.location}")
            makers[name] = number
    needs = {number: [makers[x] for x in node.reads if x in makers] for number, node in enumerate(nodes)}
    if all(earlier < number for number, needed in needs.items() for earlier in needed):
        return tuple(nodes)
    sorter = graphlib.TopologicalSorter(needs)
    try:
        sorter.prepare()
    except graphlib.CycleError as cause:
        cycle = cause.args[1]
        path = " -> ".join(str(nodes[number].location) for number in cycle[:_MOST_SHOWN])
        raise Damaged(f"has a cycle: {path}{' -> ...' * (len(cycle) > _MOST_SHOWN)}") from None
    ordered, ready = [], list[int]()
    while sorter.is_active():
        for number in sorter.get_ready():
            heapq.heappush(ready, number)
        ordered.append(nodes[number := heapq.heappop(ready)])
        sorter.done(number)
    return tuple(ordered)
