"""Sums, extremes and statistics along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras_assay.ops.common import array, floating, np, promoted, widened
from keras_assay.ops.options import plain
from keras_assay.ops.table import NUMPY, provides


def summable(x: Any) -> Any:
    """Bools and small integers in the 32 bits of their sum."""
    x = array(x)
    is_small = x.dtype.kind in "biu" and x.dtype.itemsize < 4
    return x.astype("uint32" if x.dtype.kind == "u" else "int32") if is_small else x


def totalled(function: Callable[..., Any], x: Any, **options: Any) -> Any:
    """A sum or a product that keeps the dtype, where NumPy would take 64 bits or accumulate in 16."""
    wide = widened(x)
    return array(function(wide, dtype=wide.dtype, **options), x.dtype)


def _statistic(name: str, convert: Callable[[Any], Any]) -> Callable[..., Any]:
    def op(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        x = convert(x)
        result = getattr(np, name)(widened(x), axis=plain(axis), keepdims=keepdims)
        return result.astype(x.dtype) if x.dtype.itemsize == 2 else result

    return op


def _extreme(name: str) -> Callable[..., Any]:
    def op(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Any:
        x, options = array(x), {} if initial is None else {"initial": plain(initial)}
        return getattr(np, name)(x, axis=plain(axis), keepdims=keepdims, **options)

    return op


def _position(name: str) -> Callable[..., Any]:
    def op(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        return getattr(np, name)(widened(array(x)), axis=plain(axis), keepdims=keepdims).astype("int32")

    return op


def _running(name: str) -> Callable[..., Any]:
    def op(x: Any, axis: Any = None, dtype: Any = None) -> Any:
        x = array(x, dtype)
        return totalled(getattr(np, name), x.astype("int32") if x.dtype.kind == "b" else x, axis=plain(axis))

    return op


def _quantile(name: str) -> Callable[..., Any]:
    def op(x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Any:
        x, q = floating(x), widened(floating(q))
        result = getattr(np, name)(widened(x), q, axis=plain(axis), method=method, keepdims=keepdims)
        return array(result, x.dtype)

    return op


for _name in ("mean", "var", "std", "median"):
    provides(NUMPY, _name)(_statistic(_name, floating))
for _name in ("all", "any"):
    provides(NUMPY, _name)(_statistic(_name, lambda x: array(x, "bool")))
provides(NUMPY, "ptp")(_statistic("ptp", array))
for _name in ("max", "min"):
    provides(NUMPY, _name)(_extreme(_name))
for _name in ("argmax", "argmin"):
    provides(NUMPY, _name)(_position(_name))
for _name in ("cumsum", "cumprod"):
    provides(NUMPY, _name)(_running(_name))
for _name in ("quantile", "percentile"):
    provides(NUMPY, _name)(_quantile(_name))


@provides(NUMPY)
def sum_(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return totalled(np.sum, summable(x), axis=plain(axis), keepdims=keepdims)


@provides(NUMPY)
def prod(x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Any:
    x = summable(x) if dtype is None else array(x, dtype)
    return totalled(np.prod, x, axis=plain(axis), keepdims=keepdims)


@provides(NUMPY)
def count_nonzero(x: Any, axis: Any = None) -> Any:
    return sum_(array(x, "bool"), axis)


@provides(NUMPY)
def trace(x: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    return sum_(np.diagonal(array(x), *plain((offset, axis1, axis2))), -1)


@provides(NUMPY)
def average(x: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        x = floating(x)
        return array(np.mean(widened(x), plain(axis)), x.dtype)
    x, weights = promoted(array(x), array(weights), to_float=True)
    return array(np.average(widened(x), plain(axis), widened(weights)), x.dtype)


@provides(NUMPY)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y, spacing = promoted(floating(y), dx if x is None else x)
    options = {"dx" if x is None else "x": widened(spacing)}
    return array(np.trapezoid(widened(y), axis=plain(axis), **options), y.dtype)


@provides(NUMPY)
def diff(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    return np.diff(array(a), plain(n), plain(axis))
