"""The program under `jax.jit`, with `jax.numpy` for `np`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.engines import Call, with_numpy_as
from benchmarks.gradients import differentiated
from benchmarks.rows import Row


def heat_step(u: jax.Array) -> jax.Array:
    change = 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    # XLA fuses a pad; `.at[...].add` is a scatter.
    return u + jnp.pad(change, 1)


# JAX has no slice assignment.
REWRITTEN = {"heat_step": heat_step}

# These may differentiate into less work than the formula does.
LIBRARY = {
    "softmax": jax.nn.softmax,
    "layer_norm": lambda x, scale, shift: jax.nn.standardize(x) * scale + shift,
    "mlp": lambda x, w1, s, b, w2: jax.nn.gelu(x @ w1 * s + b) @ w2,
}


def calls(row: Row, arguments: list[np.ndarray]) -> list[Call]:
    jax.config.update("jax_enable_x64", row.dtype == "float64")
    if row.gradient_of:
        forms = {"source": with_numpy_as(jnp, row.gradient_of)}
        if library := LIBRARY.get(row.gradient_of.__name__):
            forms["library"] = library
        forms = {form: differentiated(jax.grad, function) for form, function in forms.items()}
    elif row.name in REWRITTEN:
        forms = {"rewritten": REWRITTEN[row.name]}
    else:
        forms = {"source": with_numpy_as(jnp, row.program)}
    placed = jax.block_until_ready(jax.device_put(arguments, jax.devices("cpu")[0]))
    return [Call(form, waiting(jax.jit(function), row), placed) for form, function in forms.items()]


def waiting(compiled: Callable[..., Any], row: Row) -> Callable[..., Any]:
    if row.gradient_of:
        return lambda *arrays: jax.block_until_ready(compiled(*arrays))
    return lambda *arrays: compiled(*arrays).block_until_ready()  # quicker, which shows on a tiny row


def version() -> str:
    return jax.__version__
