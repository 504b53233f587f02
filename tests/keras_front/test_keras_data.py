"""Every source of data trains alike, and files move between back ends."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import scipy.sparse
from keras import layers
from keras_oracle import assert_same, on_jax

X = np.random.default_rng(0).standard_normal((24, 3), np.float32)
Y = X @ np.float32([[1], [2], [3]])


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return X[8 * index : 8 * index + 8], Y[8 * index : 8 * index + 8]


def from_torch():
    import torch

    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*map(torch.tensor, (X, Y))), 8)


def from_tensorflow():
    return pytest.importorskip("tensorflow").data.Dataset.from_tensor_slices((X, Y)).batch(8)


@pytest.fixture(scope="module")
def model():
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1, use_bias=False)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model


@pytest.mark.parametrize(
    "source",
    [
        lambda: {"x": np.asfortranarray(X, ">f8"), "y": Y, "batch_size": 8},
        lambda: {"x": keras.ops.array(X), "y": keras.ops.array(Y), "batch_size": 8},
        lambda: {"x": scipy.sparse.csr_matrix(X), "y": Y, "batch_size": 8},
        lambda: {"x": Batches()},
        lambda: {"x": Batches(workers=2)},
        lambda: {"x": (Batches()[n % 3] for n in range(99)), "steps_per_epoch": 3},
        lambda: {"x": from_torch()},
        pytest.param(lambda: {"x": from_tensorflow()}, marks=pytest.mark.full),
    ],
)
def test_sources(model, source):
    weight = np.zeros((3, 1), np.float32)
    model.set_weights([weight])
    model.fit(**source(), epochs=2, shuffle=False, verbose=0)
    for x, y in [Batches()[n % 3] for n in range(6)]:
        weight -= 0.1 * 2 * x.T @ (x @ weight - y) / len(x)
    assert_same(model.get_weights(), [weight])


def fitted(epochs=1):
    model = keras.Sequential(
        [keras.Input((3,)), layers.Dense(4), layers.BatchNormalization(), layers.Dense(1)]
    )
    model.compile("adam", "mse")
    model.fit(X, Y, epochs=epochs, shuffle=False, verbose=0)
    return model


def saved(folder):
    model = fitted()
    model.save(folder / "model.keras")
    model.save_weights(folder / "model.weights.h5")
    return [carried_on(model)] * 2


def loaded(folder):
    blank = fitted(epochs=0)
    blank.load_weights(folder / "model.weights.h5")
    return [carried_on(keras.saving.load_model(folder / "model.keras")), carried_on(blank)]


def carried_on(model):
    """A further step needs the optimiser's state too."""
    before = model.get_weights()
    model.fit(X, Y, shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == 2
    return before, model.layers[-1].get_weights()


def test_files_from_jax(tmp_path):
    expected = on_jax(saved, tmp_path)
    assert_same(loaded(tmp_path), expected, 1e-4)


def test_files_for_jax(tmp_path):
    assert_same(saved(tmp_path), on_jax(loaded, tmp_path), 1e-4)


def run(code, **settings):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | settings, capture_output=True, text=True
    )


def test_it_needs_no_other_framework():
    code = """
import sys
class Absent:
    def find_spec(self, name, *rest):
        if name in ("jax", "tensorflow", "torch", "mpi4py"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
import keras_assay.src, keras, numpy as np
model = keras.Sequential([keras.layers.Dense(1)])
model.compile("sgd", "mse")
first, last = model.fit(np.eye(2), np.ones(2), epochs=2, verbose=0).history["loss"]
assert last < first
"""
    finished = run(code)
    assert finished.returncode == 0, finished.stderr


def test_a_missing_setting_is_explained():
    problem = run("import assay; assay.keras", KERAS_ALLOW_UNOFFICIAL_BACKEND="").stderr.splitlines()[-1]
    assert "ImportError" in problem and "KERAS_ALLOW_UNOFFICIAL_BACKEND=1" in problem
