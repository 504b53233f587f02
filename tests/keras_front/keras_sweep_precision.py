"""Quantised layers, low-rank updates, and the mixed-precision policies."""

import keras
import numpy as np
from keras import layers, ops
from keras_sweep import B, Case, Layer, floats, ints, public

ROWS, TOKENS, IMAGES = floats(B, 3, 6), ints(B, 3), floats(B, 4, 4, 2)
WEIGHTED = {
    "Dense": ({"units": 4}, ROWS),
    "EinsumDense": ({"equation": "abc,cde->abde", "output_shape": (3, 2, 4), "bias_axes": "de"}, ROWS),
    "Embedding": ({"input_dim": 5, "output_dim": 4}, TOKENS),
}


def uneven(shape, dtype=None):
    """The same on all back ends, since integer weights are made from it."""
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(dtype)


class AsBuilt(Layer):
    """With the weights that the layer has, since int4 keeps indices in a float weight."""

    def prepared(self):
        return super().prepared()[0], [weight.numpy() for weight in self.function().weights]


def changed(name, mode=None, rank=None, **options):
    arguments, inputs = WEIGHTED[name]

    def make():
        initialiser = {"embeddings_initializer" if name == "Embedding" else "kernel_initializer": uneven}
        layer = public(f"layers.{name}")(**arguments, **initialiser)
        layer.build((None, *inputs.shape[1:]))
        if mode:
            layer.quantize(mode)
        if rank:
            layer.enable_lora(rank)
        return layer

    kind = AsBuilt if mode == "int4" else Layer
    return kind(f"layers.{name}: {mode}, of rank {rank}", make, inputs, **options)


def through_float8(x):
    return [ops.cast(ops.cast(x, dtype), "float32") for dtype in ("float8_e4m3fn", "float8_e5m2")]


def mixed(policy, tolerance):
    def block():
        images = keras.Input((4, 4, 2))
        x = layers.Resizing(6, 6, dtype=policy)(images)
        x = layers.Conv2D(4, 3, activation="gelu", dtype=policy)(x)
        x = layers.Reshape((4, 4), dtype=policy)(layers.AveragePooling2D(2, dtype=policy)(x))
        x = layers.Add(dtype=policy)([x, layers.MultiHeadAttention(2, 3, dtype=policy)(x, x)])
        return keras.Model(images, layers.Softmax(dtype=policy)(layers.LayerNormalization(dtype=policy)(x)))

    options = {"tolerance": tolerance}
    yield Layer(f"layers.MultiHeadAttention: a block in {policy}", block, IMAGES, tolerance=4 * tolerance)
    for name, (arguments, inputs) in WEIGHTED.items():
        yield Layer(f"layers.{name}: {policy}", arguments | {"dtype": policy}, inputs, **options)


EVERY_HALF = np.arange(2**16, dtype="uint16").view("float16").astype("float32")

CASES = [
    *(changed(name, rank=2) for name in WEIGHTED),
    *(
        changed(name, mode, rank)
        for name in WEIGHTED
        for mode, rank in (("int8", None), ("int8", 2), ("int4", None))
    ),
    *(changed(name, "float8", training=True) for name in ("Dense", "EinsumDense")),
    changed("Dense", "ternary"),
    Case("ops.cast: float8", through_float8, EVERY_HALF.reshape(-1, 1), grad=False, tolerance=0, sample=True),
    Case("ops.cast: the gradient of float8", through_float8, floats(B, 9)),
    *mixed("mixed_float16", 4e-3),
    *mixed("mixed_bfloat16", 3e-2),
]
