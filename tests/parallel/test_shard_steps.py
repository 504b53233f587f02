"""Training steps, split at random and along the batch, against one process."""

import numpy as np
import pytest
from random_dags import random_assignment
from sharded_steps import MODELS, training_step
from simulated_ranks import check, collectives

import assay
from assay.ir.layouts import SUM, Split
from assay.parallel.step_tracing import trace_step
from assay.passes.pipeline import GRAPH_PASSES, run_pass
from assay.transforms.shard import Assignment, Options, data_parallel
from assay.transforms.shard.choices import combine
from assay.transforms.shard.propagation import propagate

MESHES = [(1,), (2,), (3,), (4,), (2, 2), (2, 3)]
full = pytest.mark.full


@pytest.mark.parametrize(
    ("size", "meshes"),
    [(5, [(2, 2)]), *(pytest.param(size, MESHES, marks=full) for size in (1, 2, 5, 6))],
)
@pytest.mark.parametrize("name", MODELS)
def test_random_assignments(name, size, meshes):
    graph, batch, arrays = training_step(name, size)
    options, rng = Options(graph, batch), np.random.default_rng(size)
    for mesh in meshes:
        check(graph, random_assignment(options, mesh, rng), arrays)


@pytest.mark.parametrize("name", [pytest.param("cnn", marks=full), "transformer"])
def test_random_assignments_after_the_passes(name):
    graph, batch, arrays = training_step(name, 5)
    for each in GRAPH_PASSES:
        graph = run_pass(each, graph)
    check(graph, random_assignment(Options(graph, batch), (2, 2), np.random.default_rng(0)), arrays)


@pytest.mark.parametrize("mesh", [(3,), pytest.param((2, 3), marks=full)])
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


@pytest.mark.parametrize("size", [2, 3, 4])
def test_a_loop_finds_its_batch_among_axes_of_the_same_length(size):
    graph, batch, _ = training_step("lstm", size)
    moved = collectives(graph, data_parallel(Options(graph, batch), (2,)))
    assert all(move.kind == "all_reduce" or not x.shape for x, move in moved)


def test_a_loop_adds_up_partial_means():
    def loss(w, x):
        def turn(total, row):
            return total + 0.5 * np.tanh(row @ w).mean(), None

        return assay.scan(turn, np.float64(1), x.swapaxes(0, 1))[0]

    arrays = [np.random.default_rng(0).normal(size=shape) for shape in [(3, 2), (5, 4, 3)]]
    step = trace_step(lambda w, x: assay.value_and_grad(loss)(w, x), arrays, (), "x")
    assignment = data_parallel(Options(step.graph, step.batch), (3,))
    assert [move.kind for _, move in collectives(step.graph, assignment)] == ["all_reduce"] * 2
    check(step.graph, assignment, arrays)


@pytest.mark.parametrize("mesh", [(3,), (2, 2)])
def test_rows_joined_with_time_first_are_split_along_time(mesh):
    def loss(w, u, x):
        def turn(h, row):
            return np.tanh(row + h @ u), None

        return assay.scan(turn, np.zeros((len(x), 2)), x.swapaxes(0, 1) @ w)[0].sum()

    arrays = [np.random.default_rng(0).normal(size=shape) for shape in [(3, 2), (2, 2), (5, 7, 3)]]
    step = trace_step(lambda w, u, x: assay.value_and_grad(loss, (0, 1))(w, u, x), arrays, (), "x")
    assignment = data_parallel(Options(step.graph, step.batch), mesh)
    assert "all_to_all" in {move.kind for _, move in collectives(step.graph, assignment)}
    for x, layout in assignment.layouts(step.graph).items():
        assert x.type.count % 5 or all(isinstance(place, Split) for place in layout), x
    check(step.graph, assignment, arrays)


def test_heads_stay_apart_from_the_projections_to_their_gradients():
    graph, batch, arrays = training_step("transformer", 5)
    options = Options(graph, batch)
    roles = [None] * 4 + [1, 1, 1, 0, None, None]  # the weights follow x, y and the key
    ways = propagate(graph, options.ways, roles, (), [3], may_communicate=True).nodes
    choices = tuple(combine(node, [way], [3], (2,)) for node, way in zip(graph.nodes, ways, strict=True))
    assert all(
        choice in options.choices(node, (2,)) for node, choice in zip(graph.nodes, choices, strict=True)
    )
    weights = tuple((None if role is None else Split(role, 2),) for role in roles)
    assignment = Assignment((2,), weights, choices, (*weights[3:], (None,)))
    assert {move.kind for _, move in collectives(graph, assignment)} == {"all_reduce"}
    check(graph, assignment, arrays)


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
