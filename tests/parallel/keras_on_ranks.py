"""Keras scripts that know nothing of ranks. Each rank leaves its results in a file."""

import os
import pickle
import runpy
import signal
import sys
import warnings
from pathlib import Path

import keras
import numpy as np
from keras import callbacks, layers

import assay
from assay.parallel import Cluster, planning
from assay.parallel.world import world

RANK = world().rank
EXAMPLES = Path(__file__).parents[2] / "examples"


def data_for(model, samples):
    """Other data on each rank, of which only rank 0's may count."""
    rng = np.random.default_rng(RANK)
    x = [rng.standard_normal((samples, *x.shape[1:]), np.float32) for x in model.inputs]
    return x if len(x) > 1 else x[0], rng.standard_normal((samples, *model.output_shape[1:]), np.float32)


def is_split(model):
    """Whether the ranks share the work, if there are several."""
    if world().size == 1:
        return True
    program = model.train_function._programs[0]
    return any(any(placement.layout) for placement in program._placements)


def example(name, *args):
    model = runpy.run_path(str(EXAMPLES / f"keras_{name}.py"))[name](*args)
    model.compile(keras.optimizers.SGD(0.01), "mean_squared_error", metrics=["mean_squared_error"])
    history = model.fit(*data_for(model, 300), epochs=2, verbose=0).history
    assert is_split(model)
    return history, model.get_weights()


def bridge(folder):
    return example("bridge")


def repeat(folder):
    return example("repeat", False), example("repeat", True)


def images(folder):
    """Batch norm, dropout, a last batch of one sample, and validation before and after training."""
    model = keras.Sequential(
        [
            keras.Input((8, 8, 2)),
            layers.Conv2D(6, 3, use_bias=False),
            layers.BatchNormalization(momentum=0.5),
            layers.ReLU(),
            layers.Flatten(),
            layers.Dropout(0.4),
            layers.Dense(3),
        ]
    )
    model.compile("adam", "mse", metrics=["mae"])
    x, y = data_for(model, 21)
    before = model.evaluate(x, y, 21, verbose=0)
    history = model.fit(
        x, y, 10, epochs=2, validation_data=(x, y), validation_batch_size=21, verbose=0
    ).history
    assert is_split(model)
    return before, history, model.get_weights(), model.predict_on_batch(x), model(np.ones_like(x)).numpy()


def sequences(folder):
    inputs = keras.Input((5, 6))
    x = layers.Bidirectional(layers.LSTM(4, return_sequences=True, dropout=0.2))(inputs)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4, dropout=0.1)(x, x))
    model = keras.Model(inputs, layers.GRU(2)(x))
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model.fit(*data_for(model, 11), 8, epochs=2, verbose=0).history, model.get_weights()


def wide(units=301):
    model = keras.Sequential([keras.Input((64,)), layers.Dense(units, "tanh"), layers.Dense(40)])
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "mse")
    return model


def files(folder):
    """With one sample a batch, only the weights can be split."""
    model = wide()
    x, y = data_for(model, 4)
    hooks = [
        callbacks.ModelCheckpoint(folder / "new" / "{epoch}.keras", verbose=1),
        callbacks.ModelCheckpoint(folder / "best.weights.h5", "loss", 0, True, True),
        callbacks.CSVLogger(folder / "log.csv", append=True),
        callbacks.BackupAndRestore(folder / "backup"),
        callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: setattr(model, "stop_training", epoch > RANK)),
    ]
    history = model.fit(x, y, 1, epochs=9, callbacks=hooks, verbose=2).history
    for variable in (model.weights[0], model.optimizer.momentums[0]):
        assert variable.memory.size <= 1.1 * np.prod(variable.shape) / world().size
    assert hooks[1].best == min(history["loss"])
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.*") if path.suffix != ".pickle")
    assert names == ["best.weights.h5", "log.csv", "new/1.keras", "new/2.keras"], names
    assert len((folder / "log.csv").read_text().splitlines()) == 3
    weights = model.get_weights()
    model.set_weights([x * 0 for x in weights])
    model.load_weights(folder / "best.weights.h5")
    return history, weights, model.train_on_batch(x[:1], y[:1]), resumed(folder)


def resumed(folder):
    model = keras.saving.load_model(folder / "new" / "2.keras")
    x, y = data_for(model, 1)
    return model.train_on_batch(x, y), model.get_weights()


def eager(folder):
    model = wide()
    x, y = data_for(model, 1)
    losses = [model.train_on_batch(x, y)]
    for model.run_eagerly in (True, False):
        losses.append(model.train_on_batch(x, y))
    assert is_split(model) and len(model.train_function._programs) == 1
    assert model.weights[0].memory.size <= 1.1 * np.prod(model.weights[0].shape) / world().size
    return losses, model.get_weights()


def writer_with_steps(folder):
    """Rank 0 alone runs this callback, which takes steps, sets variables and adds to the logs."""
    model = wide()
    x, y = data_for(model, 1)

    class Logger(callbacks.CSVLogger):
        def on_epoch_end(self, epoch, logs=None):
            logs["mean"] = model.predict(x, verbose=0).mean()
            logs["again"] = model.evaluate(x, y, verbose=0)
            model.optimizer.learning_rate = 0.01
            model.set_weights([w / 2 for w in model.get_weights()])
            super().on_epoch_end(epoch, logs)

    history = model.fit(x, y, epochs=2, callbacks=[Logger(folder / "log")], verbose=0).history
    assert list(history) == ["loss", "mean", "again"]
    return history, model.get_weights(), model.predict(x, verbose=0)


def host_call(folder):
    """The trace for a second size of batch tries the inverse out, on a kernel that is split by then."""
    model = wide()
    kernel = model.weights[0]

    def loss(y, predicted):
        square = keras.ops.sum(keras.ops.stop_gradient(kernel.value) ** 2, keepdims=True)
        return (y - predicted) ** 2 + keras.ops.inv(square)

    model.compile("sgd", loss)
    x, y = data_for(model, 2)
    with warnings.catch_warnings(action="ignore"):  # of the host call
        losses = [model.train_on_batch(x[:rows], y[:rows]) for rows in (1, 2)]
    assert len(model.train_function._programs) == 2 and kernel.memory.size <= 1.1 * 64 * 301 / world().size
    return losses, model.get_weights()


def download(folder):
    """Ranks that all fetched would write over a file while another reads it."""
    assert keras.datasets.mnist.load_data.__globals__["get_file"] is keras.utils.get_file
    source = folder / f"source{RANK}"
    if RANK == 0:
        source.write_text("data")
    return len(Path(keras.utils.get_file(f"got{RANK}", source.as_uri(), cache_dir=folder)).read_text())


def many_shapes(folder):
    model = keras.Sequential([keras.Input((None,)), layers.ReLU()])
    with warnings.catch_warnings(record=True, action="always") as warned:
        for length in range(1, 11):
            model.predict_on_batch(np.ones((2, length)))
    assert sum("planned and compiled 9 times" in str(x.message) for x in warned) == (world().size > 1)


def unseeded(folder):
    """The one scenario that is not seeded, and so compares the ranks among themselves."""
    found = world().everyone([*wide().get_weights(), np.random.random()])
    np.testing.assert_equal(found[1:], found[:-1])


def fails(folder, how):
    model = wide(300 if how == "other_model" and RANK else 301)

    class Failing(layers.Activation):
        def save_own_variables(self, store):
            if how == "killed" and int(model.optimizer.iterations) == 2:
                os.kill(os.getpid(), signal.SIGKILL)

    def check(epoch, logs):
        if how == "exception" and RANK and epoch:
            raise KeyError("a mistake in a callback")

    model.add(Failing("linear"))
    hooks = [
        callbacks.LambdaCallback(on_epoch_end=check),
        callbacks.ModelCheckpoint(folder / "last.weights.h5", save_weights_only=True),
    ]
    model.fit(*data_for(model, 1), epochs=3, callbacks=hooks, verbose=0)


def main(folder, *scenarios):
    warnings.simplefilter("error", assay.AssayWarning)
    # Slow devices and quick links, on which even these small models are worth splitting.
    slow = dict.fromkeys(["flops", "bandwidth", "matmul_bandwidth", "cache_bandwidth"], 1e7)
    planning.measured_cluster = lambda: Cluster(
        devices=world().size, within={"latency": 0, "bandwidth": 1e7}, **slow
    )
    results = {}
    for given in scenarios:
        name, *args = given.split(":")
        if name != "unseeded":
            keras.utils.set_random_seed(RANK)
        results[name] = globals()[name](folder, *args)
    (folder / f"{RANK}.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
