"""Ops that only move elements: reshaping, joining, splitting, padding and picking."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy
from keras.src import tree
from keras.src.backend.common import KerasVariable

from assay.errors import error
from keras_assay.ops.common import array, dtype_of, np, promoted
from keras_assay.ops.options import plain
from keras_assay.ops.table import NUMPY, provides
from keras_assay.tensor import Tensor


def _of_one(name: str) -> Callable[..., Any]:
    function = getattr(np, name)

    def op(x: Any, *args: Any, **kwargs: Any) -> Any:
        return function(array(x), *plain(args), **{key: plain(option) for key, option in kwargs.items()})

    return op


def _of_many(name: str) -> Callable[..., Any]:
    function = getattr(np, name)

    def op(xs: Any, *args: Any, **kwargs: Any) -> Any:
        return function(promoted(*xs), *plain(args), **{key: plain(option) for key, option in kwargs.items()})

    return op


# NumPy's functions of these names, with NumPy's options.
_OF_ONE = """
    reshape ravel transpose swapaxes moveaxis expand_dims squeeze broadcast_to flip rot90 split diag diagonal
    tril triu tile ndim size
"""
for _name in _OF_ONE.split():
    provides(NUMPY, _name)(_of_one(_name))
for _name in ("concatenate", "stack", "hstack", "vstack", "column_stack"):
    provides(NUMPY, _name)(_of_many(_name))


@provides(NUMPY)
def copy(x: Any) -> Any:
    return np.copy(array(x))


@provides(NUMPY)
def view(x: Any, dtype: Any = None) -> Any:
    x = array(x)
    return x if dtype is None else np.array(x, order="C").view(dtype_of(dtype))


@provides(NUMPY)
def append(x1: Any, x2: Any, axis: Any = None) -> Any:
    return np.append(*promoted(x1, x2), plain(axis))


@provides(NUMPY)
def meshgrid(*xs: Any, indexing: str = "xy") -> Any:
    return list(np.meshgrid(*map(array, xs), indexing=indexing))


@provides(NUMPY)
def repeat(x: Any, repeats: Any, axis: Any = None) -> Any:
    return np.repeat(array(x), plain(repeats), plain(axis))


@provides(NUMPY)
def roll(x: Any, shift: Any, axis: Any = None) -> Any:
    x, axis = array(x), plain(axis)
    if not any(isinstance(item, Tensor | KerasVariable) for item in tree.flatten(shift)):
        return np.roll(x, plain(shift), axis)
    # The shift may come from data.
    result, shifts, axes = np.ravel(x) if axis is None else x, np.ravel(array(shift)), numpy.ravel(axis or 0)
    for along, place in numpy.broadcast(axes, range(len(shifts))):
        result = np.take(result, np.arange(result.shape[along]) - shifts[place], along, mode="wrap")
    return np.reshape(result, x.shape)


@provides(NUMPY)
def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Any:
    x = array(x)
    if constant_values is None:
        return np.pad(x, plain(pad_width), mode)
    if mode != "constant":
        raise error(ValueError, f"pad: constant_values goes only with the mode 'constant', and not {mode!r}")
    return np.pad(x, plain(pad_width), constant_values=array(constant_values, x.dtype))


def _indices(name: str, given: Any) -> Any:
    indices = array(given)
    if indices.dtype.kind not in "iu":
        raise error(TypeError, f"{name}: the indices must be integers, and not {indices.dtype}")
    return indices


@provides(NUMPY)
def take(x: Any, indices: Any, axis: Any = None) -> Any:
    return np.take(array(x), _indices("take", indices), plain(axis))


@provides(NUMPY)
def take_along_axis(x: Any, indices: Any, axis: Any = None) -> Any:
    return np.take_along_axis(array(x), _indices("take_along_axis", indices), plain(axis))
