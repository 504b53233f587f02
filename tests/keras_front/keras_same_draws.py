"""Gives Keras on JAX the random numbers that Assay draws, so that random layers can be compared."""

import contextlib
import inspect
from unittest import mock

import keras
import numpy
from keras.src.random.seed_generator import draw_seed

_DRAWS = (
    "uniform",
    "normal",
    "truncated_normal",
    "randint",
    "shuffle",
    "beta",
    "gamma",
    "binomial",
    "categorical",
)


def same_draws():
    if keras.backend.backend() != "jax":
        return contextlib.nullcontext()
    from keras.src.backend.jax import random

    replaced = {name: _from_assay(name, getattr(random, name)) for name in _DRAWS}
    dropout = _from_assay("dropout", random.dropout)
    replaced["dropout"] = lambda x, *args, **kwargs: x * dropout(keras.ops.ones_like(x), *args, **kwargs)
    return mock.patch.multiple(random, **replaced)


def _from_assay(name, original):
    import jax

    from keras_assay.ops import random, rejection
    from keras_assay.tensor import Tensor

    draw = getattr(random, name, None) or getattr(rejection, name)

    def replacement(*args, **kwargs):
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        seed = given.pop("seed", None)
        state = seed if isinstance(seed, jax.Array) else draw_seed(seed)
        data = {key: jax.lax.stop_gradient(x) for key, x in given.items() if isinstance(x, jax.Array)}
        kind = jax.eval_shape(lambda: original(**given, seed=state))

        def on_host(state, data):
            with numpy.errstate(all="ignore"):
                return draw(**given | jax.device_get(data), seed=Tensor(numpy.asarray(state)))

        return jax.pure_callback(on_host, kind, state, data)

    return replacement
