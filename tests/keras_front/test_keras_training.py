"""From equal weights, training follows Keras on JAX."""

import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from keras_oracle import assert_same, on_jax

EXAMPLES = Path(__file__).parents[2] / "examples"
FULL = pytest.mark.full


def example(name, *args):
    return runpy.run_path(str(EXAMPLES / f"keras_{name}.py"))[name](*args)


def cnn():
    return keras.Sequential(
        [
            keras.Input((10, 10, 2)),
            layers.Conv2D(8, 3, padding="same", use_bias=False),
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
            layers.MaxPooling2D(),
            layers.Conv2D(4, 3, activation="tanh"),
            layers.Flatten(),
            layers.Dense(3),
        ]
    )


def lstm():
    tokens = keras.Input((6,), dtype="int32")
    return keras.Sequential([tokens, layers.Embedding(9, 5, mask_zero=True), layers.LSTM(7), layers.Dense(2)])


def transformer():
    x = inputs = keras.Input((5, 8))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    x = layers.LayerNormalization()(x + layers.Dense(8)(layers.Dense(16, "gelu")(x)))
    return keras.Model(inputs, layers.GlobalAveragePooling1D()(x))


def random_like(rng, count, tensors):
    return [
        rng.integers(9, size=(count, *x.shape[1:]), dtype=np.int32)
        if x.dtype == "int32"
        else rng.standard_normal((count, *x.shape[1:]), np.float32)
        for x in tensors
    ]


def with_weights(model, rng):
    model.set_weights([rng.uniform(-0.5, 0.5, w.shape) + ("variance" in w.name) for w in model.weights])
    return model


def trained(build, samples, batch_size, **options):
    rng = np.random.default_rng(0)
    model = with_weights(build(), rng)
    x, (y,) = random_like(rng, samples, model.inputs), random_like(rng, samples, model.outputs)
    model.compile(keras.optimizers.SGD(0.01), "mean_squared_error", metrics=["mean_squared_error"], **options)
    history = model.fit(x if len(x) > 1 else x[0], y, batch_size, epochs=3, shuffle=False, verbose=0).history
    return history, model.get_weights()


@pytest.mark.parametrize("model", [("bridge",), ("repeat", False), ("repeat", True)], ids=str)
@pytest.mark.halved
def test_the_graphs_that_are_not_series_parallel(model, counted):
    def run():
        return trained(lambda: example(*model), 300, 32)

    found = run()
    assert_same(found, on_jax(run))
    assert found[0]["loss"][-1] < found[0]["loss"][0]
    assert (counted("compiles"), counted("host_calls")) == (2, 0)


@pytest.mark.parametrize("samples", [16, pytest.param(19, marks=FULL)])
@pytest.mark.parametrize("build", [cnn, lstm, transformer])
def test_layers(build, samples):
    assert_same(trained(build, samples, 8), on_jax(trained, build, samples, 8), 1e-4)


@pytest.mark.parametrize("build", [cnn, lstm, transformer])
def test_eager_steps_give_the_same(build, counted):
    found = trained(build, 16, 8, run_eagerly=True)
    assert counted("compiles") == counted("fallbacks") == 0
    assert_same(found, on_jax(trained, build, 16, 8), 1e-4)


class Penalised(layers.Layer):
    def call(self, x):
        self.add_loss(0.1 * keras.ops.mean(x**2))
        return x


def two_heads():
    """Named inputs and outputs, a shared and a frozen layer, penalties, weights and validation."""
    rng, shared = np.random.default_rng(0), layers.Dense(6, "tanh", kernel_regularizer="l2")
    inputs = {name: keras.Input((4,), name=name) for name in "ab"}
    x = layers.Dense(5, trainable=False, name="frozen")(
        Penalised()(shared(inputs["a"]) * shared(inputs["b"]))
    )
    outputs = {"kind": layers.Dense(3, "softmax")(x), "size": layers.Dense(1, activity_regularizer="l1")(x)}
    model = with_weights(keras.Model(inputs, outputs), rng)
    frozen = model.get_layer("frozen").get_weights()
    x = {name: rng.standard_normal((40, 4)) for name in "ab"}
    y = {"kind": rng.integers(3, size=40), "size": rng.standard_normal((40, 1))}
    model.compile(
        "adam",
        {"kind": "sparse_categorical_crossentropy", "size": "huber"},
        {"kind": 1.0, "size": 0.3},
        weighted_metrics={"kind": ["accuracy"], "size": ["mae"]},
    )
    options = {"sample_weight": rng.random(40), "validation_split": 0.2, "shuffle": False, "verbose": 0}
    history = model.fit(x, y, 8, epochs=2, **options).history
    np.testing.assert_equal(model.get_layer("frozen").get_weights(), frozen)
    return history, model.get_weights(), model.optimizer.variables, model.predict(x, 20, verbose=0)


def test_several_inputs_and_outputs():
    assert_same(two_heads(), on_jax(two_heads))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.first, self.second = layers.Dense(4, kernel_initializer="identity"), layers.Dense(1, "sigmoid")

    def call(self, x):
        kept = x
        x += self.first(x)  # which must leave `kept` as it is
        return self.second(x * kept)


def with_callbacks():
    rng, model = np.random.default_rng(0), Subclassed()
    x, y = rng.standard_normal((24, 4), np.float32), rng.integers(2, size=24)
    model.compile(keras.optimizers.SGD(momentum=0.9), "binary_crossentropy", metrics=["accuracy"])
    model.test_on_batch(x[:8], y[:8])
    with_weights(model, rng)
    seen, callbacks = [], keras.callbacks
    hooks = [
        callbacks.LearningRateScheduler(lambda epoch: 0.5 / (1 + epoch)),
        callbacks.EarlyStopping("val_loss", mode="max", patience=2, restore_best_weights=True),
        callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: seen.append((batch, logs["loss"]))),
    ]
    options = {"class_weight": {0: 0.5, 1: 2.0}, "validation_data": (x, y), "shuffle": False, "verbose": 0}
    history = model.fit(x, y, 8, epochs=9, callbacks=hooks, **options).history
    assert len(history["loss"]) < 9
    last = model.train_on_batch(x[:8], y[:8], class_weight={0: 1.0, 1: 3.0}, return_dict=True)
    return history, sorted(seen), last, model.evaluate(x, y, 8, verbose=0), model.get_weights()


def test_a_subclassed_model_with_callbacks_and_class_weights():
    found, expected = with_callbacks(), on_jax(with_callbacks)
    assert_same(*keras.tree.map_structure(np.float32, [found, expected]))


@FULL
@pytest.mark.parametrize("name", ["bridge", "repeat"])
def test_the_examples_run(name, capsys):
    runpy.run_path(str(EXAMPLES / f"keras_{name}.py"), run_name="__main__")
    assert "Epoch 5/5" in capsys.readouterr().out
