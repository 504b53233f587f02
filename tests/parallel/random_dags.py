"""Seeded random graphs, and random valid assignments of any graph."""

import numpy as np

from assay.ir.dtypes import F64
from assay.ir.graph import GraphBuilder, TensorType
from assay.ops import Concatenate, Matmul
from assay.ops.emitter import Emitter
from assay.transforms.shard import Assignment


def random_dag(rng, nodes, sizes=(2, 3, 5), dtype=F64):
    """Exactly `nodes` nodes on matrices. The first input is a batch, and every node reaches an output.

    Operands are drawn from all earlier values, which gives bridges, shared weights and values that one node
    takes twice. Some graphs have an unused input, and some a part that shares nothing with the rest.
    """
    builder = GraphBuilder()
    e = Emitter(builder)
    batch, width = (int(size) for size in rng.choice(sizes, 2))

    def pick(items):
        return items[rng.integers(len(items))]

    def new(shape):
        pool.append(builder.input(TensorType(dtype, shape)))
        return pool[-1]

    def partner(shape):
        fitting = [x for x in pool if x.shape == shape]
        return pick(fitting) if fitting and rng.random() < 0.93 else new(shape)

    pool = []
    new((batch, width))
    fresh_start = rng.integers(1, nodes) if nodes > 1 and rng.random() < 0.15 else None
    while len(builder.nodes) < nodes:
        if len(builder.nodes) == fresh_start:
            pool = []
            new((batch, width))
        x, kind = pick(pool[-2:] if rng.random() < 0.6 else pool), rng.random()
        if kind < 0.62:
            y = e.apply(pick(["add", "multiply", "subtract", "maximum"]), x, partner(x.shape))
        elif kind < 0.82 and x.type.rank == 2:
            y = e.add(Matmul(), x, partner((x.shape[1], pick([x.shape[1], x.shape[1], *sizes]))))
        elif kind < 0.86 and x.type.rank == 2:
            y = e.transpose(x, (1, 0))
        elif kind < 0.89 and x.type.rank == 2:
            y = e.reshape(x, (x.type.count,))
        elif kind < 0.93 and x.shape:
            y = e.reduce(pick(["sum", "sum", "max"]), x, [int(rng.integers(x.type.rank))])
        elif kind < 0.95 and x.shape:
            y = e.add(Concatenate(x.type.rank - 1), x, partner(x.shape))
        else:
            y = e.apply("tanh", x)
        pool.append(y)
    if rng.random() < 0.2:
        new((width,))
    used = {x for node in builder.nodes for x in node.inputs}
    return builder.finish(
        [x for node in builder.nodes if (x := node.output) not in used or rng.random() < 0.1]
    )


def random_inputs(graph, rng):
    return [np.asarray(rng.uniform(-1, 1, x.shape), x.dtype.numpy) for x in graph.inputs]


def random_assignment(options, mesh, rng):
    """Any choice for each node. Half of the time it is one that takes its first input as that comes."""
    graph = options.graph

    def pick(items):
        return items[rng.integers(len(items))]

    made = {x: pick(options.layouts(x, mesh)) for x in graph.inputs}
    inputs, choices, kept = tuple(made.values()), [], {}
    for node in graph.nodes:
        every = options.choices(node, mesh)
        fitting = [each for each in every if node.inputs and each.inputs[0] == made[node.inputs[0]]]
        choices.append(pick(fitting if fitting and rng.random() < 0.5 else every))
        made.update(zip(node.outputs, choices[-1].results, strict=True))
        kept |= {x: pick(options.layouts(x, mesh)) for x in node.outputs if rng.random() < 0.1}
    outputs = tuple(pick([made[x], *options.layouts(x, mesh)]) for x in graph.outputs)
    return Assignment(mesh, inputs, tuple(choices), outputs, kept)
