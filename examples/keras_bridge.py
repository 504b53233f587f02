"""Trains a Keras model whose graph is neither a series nor a set of parallel branches.

python examples/keras_bridge.py
mpiexec -n 2 python examples/keras_bridge.py
"""

import os

os.environ.setdefault("KERAS_BACKEND", "assay")
os.environ.setdefault("KERAS_ALLOW_UNOFFICIAL_BACKEND", "1")

import keras
import numpy as np
from keras import layers

SAMPLES = 300


def bridge() -> keras.Model:
    a, b, c = keras.Input((16,)), keras.Input((10,)), keras.Input((10,))
    x = layers.Dense(10, activation="relu")(a)
    return keras.Model([a, b, c], layers.Concatenate()([x + b, x + c]), name="bridge")


def main() -> None:
    keras.utils.set_random_seed(0)
    model, rng = bridge(), np.random.default_rng(0)
    inputs = [rng.standard_normal((SAMPLES, x.shape[1]), np.float32) for x in model.inputs]
    targets = rng.standard_normal((SAMPLES, 20), np.float32)
    model.compile(keras.optimizers.SGD(0.01), "mean_squared_error", metrics=["mean_squared_error"])
    model.fit(inputs, targets, epochs=5, verbose=2)


if __name__ == "__main__":
    main()
