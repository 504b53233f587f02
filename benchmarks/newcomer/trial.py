"""Runs one program with and without `jit`, turn about, and compares all that it returns and prints."""

import contextlib
import io
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import assay

# At a reflected border the gradient is 0 but for rounding, whose sign picks between 180 and -180 degrees.
PERIODS = {"edges": 360.0}


@dataclass
class Trial:
    functions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    plain: list[float] = field(default_factory=list)  # the seconds of each run
    jitted: list[float] = field(default_factory=list)
    compiles: int = 0
    difference: str | None = None

    def way(self, function: str) -> str:
        """How a function runs in the end, as its warnings tell."""
        for way, words in (("plain Python", "runs as plain Python"), ("host calls", "as a host call")):
            if any(text.startswith(f"{function} ") and words in text for text in self.warnings):
                return way
        return "compiled"


def try_out(program: Callable[..., Any], runs: int, clock: Callable[[], float] = time.perf_counter) -> Trial:
    trial, compiles = Trial(), assay.stats()["compiles"]

    def jit(function: Callable[..., Any]) -> Callable[..., Any]:
        trial.functions.append(function.__qualname__)
        return assay.jit(function)

    def run(main: Callable[[int], Any], seed: int, times: list[float]) -> Any:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            start = clock()
            result = main(seed)
            times.append(clock() - start)
        return result, printed.getvalue()

    plain, jitted = program(lambda function: function), program(jit)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", assay.AssayWarning)
        for seed in range(runs):
            expected, got = run(plain, seed, trial.plain), run(jitted, seed, trial.jitted)
            trial.difference = trial.difference or difference(got, expected, PERIODS.get(program.__name__))
    trial.warnings = [str(warning.message) for warning in seen if warning.category is assay.AssayWarning]
    trial.compiles = assay.stats()["compiles"] - compiles
    return trial


def difference(got: Any, expected: Any, period: float | None = None) -> str | None:
    """Types, shapes, text and integers must be the same, and floats to nine digits of the largest."""
    if type(got) is not type(expected):
        return f"a {type(got).__name__} in place of a {type(expected).__name__}"
    if isinstance(expected, dict):
        return difference(list(got.items()), list(expected.items()), period)
    if isinstance(expected, list | tuple):
        if len(got) != len(expected):
            return f"{len(got)} items in place of {len(expected)}"
        return next(filter(None, map(difference, got, expected, [period] * len(got))), None)
    got, expected = np.asarray(got), np.asarray(expected)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"{got.dtype}{got.shape} in place of {expected.dtype}{expected.shape}"
    if expected.dtype.kind in "fc":
        gap = (got - expected + period / 2) % period - period / 2 if period else got - expected
        agrees = np.abs(gap) <= 1e-9 * np.abs(expected).max()
    else:
        agrees = got == expected
    return None if agrees.all() else f"{got[~agrees][0]!r} in place of {expected[~agrees][0]!r}"
