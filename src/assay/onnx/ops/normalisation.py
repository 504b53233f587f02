"""Softmax, and the norms that take their statistics from the input."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from assay import nn
from assay.lowering.formulas import moments
from assay.onnx.ops.common import Lowering, axis_of, dtype_of, np, widened
from assay.onnx.ops.table import lowers


def _along(node: Lowering, function: Callable[[Any, int], Any], x: Any, axis: int | None) -> Any:
    """Before opset 13, all the axes from `axis` on count as one."""
    axis = axis_of((-1 if node.version >= 13 else 1) if axis is None else axis, x.ndim)
    if x.size == 0:
        return x
    if node.version >= 13 or axis == x.ndim - 1:
        return function(x, axis)
    return function(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])), axis).reshape(x.shape)


@lowers("Softmax")
def softmax(node: Lowering, x: Any, *, axis: int | None = None) -> Any:
    return _along(node, nn.softmax, x, axis)


@lowers("LogSoftmax")
def log_softmax(node: Lowering, x: Any, *, axis: int | None = None) -> Any:
    return _along(node, _log_softmax, x, axis)


def _log_softmax(x: Any, axis: int) -> Any:
    """The maximum's own term, 1, stays out of the sum, so that a result near 0 keeps its digits."""
    wide = widened(x)
    shifted = wide - wide.max(axis=axis, keepdims=True)
    ties = (shifted == 0).astype(wide.dtype).sum(axis=axis, keepdims=True) - 1
    others = np.where(shifted == 0, 0, np.exp(shifted)).sum(axis=axis, keepdims=True)
    return (shifted - np.log1p(others + ties)).astype(x.dtype)


@lowers("Hardmax")
def hardmax(node: Lowering, x: Any, *, axis: int | None = None) -> Any:
    def first_greatest(x: Any, axis: int) -> Any:
        places = np.arange(x.shape[axis]).reshape(x.shape[axis], *[1] * (x.ndim - axis - 1))
        return (places == x.argmax(axis=axis, keepdims=True)).astype(x.dtype)

    return _along(node, first_greatest, x, axis)


def _stashed(x: Any, stash_type: int = 1) -> Any:
    """In the dtype for statistics. That is never narrower than float32, or than the input."""
    return x.astype(np.float64) if dtype_of(stash_type) == np.float64 else widened(x)


def standardised(x: Any, axes: tuple[int, ...], epsilon: float, centres: bool = True) -> tuple[Any, Any, Any]:
    """Also the mean, and the factor by which the deviations were multiplied."""
    mean = x.mean(axis=axes, keepdims=True) if centres else None
    deviations = x - mean if centres else x
    factor = 1 / np.sqrt((deviations * deviations).mean(axis=axes, keepdims=True) + epsilon)
    return deviations * factor, mean, factor


def scaled(x: Any, scale: Any, bias: Any = None) -> Any:
    y = x * scale.astype(x.dtype)
    y = y if bias is None else y + bias.astype(x.dtype)
    if y.shape != x.shape:
        raise ValueError(f"the scale and the bias must broadcast to the input's shape, {x.shape}")
    return y


def per_channel(parameter: Any, x: Any) -> Any:
    """A vector, shaped to go along axis 1 of `x`."""
    if x.ndim < 2 or parameter.shape != x.shape[1:2]:
        raise ValueError(
            f"a parameter of the shape {parameter.shape} does not fit axis 1 of the input, {x.shape}"
        )
    return parameter.reshape(x.shape[1], *[1] * (x.ndim - 2))


def _from(axis: int, x: Any) -> tuple[int, ...]:
    return tuple(range(axis_of(axis, x.ndim), x.ndim))


@lowers("LayerNormalization")
def layer_norm(
    node: Lowering,
    x: Any,
    scale: Any,
    bias: Any = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    y, *statistics = standardised(_stashed(x, stash_type), _from(axis, x), epsilon)
    return scaled(y, scale, bias).astype(x.dtype), *(item.astype(dtype_of(stash_type)) for item in statistics)


# ONNX Runtime's optimiser writes the second name, in ONNX's own domain.
@lowers("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    node: Lowering, x: Any, scale: Any, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    y, _, factor = standardised(_stashed(x, stash_type), _from(axis, x), epsilon, centres=False)
    y = y.astype(np.float64) if scale.dtype == np.float64 else y
    return scaled(y, scale).astype(scale.dtype), factor.astype(dtype_of(stash_type))


@lowers("InstanceNormalization")
def instance_norm(node: Lowering, x: Any, scale: Any, bias: Any, *, epsilon: float = 1e-5) -> Any:
    y = standardised(widened(x), tuple(range(2, x.ndim)), epsilon)[0]
    return scaled(y, per_channel(scale, x), per_channel(bias, x)).astype(x.dtype)


@lowers("GroupNormalization")
def group_norm(
    node: Lowering,
    x: Any,
    scale: Any,
    bias: Any,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    batch, channels, *space = x.shape
    if num_groups < 1 or channels % num_groups != 0:
        raise ValueError(f"{channels} channels don't make {num_groups} groups")
    groups = _stashed(x, stash_type).reshape(batch, num_groups, channels // num_groups, *space)
    y = standardised(groups, _from(2, groups), epsilon)[0]
    if node.version < 21:  # a parameter for each group
        return scaled(y, per_channel(scale, y), per_channel(bias, y)).reshape(x.shape).astype(x.dtype)
    scale, bias = (per_channel(p, x).reshape(*y.shape[1:3], *[1] * len(space)) for p in (scale, bias))
    return scaled(y, scale, bias).reshape(x.shape).astype(x.dtype)


@lowers("MeanVarianceNormalization")
def mean_variance_norm(node: Lowering, x: Any, *, axes: Any = (0, 2, 3), epsilon: float = 1e-9) -> Any:
    deviations, _, variance = moments(widened(x), tuple(axes) or None)
    return (deviations / (np.sqrt(variance) + epsilon)).astype(x.dtype)


@lowers("LpNormalization")
def lp_norm(node: Lowering, x: Any, *, axis: int = -1, p: int = 2) -> Any:
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    wide, axis = widened(x), axis_of(axis, x.ndim)
    # Relative to the largest element, so that no square overflows or vanishes.
    largest = abs(wide).max(axis=axis, keepdims=True, initial=0)
    wide = wide / np.where((largest > 0) & (largest < math.inf), largest, 1)
    total = (abs(wide) if p == 1 else wide * wide).sum(axis=axis, keepdims=True)
    return (wide / np.where(total == 0, 1, total if p == 1 else np.sqrt(total))).astype(x.dtype)


@lowers("LRN")
def local_response_norm(
    node: Lowering, x: Any, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    if size < 1 or x.ndim < 2:
        raise ValueError("size must be positive, and the input must have channels")
    wide = widened(x)
    squares = np.pad(wide * wide, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    sums = np.lib.stride_tricks.sliding_window_view(squares, size, axis=1).sum(axis=-1)
    base = bias + alpha / size * sums
    # Nearly every model has this exponent, and two roots are much quicker than a power.
    divisor = np.sqrt(base) * np.sqrt(np.sqrt(base)) if beta == 0.75 else base**beta
    return (wide / divisor).astype(x.dtype)
