"""Random draws from NumPy's generators, as host calls that draw anew in each call."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from assay.tracing.arrays import numpy_proxy, original
from assay.tracing.arrays.data_numbers import python_number
from assay.tracing.arrays.state import refuse
from assay.tracing.guards import Source

if TYPE_CHECKING:
    from assay.tracing.reader import Reader

# The parameters that come before `size`, for draws that broadcast them, and the dtype of the result.
_FLOATS = {
    "beta": "a b",
    "chisquare": "df",
    "exponential": "scale",
    "gamma": "shape scale",
    "gumbel": "loc scale",
    "laplace": "loc scale",
    "logistic": "loc scale",
    "lognormal": "mean sigma",
    "normal": "loc scale",
    "pareto": "a",
    "random": "",
    "random_sample": "",
    "rayleigh": "scale",
    "standard_cauchy": "",
    "standard_exponential": "",
    "standard_gamma": "shape",
    "standard_normal": "",
    "standard_t": "df",
    "triangular": "left mode right",
    "uniform": "low high",
    "vonmises": "mu kappa",
    "weibull": "a",
}
_INTEGERS = {
    "binomial": "n p",
    "geometric": "p",
    "integers": "low high",
    "negative_binomial": "n p",
    "poisson": "lam",
    "randint": "low high",
}


def is_generator(value: Any) -> bool:
    """Asked by name, so that `numpy.random` need not be imported."""
    kind = type(value)
    return kind.__name__ in ("Generator", "RandomState") and str(kind.__module__).startswith("numpy.random.")


class RandomModule:
    """`numpy.random`, loaded when a trace first uses it."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader.fixed(np.random, "np.random"), name)


def traced_draw(reader: Reader, method: Any, source: Source) -> Callable[..., Any]:
    """The stand-in for a generator's bound method."""
    guards, name = reader.guards, method.__name__
    guards.require(f"type({source.name}.__self__) is {guards.constant(type(method.__self__))}")
    guards.require(f"{source.name}.__name__ == {guards.constant(name)}")
    # Each call may bring its own generator, which is no input of the graph and so travels beside it.
    current = threading.local()
    reader.preparations.append(f"{guards.constant(current)}.method = {source.name}")

    def call_current(*args: Any, **kwargs: Any) -> Any:
        return np.asarray(current.method(*args, **kwargs), order="C")

    def draw(*args: Any, **kwargs: Any) -> Any:
        described = _describe(name, args, kwargs)
        if described is None:
            refuse(f"it calls `{source.label}` in a way that has no traced form")
        shape, dtype, scalar = described
        drawn = reader.trace.host_call(
            call_current,
            args,
            kwargs,
            title=f"numpy.random.{name}",
            reason="NumPy draws the random numbers, anew in each call",
            shape=shape,
            dtype=dtype,
            scalar=scalar,
            effect=True,
        )
        # Only `integers` gives a NumPy scalar.
        return python_number(drawn) if scalar and name != "integers" else drawn

    return draw


def _describe(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, bool] | None:
    """The shape and dtype of a draw, and whether it is a scalar; or None if they are not known here."""
    if name in ("rand", "randn"):
        return None if kwargs else (args, np.float64, not args)
    if name in ("permutation", "choice"):
        return _describe_selection(name, args, kwargs)
    if name not in _FLOATS and name not in _INTEGERS:
        return None
    parameters = {**_FLOATS, **_INTEGERS}[name].split()
    given = {**dict(zip([*parameters, "size", "dtype"], args, strict=False)), **kwargs}
    if len(args) > len(parameters) + 2 or "out" in given:
        return None
    dtype = np.dtype(original(given.get("dtype", np.float64 if name in _FLOATS else np.int64)))
    if given.get("size") is not None:
        return _shape(given["size"]), dtype, False
    shapes = [numpy_proxy.shape(given[key]) for key in parameters if given.get(key) is not None]
    if any(shapes):
        return numpy_proxy.broadcast_shapes(*shapes), dtype, False
    return None if "dtype" in given else ((), dtype, True)


def _describe_selection(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = {**dict(zip(("pool", "size", "replace", "p"), args, strict=False)), **kwargs}
    pool = given.get("pool")
    if isinstance(pool, np.ndarray) and pool.ndim == 1:
        length, dtype = pool.shape[0], pool.dtype
    elif isinstance(pool, int) and pool > 0:
        length, dtype = pool, np.dtype(np.int64)
    else:
        return None
    if name == "permutation":
        return ((length,), dtype, False) if len(given) == 1 else None
    if len(args) > 4 or "axis" in given or given.get("size") is None:
        return None
    return _shape(given["size"]), dtype, False


def _shape(size: Any) -> tuple[Any, ...]:
    return tuple(size) if isinstance(size, tuple | list) else (size,)
