"""Special functions, selections and segments."""

from __future__ import annotations

import math
from typing import Any

import numpy
import scipy.special

from assay import nn
from assay.errors import error
from assay.lowering.special import inverse_erf
from assay.tracing.arrays import stand_in
from assay.tracing.control.gradients import stop_gradient
from keras_assay.ops.common import array, floating, np, promoted, widened
from keras_assay.ops.hosted import differentiable, on_host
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


@differentiable
def _inverse_erf(x: Any) -> Any:
    if x.dtype == numpy.float64:
        y = special.erfinv(x)
    else:
        y = np.where(np.abs(x) == 1, np.copysign(math.inf, x), inverse_erf(x))
    return y, lambda g: g * np.exp(y * y) * (math.sqrt(math.pi) / 2)


@provides(MATH)
def erfinv(x: Any) -> Any:
    x = floating(x)
    return _inverse_erf(widened(x)).astype(x.dtype)


def gamma_share_slope(a: Any, x: Any) -> Any:
    """The derivative of `gammainc` by `a`, from a difference in float64 of whichever tail is the smaller."""

    def slope(a: Any, x: Any) -> Any:
        a, x = a.astype(numpy.float64), x.astype(numpy.float64)
        step, lower, upper = 1e-5 * numpy.minimum(a, numpy.sqrt(a)), special.gammainc, special.gammaincc
        rise = lower(a + step, x) - lower(a - step, x), upper(a - step, x) - upper(a + step, x)
        return numpy.where(x < a, *rise) / (2 * step)

    return on_host("the gradient of scipy.special.gammainc", slope, (a, x), x.shape)


@differentiable
def _gamma_share(a: Any, x: Any) -> Any:
    def density(a: Any, x: Any) -> Any:
        a, x = a.astype(numpy.float64), x.astype(numpy.float64)
        return numpy.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))

    def backward(g: Any) -> Any:
        title = "the gradient of scipy.special.gammainc"
        return g * gamma_share_slope(a, x), g * on_host(title, density, (a, x), x.shape)

    return on_host("scipy.special.gammainc", special.gammainc, (a, x), x.shape), backward


@provides(MATH)
def gammainc(x1: Any, x2: Any) -> Any:
    a, x = promoted(x1, x2, to_float=True)
    return _gamma_share(*(widened(y) + np.zeros_like(widened(a + x)) for y in (a, x))).astype(x.dtype)


@provides(MATH)
def cdist(x: Any, y: Any) -> Any:
    x, y = promoted(x, y, to_float=True)
    if min(x.ndim, y.ndim) < 2 or x.shape[-1] != y.shape[-1]:
        raise error(ValueError, f"cdist needs rows of one length, not the shapes {x.shape} and {y.shape}")
    gaps = widened(x)[..., :, None, :] - widened(y)[..., None, :, :]
    return np.sqrt((gaps * gaps).sum(-1)).astype(x.dtype)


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


def _extremes(dtype: numpy.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind == "b":
        return False, True
    return (numpy.iinfo(dtype).min, numpy.iinfo(dtype).max) if dtype.kind in "iu" else (-math.inf, math.inf)


def _segment_op(name: str, ufunc: Any, start: Any) -> None:
    @provides(MATH, name)
    def reduce(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Any:
        data, ids = array(data), array(segment_ids)
        count = ids.max(initial=-1) + 1 if num_segments is None else unwrapped(num_segments)
        wide = widened(data)
        # One more row takes the ids that are out of range, which Keras drops.
        result = np.full((count + 1, *data.shape[1:]), start(wide.dtype), wide.dtype)
        ufunc.at(result, np.where((ids >= 0) & (ids < count), ids.astype(numpy.int64), count), wide)
        return result[:-1].astype(data.dtype)


_segment_op("segment_sum", np.add, lambda dtype: 0)
_segment_op("segment_prod", np.multiply, lambda dtype: 1)
_segment_op("segment_max", np.maximum, lambda dtype: _extremes(dtype)[0])
_segment_op("segment_min", np.minimum, lambda dtype: _extremes(dtype)[1])
