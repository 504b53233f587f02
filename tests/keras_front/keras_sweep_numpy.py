"""The NumPy-style ops."""

import keras
from keras import ops
from keras_sweep import B, Case, Layer, floats, ints

CASES = [
    Case("ops.sum: over two axes", {"axis": (1, 2)}, floats(B, 3, 5), sample=True),
    Case("ops.take", lambda x, i: ops.take(x, i, axis=0), floats(5, 3), ints(B, 2), sample=True),
    Case("ops.slogdet", {}, floats(B, 3, 3), grad=False, runs="host"),
    Layer("layers.Dense", {"units": 4}, floats(B, 3, 5), sample=True),
    Layer("layers.Masking", lambda: keras.layers.Masking(), floats(B, 3, 5)),
]
