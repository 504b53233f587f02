"""Sorting, searching and counting."""

from __future__ import annotations

from typing import Any

import assay
from assay.errors import error
from keras_assay.ops.common import array, np, promoted, widened
from keras_assay.ops.options import plain
from keras_assay.ops.table import NUMPY, provides


@provides(NUMPY)
def sort(x: Any, axis: Any = -1) -> Any:
    x = array(x)
    return array(np.sort(widened(x), plain(axis), kind="stable"), x.dtype)


@provides(NUMPY)
def argsort(x: Any, axis: Any = -1) -> Any:
    x = widened(array(x))
    return np.argsort(x, plain(axis) if x.ndim else None, kind="stable").astype("int32")


@provides(NUMPY)
def searchsorted(sorted_sequence: Any, values: Any, side: str = "left") -> Any:
    sequence, values = map(widened, promoted(sorted_sequence, values))
    if sequence.ndim != 1:
        advice = "keras.ops.vectorized_map searches several"
        raise error(
            ValueError, f"searchsorted: the sequence must have one axis, and not {sequence.ndim}; {advice}"
        )
    return np.searchsorted(sequence, values, side).astype("int32")


@provides(NUMPY)
def digitize(x: Any, bins: Any) -> Any:
    return np.digitize(*map(widened, promoted(x, bins))).astype("int32")


@provides(NUMPY)
def isin(x1: Any, x2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return np.isin(*map(widened, promoted(x1, x2)), invert=invert)


@provides(NUMPY)
def unravel_index(indices: Any, shape: Any) -> Any:
    indices = array(indices)
    return tuple(index.astype(indices.dtype) for index in np.unravel_index(indices, plain(shape)))


@provides(NUMPY)
def bincount(x: Any, weights: Any = None, minlength: Any = 0, sparse: bool = False) -> Any:
    if sparse:
        raise error(ValueError, "bincount: the Assay back end has no sparse tensors")
    x, weights = array(x), None if weights is None else array(weights)
    dtype = "int32" if weights is None else weights.dtype
    return assay.bincount(x, weights, plain(minlength), dtype=dtype, axis=-1 if x.ndim == 2 else None)


@provides(NUMPY)
def unique(
    x: Any,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    size: Any = None,
    fill_value: Any = None,
) -> Any:
    x, axis, size = array(x), plain(axis), plain(size)
    found = np.unique(widened(x), return_index, return_inverse, return_counts, axis, equal_nan=False)
    values, *others = found if return_index or return_inverse or return_counts else [found]
    values, others = array(values, x.dtype), [other.astype("int32") for other in others]
    if size is not None:
        values = np.moveaxis(values, axis or 0, 0)
        values = _resized(values, size, values[0] if fill_value is None else array(fill_value, x.dtype))
        values = np.moveaxis(values, 0, axis or 0)
        if return_index:
            others[0] = _resized(others[0], size, others[0][0])
        if return_counts:
            others[-1] = _resized(others[-1], size, array(0))
    return (values, *others) if others else values


def _resized(x: Any, size: int, filler: Any) -> Any:
    places = np.arange(size)
    is_filled = np.reshape(places < x.shape[0], (size, *[1] * (x.ndim - 1)))
    return np.where(is_filled, np.take(x, places, 0, mode="clip"), filler)
