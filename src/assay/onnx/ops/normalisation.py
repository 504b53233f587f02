"""Softmax and the norms."""

from __future__ import annotations

from typing import Any

from assay import nn
from assay.onnx.ops.common import Lowering
from assay.onnx.ops.table import lowers


@lowers("Softmax")
def softmax(node: Lowering, x: Any, *, axis: int = -1) -> Any:
    return nn.softmax(x, axis)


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
    return nn.layer_norm(x, scale, bias, axis=tuple(range(axis % x.ndim, x.ndim)), eps=epsilon)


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
) -> Any:
    factor, shape = scale / (variance + epsilon) ** 0.5, (-1, *[1] * (x.ndim - 2))
    return x * factor.reshape(shape) + (bias - mean * factor).reshape(shape)
