"""Random assignments of random graphs compute what one process does."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from random_dags import random_assignment, random_dag, random_inputs
from simulated_ranks import check

from assay.ir.dtypes import BOOL
from assay.ir.graph import GraphBuilder, TensorType
from assay.ops import Cond, Loop
from assay.ops.emitter import Emitter
from assay.transforms.expand_markers import without_markers
from assay.transforms.grad import differentiate
from assay.transforms.shard import Options, data_parallel

MESHES = [(1,), (2,), (3,), (4,), (2, 2), (2, 3), (3, 2)]


@pytest.mark.parametrize("seeds", [range(100), pytest.param(range(100, 1000), marks=pytest.mark.full)])
def test_random_assignments(seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        graph = random_dag(rng, int(rng.integers(2, 14)))
        options, arrays, mesh = Options(graph, [0]), random_inputs(graph, rng), MESHES[seed % len(MESHES)]
        check(graph, random_assignment(options, mesh, rng), arrays)
        check(graph, data_parallel(options, mesh), arrays)


def random_loop(rng):
    """A loop round a random graph, in a branch half of the time, and its gradient."""
    dag, builder = random_dag(rng, int(rng.integers(1, 7))), GraphBuilder()
    e, state, sums = Emitter(builder), dag.inputs[0], len(dag.outputs)
    scanned = int(rng.integers(len(dag.inputs)))
    fitting = [x for node in dag.nodes if (x := node.output).type == state.type] or [state]
    dag = replace(dag, outputs=(fitting[rng.integers(len(fitting))], *dag.outputs))

    def turn(b, *inputs):
        new, *outputs = b.inline(dag, inputs[sums:])
        return [*map(partial(b.apply, "add"), inputs, outputs), b.apply("tanh", new), outputs[0]]

    types = [x.type for x in (*dag.outputs[1:], *dag.inputs)]
    loop = Loop(e.region(types, turn), 2, sums + 1, scanned)
    for position in range(sums + 1, sums + 1 + scanned):
        types[position] = TensorType(state.dtype, (2, *types[position].shape))

    def run(b, *inputs):
        return b.add_node(loop, *inputs)

    def skip(b, *inputs):
        return [*inputs[: sums + 1], b.broadcast(inputs[0], (2, *inputs[0].shape))]

    def branch(b, *inputs):
        flag = b.number(rng.random() < 0.7, BOOL)
        return b.add_node(Cond(b.region(types, run), b.region(types, skip)), flag, *inputs)

    inputs = list(map(builder.input, types))
    forward = e.region(types, run if rng.random() < 0.5 else branch)
    outputs, pull_back = differentiate(builder, forward, inputs, range(len(inputs)))
    return without_markers(builder.finish([*outputs, *pull_back(outputs)])), sums


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 250), marks=pytest.mark.full)])
def test_random_loops_and_branches(seeds):
    split = 0
    for seed in seeds:
        rng = np.random.default_rng(seed)
        graph, batch = random_loop(rng)
        options, mesh = Options(graph, [batch]), MESHES[1 + seed % (len(MESHES) - 1)]
        for assignment in (random_assignment(options, mesh, rng), data_parallel(options, mesh)):
            check(graph, assignment, random_inputs(graph, rng))
            split += any(choice.regions for choice in assignment.choices)
    assert split > len(seeds)
