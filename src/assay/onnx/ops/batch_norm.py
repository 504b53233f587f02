"""Batch normalisation, which goes into the weights of the layer before it where it can."""

from __future__ import annotations

from typing import Any

import numpy

from assay.lowering.folding import affine, scaled_filters
from assay.lowering.formulas import moments
from assay.onnx.model import Node
from assay.onnx.ops.common import Lowering, np, widened
from assay.onnx.ops.normalisation import per_channel
from assay.onnx.ops.table import lowering_of, lowers
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import NoLowering, running

_LINEAR = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@lowers("BatchNormalization")
def batch_norm(
    node: Lowering,
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Any:
    given = scale, bias, mean, variance
    is_training = bool(training_mode) if node.version >= 14 else any(node.node.outputs[1:])
    if is_training and not spatial:
        raise NoLowering("it has no lowering for training with spatial=0")
    wide = widened(x).reshape(x.shape[0], 1) if x.ndim == 1 else widened(x)
    parameters = [per_channel(p, wide) if spatial else p.reshape(wide.shape[1:]) for p in given]
    if is_training:
        y, *statistics = _trained(
            wide, *(p.astype(wide.dtype) for p in parameters), epsilon=epsilon, momentum=momentum
        )
        running_statistics = (item.reshape(mean.shape).astype(mean.dtype) for item in statistics)
        return y.reshape(x.shape).astype(x.dtype), *running_statistics
    if spatial and (folded := _folded(node, x, given, epsilon)) is not None:
        return folded.astype(x.dtype)
    factor, shift = affine(*(p.astype(np.float64) for p in parameters), eps=epsilon)
    return (wide * factor.astype(wide.dtype) + shift.astype(wide.dtype)).reshape(x.shape).astype(x.dtype)


def _trained(
    x: Any, scale: Any, bias: Any, old_mean: Any, old_variance: Any, *, epsilon: float, momentum: float
) -> tuple[Any, ...]:
    deviations, mean, variance = moments(x, (0, *range(2, x.ndim)))
    return (
        deviations * (scale / np.sqrt(variance + epsilon)) + bias,
        old_mean * momentum + mean * (1 - momentum),
        old_variance * momentum + variance * (1 - momentum),
    )


def _layer_before(node: Lowering) -> Node | None:
    """The linear layer with constant weights, in this trace, whose result nothing but `node` reads."""
    plan, name = node.scope.plan, node.node.inputs[0]
    if name not in node.scope.values or name in plan.outputs:
        return None
    layer = next((other for other in plan.nodes if name in other.outputs), None)
    if layer is None or layer.domain or layer.op not in _LINEAR:
        return None
    constants = filter(None, (*layer.inputs[1:], *node.node.inputs[1:]))
    is_alone = all(other is node.node or name not in other.reads for other in plan.nodes)
    return layer if is_alone and all(name in plan.frozen for name in constants) else None


def _folded(node: Lowering, x: Any, parameters: tuple[Any, ...], epsilon: float) -> Any:
    """That layer once more, with other weights. Its first lowering is then dead code."""
    if (layer := _layer_before(node)) is None:
        return None
    source, *others = map(node.scope.get, filter(None, layer.inputs))
    if layer.op == "MatMul" and not source.ndim == others[0].ndim == 2:
        return None
    arrays: list[Any] = [node.constant(item) for item in (*parameters, *others)]
    if any(array is None for array in arrays):
        return None
    attributes, dtype = dict(layer.attributes), widened(x).dtype
    with numpy.errstate(all="ignore"):
        factor, shift = affine(*(array.astype(numpy.float64) for array in arrays[:4]), eps=epsilon)
        alpha, beta = attributes.pop("alpha", 1.0), attributes.pop("beta", 1.0)  # Gemm's
        if len(arrays) > 5 and beta:
            shift = shift + arrays[5].astype(numpy.float64) * beta * factor
        weights = _times_outputs(layer, arrays[4], factor * alpha).astype(dtype)
        shift = shift.astype(dtype)
    if not (numpy.isfinite(weights).all() and numpy.isfinite(shift).all()):
        return None  # inside a sum, infinities of both signs would make NaN
    running.location = layer.location
    lower, operands = lowering_of(layer).function, (widened(source), as_array(weights))
    if layer.op == "MatMul":
        return lower(node, *operands) + shift
    return lower(node, *operands, as_array(shift), **attributes)


def _times_outputs(layer: Node, weights: Any, factor: Any) -> Any:
    """The weights in float64, with those of each output channel multiplied by its factor."""
    if layer.op == "ConvTranspose":
        return scaled_filters(weights, factor, layer.attributes.get("group", 1))
    is_first = layer.op == "Conv" or layer.attributes.get("transB")
    return scaled_filters(weights, factor) if is_first else weights * factor
