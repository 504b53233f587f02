"""Runs all ranks of a partitioned graph in one process, and puts their outputs together."""

import math

import numpy as np

from assay.compile import compile_graph
from assay.interpret import interpret, run_node
from assay.ir.graph import GraphBuilder
from assay.ir.layouts import Partial, bounds, group
from assay.ir.regions import copy_nodes
from assay.ir.verify import Verifier
from assay.ops import Collective
from assay.transforms.shard import partition, route

COMBINE = {
    "sum": np.add.reduce,
    "max": np.maximum.reduce,
    "min": np.minimum.reduce,
    "first": lambda parts: parts[0],
}


def exchanged(op, members, inputs):
    """What a collective means: this member's result, from the op and the input of each member."""

    def piece(sender, x):
        start = sum(sender.sent[: op.position])
        return x[start : start + sender.sent[op.position]]

    if op.kind == "all_gather":
        return np.concatenate(inputs)
    if op.kind == "all_to_all":
        return np.concatenate(list(map(piece, members, inputs)))
    total = np.asarray(np.sum(inputs, axis=0, dtype=inputs[0].dtype))
    return total if op.kind == "all_reduce" else piece(op, total)


def check(graph, assignment, arrays, compiled=False, tolerance=1e-10):
    """The ranks must give what the interpreter does for the whole graph."""
    for got, wanted in zip(
        simulate(graph, assignment, arrays, compiled), interpret(graph, arrays), strict=True
    ):
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)


def collectives(graph, assignment):
    """Each with the value that it moves."""
    moves = ((x, route(x.type, old, new, assignment.mesh)) for x, old, new in assignment.transfers(graph))
    return [(x, move) for x, each in moves for move in each if not move.is_local]


def simulate(graph, assignment, arrays, compiled=False):
    """The whole outputs. With `compiled`, the stretches between collectives run as generated code."""
    mesh = assignment.mesh
    ranks = range(math.prod(mesh))
    runs = []
    for rank in ranks:
        own = partition(graph, assignment, rank)
        Verifier().verify(own)
        pairs = zip(map(np.asarray, arrays), assignment.inputs, strict=True)
        runs.append(
            _run(own, [x[(*bounds(x.shape, layout, mesh, rank), ...)] for x, layout in pairs], compiled)
        )
    replies = [None] * len(runs)
    while True:
        ops, given = zip(*(run.send(reply) for run, reply in zip(runs, replies, strict=True)), strict=True)
        assert len({op and (op.kind, op.dimension) for op in ops}) == 1, "the ranks are out of step"
        if ops[0] is None:
            break
        groups = [group(mesh, rank, ops[0].dimension) for rank in ranks]
        replies = [
            exchanged(op, [ops[i] for i in g], [given[i] for i in g])
            for op, g in zip(ops, groups, strict=True)
        ]
    return [
        assemble([outputs[i] for outputs in given], layout, mesh)
        for i, layout in enumerate(assignment.outputs)
    ]


def assemble(shards, layout, mesh):
    """A whole array from the shard of each rank. Replicas must be equal."""
    for place, parts in zip(reversed(layout), reversed(mesh), strict=True):
        groups = [shards[start : start + parts] for start in range(0, len(shards), parts)]
        if place is None:
            for first, *others in groups:
                for other in others:
                    np.testing.assert_array_equal(other, first, strict=True)
            shards = [each[0] for each in groups]
        elif isinstance(place, Partial):
            shards = [np.asarray(COMBINE[place.kind](each), each[0].dtype) for each in groups]
        else:
            shards = [np.concatenate(each, place.axis) for each in groups]
    return shards[0]


def _run(graph, inputs, compiled):
    """Yields each collective with its input and is sent its result. At last yields None with the outputs."""
    arrays, sizes, stretch = dict(zip(graph.inputs, inputs, strict=True)), {}, []
    for position, node in enumerate([*graph.nodes, None]):
        if node and not isinstance(node.op, Collective):
            stretch.append(node)
            continue
        if compiled and stretch:
            needed = {*graph.outputs, *(x for later in graph.nodes[position:] for x in later.inputs)}
            _run_compiled(stretch, arrays, needed)
        else:
            for each in stretch:
                arrays.update(
                    zip(each.outputs, run_node(each, [arrays[x] for x in each.inputs], sizes), strict=True)
                )
        stretch = []
        if node:
            arrays[node.output] = yield node.op, arrays[node.inputs[0]]
            assert arrays[node.output].shape == node.output.shape
    yield None, [arrays[x] for x in graph.outputs]


def _run_compiled(nodes, arrays, needed):
    builder = GraphBuilder()
    read = list(dict.fromkeys(x for node in nodes for x in node.inputs if x in arrays))
    new = {x: builder.input(x.type) for x in read}
    copy_nodes(builder, nodes, new)
    made = [x for node in nodes for x in node.outputs if x in needed]
    call = compile_graph(builder.finish([new[x] for x in made]), strict=True).call
    arrays.update(zip(made, call(*(np.array(arrays[x], order="C") for x in read)), strict=True))
