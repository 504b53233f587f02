import keras
import numpy as np
import pytest
from keras_cases import assert_like_jax, compiled
from keras_oracle import assert_same


def test_indexing_and_its_gradient():
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert_like_jax(lambda x: (x[1:, ::2], keras.ops.grad(lambda x: x[0, 1:3])(x)), x)


def test_operators_promote_as_on_jax():
    def mixed(x, n):
        kept = x
        x += n
        return kept, x, n / 2, n * 0.5, 1 - (n > 1) * x, np.float32(2) * n, np.ones(3) * x, -n // 2, ~(n > 1)

    assert_like_jax(mixed, np.float32([1, 2, 3]), np.int32([0, 2, 5]))


def test_methods_mean_what_jax_s_do():
    def methods(x):
        ordered = x.argsort(), x.argsort(axis=0), x.sort(), x[0].sort().searchsorted(x[1], side="right")
        moved = x.repeat(2), x.repeat(2, axis=1), x.diagonal(1), x[None].mT, x.real, x.imag, x.conj()
        return ordered, moved, x.cumprod(1), x.trace(), x.ptp(0)

    x = np.float32([[3, 0, 2], [2, 5, 0]])
    assert_like_jax(methods, x)
    assert_same(compiled(lambda x: x.nonzero(), x), [index.astype(np.int32) for index in x.nonzero()])


def test_a_tensor_never_changes():
    source = np.ones(3, np.float32)
    x = keras.ops.convert_to_tensor(source)
    source[0] = 5
    for change in (lambda: x.__setitem__(0, 5), lambda: np.add(x, 1, out=x), lambda: np.copyto(x, 5)):
        with pytest.raises((TypeError, ValueError), match=r"never changes|read-only"):
            change()
    x.numpy()[1] = 5
    assert x.tolist() == [1, 1, 1] and not np.asarray(x).flags.writeable


def test_numpy_compiles_on_tensors():
    x = np.float32([[1, 2], [3, 4]])
    found = compiled(lambda x: np.cumsum(np.exp(x), axis=1) + keras.ops.sum(x), x)
    np.testing.assert_allclose(found, np.cumsum(np.exp(x), axis=1) + x.sum(), 1e-6)


class Positions(keras.layers.Layer):
    def build(self, shape):
        self.table = keras.ops.arange(shape[-1], dtype="float32") * 2

    def call(self, x):
        return x + self.table


class Outer(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.inner = Positions()

    def call(self, x):
        return keras.ops.concatenate([self.inner(x)] * 2)[:, 1:]


def test_shapes_are_found_by_tracing_and_tables_outlive_it():
    layer = Outer()
    assert layer(keras.Input((3,))).shape == (None, 2)
    assert layer(np.zeros((1, 3))).tolist() == [[2, 4]] * 2
