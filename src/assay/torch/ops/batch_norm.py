"""Batch normalisation, which goes into the weights of the convolution before it where it can."""

from __future__ import annotations

from typing import Any

import numpy
from torch import fx

from assay.lowering.folding import affine, scaled_filters
from assay.lowering.formulas import moments
from assay.torch.ops.common import Lowering, aten, np, widened
from assay.torch.ops.convolution import convolution
from assay.torch.ops.images import all_but_channels, per_channel
from assay.torch.ops.norms import count_of
from assay.torch.ops.table import lowers
from assay.torch.sources import location_of
from assay.tracing.arrays.examples import NOTHING
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import active, is_traced, running
from assay.tracing.arrays.traced_array import new_array


@lowers(aten._native_batch_norm_legit_no_training.default)
def _inferring(
    node: Lowering, x: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> Any:
    nothing, wide = np.zeros(0), widened(x)
    given = np.ones_like(mean) if weight is None else weight, np.zeros_like(mean) if bias is None else bias
    if (y := _folded(node, (*given, mean, variance), eps)) is None:
        factor, shift = affine(*(p.astype(wide.dtype) for p in (*given, mean, variance)), eps=eps)
        y = wide * per_channel(factor, x) + per_channel(shift, x)
    if node.expected[0].is_cuda:  # there the op passes its statistics on
        return y, mean, 1 / np.sqrt(variance.astype(wide.dtype) + eps)
    return y, nothing, nothing


def _folded(node: Lowering, parameters: tuple[Any, ...], eps: float) -> Any:
    """The convolution once more, with other weights. Its first lowering is then dead code."""
    layer, scope = node.fx.all_input_nodes[0], node.scope
    if layer.target is not aten.convolution.default or len(layer.users) > 1 or scope.trace.is_given(layer):
        return None
    arguments: Any = fx.node.map_arg(layer.args, scope.values.__getitem__)
    x, weight, bias, *options = arguments
    *_, transposed, _, groups = options
    values: list[Any] = [weight, *(p.read() for p in parameters), *([] if bias is None else [bias])]
    if is_traced(eps) or is_traced(groups) or any(active().values.dependence(v) != NOTHING for v in values):
        return None
    filters, *vectors = active().values.evaluate(values)
    vectors, source = [vector.astype(numpy.float64) for vector in vectors], widened(new_array(x))
    with numpy.errstate(all="ignore"):
        factor, shift = affine(*vectors[:4], eps=eps)
        shift = (shift if bias is None else shift + vectors[4] * factor).astype(source.dtype)
        filters = scaled_filters(filters, factor, groups if transposed else None, source.dtype)
    if not (numpy.isfinite(filters).all() and numpy.isfinite(shift).all()):
        return None  # inside a sum, infinities of both signs would make NaN
    running.location = location_of(layer)
    return convolution(node, source, as_array(filters), as_array(shift), *options)


@lowers(aten._native_batch_norm_legit.no_stats)
def _without_history(
    node: Lowering, x: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Any:
    if not training:
        raise ValueError("without training it needs running statistics")
    return _trained(x, weight, bias, eps)[:3]


@lowers(aten._native_batch_norm_legit_functional)
def _with_history(
    node: Lowering,
    x: Any,
    weight: Any,
    bias: Any,
    old_mean: Any,
    old_variance: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    if not training:
        parameters = weight, bias, old_mean, old_variance
        return *_inferring(node, x, *parameters, momentum, eps), old_mean, old_variance
    y, mean, factor, variance = _trained(x, weight, bias, eps)
    count = count_of(widened(x), all_but_channels(x))
    pairs = (mean, old_mean), (variance * (count / (count - 1)), old_variance)
    return y, mean, factor, *(new * momentum + widened(old) * (1 - momentum) for new, old in pairs)


@lowers(aten._batch_norm_with_update_functional)
def _with_update(node: Lowering, *arguments: Any) -> Any:
    x, weight, bias, mean, variance, momentum, eps = arguments
    results = _with_history(node, x, weight, bias, mean, variance, True, momentum, eps)
    return *results[:3], np.zeros(0), *results[3:]


@lowers(aten._batch_norm_no_update.default)
def _without_update(node: Lowering, *arguments: Any) -> Any:
    return *_inferring(node, *arguments), np.zeros(0)


def _trained(x: Any, weight: Any, bias: Any, eps: float) -> tuple[Any, ...]:
    """Also each channel's mean, the reciprocal of its spread, and its variance."""
    if x.size == 0:
        raise ValueError("an empty batch has no statistics")
    deviations, mean, variance = moments(widened(x), all_but_channels(x))
    mean, variance = mean.reshape(x.shape[1]), variance.reshape(x.shape[1])
    factor = np.where(variance + eps == 0, 0, 1 / np.sqrt(variance + eps))
    y = deviations * per_channel(factor if weight is None else factor * widened(weight), x)
    return y if bias is None else y + per_channel(widened(bias), x), mean, factor, variance


@lowers(aten.native_batch_norm_backward.default, aten.batch_norm_backward.default)
def _batch_norm_backward(
    node: Lowering,
    g: Any,
    x: Any,
    weight: Any,
    running_mean: Any,
    running_variance: Any,
    mean: Any,
    factor: Any,
    training: bool,
    eps: float,
    wanted: list[bool],
    reserve: Any = None,
) -> Any:
    g, x, axes = widened(g), widened(x), all_but_channels(x)
    count = count_of(x, axes)
    if not training:
        mean, factor = running_mean, 1 / np.sqrt(widened(running_variance) + eps)
    elif mean.element.is_half:  # PyTorch's tracing rounds what eager keeps in float32
        _, mean, variance = moments(x, axes)
        factor = 1 / np.sqrt(variance.reshape(x.shape[1]) + eps)
    deviations = x - per_channel(widened(mean), x)
    of_bias, of_weight = g.sum(axis=axes), (g * deviations).sum(axis=axes) * factor
    if training:
        g = g - per_channel(of_bias / count, x) - deviations * per_channel(of_weight * factor / count, x)
    of_x = g * per_channel(factor if weight is None else factor * widened(weight), x)
    return [part if flag else None for part, flag in zip((of_x, of_weight, of_bias), wanted, strict=True)]
