"""New tensors."""

from __future__ import annotations

from typing import Any

import numpy

from keras_assay.ops.common import array, dtype_of, np, promoted, widened
from keras_assay.ops.core import convert_to_tensor
from keras_assay.ops.options import plain
from keras_assay.ops.table import NUMPY, provides


@provides(NUMPY, "array")
def new_array(x: Any, dtype: Any = None) -> Any:
    return convert_to_tensor(x, dtype)


@provides(NUMPY, "zeros", "empty")
def zeros(shape: Any, dtype: Any = None) -> Any:
    return np.zeros(plain(shape), dtype_of(dtype))


@provides(NUMPY)
def ones(shape: Any, dtype: Any = None) -> Any:
    return np.ones(plain(shape), dtype_of(dtype))


@provides(NUMPY)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return np.full(plain(shape), array(fill_value, dtype_of(dtype)))


@provides(NUMPY)
def zeros_like(x: Any, dtype: Any = None) -> Any:
    return full_like(x, 0, dtype)


@provides(NUMPY)
def ones_like(x: Any, dtype: Any = None) -> Any:
    return full_like(x, 1, dtype)


@provides(NUMPY)
def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Any:
    x = array(x)
    return full(x.shape, fill_value, dtype or x.dtype)


@provides(NUMPY)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    return np.eye(*plain((N, M, k)), dtype_of(dtype))


@provides(NUMPY)
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@provides(NUMPY)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    return np.tri(*plain((N, M, k)), dtype_of(dtype))


@provides(NUMPY)
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    dtype = dtype_of(dtype or promoted(*(x for x in (start, stop, step) if x is not None))[0].dtype)
    start, stop = (0, start) if stop is None else (start, stop)
    bounds = plain((start, stop, 1 if step is None else step))
    return np.arange(*bounds, dtype=dtype) if dtype.kind in "iu" else np.arange(*bounds).astype(dtype)


@provides(NUMPY)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    first, last = promoted(start, stop, to_float=True)
    dtype, num = dtype_of(dtype or first.dtype), plain(num)
    first, last = widened(first), widened(last)
    distance, steps = last - first, num - 1 if endpoint else num
    places = np.arange(num).astype(first.dtype).reshape(num, *[1] * distance.ndim)
    step = distance / steps if steps > 0 else distance * numpy.nan
    points = (
        np.where(places == steps, last, first + places * step) if steps > 0 else first + places * distance
    )
    points = np.moveaxis(np.floor(points) if dtype.kind in "iu" else points, 0, plain(axis)).astype(dtype)
    return (points, step) if retstep else points


@provides(NUMPY)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    exponents = linspace(start, stop, num, endpoint, axis=axis)
    return array(np.power(*promoted(base, exponents)), dtype)


@provides(NUMPY)
def bartlett(x: Any) -> Any:
    return numpy.bartlett(int(plain(x))).astype(dtype_of(None))


@provides(NUMPY)
def kaiser(x: Any, beta: Any) -> Any:
    return numpy.kaiser(int(plain(x)), plain(beta)).astype(dtype_of(None))


@provides(NUMPY)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = array(x)
    return np.vander(widened(x), plain(N), increasing).astype(x.dtype)
