"""Variables in branches and loops, and what JAX can't judge: gradients of `while_loop`, and errors."""

import contextlib

import keras
import numpy as np
import pytest
from keras import layers, ops
from keras_cases import Function, compiled, eagerly
from keras_oracle import assert_same, on_jax, real

import assay

X = np.array([[1, -2, 3], [4, 5, -6], [-7, 8, 9], [2, 2, 1]], np.float32)


@pytest.mark.parametrize("is_stateless", [False, True])
@pytest.mark.parametrize("run", [eagerly, compiled])
def test_variables_in_branches_and_loops(run, is_stateless):
    total, count = keras.Variable(np.ones(3, np.float32)), keras.Variable(0)

    def add_if_positive(row):
        ops.cond(row[0] > 0, lambda: (total.assign_add(row), None)[1], lambda: (count.assign_add(1), None)[1])
        return total[0]

    def function(x):
        given = [(count, ops.convert_to_tensor(10))]
        with keras.StatelessScope(given) if is_stateless else contextlib.nullcontext():
            seen = ops.map(add_if_positive, x), ops.vectorized_map(add_if_positive, x)
            ops.while_loop(lambda _: total[0] < 100, lambda _: total.assign(total * 2), total.value)
            return *seen, total.value, count.value

    last = 8 * (1 + 2 * X[[0, 1, 3]].sum(0))
    expected = np.float32([2, 6, 6, 8]), np.float32([9, 13, 13, 15]), last, np.int32(2 + 10 * is_stateless)
    assert_same(run(function, X), expected)
    assert_same([total, count], [np.ones(3, np.float32), np.int32(0)] if is_stateless else expected[2:])


@pytest.mark.parametrize("run", [eagerly, compiled])
def test_gradients_of_loops_whose_length_comes_from_data(run):
    def function(x):
        halved = ops.while_loop(lambda y: ops.max(y) > 1, lambda y: y / 2, x, maximum_iterations=3)
        return halved + ops.fori_loop(0, ops.cast(x[3, 0], "int32"), lambda _, y: y * x, x)

    assert_same(run(ops.grad(function), X), 1 / 8 + 3 * X**2)


def test_assigning_to_a_differentiated_variable_in_a_branch_runs_eagerly():
    weight = keras.Variable(3.0)

    def function(x):
        def loss():
            return ops.cond(x[0, 0] < 0, lambda: weight.assign(0.0), lambda: weight * weight)

        return assay.keras.gradients(loss, [weight])[1]

    with pytest.warns(assay.AssayWarning, match="assigns to a variable"):
        assert_same(Function(function).predict_on_batch((X,)), [np.float32(6)])


class NoisyCell(layers.Layer):
    state_size = 3

    def __init__(self):
        super().__init__()
        self.seeds = keras.random.SeedGenerator(1)

    def call(self, inputs, states):
        return states[0] * 0 + keras.random.normal(ops.shape(inputs), seed=self.seeds), states


def test_a_cell_draws_anew_in_each_step():
    results = []
    for run in (eagerly, compiled):
        layer = layers.RNN(NoisyCell(), return_sequences=True)
        layer(keras.KerasTensor((1, 4, 3)))
        results.append(real([run(layer, X[None]), layer.cell.seeds.state]))
    assert_same(*results)
    assert len(np.unique(results[0][0])) == X.size


def trained(make_optimiser, run_eagerly=False):
    model = keras.Sequential([keras.Input((3, 1)), layers.GRU(2)])
    model.set_weights([np.cos(np.arange(x.size)).reshape(x.shape) for x in model.get_weights()])
    model.compile(make_optimiser(), "mse", run_eagerly=run_eagerly)
    for _ in range(5):
        model.train_on_batch(X[..., None] / 9, X[:, :2])
    return model.get_weights()


@pytest.mark.full
@pytest.mark.filterwarnings("error::assay.AssayWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.optimizers.SGD(0.1, gradient_accumulation_steps=2),
        lambda: keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=2),
        lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(0.1), 2.0**100, 2),
    ],
    ids=["accumulation", "moving average", "loss scale"],
)
def test_optimisers_that_branch(make):
    expected = on_jax(trained, make)
    for run_eagerly in (False, True):
        assert_same(trained(make, run_eagerly), expected, 1e-4)


@pytest.mark.parametrize("run", [eagerly, compiled])
def test_a_window_that_does_not_fit_raises(run):
    with pytest.raises(IndexError, match="2 elements from index 3 don't fit in axis 0 with size 4"):
        run(lambda x, at: ops.slice(x, at, (2, 2)), X, np.int32([3, 0]))
    with pytest.raises(IndexError, match="slice_update: 4 elements from index -5"):
        run(lambda x: ops.slice_update(x, (-5, 0), x), X)
