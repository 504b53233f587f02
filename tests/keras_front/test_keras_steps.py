"""When a step compiles, what it may not miss, and what it says when it can't."""

import threading
import warnings

import keras
import numpy as np
import pytest
from keras import layers, ops
from keras_oracle import assert_same
from numpy.testing import assert_allclose, assert_array_equal
from warning_records import warned

import assay
from keras_assay.batches import flatten

X = np.random.default_rng(0).standard_normal((23, 3), np.float32)
Y = X @ np.float32([[1], [2], [3]])


def regression(*before, **options):
    model = keras.Sequential([keras.Input((3,)), *before, layers.Dense(1, kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(0.1), "mse", **options)
    return model


class Scale(layers.Layer):
    def __init__(self):
        super().__init__()
        self.factor, self.options = 2.0, {"signs": [1]}

    def call(self, x):
        self.latest = x
        return x * self.factor * self.options["signs"][0]


def test_two_programs_serve_every_batch_size(counted):
    model, twin = regression(), regression(run_eagerly=True)
    for size in (8, 5, 11, 22):
        for each in (model, twin):
            each.fit(X, Y, size, shuffle=False, verbose=0)
    assert (counted("compiles"), counted("host_calls")) == (2, 0)
    assert_same(model.get_weights(), twin.get_weights())


def test_variables_change_in_place_but_no_tensor_changes():
    model = regression()
    kernel = model.layers[-1].kernel
    model.train_on_batch(X, Y)
    memory, before = kernel.memory, kernel.memory.copy()
    model.train_on_batch(X, Y)
    assert kernel.memory is memory and not np.array_equal(memory, before)

    held, flat, before = kernel.value, ops.reshape(kernel, -1), kernel.numpy()
    model.train_on_batch(X, Y)
    assert_array_equal(held, before)
    assert_array_equal(flat, before.ravel())
    assert not np.array_equal(kernel, before)
    kernel.assign(before)
    model.train_on_batch(X, Y)
    assert_array_equal(held, before)


def test_a_changed_attribute_gives_the_new_answer(counted):
    scale = Scale()
    model = regression(scale)
    for factor in (2.0, 2.0, 5.0):
        scale.factor = factor
        assert_allclose(model.predict_on_batch(X), factor * X.sum(1, keepdims=True), atol=1e-5)
        model(X)  # which sets `latest`
    assert counted("traces") == 2
    scale.options["signs"][0] = -1
    assert_allclose(model.predict_on_batch(X), -5 * X.sum(1, keepdims=True), atol=1e-5)


def test_an_attribute_that_keeps_changing_is_warned_of_once():
    model = regression(scale := Scale())
    with warned("`factor` changes.*keras.Variable") as seen:
        for factor in range(2, 12):
            scale.factor = float(factor)
            assert_allclose(model.predict_on_batch(X), factor * X.sum(1, keepdims=True), atol=1e-4)
    assert len(seen) == 1


def test_a_default_of_the_class_may_be_changed_or_hidden():
    class Cooled(layers.Layer):
        temperature = 1.0

        def call(self, x):
            return x / self.temperature

    model = keras.Sequential([keras.Input((3,)), layer := Cooled()])
    assert_array_equal(model.predict_on_batch(X), X)
    for owner, temperature in [(Cooled, 2.0), (layer, 4.0)]:
        owner.temperature = temperature
        assert_array_equal(model.predict_on_batch(X), X / temperature)


@pytest.mark.parametrize("first", [{}, {"factor": None}])
def test_an_attribute_that_the_trace_filled_in_may_be_changed(first):
    def scaled(x):
        layer.factor = getattr(layer, "factor", None) or 2.0
        return x * layer.factor

    model = keras.Sequential([keras.Input((3,)), layer := layers.Lambda(scaled, (3,))])
    vars(layer).update(first)
    assert_array_equal(model.predict_on_batch(X), 2 * X)
    layer.factor = 4.0
    assert_array_equal(model.predict_on_batch(X), 4 * X)


def test_the_order_of_a_dict_is_kept(counted):
    class Difference(keras.Model):
        def call(self, x):
            return ops.subtract(*x.values())

    model = Difference()
    for _ in range(2):
        assert_array_equal(model.predict_on_batch({"a": 2 * X, "b": X}), X)
        assert_array_equal(model.predict_on_batch({"b": X, "a": 2 * X}), -X)
    assert counted("traces") == 2


def test_epochs_and_callbacks_need_no_new_trace(counted, tmp_path):
    model, callbacks = regression(layers.Dropout(0.1), Scale(), metrics=["mae"]), keras.callbacks
    hooks = [
        callbacks.ModelCheckpoint(tmp_path / "model.weights.h5", save_weights_only=True),
        callbacks.ReduceLROnPlateau(patience=0),
        callbacks.LambdaCallback(on_epoch_end=lambda *_: (model(X), model.predict(X, verbose=0))),
    ]
    for _ in range(2):
        model.fit(X, Y, epochs=3, validation_data=(X, Y), callbacks=hooks, verbose=0)
    assert counted("traces") == 3


def test_freezing_and_the_learning_rate_take_effect(counted):
    model = regression(layers.Dense(3))
    model.train_on_batch(X, Y)
    before = model.get_weights()
    model.optimizer.learning_rate = 0.0
    model.train_on_batch(X, Y)
    np.testing.assert_equal(model.get_weights(), before)
    assert counted("traces") == 1

    model.optimizer.learning_rate, model.layers[0].trainable = 0.1, False
    model.train_on_batch(X, Y)
    changed = [not np.array_equal(*pair) for pair in zip(model.get_weights(), before, strict=True)]
    assert changed == [False, False, True, True]


def test_draws_follow_the_seed_and_the_step():
    def draws(**options):
        keras.utils.set_random_seed(3)
        model = regression(layers.Dropout(0.5), layers.Lambda(noisy), **options)
        return [model.train_on_batch(X, Y) for _ in range(3)]

    def noisy(x):
        return x + keras.random.normal(ops.shape(x))

    assert_allclose(draws(), draws(run_eagerly=True), 1e-5)


class Adversarial(keras.Model):
    def __init__(self):
        super().__init__()
        self.maker, self.critic = (keras.Sequential([keras.Input((3,)), layers.Dense(n)]) for n in (3, 1))
        self.critic_optimizer, self.seeds = keras.optimizers.Adam(0.1), keras.random.SeedGenerator(1)

    def train_step(self, real):
        noise = keras.random.normal(ops.shape(real), seed=self.seeds)

        def gap():
            return ops.mean(ops.tanh(self.critic(self.maker(noise))) - ops.tanh(self.critic(real)))

        first, found = assay.keras.gradients(gap, self.critic.trainable_weights)
        self.critic_optimizer.apply(found, self.critic.trainable_weights)
        found = ops.grad(lambda weights: -gap())(self.maker.trainable_weights)
        self.optimizer.apply(found, self.maker.trainable_weights)
        return {"gap": first}

    def compile(self, **options):
        super().compile("sgd", **options)
        self.optimizer.build(self.maker.trainable_weights)


def test_a_step_with_two_gradients_and_an_optimiser_that_is_not_built(counted):
    def train(**options):
        keras.utils.set_random_seed(0)
        model = Adversarial()
        model.compile(**options)
        start = model.get_weights()
        history = model.fit(X[:20], batch_size=5, epochs=2, shuffle=False, verbose=0).history
        assert not any(map(np.array_equal, start, model.get_weights()))
        assert int(model.critic_optimizer.iterations) == 8
        return history["gap"], model.get_weights()

    found = train()
    assert (counted("compiles"), counted("fallbacks")) == (1, 0)
    expected = train(run_eagerly=True)
    assert_allclose(found[0], expected[0], 1e-4)
    assert_same(found[1], expected[1], 1e-4)


@pytest.mark.parametrize("base", [keras.Model, keras.Sequential])
def test_an_own_step_builds_what_keras_cannot(base):
    """The one model has no `call`, and the other's fails."""

    class Own(base):
        def train_step(self, data):
            return {"sum": inner(ops.ones_like(data)).mean()}

    inner, model = layers.Dense(1, kernel_initializer="ones"), Own()
    model.inner = inner
    model.compile("sgd", "mse")
    with warnings.catch_warnings(action="error"):
        assert model.fit(X, verbose=0).history == {"sum": [3]}
        assert not assay.keras.explain(model, X, ()).fallback


def test_an_own_step_may_hand_the_default_one_another_batch():
    class Unpacking(keras.Sequential):
        def train_step(self, data):
            return super().train_step((data["x"], data["y"]))

    model, twin = Unpacking([layers.Dense(1, kernel_initializer="ones")]), regression()
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit({"x": X, "y": Y}, shuffle=False, verbose=0)
    twin.train_on_batch(X, Y)
    assert_same(model.get_weights(), twin.get_weights())


def test_a_stateful_layer_goes_on_from_batch_to_batch():
    x = X[:8].reshape(2, 4, 3)
    model = keras.Sequential([keras.Input(batch_shape=(2, 2, 3)), layer := layers.GRU(2, stateful=True)])
    whole = layers.RNN(layer.cell)(x)
    for _ in range(2):
        assert_allclose(model.predict(np.concatenate([x[:, :2], x[:, 2:]]), 2, verbose=0)[2:], whole, 1e-4)
        layer.reset_state()


def test_gradients_outside_a_step():
    weight, count, unused = keras.Variable([1.0, 2.0]), keras.Variable(0), keras.Variable(1.0)

    def loss():
        count.assign_add(1)
        square = weight * weight
        return ops.sum(square) if square[1] > 3 else -square, square

    (value, square), found = assay.keras.gradients(loss, [weight, unused])
    assert (float(value), square.tolist(), int(count)) == (5, [1, 4], 1)
    assert [x.tolist() for x in found] == [[2, 4], 0]


@pytest.mark.parametrize(
    ("loss", "variables", "words"),
    [
        (lambda x: x * 2, [np.ones(2)], "list of Keras variables"),
        (lambda x: x * 2, [keras.Variable(1, name="steps")], "steps, whose dtype is int32"),
        (lambda x: None, [keras.Variable(1.0)], "must return a tensor"),
        (lambda x: ops.sum(np.asarray(x)), [keras.Variable(1.0)], "no gradient can be taken"),
    ],
)
def test_mistakes_in_gradients(loss, variables, words):
    with pytest.raises(TypeError, match=words):
        assay.keras.gradients(lambda: loss(variables[0]), variables)


def test_a_loss_that_was_computed_beforehand_is_refused():
    model = regression()
    y_pred = model(X)
    with pytest.raises(ValueError, match="reads none of the variables"):
        assay.keras.gradients(lambda: ops.sum(y_pred), model.trainable_weights)


def test_missing_targets_and_a_step_for_jax_are_named():
    model = regression()
    with pytest.raises(ValueError, match="no targets"):
        model.test_on_batch(X)
    with pytest.raises(ValueError, match="None is not a tensor"):
        keras.losses.Huber()(None, X)
    model.test_step = lambda state, data: ({}, state)
    model.compile("sgd", "mse")
    with pytest.raises(TypeError, match="written for JAX"):
        model.test_on_batch(X, Y)


def test_an_untraceable_layer_is_named_and_runs_eagerly(counted):
    def flipped(x):
        return -x if ops.sum(x) > 0 else x

    model, twin = (
        regression(layers.Lambda(flipped, name="flip"), run_eagerly=flag) for flag in (False, True)
    )
    assert "layer 'flip' (Lambda)" in assay.keras.explain(model, X, Y).fallback
    with warned(r"runs eagerly.*Python bool.*layer 'flip'") as caught:
        losses = [model.train_on_batch(x, Y) for x in (X, -X)]
    assert len(caught) == 1 and counted("fallbacks") == 2
    assert losses == [twin.train_on_batch(x, Y) for x in (X, -X)]


def test_a_host_call_names_its_op_and_its_layer():
    model = regression(layers.Lambda(lambda x: x * ops.svd(x, compute_uv=False), (3,), name="spectrum"))
    with pytest.warns(assay.AssayWarning, match=r"host call.*the op svd in layer 'spectrum' \(Lambda\)"):
        found = model.predict_on_batch(X)
    assert_allclose(found[:, 0], X @ np.linalg.svd(X, compute_uv=False), atol=1e-4)


def test_explain_takes_no_step(counted):
    model = keras.Sequential([layers.Dense(4, name="hidden"), layers.Dense(1)])
    model.compile("adam", "mse")
    report = assay.keras.explain(model, X, Y)
    sources = {line for kernel in report.kernels for line in kernel.source}
    assert {"layer 'hidden' (Dense)", "the loss", "the optimiser"} <= sources
    assert not report.host_calls and {kernel.verdict for kernel in report.kernels} <= {
        "passed",
        "inconclusive",
    }
    assert int(model.optimizer.iterations) == 0
    assert len(assay.keras.explain(model, X).kernels) < len(report.kernels)
    with pytest.raises(TypeError, match=r"expected a keras\.Model"):
        assay.keras.explain(model.layers[0], X)
    with pytest.raises(ValueError, match="`compile` first"):
        assay.keras.explain(keras.Sequential(model.layers), X, Y)


def test_mistakes_in_a_batch_are_keras_errors_or_index_errors():
    with pytest.raises(ValueError, match="expected axis -1 of input shape"):
        regression().predict_on_batch(X[:, :2])
    model = keras.Sequential([layers.Embedding(4, 2, name="words")])
    with pytest.raises(IndexError, match=r"7.*layer 'words'"):
        model.predict_on_batch(np.array([[1, 7]]))


def test_threads_share_one_program(counted):
    model, found = regression(), {}
    threads = [
        threading.Thread(target=lambda n=n: found.update({n: model.predict_on_batch(X * n)}))
        for n in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counted("compiles") == 1
    assert_allclose([found[n] for n in range(4)], [n * X.sum(1, keepdims=True) for n in range(4)], atol=1e-5)


def test_an_optimiser_works_out_its_rate_once_for_all_variables():
    model = regression(layers.Dense(3), layers.Dense(3))
    model.compile("adam", "mse")
    model.train_on_batch(X, Y)
    leaves, structure = flatten((X, Y))
    nodes = model.train_function.record(structure, leaves).recipe.graph.nodes
    assert sum(node.op.label == "power" for node in nodes) == 2  # of each beta
