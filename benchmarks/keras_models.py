"""The models and data of the Keras rows. Import it after the back end is chosen."""

import math
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from keras import layers

WORDS, CLASSES = 5_000, 10


def mlp(dropout: bool) -> keras.Model:
    hidden = [layers.Dense(512, "relu") for _ in range(2)]
    return keras.Sequential([keras.Input((784,)), *hidden, layers.Dense(CLASSES, "softmax")])


def cnn(dropout: bool) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.5 * dropout),
            layers.Dense(CLASSES, "softmax"),
        ]
    )


def lstm(dropout: bool) -> keras.Model:
    tokens = keras.Input((64,), dtype="int32")
    return keras.Sequential(
        [tokens, layers.Embedding(WORDS, 128), layers.LSTM(128), layers.Dense(CLASSES, "softmax")]
    )


class Positions(layers.Layer):
    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight(shape=shape[1:], initializer="uniform")

    def call(self, x: object) -> object:
        return x + self.table


def transformer(dropout: bool) -> keras.Model:
    tokens, rate = keras.Input((128,), dtype="int32"), 0.1 * dropout
    x = Positions()(layers.Embedding(WORDS, 128)(tokens))
    for _ in range(2):
        mixed = layers.MultiHeadAttention(4, 32)(x, x)
        x = layers.LayerNormalization()(x + layers.Dropout(rate)(mixed))
        fed = layers.Dense(128)(layers.Dense(512, "relu")(x))
        x = layers.LayerNormalization()(x + layers.Dropout(rate)(fed))
    return keras.Model(tokens, layers.Dense(CLASSES, "softmax")(layers.GlobalAveragePooling1D()(x)))


class Row(NamedTuple):
    build: Callable[[bool], keras.Model]
    batch_size: int
    steps: int  # of one `fit`

    def model(self, jit_compile: bool | str = "auto", dropout: bool = True) -> keras.Model:
        """Its weights are the same on every back end."""
        model, rng = self.build(dropout), np.random.default_rng(0)
        for weight in model.weights:
            if weight.name != "bias" and len(shape := weight.shape) > 1:
                inputs = 400 if weight.name == "embeddings" else math.prod(shape[:-1])
                weight.assign(rng.standard_normal(shape, np.float32) / math.sqrt(inputs))
        model.compile(
            "adam", "sparse_categorical_crossentropy", metrics=["accuracy"], jit_compile=jit_compile
        )
        return model

    def data(self, model: keras.Model, steps: int) -> tuple[np.ndarray, np.ndarray]:
        rng, shape = np.random.default_rng(1), (steps * self.batch_size, *model.input_shape[1:])
        is_text = model.inputs[0].dtype == "int32"
        x = rng.integers(WORDS, size=shape, dtype=np.int32) if is_text else rng.random(shape, np.float32)
        return x, rng.integers(CLASSES, size=len(x), dtype=np.int32)


ROWS = {
    "keras_mlp": Row(mlp, 128, 200),
    "keras_cnn": Row(cnn, 128, 40),
    "keras_lstm": Row(lstm, 64, 40),
    "keras_transformer": Row(transformer, 32, 12),
}
