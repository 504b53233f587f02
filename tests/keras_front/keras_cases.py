"""Runs Keras code eagerly and compiled, and compares both with Keras on JAX."""

import warnings

import keras
from keras_oracle import assert_same, on_jax

import assay


class Function(keras.Model):
    def __init__(self, function):
        super().__init__()
        self.function, self.built = function, True

    def predict_step(self, data):
        return self.function(*data[0])


def compiled(function, *arrays):
    """`function(*tensors)` as one compiled step. A host call or a fallback is an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", assay.AssayWarning)
        return Function(function).predict_on_batch(arrays)


def eagerly(function, *arrays):
    return function(*map(keras.ops.convert_to_tensor, arrays))


def assert_like_jax(function, *arrays, tolerance=1e-5):
    expected = on_jax(lambda: function(*map(keras.ops.convert_to_tensor, arrays)))
    assert_same(eagerly(function, *arrays), expected, tolerance)
    assert_same(compiled(function, *arrays), expected, tolerance)
