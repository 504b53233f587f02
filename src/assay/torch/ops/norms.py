"""The norms that take their statistics from each sample. PyTorch spells `rms_norm` in plain ops."""

from __future__ import annotations

from typing import Any

from assay.ir.size import product
from assay.lowering.formulas import moments
from assay.torch.ops.common import Lowering, aten, axis_of, np, widened
from assay.torch.ops.images import per_channel
from assay.torch.ops.table import lowers
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array


def count_of(x: Any, axes: tuple[int, ...]) -> Any:
    """The number of elements along some axes, in the dtype of `x`."""
    return new_array(active().size_value(product(x.dims[axis] for axis in axes), x.element))


def normalised(x: Any, axes: tuple[int, ...], weight: Any, bias: Any, eps: float) -> tuple[Any, Any, Any]:
    deviations, mean, variance = moments(widened(x), axes)
    factor = 1 / np.sqrt(variance + eps)
    y = deviations * factor if weight is None else deviations * factor * widened(weight)
    return y if bias is None else y + widened(bias), mean, factor


def _pulled_back(g: Any, x: Any, axes: tuple[int, ...], mean: Any, factor: Any, weight: Any) -> Any:
    """The gradient of x, and the terms of the weight's and the bias's."""
    g, x, factor = widened(g), widened(x), widened(factor)
    # A mean that was saved in 16 bits may be off by more than the spread.
    y = (x - (x.mean(axis=axes, keepdims=True) if mean.element.is_half else mean)) * factor
    of_y = g if weight is None else g * widened(weight)
    shared = of_y.mean(axis=axes, keepdims=True) + y * (of_y * y).mean(axis=axes, keepdims=True)
    return (of_y - shared) * factor, g * y, g


@lowers(aten.native_layer_norm.default)
def _layer_norm(node: Lowering, x: Any, shape: list[Any], weight: Any, bias: Any, eps: float) -> Any:
    y, mean, factor = normalised(x, tuple(range(x.ndim - len(shape), x.ndim)), weight, bias, eps)
    return y, np.zeros_like(mean) if x.size == 0 else mean, factor


@lowers(aten.native_layer_norm_backward.default)
def _layer_norm_backward(
    node: Lowering,
    g: Any,
    x: Any,
    shape: list[Any],
    mean: Any,
    factor: Any,
    weight: Any,
    bias: Any,
    wanted: list[bool],
) -> Any:
    first = x.ndim - len(shape)
    of_x, *terms = _pulled_back(g, x, tuple(range(first, x.ndim)), mean, factor, weight)
    parts = of_x, *(term.sum(axis=tuple(range(first))) for term in terms)
    return [part if flag else None for part, flag in zip(parts, wanted, strict=True)]


def _in_groups(x: Any, groups: int) -> Any:
    """[batch, groups, channels, *space], which stays a view however the channels lie."""
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])


def _group_vector(vector: Any, x: Any, groups: int) -> Any:
    return None if vector is None else _in_groups(per_channel(vector, x)[None], groups)


@lowers(aten.native_group_norm.default)
def _group_norm(
    node: Lowering,
    x: Any,
    weight: Any,
    bias: Any,
    batch: Any,
    channels: Any,
    area: Any,
    groups: int,
    eps: float,
) -> Any:
    weight, bias = _group_vector(weight, x, groups), _group_vector(bias, x, groups)
    y, *statistics = normalised(_in_groups(x, groups), tuple(range(2, x.ndim + 1)), weight, bias, eps)
    return y.reshape(x.shape), *(item.reshape(x.shape[0], groups) for item in statistics)


@lowers(aten.native_group_norm_backward.default)
def _group_norm_backward(
    node: Lowering,
    g: Any,
    x: Any,
    mean: Any,
    factor: Any,
    weight: Any,
    batch: Any,
    channels: Any,
    area: Any,
    groups: int,
    wanted: list[bool],
) -> Any:
    axes = tuple(range(2, x.ndim + 1))
    mean, factor = (item.reshape(x.shape[0], groups, *[1] * len(axes)) for item in (mean, factor))
    arrays = _in_groups(g.reshape(x.shape), groups), _in_groups(x, groups)
    of_x, *terms = _pulled_back(*arrays, axes, mean, factor, _group_vector(weight, x, groups))
    parts = of_x.reshape(x.shape), *(term.sum(axis=(0, *axes[1:])).reshape(x.shape[1]) for term in terms)
    return [part if flag else None for part, flag in zip(parts, wanted, strict=True)]


def _other_axes(x: Any, dim: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(x.ndim) if axis != axis_of(dim, x.ndim))


@lowers(aten._weight_norm_interface_backward.default)
def _weight_norm_backward(node: Lowering, g: Any, v: Any, gain: Any, norms: Any, dim: int) -> Any:
    g, v, gain, norms = map(widened, (g, v, gain, norms))
    of_gain = (g * v).sum(axis=_other_axes(v, dim), keepdims=True) / norms
    return gain / norms * (g - v * (of_gain / norms)), of_gain
