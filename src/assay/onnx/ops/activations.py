"""Activation functions. On 16-bit floats each works in float32, and so rounds once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from assay import nn
from assay.lowering.formulas import apply, tanh_of_softplus
from assay.onnx.ops.common import Lowering, np, widened
from assay.onnx.ops.numbers import literal
from assay.onnx.ops.table import lowers


def _activation(op: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a function of tensors and attributes."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @lowers(op)
        @functools.wraps(function)
        def lowering(node: Lowering, *operands: Any, **attributes: Any) -> Any:
            return function(node, *map(widened, operands), **attributes).astype(operands[0].dtype)

        return function

    return register


@lowers("Relu")
def relu(node: Lowering, x: Any) -> Any:
    return np.maximum(x, literal(0, x))


@_activation("LeakyRelu")
def leaky_relu(node: Lowering, x: Any, *, alpha: float = 0.009999999776482582) -> Any:
    return np.where(x < 0, x * alpha, x)


@_activation("PRelu")
def parametric_relu(node: Lowering, x: Any, slope: Any) -> Any:
    return np.where(x < 0, x * slope, x)


@_activation("ThresholdedRelu")
def thresholded_relu(node: Lowering, x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x > alpha, x, 0)


@_activation("Elu")
def elu(node: Lowering, x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x < 0, alpha * np.expm1(x), x)


@_activation("Selu")
def selu(
    node: Lowering, x: Any, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Any:
    return gamma * elu(node, x, alpha=alpha)


@_activation("Celu")
def celu(node: Lowering, x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x < 0, alpha * np.expm1(x / alpha), x)


@_activation("Sigmoid")
def sigmoid(node: Lowering, x: Any) -> Any:
    return apply("expit", x)


@_activation("HardSigmoid")
def hard_sigmoid(node: Lowering, x: Any, *, alpha: float = 0.20000000298023224, beta: float = 0.5) -> Any:
    return np.minimum(np.maximum(x * alpha + beta, 0), 1)


@_activation("HardSwish")
def hard_swish(node: Lowering, x: Any) -> Any:
    return x * hard_sigmoid(node, x, alpha=1 / 6)


@_activation("Swish")
def swish(node: Lowering, x: Any, *, alpha: float = 1.0) -> Any:
    return x * apply("expit", x if alpha == 1 else x * alpha)


@_activation("SwiGLU")
def swish_gate(node: Lowering, a: Any, b: Any, *, alpha: float = 1.0) -> Any:
    return swish(node, a, alpha=alpha) * b


@_activation("Gelu")
def gelu(node: Lowering, x: Any, *, approximate: str = "none") -> Any:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return nn.gelu(x, approximate=approximate == "tanh")


@_activation("GeGLU")
def gelu_gate(node: Lowering, a: Any, b: Any, *, approximate: str = "none") -> Any:
    return gelu(node, a, approximate=approximate) * b


@_activation("Softplus")
def softplus(node: Lowering, x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@_activation("Softsign")
def softsign(node: Lowering, x: Any) -> Any:
    return x / (1 + np.abs(x))


@_activation("Mish")
def mish(node: Lowering, x: Any) -> Any:
    return x * tanh_of_softplus(x)


@_activation("Shrink")
def shrink(node: Lowering, x: Any, *, bias: float = 0.0, lambd: float = 0.5) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))
