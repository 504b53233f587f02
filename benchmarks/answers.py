"""Checks a result against NumPy in float64, so that no wrong answer is ever timed."""

from typing import Any

import numpy as np

from benchmarks.rows import Row

# Room for the rounding of a long sequential sum, but not for arithmetic in a narrower type.
TOLERANCE = {"float32": 1e-4, "float64": 1e-10}


class WrongAnswerError(Exception):
    pass


def arrays_of(results: Any) -> list[np.ndarray]:
    return [np.asarray(result) for result in (results if isinstance(results, tuple) else [results])]


def reference(row: Row, arguments: list[np.ndarray]) -> list[np.ndarray]:
    return arrays_of(row.program(*(argument.astype(np.float64) for argument in arguments)))


def check(row: Row, results: Any, expected: list[np.ndarray]) -> None:
    for result, answer in zip(arrays_of(results), expected, strict=True):
        check_array(row, result, answer)


def check_array(row: Row, result: np.ndarray, expected: np.ndarray) -> None:
    if result.shape != expected.shape:
        raise WrongAnswerError(f"shape {result.shape}, expected {expected.shape}")
    if expected.dtype.kind == "i":
        # Any width will do: JAX's indices have 32 bits unless float64 is on.
        right_dtype = result.dtype.kind == "i"
        close = result == expected
    else:
        right_dtype = result.dtype == row.dtype
        size = np.abs(expected)
        # The median stands in for the size of the terms where they cancel to nearly nothing.
        typical = np.median(size[size > 0])
        close = np.abs(result - expected) <= TOLERANCE[row.dtype] * (size + typical)
    if not right_dtype:
        raise WrongAnswerError(f"unexpected dtype {result.dtype}")
    if not close.all():
        first = np.argmin(close)
        raise WrongAnswerError(
            f"{np.count_nonzero(~close)} of {close.size} values differ; "
            f"the first is {result.flat[first]}, expected {expected.flat[first]}"
        )
