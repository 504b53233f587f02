"""Turns the collectives in a rank's graph into calls of MPI, with the small all-reduces in buckets.

Ranks have different sizes, and some skip work that others do. So they first agree on the facts that the
buckets follow from: all must make the same calls in the same order.
"""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

from assay.ir.dtypes import I32
from assay.ir.graph import Graph, GraphBuilder, Node, Value
from assay.ir.layouts import Mesh
from assay.ops import Collective, Concatenate, Exchange
from assay.ops.emitter import Emitter
from assay.parallel.cost import BUCKET_BYTES
from assay.parallel.mpi_calls import MpiCalls
from assay.parallel.world import Ranks, Task


class Need(NamedTuple):
    """What matters about one collective."""

    bytes: int  # of its input or its result, whichever is larger
    deadline: int  # the first collective that depends on it, or else the number of collectives


def with_exchanges(graph: Graph, mesh: Mesh, ranks: Ranks) -> Graph:
    """Collective."""
    collectives = [node for node in graph.nodes if isinstance(node.op, Collective)]
    groups = [ranks.group(mesh, dimension) for dimension in range(len(mesh))]
    with ranks.together(Task("lists its collectives", [repr(_kind(node)) for node in collectives])):
        each = zip(*ranks.everyone(needs_of(graph)), strict=True)
    needs = [Need(max(x.bytes for x in all), min(x.deadline for x in all)) for all in each]
    largest = {node: need.bytes for node, need in zip(collectives, needs, strict=True)}

    builder = GraphBuilder()
    b, new = Emitter(builder), {value: builder.input(value.type) for value in graph.inputs}

    def exchange(op: Collective, x: Value, size: int) -> Value:
        # Some libraries' sums of narrow integers saturate, where NumPy's wrap round.
        if op.kind in ("all_reduce", "reduce_scatter") and x.dtype.size < I32.size:
            return b.convert(exchange(op, b.convert(x, I32), size * I32.size), x.dtype)
        calls = MpiCalls(ranks, groups[op.dimension], op, x.type, size)
        results, in_place = (op.infer(x.type),), op.kind == "all_reduce"
        return b.add(Exchange(calls, op.kind, results, effect=True, reason="", in_place=in_place), x)

    for nodes in in_order(graph, buckets_of(collectives, needs)):
        op, builder.location = nodes[0].op, nodes[0].location
        inputs = [new[value] for node in nodes for value in node.inputs]
        if not isinstance(op, Collective):
            results = b.add_node(op, *inputs)
        elif len(nodes) == 1:
            results = (exchange(op, inputs[0], largest[nodes[0]]),)
        else:
            joined = b.add(Concatenate(0), *(b.reshape(x, (x.type.count,)) for x in inputs))
            total = exchange(op, joined, sum(largest[node] for node in nodes))
            starts = itertools.accumulate((x.type.count for x in inputs), initial=0)
            pieces = zip(inputs, starts, strict=False)
            results = tuple(b.reshape(b.cut(total, 0, at, x.type.count), x.shape) for x, at in pieces)
        new.update(zip((value for node in nodes for value in node.outputs), results, strict=True))
    return builder.finish([new[value] for value in graph.outputs])


def needs_of(graph: Graph) -> list[Need]:
    collectives = [node for node in graph.nodes if isinstance(node.op, Collective)]
    numbers = {node: number for number, node in enumerate(collectives)}
    deadlines = dict.fromkeys(graph.nodes, len(collectives))
    for node, earlier in reversed(_dependencies(graph).items()):
        for other in earlier:
            deadlines[other] = min(deadlines[other], numbers.get(node, deadlines[node]))

    def size(node: Node) -> int:
        return max(cast(int, x.type.count) * x.dtype.size for x in (*node.inputs, node.output))

    return [Need(size(node), deadlines[node]) for node in collectives]


def buckets_of(collectives: Sequence[Node], needs: Sequence[Need]) -> list[list[Node]]:
    """In the order in which they run, each where its last member was. Most have one member."""
    buckets: list[list[Node]] = []
    filling: dict[Hashable, tuple[int, Need]] = {}  # where the open bucket of a kind is, and its need so far
    for number, (node, need) in enumerate(zip(collectives, needs, strict=True)):
        buckets.append([node])
        if node.op.label != "all_reduce" or need.bytes >= BUCKET_BYTES:
            continue
        at, so_far = filling.get(_kind(node), (0, Need(0, 0)))
        if number < so_far.deadline and so_far.bytes < BUCKET_BYTES:
            buckets[at].append(node)
            buckets[number], buckets[at] = buckets[at], []
            need = Need(so_far.bytes + need.bytes, min(so_far.deadline, need.deadline))
        filling[_kind(node)] = number, need
    return [bucket for bucket in buckets if bucket]


def in_order(graph: Graph, buckets: Sequence[list[Node]]) -> list[list[Node]]:
    """Each bucket and each other node, in the graph's order but for what has to wait for a bucket."""
    leaders = {node: bucket[-1] for bucket in buckets for node in bucket}
    members = {bucket[-1]: bucket for bucket in buckets}
    waits_for: dict[Node, set[Node]] = defaultdict(set)
    for node, earlier in _dependencies(graph).items():
        waits_for[leaders.get(node, node)].update(leaders.get(other, other) for other in earlier)
    for before, after in itertools.pairwise(members):
        waits_for[after].add(before)
    followers, positions = defaultdict(list), {node: at for at, node in enumerate(graph.nodes)}
    for node, earlier_ones in waits_for.items():
        for other in earlier_ones:
            followers[other].append(node)
    ready, order = sorted(positions[node] for node, others in waits_for.items() if not others), []
    while ready:
        node = graph.nodes[heapq.heappop(ready)]
        order.append(members.get(node, [node]))
        for follower in followers[node]:
            waits_for[follower].remove(node)
            if not waits_for[follower]:
                heapq.heappush(ready, positions[follower])
    return order


def _kind(node: Node) -> Hashable:
    assert isinstance(node.op, Collective)
    return node.op.kind, node.op.dimension, node.output.dtype


def _dependencies(graph: Graph) -> dict[Node, list[Node]]:
    """The nodes that each must follow. Effects other than collectives keep their order."""
    found: dict[Node, list[Node]] = {}
    effect: list[Node] = []
    sizes: list[Node] = []  # any later node may use a size that this one has found
    for node in graph.nodes:
        found[node] = [*(x.node for x in node.inputs if x.node), *sizes]
        if node.op.has_effect and not isinstance(node.op, Collective):
            found[node] += effect
            effect = [node]
        if node.op.defines:
            sizes = [node]
    return found
