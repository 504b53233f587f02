"""The program under `jax.jit`, with `jax.numpy` for `np`."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.engines import Call, with_numpy_as
from benchmarks.rows import Row


def heat_step(u: jax.Array) -> jax.Array:
    change = 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    # XLA fuses a pad; `.at[...].add` is a scatter.
    return u + jnp.pad(change, 1)


# JAX has no slice assignment.
REWRITTEN = {"heat_step": heat_step}


def calls(row: Row, arguments: list[np.ndarray]) -> list[Call]:
    jax.config.update("jax_enable_x64", row.dtype == "float64")
    compiled = jax.jit(REWRITTEN.get(row.name) or with_numpy_as(jnp, row.program))
    placed = jax.block_until_ready(jax.device_put(arguments, jax.devices("cpu")[0]))
    form = "rewritten" if row.name in REWRITTEN else "source"
    return [Call(form, lambda *arrays: compiled(*arrays).block_until_ready(), placed)]


def version() -> str:
    return jax.__version__
