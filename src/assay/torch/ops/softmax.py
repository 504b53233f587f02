"""Softmax, its logarithm, and their gradients."""

from __future__ import annotations

import math
from typing import Any

from assay import nn
from assay.torch.ops.common import Lowering, aten, np, widened
from assay.torch.ops.table import lowers


def _axes(x: Any, dim: int) -> tuple[int, ...]:
    return (dim,) if x.ndim else ()


@lowers(aten._softmax.default, aten._log_softmax.default)
def _softmax(node: Lowering, x: Any, dim: int, half_to_float: bool) -> Any:
    if half_to_float:
        if not node.expected.is_cuda:
            raise ValueError("PyTorch has no half_to_float on a CPU")
        x = widened(x)
    if not x.element.is_float:
        raise TypeError("it takes floats")
    return (nn.softmax if node.op is aten._softmax.default else nn.log_softmax)(x, _axes(x, dim))


@lowers(aten._safe_softmax)
def _safe_softmax(node: Lowering, x: Any, dim: int, dtype: Any = None) -> Any:
    return safe_softmax(widened(x.astype(node.dtype)), _axes(x, dim))


def safe_softmax(x: Any, axes: tuple[int, ...]) -> Any:
    """A row of nothing but minus infinity gives zeros."""
    greatest = x.max(axis=axes, keepdims=True, initial=-math.inf)
    is_masked = greatest == -math.inf
    powers = np.exp(x - np.where(is_masked, 0, greatest))
    return powers / np.where(is_masked, 1, powers.sum(axis=axes, keepdims=True))


@lowers(aten._softmax_backward_data.default)
def _softmax_backward(node: Lowering, g: Any, y: Any, dim: int, input_dtype: Any) -> Any:
    g, y = widened(g), widened(y)
    return y * (g - (g * y).sum(axis=_axes(y, dim), keepdims=True))


@lowers(aten._log_softmax_backward_data.default)
def _log_softmax_backward(node: Lowering, g: Any, y: Any, dim: int, input_dtype: Any) -> Any:
    g = widened(g)
    return g - np.exp(widened(y)) * g.sum(axis=_axes(y, dim), keepdims=True)
