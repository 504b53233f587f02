"""Special functions, selections and segments."""

from __future__ import annotations

from typing import Any

import numpy
import scipy.special

from assay import nn
from assay.tracing.arrays import stand_in
from assay.tracing.control.gradients import stop_gradient
from keras_assay.ops.common import array, floating, np, widened
from keras_assay.ops.table import MATH, provides
from keras_assay.tensor import unwrapped

special: Any = stand_in(scipy.special)


@provides(MATH)
def rsqrt(x: Any) -> Any:
    x = floating(x)
    return (1 / np.sqrt(widened(x))).astype(x.dtype)


@provides(MATH)
def erf(x: Any) -> Any:
    x = floating(x)
    return special.erf(widened(x)).astype(x.dtype)


@provides(MATH)
def erfc(x: Any) -> Any:
    x = floating(x)
    return special.erfc(widened(x)).astype(x.dtype)


@provides(MATH)
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    x, axis = floating(x), tuple(axis) if isinstance(axis, list) else axis
    greatest = stop_gradient(widened(x)).max(axis, keepdims=True, initial=-numpy.inf)
    greatest = np.where(np.isfinite(greatest), greatest, 0)
    result = np.log(np.exp(widened(x) - greatest).sum(axis, keepdims=True)) + greatest
    return (result if keepdims else np.squeeze(result, axis)).astype(x.dtype)


@provides(MATH)
def top_k(x: Any, k: Any, sorted: bool = True, is_stable: bool = True) -> Any:
    values, indices = nn.top_k(array(x), unwrapped(k))
    return values, indices.astype(numpy.int32)


@provides(MATH)
def in_top_k(targets: Any, predictions: Any, k: Any) -> Any:
    predictions = array(predictions)
    own = np.take_along_axis(predictions, array(targets)[..., None], -1)
    is_ahead = np.where(own != own, predictions > -numpy.inf, predictions > own)
    return is_ahead.sum(-1, numpy.int32) < unwrapped(k)
