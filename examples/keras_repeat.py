"""Trains a Keras model that uses one tensor seven times, and its twin with a broadcast in place of five.

python examples/keras_repeat.py
mpiexec -n 2 python examples/keras_repeat.py
"""

import os

os.environ.setdefault("KERAS_BACKEND", "assay")
os.environ.setdefault("KERAS_ALLOW_UNOFFICIAL_BACKEND", "1")

import keras
import numpy as np
from keras import layers

SAMPLES = 300


def repeat(broadcast: bool = False) -> keras.Model:
    a, b = keras.Input((16,)), keras.Input((50,))
    x = layers.Dense(10, activation="relu")(a)

    def copies(count: int) -> keras.KerasTensor:
        return layers.Concatenate()([layers.Reshape((10,))(x) for _ in range(count)])

    if broadcast:
        p = layers.Flatten()(layers.Multiply()([layers.Reshape((5, 10))(b), layers.Reshape((1, 10))(x)]))
    else:
        p = layers.Multiply()([b, copies(5)])
    return keras.Model([a, b], layers.Dense(4)(layers.Concatenate()([p, copies(2)])), name="repeat")


def main() -> None:
    for broadcast in (False, True):
        keras.utils.set_random_seed(0)
        model, rng = repeat(broadcast), np.random.default_rng(0)
        inputs = [rng.standard_normal((SAMPLES, x.shape[1]), np.float32) for x in model.inputs]
        targets = rng.standard_normal((SAMPLES, 4), np.float32)
        model.compile(keras.optimizers.SGD(0.01), "mean_squared_error", metrics=["mean_squared_error"])
        model.fit(inputs, targets, epochs=5, verbose=2)


if __name__ == "__main__":
    main()
