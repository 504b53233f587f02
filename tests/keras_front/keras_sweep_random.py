"""Random draws, initialisers and the layers that add noise. test_keras_random.py checks distributions."""

import numpy as np
from keras import random
from keras_same_draws import same_draws
from keras_sweep import B, Case, Layer, floats, ints, public


def drawing(name, function, *inputs, **options):
    """JAX gets Assay's numbers, but keeps its own shapes and dtypes."""

    def with_same_draws(*xs):
        with same_draws():
            return function(*xs)

    return Case(name, with_same_draws, *inputs, **{"grad": False} | options)


def noisy(name, arguments, *inputs, form=lambda x: x, **options):
    """A random layer as it trains, and then as it predicts."""

    def call(layer, *xs):
        with same_draws():
            return [layer(form(*xs), training=training) for training in (True, False)]

    return Layer(f"layers.{name}", {"seed": 5, **arguments}, *inputs, call=call, **options)


def simple_draws(x, dtype=None):
    kinds = random.uniform, random.normal, random.truncated_normal
    return [kind(shape, 1.0, 3.0, dtype, 1) for kind in kinds for shape in (x.shape, ())]


def initialised(name, shape=(3, 5, 4), **arguments):
    name = f"initializers.{name}"
    return drawing(name, lambda x: x + public(name.split(":")[0])(**arguments)(shape), floats())


SIMPLE = "random.uniform random.normal random.truncated_normal"
POSITIVE = floats(B, 5, low=0.2, high=4)
SEEDED = "GlorotNormal GlorotUniform HeNormal HeUniform LecunNormal LecunUniform RandomNormal RandomUniform"

CASES = [
    drawing(SIMPLE, simple_draws, floats(B, 5), sample=True),
    drawing(f"{SIMPLE}: float16", lambda x: simple_draws(x, "float16"), floats(B, 5)),
    drawing(f"{SIMPLE}: bfloat16", lambda x: simple_draws(x, "bfloat16"), floats(B, 5)),
    Case(
        "random.normal: by its parameters",
        lambda m, s: random.normal(s.shape, m, s, seed=2),
        floats(5),
        POSITIVE,
        like_jax=False,
    ),
    drawing(
        "random.randint",
        lambda x: [random.randint(x.shape, -3, x + 1, t, 1) for t in ("int32", "int8")],
        ints(B, 5),
    ),
    drawing("random.shuffle", lambda x: [random.shuffle(x, axis, 1) for axis in (0, -1)], floats(B, 5)),
    drawing("random.categorical", lambda x: random.categorical(x, 3, seed=1), floats(B, 5)),
    drawing("random.gamma", lambda a: random.gamma(a.shape, a, seed=1), POSITIVE),
    Case(
        "random.gamma: by alpha",
        lambda a: random.gamma(a.shape, a, seed=1),
        POSITIVE,
        like_jax=False,
        runs="host",
    ),
    drawing("random.beta", lambda a: random.beta(a.shape, a, [0.5, 1, 2, 3, 4], seed=1), POSITIVE),
    drawing(
        "random.binomial",
        lambda n, p: random.binomial(n.shape, n, p, seed=1),
        *(ints(B, 9, high=99), floats(9, low=0, high=1)),
    ),
    drawing(
        "random.dropout",
        lambda x: [random.dropout(x, r, seed=1) for r in (0.0, 0.3, 1.0)],
        floats(B, 9),
        grad=True,
    ),
    drawing(
        "random.dropout: any rate",
        lambda x, r: random.dropout(x, r, seed=1),
        floats(B, 9),
        np.float32(0.4),
        like_jax=False,
    ),
    noisy("Dropout", {"rate": 0.4}, floats(B, 9), sample=True),
    noisy("Dropout: a noise shape", {"rate": 0.4, "noise_shape": (None, 1, None)}, floats(B, 3, 4)),
    noisy("Dropout: bfloat16", {"rate": 0.4, "dtype": "mixed_bfloat16"}, floats(B, 9), tolerance=3e-2),
    noisy("SpatialDropout1D", {"rate": 0.4}, floats(B, 3, 4)),
    noisy("SpatialDropout2D", {"rate": 0.4, "data_format": "channels_first"}, floats(B, 3, 4, 2)),
    noisy("SpatialDropout3D", {"rate": 0.4}, floats(B, 2, 3, 2, 4)),
    noisy("AlphaDropout", {"rate": 0.4}, floats(B, 9)),
    noisy("GaussianDropout", {"rate": 0.4}, floats(B, 9)),
    noisy("GaussianNoise", {"stddev": 0.4}, floats(B, 9)),
    *(initialised(name, seed=1) for name in [*SEEDED.split(), "TruncatedNormal", "Orthogonal"]),
    initialised("Orthogonal: wide", (3, 8), seed=1, gain=2.0),
    initialised("VarianceScaling", mode="fan_avg", distribution="untruncated_normal", seed=1),
    initialised("Constant", value=3),
    initialised("Zeros"),
    initialised("Ones"),
    initialised("Identity", (3, 5), gain=2.0),
    initialised("STFT", (8, 1, 5), side="imag"),
]
