"""The soak's calls. Each is chosen by a number, and its answer is compared with that of plain NumPy."""

import contextlib
import functools
import random
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

import assay
from assay.tracing.limits import VARIANT_LIMIT
from benchmarks import programs
from benchmarks.answers import WrongAnswerError, arrays_of

Array = np.ndarray
DTYPES = ("float32", "float64", "int32", "int64")

# None has a jump that rounding could move an element across.
MAPS: list[Callable[[Array], Array]] = [
    lambda x: x * x,
    lambda x: np.abs(x) - 2,
    lambda x: np.maximum(x, 1),
    lambda x: x[::-1] + x,
    lambda x: x.T,
    lambda x: np.where(x > 0, x, 2 * x),
    lambda x: x / 4,
    lambda x: np.tanh(x / 8),
]
# With their shares: the dearer a kind is to compile, the rarer it is.
ENDINGS: dict[Callable[[Array], Array], float] = {
    lambda x: x: 60,
    lambda x: x.sum(axis=0): 12,
    lambda x: x.max(axis=1): 8,
    lambda x: np.cumsum(x, axis=0): 6,
    lambda x: np.concatenate([x, -x]): 5,
    lambda x: x[np.arange(5) % len(x)]: 4,
    lambda x: assay.scan(lambda total, row: (total + row, total), x[0], x)[1]: 2,
    lambda x: x @ x.T: 2,
    lambda x: np.sort(x, axis=0): 0.5,
    programs.softmax: 0.5,
}


def compare(jitted: Callable[..., Any], plain: Callable[..., Any], *arguments: Any) -> None:
    """Results, updated arguments and an `IndexError` must all be NumPy's."""

    def outcome(function: Callable[..., Any]) -> list[Array]:
        own = [x.copy() if isinstance(x, Array) else x for x in arguments]
        with contextlib.suppress(IndexError):
            return [*arrays_of(function(*own)), *(x for x in own if isinstance(x, Array))]
        return []

    got, expected = outcome(jitted), outcome(plain)
    if len(got) != len(expected) or not all(map(agrees, got, expected)):
        raise WrongAnswerError(f"{got} is not NumPy's {expected}")


def agrees(got: Array, expected: Array) -> bool:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    if got.dtype.kind != "f":
        return np.array_equal(got, expected)
    tolerance = 100 * np.finfo(got.dtype).eps * np.abs(expected).max(initial=1)
    return bool((np.abs(got - expected) <= tolerance).all())


def whole_numbers(number: int, shape: tuple[int, ...], dtype: str) -> Array:
    return np.random.default_rng(number).integers(-3, 4, shape).astype(dtype)


def run_dropped(number: int) -> None:
    """A function that no other number gives, which is called twice and forgotten."""
    choose = random.Random(number)
    first, second = choose.choices(MAPS, k=2)
    (ending,) = choose.choices(list(ENDINGS), list(ENDINGS.values()))
    shape, dtype = (choose.randint(2, 12), choose.randint(2, 12)), choose.choice(DTYPES)

    def dropped(x: Array, counts: Array) -> tuple[Array, Array]:
        return ending(second(first(x))), counts + number

    jitted = assay.jit(dropped, strict=True)
    for seed in (number, number + 1):
        compare(jitted, dropped, whole_numbers(seed, shape, dtype), np.arange(2))


def shifted(x: Array, shift: int) -> Array:
    return 2 * x + shift


class Restless:
    """Functions that live on, and meet a new signature in each call."""

    def __init__(self) -> None:
        self._lock, self._signatures = threading.Lock(), 0
        self._filling: Callable[..., Any] = shifted
        self._lasting = assay.jit(shifted, static="shift")

    def compile(self, number: int) -> None:
        """In a function that is replaced when it has all the variants that it may have."""
        with self._lock:
            if self._signatures % VARIANT_LIMIT == 0:
                self._filling = assay.jit(shifted, static="shift", strict=True)
            self._signatures += 1
            jitted = self._filling
        self._call(jitted, number)

    def let_go(self) -> None:
        """Of the function that is being filled, whose size goes up and down."""
        self._signatures, self._filling = 0, shifted

    def overfill(self, number: int) -> None:
        """In one function for the whole run, which is soon past that limit."""
        self._call(self._lasting, -1 - number)

    def _call(self, jitted: Callable[..., Any], number: int) -> None:
        x = whole_numbers(abs(number), (3,) * (1 + number % 3), DTYPES[number % len(DTYPES)])
        compare(jitted, shifted, x, number)


def decay(x: Array, rate: float) -> None:
    x *= rate


def picked(x: Array, rate: float) -> Array:
    return x[np.arange(3) * int(x.shape[1])] * rate  # out of range if there are too few rows


def histogram(x: Array, rate: float) -> Array:
    return np.bincount((x[x > rate] + 3).astype(np.int64))


def halvings(x: Array, rate: float) -> Array:
    return assay.while_loop(lambda y: np.abs(y).max() > rate, lambda y: y / 2, x)


def spectrum(x: Array, rate: float) -> tuple[Array, Array]:
    """A host call, beside enough work that compiling pays at any size."""
    wide = x[:4, :4].reshape(16, 1) * np.linspace(0, rate, 4096, dtype=np.float32)
    return np.linalg.svd(x[:4, :4] * rate, compute_uv=False) + 1, np.tanh(wide)


def softmax(x: Array, rate: float) -> Array:
    return programs.softmax(x * rate)


def gram(x: Array, rate: float) -> Array:
    return x.T @ x


def energy(x: Array, rate: float) -> Array:
    return (x * x).sum() * rate


STEADY = (decay, picked, histogram, halvings, spectrum, softmax, gram, energy)


@functools.cache
def _lasting(function: Callable[..., Any]) -> Callable[..., Any]:
    return assay.jit(function, strict=function is not spectrum)


def run_steady(number: int) -> None:
    """A function that lives for the whole run, at any size. The larger sizes use the thread pool."""
    choose = random.Random(number)
    function = STEADY[number % len(STEADY)]
    shape = round(2 ** choose.uniform(3, 11)), choose.randint(8, 100)
    compare(_lasting(function), function, whole_numbers(number, shape, "float32"), choose.uniform(0.1, 1))
