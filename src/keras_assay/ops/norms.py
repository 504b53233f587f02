"""Statistics and batch normalisation. Keras composes the other norms."""

from __future__ import annotations

from typing import Any

import numpy

from keras_assay.ops.common import array, floating, np, promoted, widened
from keras_assay.ops.table import NN, provides

_LARGEST_HALF = float(numpy.finfo(numpy.float16).max)


@provides(NN)
def moments(x: Any, axes: Any, keepdims: bool = False, synchronized: bool = False) -> tuple[Any, ...]:
    """They are always those of the whole batch, so `synchronized` changes nothing."""
    wide, axes = widened(x := floating(x)), tuple(axes) if isinstance(axes, list) else axes
    mean = wide.mean(axes, keepdims=True)
    found = mean, np.square(wide - mean).mean(axes, keepdims=True)
    if wide.dtype != x.dtype:
        found = tuple(np.clip(y, -_LARGEST_HALF, _LARGEST_HALF).astype(x.dtype) for y in found)
    return tuple(y if keepdims else np.squeeze(y, axes) for y in found)


@provides(NN)
def batch_normalization(
    x: Any, mean: Any, variance: Any, axis: int, offset: Any = None, scale: Any = None, epsilon: Any = 1e-3
) -> Any:
    given = x, mean, variance, 0 if offset is None else offset, 1 if scale is None else scale
    x, *vectors = promoted(*given, to_float=True)
    after = (1,) * (x.ndim - 1 - range(x.ndim)[axis])
    mean, variance, offset, scale = (widened(v).reshape(-1, *after) for v in vectors)
    factor = scale / np.sqrt(variance + array(epsilon, variance.dtype))
    return array((widened(x) - mean) * factor + offset, x.dtype)
