"""Times scans of 10,000 small steps under Assay and JAX: `python -m benchmarks.scans [ROW...]`."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks import side_by_side, timing
from benchmarks.answers import WrongAnswerError
from benchmarks.engines import Call

STEPS = 10_000

# Each takes the engine's NumPy, the weights, the state and one row, and gives the new state.
Step = Callable[[ModuleType, Any, Any, Any], Any]


def average(xp: ModuleType, weights: Any, state: Any, x: Any) -> Any:
    return 0.9 * state + 0.1 * x


def recurrent(xp: ModuleType, weights: Any, state: Any, x: Any) -> Any:
    return xp.tanh(weights @ state + x)


ROWS: dict[str, tuple[Step, tuple[int, ...]]] = {
    "average_scalar": (average, ()),
    "average_8": (average, (8,)),
    "average_256": (average, (256,)),
    "rnn_4": (recurrent, (4,)),
    "rnn_16": (recurrent, (16,)),
    "rnn_64": (recurrent, (64,)),
}

prepared: Call | None = None


def program(step: Step, xp: ModuleType, scan: Callable[..., Any]) -> Callable[..., Any]:
    def states(weights: Any, first: Any, xs: Any) -> Any:
        return scan(lambda state, x: (step(xp, weights, state, x),) * 2, first, xs)[1]

    return states


def arguments_of(shape: tuple[int, ...], steps: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.5 / np.sqrt(np.prod(shape)), shape * 2)
    return [np.asarray(x, np.float32) for x in (weights, np.zeros(shape), rng.normal(size=(steps, *shape)))]


def prepare(engine: str, name: str) -> dict[str, Any]:
    """In a worker: checks the answer against a Python loop, and keeps the call for `time_prepared`."""
    global prepared
    step, shape = ROWS[name]
    weights, _, xs = arguments = arguments_of(shape, STEPS)
    if engine == "assay":
        import assay

        prepared = Call("source", assay.jit(program(step, np, assay.scan), strict=True), arguments)
    else:
        import jax

        compiled = jax.jit(program(step, jax.numpy, jax.lax.scan))
        placed = jax.block_until_ready(jax.device_put(arguments, jax.devices("cpu")[0]))
        prepared = Call("source", lambda *arrays: compiled(*arrays).block_until_ready(), placed)
    state = np.zeros(shape)
    expected = np.array([state := step(np, weights, state, x) for x in xs])
    if not all(np.allclose(prepared.function(*prepared.arguments), expected, 0, 1e-5) for _ in range(2)):
        raise WrongAnswerError("the result differs from a loop in float64")
    return {"form": prepared.form, "bytes": 2 * xs.nbytes}


def time_prepared(seconds: float) -> list[float]:
    return timing.time_calls(prepared, seconds)


if __name__ == "__main__":
    sys.exit(side_by_side.main("benchmarks.scans", __doc__, ROWS, ("jax", "assay")))
