import keras
import numpy as np
from keras_cases import assert_like_jax


def test_indexing_and_its_gradient():
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert_like_jax(lambda x: (x[1:, ::2], keras.ops.grad(lambda x: x[0, 1:3])(x)), x)
