"""Statistics and batch normalisation. Keras composes the other norms."""

from __future__ import annotations

from typing import Any

import numpy

from assay.tracing.transforms import custom_gradient
from keras_assay.ops.common import array, floating, np, promoted, widened
from keras_assay.ops.table import NN, provides

_LARGEST_HALF = float(numpy.finfo(numpy.float16).max)


@provides(NN)
def moments(x: Any, axes: Any, keepdims: bool = False, synchronized: bool = False) -> tuple[Any, ...]:
    """They are always those of the whole batch, so `synchronized` changes nothing."""
    wide, axes = widened(x := floating(x)), tuple(axes) if isinstance(axes, list) else axes
    found = custom_gradient(_moments)(wide, axes=axes)
    if wide.dtype != x.dtype:
        found = tuple(np.clip(y, -_LARGEST_HALF, _LARGEST_HALF).astype(x.dtype) for y in found)
    return tuple(y if keepdims else np.squeeze(y, axes) for y in found)


@provides(NN)
def batch_normalization(
    x: Any, mean: Any, variance: Any, axis: int, offset: Any = None, scale: Any = None, epsilon: Any = 1e-3
) -> Any:
    given = x, mean, variance, 0 if offset is None else offset, 1 if scale is None else scale
    x, *vectors = promoted(*given, to_float=True)
    length, after = x.shape[axis], (1,) * (x.ndim - 1 - axis % x.ndim)
    vectors = [np.broadcast_to(widened(v).reshape(-1), (length,)).reshape(length, *after) for v in vectors]
    mean, variance, offset, scale = vectors
    factor = scale / np.sqrt(variance + array(epsilon, variance.dtype))
    return array(custom_gradient(_rescaled)(widened(x), mean, factor, offset), x.dtype)


# With these gradients the backward pass of a batch norm reads its images twice: for two sums, and for a map.


def _moments(x: Any, axes: Any) -> Any:
    mean = x.mean(axes, keepdims=True)

    def backward(of_mean: Any, of_variance: Any) -> Any:
        count = np.asarray(x.size // np.maximum(mean.size, 1)).astype(x.dtype)
        return (x - mean) * (of_variance * 2 / count) + of_mean / count

    return (mean, np.square(x - mean).mean(axes, keepdims=True)), backward


def _rescaled(x: Any, mean: Any, factor: Any, offset: Any) -> Any:
    def backward(g: Any) -> Any:
        others = tuple(axis for axis in range(x.ndim) if axis != x.ndim - mean.ndim)
        total, moment = (terms.sum(others).reshape(mean.shape) for terms in (g, g * (x - mean)))
        return g * factor, -total * factor, moment, total

    return (x - mean) * factor + offset, backward
