"""Times bincounts and other scatters under Assay and its peers: `python -m benchmarks.scatter [ROW...]`.

`np.bincount` sums in float64, under NumPy and Assay alike. JAX and PyTorch sum in float32, as
`assay.bincount` does, which is what the rows that end in `_f32` call.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks import side_by_side, timing
from benchmarks.answers import WrongAnswerError
from benchmarks.engines import ENGINES, Call

# Ten million terms of one float32 sum, added one after another, lose this much.
TOLERANCE = 0.05


class Row(NamedTuple):
    bins: int
    order: str = "random"  # of the indices; or "equal", or "sorted"
    keeps_dtype: bool = False
    count: int = 10**7
    width: tuple[int, ...] = ()  # of each update

    def arguments(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        indices = rng.integers(0, self.bins, self.count, np.int32)
        if self.order != "random":
            indices = np.sort(indices) if self.order == "sorted" else np.full_like(indices, self.bins // 2)
        return [indices, rng.random((self.count, *self.width), np.float32)]


ROWS = {
    f"bincount_{name}{order and '_' + order}{'_f32' * keeps_dtype}": Row(bins, order or "random", keeps_dtype)
    for order in ("", "equal", "sorted")
    for name, bins in (("1k", 10**3), ("1m", 10**6))
    for keeps_dtype in (False, True)
} | {
    "cluster_sums": Row(64, count=10**6, width=(16,)),
    "embedding_gradient": Row(50_257, count=8192, width=(768,)),
}

prepared: Call | None = None


def source(row: Row) -> Callable[..., np.ndarray]:
    bins, shape = row.bins, (row.bins, *row.width)

    def bincount(indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(indices, weights, minlength=bins)

    def add_rows(indices: np.ndarray, rows: np.ndarray) -> np.ndarray:
        sums = np.zeros(shape, rows.dtype)
        np.add.at(sums, indices, rows)
        return sums

    return add_rows if row.width else bincount


def numpy_calls(row: Row, arguments: list[np.ndarray]) -> list[Call]:
    return [Call("source", source(row), arguments)]


def assay_program(row: Row) -> Callable[..., np.ndarray]:
    import assay

    bins = row.bins
    return (lambda i, w: assay.bincount(i, w, minlength=bins)) if row.keeps_dtype else source(row)


def assay_calls(row: Row, arguments: list[np.ndarray]) -> list[Call]:
    import assay

    return [Call("source", assay.jit(assay_program(row), strict=True), arguments)]


def jax_calls(row: Row, arguments: list[np.ndarray]) -> list[Call]:
    import jax
    import jax.numpy as jnp

    forms = {"at.add": lambda i, w: jnp.zeros((row.bins, *row.width), w.dtype).at[i].add(w)}
    if not row.width:
        forms["bincount"] = lambda i, w: jnp.bincount(i, w, length=row.bins)
    placed = jax.block_until_ready(jax.device_put(arguments, jax.devices("cpu")[0]))
    return [
        Call(form, lambda *arrays, f=jax.jit(function): f(*arrays).block_until_ready(), placed)  # noqa: B008
        for form, function in forms.items()
    ]


def torch_calls(row: Row, indices: Any, weights: Any) -> list[Call]:
    shape = (row.bins, *row.width)
    # `scatter_add` wants 64-bit indices. The conversion is not timed.
    spread = indices.long().reshape(-1, *(1 for _ in row.width)).expand_as(weights)
    return [
        Call("index_add", lambda i, w: w.new_zeros(shape).index_add_(0, i, w), [indices, weights]),
        Call("scatter_add", lambda i, w: w.new_zeros(shape).scatter_add_(0, i, w), [spread, weights]),
    ]


def inductor_calls(row: Row, arguments: list[np.ndarray]) -> list[Call]:
    import torch

    torch.set_grad_enabled(False)
    torch.compiler.reset()
    return [
        call
        for form, function, tensors in torch_calls(row, *map(torch.tensor, arguments))
        for call in (
            Call(form, torch.compile(function, dynamic=False, fullgraph=True), tensors),
            Call(f"eager {form}", function, tensors),
        )
    ]


def checker(row: Row, indices: np.ndarray, weights: np.ndarray) -> Callable[[np.ndarray], None]:
    expected = source(row)(indices, weights.astype(np.float64))
    tolerance = TOLERANCE if row.order == "equal" else 1e-4

    def check(result: np.ndarray) -> None:
        if result.shape != expected.shape or not np.allclose(result, expected, tolerance, 0):
            raise WrongAnswerError("the result differs from NumPy's in float64")

    return check


CALLS = {"numpy": numpy_calls, "jax": jax_calls, "inductor": inductor_calls, "assay": assay_calls}


def prepare(engine: str, name: str) -> dict[str, Any]:
    """In a worker: checks each form of the row, and keeps the fastest for `time_prepared`."""
    global prepared
    row = ROWS[name]
    indices, weights = arguments = row.arguments()
    check, calls = checker(row, *arguments), CALLS[engine](row, arguments)
    for call in calls * 2:
        check(result := np.asarray(call.function(*call.arguments)))
    prepared = timing.fastest(calls)
    return {"form": prepared.form, "bytes": indices.nbytes + weights.nbytes + result.nbytes}


def time_prepared(seconds: float) -> list[float]:
    return timing.time_calls(prepared, seconds)


if __name__ == "__main__":
    sys.exit(side_by_side.main("benchmarks.scatter", __doc__, ROWS, ENGINES))
