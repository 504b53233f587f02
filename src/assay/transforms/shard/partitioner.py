"""The graph of one rank: each node on its shards, with the moves between them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from assay.ir.graph import Graph, GraphBuilder, Node, Value
from assay.ir.layouts import Layout, Mesh, replicated, shard_type
from assay.ops.sharding import Shard
from assay.transforms.shard.choices import Assignment, Choice
from assay.transforms.shard.moves import Mover
from assay.transforms.shard.routes import route
from assay.transforms.shard.ways import runs_once


def partition(graph: Graph, assignment: Assignment, rank: int) -> Graph:
    """It takes and gives shards, in the graph's own order. All ranks have the same run of collectives."""
    mesh, builder = assignment.mesh, GraphBuilder()
    if not 0 <= rank < math.prod(mesh):
        raise ValueError(f"a mesh of {mesh} has no rank {rank}")
    mover, made, kept = Mover(builder, mesh, rank), assignment.layouts(graph), assignment.kept or {}
    shards = {(x, made[x]): builder.input(shard_type(x.type, made[x], mesh, rank)) for x in graph.inputs}

    def fetch(x: Value, layout: Layout) -> Value:
        """Each stop on the way is remembered, so no move is made twice."""
        if (x, layout) not in shards:
            stop = kept.get(x, made[x])
            for source, target in ((made[x], stop), (stop, layout)):
                for move in route(x.type, source, target, mesh):
                    if (x, move.after) not in shards:
                        shards[x, move.after] = mover.move(shards[x, move.before], x.shape, move)
        return shards[x, layout]

    for node, choice in zip(graph.nodes, assignment.choices, strict=True):
        builder.location = node.location
        inputs = list(map(fetch, node.inputs, choice.inputs))
        results = _Shard(builder, node, inputs, choice, mesh, rank).run()
        shards.update(zip(zip(node.outputs, choice.results, strict=True), results, strict=True))
    outputs = []
    for x, layout in zip(graph.outputs, assignment.outputs, strict=True):
        builder.location = x.node.location if x.node else None
        outputs.append(fetch(x, layout))
    return builder.finish(outputs)


class _Shard(Shard):
    def __init__(
        self,
        builder: GraphBuilder,
        node: Node,
        inputs: Sequence[Value],
        choice: Choice,
        mesh: Mesh,
        rank: int,
    ) -> None:
        super().__init__(builder, node, inputs, choice.inputs, choice.results, mesh, rank)
        self._inner = choice.regions

    def regions(self) -> Sequence[Graph]:
        whole = self.node.op.regions
        return (
            [partition(x, inner, self.rank) for x, inner in zip(whole, self._inner, strict=True)]
            if self._inner
            else whole
        )

    def run(self) -> Sequence[Value]:
        op, whole = self.node.op, replicated(self.mesh)
        if runs_once(self.node):
            return self._zeros() if self.rank else self.add_node(op, *self.inputs)
        if all(layout == whole for layout in (*self.taken, *self.given)):
            return self.add_node(op, *self.inputs)
        if not op.has_effect and all(type.count == 0 for type in self.types):
            return self._zeros()
        results = op.sharded(self)
        results = [results] if isinstance(results, Value) else results
        assert [x.type for x in results] == self.types, f"the sharding rule of {op.label} gives other types"
        return results

    def _zeros(self) -> list[Value]:
        return [self.full(0, type) for type in self.types]
