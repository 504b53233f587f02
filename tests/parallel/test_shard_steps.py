"""Training steps, split at random and along the batch, against one process."""

import numpy as np
import pytest
from random_dags import random_assignment
from sharded_steps import MODELS, training_step
from simulated_ranks import simulate

from assay.interpret import interpret
from assay.ir.layouts import SUM, Split
from assay.passes.pipeline import GRAPH_PASSES, run_pass
from assay.transforms.shard import Options, data_parallel, route

MESHES = [(1,), (2,), (3,), (4,), (2, 2), (2, 3)]
full = pytest.mark.full


def check(graph, assignment, arrays, compiled=False):
    for got, wanted in zip(
        simulate(graph, assignment, arrays, compiled), interpret(graph, arrays), strict=True
    ):
        np.testing.assert_allclose(got, wanted, 1e-8, 1e-10, strict=True)


def collectives(graph, assignment):
    moves = ((x, route(x.type, old, new, assignment.mesh)) for x, old, new in assignment.transfers(graph))
    return [(x, move) for x, each in moves for move in each if not move.is_local]


@pytest.mark.parametrize(
    ("size", "meshes"),
    [(5, [(3,), (2, 3)]), *(pytest.param(size, MESHES, marks=full) for size in (1, 2, 3, 6))],
)
@pytest.mark.parametrize("name", MODELS)
def test_random_assignments(name, size, meshes):
    graph, batch, arrays = training_step(name, size)
    options, rng = Options(graph, batch), np.random.default_rng(size)
    for mesh in meshes:
        check(graph, random_assignment(options, mesh, rng), arrays)


@pytest.mark.parametrize("name", ["cnn", "transformer"])
def test_random_assignments_after_the_passes(name):
    graph, batch, arrays = training_step(name, 5)
    for each in GRAPH_PASSES:
        graph = run_pass(each, graph)
    check(graph, random_assignment(Options(graph, batch), (2, 2), np.random.default_rng(0)), arrays)


@pytest.mark.parametrize("mesh", [(3,), (2, 3)])
@pytest.mark.parametrize("name", MODELS)
def test_data_parallelism_moves_no_activation(name, mesh):
    graph, batch, arrays = training_step(name, 5)
    options = Options(graph, batch)
    assignment = data_parallel(options, mesh)
    check(graph, assignment, arrays)
    assert all(c in options.choices(x, mesh) for x, c in zip(graph.nodes, assignment.choices, strict=True))
    # The one thing gathered is the greatest index, for the error that it may raise.
    assert all(move.kind == "all_reduce" or not x.shape for x, move in collectives(graph, assignment))
    # Nothing with the batch in it is whole, not even a dropout's mask. No other size has the factor 5.
    for x, layout in assignment.layouts(graph).items():
        assert x.type.count % 5 or all(isinstance(place, Split) for place in layout), x


@pytest.mark.parametrize("name", ["mlp", "transformer", "lstm"])
def test_data_parallelism_sums_each_gradient_once(name):
    graph, batch, _ = training_step(name, 5)
    summed = [
        x
        for x, move in collectives(graph, data_parallel(Options(graph, batch), (3,)))
        if move.before == (SUM,)
    ]
    weights = sorted(int(np.prod(shape)) for shape in MODELS[name][1])
    assert sorted(x.type.count for x in summed) == [1, *weights]  # and the loss


def test_a_batch_of_one_is_replicated():
    graph, batch, arrays = training_step("mlp", 1)
    assignment = data_parallel(Options(graph, batch), (2,))
    assert not collectives(graph, assignment)
    check(graph, assignment, arrays)


@pytest.mark.parametrize("name", ["mlp", *(pytest.param(x, marks=full) for x in MODELS if x != "mlp")])
def test_compiled_shards(name):
    graph, batch, arrays = training_step(name, 2)  # the third rank's shards are empty
    options = Options(graph, batch)
    check(graph, data_parallel(options, (3,)), arrays, compiled=True)


@full
@pytest.mark.parametrize("name", MODELS)
def test_compiled_random_shards(name):
    graph, batch, arrays = training_step(name, 2)
    check(
        graph, random_assignment(Options(graph, batch), (3,), np.random.default_rng(0)), arrays, compiled=True
    )
