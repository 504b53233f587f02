"""Times sorts, masks and gathers under Assay and NumPy: `python -m benchmarks.sorting [ROW...]`.

Assay's argsort is stable. NumPy's time is that of its default, which is not, and which is its fastest.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import assay
from benchmarks import side_by_side, timing
from benchmarks.answers import WrongAnswerError
from benchmarks.engines import Call
from benchmarks.rows import Input

ENGINES = ("numpy", "assay")
TOP = 50


class Row(NamedTuple):
    program: Callable[..., np.ndarray]
    inputs: list[Input]
    in_numpy: Callable[..., np.ndarray] | None = None  # where NumPy has a faster form than `program`


def normal(*shape: int, dtype: str = "float32") -> Input:
    return lambda rng: rng.standard_normal(shape).astype(dtype)


def integers(stop: int, count: int, dtype: str = "int64") -> Input:
    return lambda rng: rng.integers(0, stop, count).astype(dtype)


def rising(count: int) -> Input:
    return lambda rng: np.sort(normal(count)(rng))


def mask(share: float) -> Input:
    return lambda rng: rng.random(10**7) < share


def sort(x: np.ndarray) -> np.ndarray:
    return np.sort(x)


def sort_columns(x: np.ndarray) -> np.ndarray:
    return np.sort(x, axis=0)


def argsort(x: np.ndarray) -> np.ndarray:
    return np.argsort(x, kind="stable")


def top_k(x: np.ndarray) -> np.ndarray:
    return assay.nn.top_k(x, TOP)[1]


def top_k_by_partition(x: np.ndarray) -> np.ndarray:
    best = np.argpartition(x, -TOP)[-TOP:]
    return best[np.argsort(-x[best])]


def index(x: np.ndarray, key: np.ndarray) -> np.ndarray:
    return x[key]


def take(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return x.take(indices, axis=0)


def search(table: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.searchsorted(table, x)


ROWS = {
    "sort_f32": Row(sort, [normal(10**6)]),
    "sort_f64": Row(sort, [normal(10**6, dtype="float64")]),
    "sort_i32": Row(sort, [integers(2**31, 10**6, "int32")]),
    "sort_i64": Row(sort, [integers(2**62, 10**6)]),
    "sort_i16": Row(sort, [integers(2**15, 10**6, "int16")]),
    "sort_1k": Row(sort, [normal(1000)]),
    "sort_10m": Row(sort, [normal(10**7)]),
    "sort_sorted": Row(sort, [rising(10**6)]),
    "sort_equal": Row(sort, [integers(1, 10**6, "float32")]),
    "sort_few": Row(sort, [integers(10, 10**6, "float32")]),
    "sort_rows_256": Row(sort, [normal(4096, 256)]),
    "sort_rows_5": Row(sort, [normal(200_000, 5)]),
    "sort_columns": Row(sort_columns, [normal(1000, 1000)]),
    "argsort_f32": Row(argsort, [normal(10**6)], np.argsort),
    "argsort_f64": Row(argsort, [normal(10**6, dtype="float64")], np.argsort),
    "argsort_few": Row(argsort, [integers(10, 10**6)], np.argsort),
    "top_50": Row(top_k, [normal(50_000)], top_k_by_partition),
    "mask_half": Row(index, [normal(10**7), mask(0.5)]),
    "mask_sparse": Row(index, [normal(10**7), mask(0.001)]),
    "gather_1k": Row(index, [normal(1000), integers(1000, 10**6)], take),
    "gather_10m": Row(index, [normal(10**7), integers(10**7, 10**6)], take),
    "gather_rows": Row(index, [normal(50_000, 64), integers(50_000, 10**5)], take),
    "searchsorted": Row(search, [rising(10**5), normal(10**6)]),
}

prepared: Call | None = None


def prepare(engine: str, name: str) -> dict[str, Any]:
    """In a worker: checks Assay's answer, and keeps the call for `time_prepared`."""
    global prepared
    row, rng = ROWS[name], np.random.default_rng(0)
    arguments = [draw(rng) for draw in row.inputs]
    expected = row.program(*arguments)
    function = row.in_numpy or row.program
    if engine == "assay":
        function = assay.jit(row.program, strict=True)
        if not all(np.array_equal(function(*arguments), expected) for _ in range(2)):
            raise WrongAnswerError("the result differs from NumPy's")
    prepared = Call("source", function, arguments)
    return {"form": prepared.form, "bytes": sum(x.nbytes for x in (*arguments, expected))}


def time_prepared(seconds: float) -> list[float]:
    return timing.time_calls(prepared, seconds)


if __name__ == "__main__":
    sys.exit(side_by_side.main("benchmarks.sorting", __doc__, ROWS, ENGINES))
