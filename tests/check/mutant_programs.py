"""The programs that faults are planted in, their inputs, and a judge that shares nothing with the checks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import assay

# Rows and columns. A symbolic program is first called at `FIRST_SIZE`, so that its next size compiles anew.
SIZES = {
    "small": [(21, 75)],
    "large": [(523, 1301)],
    "symbolic": [(23, 70), (3, 5), (131, 300), (2, 2500), (700, 9), (64, 128)],
}
FIRST_SIZE = (6, 11)
_GUARD = 256
_EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]
_WEIGHTS = assay.constant(np.random.default_rng(0).standard_normal((200, 90)).astype(np.float32))


class Program(NamedTuple):
    family: str
    function: Callable
    shapes: str = "rc"  # a letter for each axis of each argument: rows, columns, or one of `_FIXED`
    dtype: str = "float32"
    cancels: bool = False  # if so, errors are measured against the typical result, not only against each


_FIXED = {"3": 3, "n": 45, "w": 200, "K": 2300}


def _update(x, y):
    x -= y
    x /= 3


def _softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def _layer_norm(x, gain):
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=1, keepdims=True) + 0.5) * gain


def _pairwise(x, y):
    return ((x[:, None, :] - y[None, :, :]) ** 2).sum(axis=2).min(axis=1)


PROGRAMS = {
    "cheap": Program("map", lambda x, y: (x - y) / (np.abs(y) + 2), "rc rc"),
    "broadcast": Program("map", lambda x, y, z: x * y - z[:, None], "rc c r", cancels=True),
    "branches": Program("map", lambda x, y: np.where(x > 50, y, np.clip(x, -30, 2) / y), "rc rc"),
    "integer": Program("map", lambda x, y: (x - y) // (y | 1) + (x >> 3), "rc rc", "int32"),
    "bytes": Program("map", lambda x, y: np.where(x > y, x - y, x * 3), "rc rc", "uint8"),
    "float16": Program("map", lambda x, y: (x - y) * y, "rc rc", "float16"),
    "in place": Program("map", _update, "rc rc"),
    "strided": Program("map", lambda x, y: x[:, ::2] - y[::-1, ::2], "rc rc"),
    "transposed": Program("map", lambda x, y: y - x.T, "rc cr"),
    "short axis": Program("map", lambda x, y, z: (x - y) / z[:, :, None], "rn3 3 rn"),
    "exp": Program("maths", lambda x: np.exp(x)),
    "sin": Program("maths", lambda x: np.sin(x)),
    "log": Program("maths", lambda x: np.log(np.abs(x)), dtype="float64"),
    "tanh": Program("maths", lambda x, y: np.tanh(x - y), "rc c"),
    "arctan2": Program("maths", lambda x, y: np.arctan2(x, y), "rc rc"),
    "row sums": Program("reduction", lambda x: x.sum(axis=1), cancels=True),
    "column sums": Program("reduction", lambda x: x.sum(axis=0), dtype="float64", cancels=True),
    "full sum": Program("reduction", lambda x, y: np.abs(x - y).sum(), "rc rc", cancels=True),
    "integer sums": Program("reduction", lambda x: x.sum(axis=1), dtype="int32"),
    "row maxima": Program("reduction", lambda x: x.max(axis=1), cancels=True),
    "argmax": Program("reduction", lambda x: x.argmax(axis=1)),
    "column argmin": Program("reduction", lambda x: x.argmin(axis=0)),
    "pairwise": Program("reduction", _pairwise, "r3 c3", cancels=True),
    "softmax": Program("reduction", _softmax, cancels=True),
    "layer norm": Program("reduction", _layer_norm, "rc c", cancels=True),
    "row scan": Program("scan", lambda x: np.cumsum(x, axis=1), cancels=True),
    "column scan": Program("scan", lambda x, y: np.cumsum(x - y, axis=0), "rc c", "float64", cancels=True),
    "integer scan": Program("scan", lambda x: np.cumsum(x), dtype="int32"),
    "matmul": Program("matmul", lambda x, y: x @ y, "rw wc", cancels=True),
    "transposed matmul": Program("matmul", lambda x, y: x.T @ y.T, "nr cn", "float64", cancels=True),
    "epilogue": Program("matmul", lambda x, y, z: np.maximum(x @ y - z, 0), "rn nc c", cancels=True),
    "constant weights": Program("matmul", lambda x: x @ _WEIGHTS, "rw", cancels=True),
    "long matmul": Program("matmul", lambda x, y: x @ y, "rK Kn", cancels=True),
}


def make_arguments(program, size, data="ordinary"):
    lengths = {**_FIXED, "r": size[0], "c": size[1]}
    rng, dtype = np.random.default_rng(size), np.dtype(program.dtype)
    shapes = [[lengths[letter] for letter in shape] for shape in program.shapes.split()]
    with np.errstate(all="ignore"):
        return [_numbers(rng, shape, dtype, data, program).astype(dtype) for shape in shapes]


def _numbers(rng, shape, dtype, data, program):
    if data == "ties":
        return rng.integers(-4, 5, shape)
    if dtype.kind != "f":
        if data == "ordinary":
            return rng.integers(-1000, 1000, shape)
        limits = np.iinfo(dtype)
        anything = rng.integers(limits.min, limits.max, shape, endpoint=True)
        return np.where(rng.random(shape) < 0.2, rng.choice([limits.min, limits.max, 0, 1], shape), anything)
    x = rng.standard_normal(shape)
    if data == "ordinary":
        return x
    if program.family not in ("map", "maths") or program.cancels:  # some rows must stay finite
        return np.where(rng.random(shape) < 0.3 / max(shape), rng.choice(_EDGES, shape), x)
    limits = np.finfo(dtype)
    any_power = rng.uniform(limits.minexp - limits.nmant, limits.maxexp - 1, shape)
    x *= 2.0 ** np.where(rng.random(shape) < 0.5, any_power, rng.uniform(-8, 8, shape))
    return np.where(rng.random(shape) < 0.1, rng.choice(_EDGES, shape), x)


class Example:
    """Arguments between guard bytes, and what plain NumPy makes of both."""

    def __init__(self, program, size, data):
        self.arguments = make_arguments(program, size, data)
        self.memory, arguments = self.guarded()
        if program.cancels:
            arguments = [x.astype(np.float64) for x in arguments]
        with np.errstate(all="ignore"):
            result = program.function(*arguments)
        self.result = None if result is None else np.asarray(result)
        self.signed_zeros = not program.cancels
        if result is not None and self.result.dtype.kind == "f":
            limits, size = np.finfo(program.dtype), np.abs(self.result.astype(np.float64))
            size = np.where(np.isfinite(size), size, 0)
            if program.cancels:
                size = 16 * (size + np.sqrt(np.mean(size**2)))
            self.tolerance = 16 * float(limits.eps) * size + 16 * float(limits.smallest_subnormal)

    def guarded(self):
        memory = [np.full(x.size + 2 * _GUARD, 77, x.dtype) for x in self.arguments]
        views = [m[_GUARD:-_GUARD].reshape(x.shape) for m, x in zip(memory, self.arguments, strict=True)]
        for view, x in zip(views, self.arguments, strict=True):
            view[...] = x
        return memory, views

    def is_right(self, function):
        memory, arguments = self.guarded()
        got = function(*arguments)
        if not all(
            np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True)
            for a, b in zip(memory, self.memory, strict=True)
        ):
            return False
        if self.result is None or self.result.dtype.kind != "f":
            return np.array_equal(got, self.result)
        same = (got == self.result) | (np.isnan(got) & np.isnan(self.result))
        if self.signed_zeros and (same & (got == 0) & (np.signbit(got) != np.signbit(self.result))).any():
            return False
        with np.errstate(all="ignore"):
            return bool((same | (np.abs(got - self.result) <= self.tolerance)).all())


def examples(program, size_kind):
    """The first has ordinary numbers. Later ones take the rare branches."""
    return [
        Example(program, size, data) for size in SIZES[size_kind] for data in ("ordinary", "ties", "rare")
    ]
