"""Activation functions and their gradients. 16-bit floats are rounded once, at the end."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from assay.lowering.formulas import apply, tanh_of_softplus
from assay.nn.activations import normal_distribution
from assay.nn.calls import new_call
from assay.torch.ops.common import Lowering, aten, np, widened
from assay.torch.ops.promotion import as_bound, fitted
from assay.torch.ops.table import Function, lowers
from assay.torch.ops.versions import ignores_far_bounds
from assay.tracing.arrays import TracedArray
from assay.tracing.arrays.state import NoLowering
from assay.tracing.arrays.traced_array import new_array

# Of the polynomial in gelu's tanh form, written with a sigmoid.
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def on_floats(*ops: Any) -> Callable[[Function], Function]:
    """Registers a formula that needs no node. It gets its tensors widened, and the first must hold floats."""

    def register(formula: Function) -> Function:
        def lowering(node: Lowering, *args: Any, **kwargs: Any) -> Any:
            if not args[0].element.is_float:
                raise TypeError("it takes floats")
            return formula(*(widened(x) if type(x) is TracedArray else x for x in args), **kwargs)

        lowers(*ops)(lowering)
        return formula

    return register


def sigmoid(x: Any) -> Any:
    return apply("expit", x)


def _is_tanh_form(approximate: str) -> bool:
    if approximate not in ("none", "tanh"):
        raise ValueError("approximate must be 'none' or 'tanh'")
    return approximate == "tanh"


@on_floats(aten.gelu)
def _gelu(x: Any, approximate: str = "none") -> Any:
    """Unlike `assay.nn.gelu`, PyTorch's makes NaN of minus infinity."""
    if _is_tanh_form(approximate):
        return x * sigmoid(x * (x * x * _CUBIC + _LINEAR))
    return x * new_array(normal_distribution(new_call(), x.read()))


@on_floats(aten.gelu_backward)
def _gelu_backward(g: Any, x: Any, approximate: str = "none") -> Any:
    if not _is_tanh_form(approximate):
        density = np.exp(x * -0.5 * x) * (1 / math.sqrt(2 * math.pi))
        return g * (new_array(normal_distribution(new_call(), x.read())) + x * density)
    share = sigmoid(x * (x * x * _CUBIC + _LINEAR))
    return g * (share + x * (share * (1 - share)) * (x * x * (3 * _CUBIC) + _LINEAR))


@on_floats(aten.silu)
def _silu(x: Any) -> Any:
    return x * sigmoid(x)


@on_floats(aten.silu_backward)
def _silu_backward(g: Any, x: Any) -> Any:
    share = sigmoid(x)
    return g * share * (1 + x * (1 - share))


@on_floats(aten.sigmoid_backward)
def _sigmoid_backward(g: Any, y: Any) -> Any:
    return g * (1 - y) * y


@on_floats(aten.tanh_backward)
def _tanh_backward(g: Any, y: Any) -> Any:
    return g * (1 - y * y)


@on_floats(aten.mish)
def _mish(x: Any) -> Any:
    return x * tanh_of_softplus(x)


@on_floats(aten.mish_backward)
def _mish_backward(g: Any, x: Any) -> Any:
    share = tanh_of_softplus(x)
    return g * (share + x * sigmoid(x) * (1 - share * share))


@on_floats(aten.softplus)
def _softplus(x: Any, beta: Any = 1, threshold: Any = 20) -> Any:
    return np.where(x * beta > threshold, x, np.log1p(np.exp(x * beta)) / beta)


@on_floats(aten.softplus_backward)
def _softplus_backward(g: Any, x: Any, beta: Any, threshold: Any) -> Any:
    return np.where(x * beta > threshold, g, g * sigmoid(x * beta))


def log_sigmoid(x: Any) -> Any:
    return np.minimum(x, 0) - np.log1p(np.exp(-abs(x)))


@lowers(aten.log_sigmoid_forward)
def _log_sigmoid(node: Lowering, x: Any) -> Any:
    """On a card the second result, a note for the backward op, is empty."""
    if not x.element.is_float:
        raise TypeError("it takes floats")
    x = widened(x)
    return log_sigmoid(x), np.zeros(0) if node.expected[1].is_cuda else np.exp(-abs(x))


@on_floats(aten.log_sigmoid_backward)
def _log_sigmoid_backward(g: Any, x: Any, buffer: Any) -> Any:
    return g * sigmoid(-x)


@on_floats(aten.elu)
def _elu(x: Any, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Any:
    return np.where(x > 0, x * scale, np.expm1(x * input_scale) * (alpha * scale))


@on_floats(aten.celu)
def _celu(x: Any, alpha: Any = 1.0) -> Any:
    return _elu(x, alpha, 1, 1 / alpha)


@on_floats(aten.elu_backward)
def _elu_backward(g: Any, alpha: Any, scale: Any, input_scale: Any, is_result: bool, x: Any) -> Any:
    if is_result and alpha < 0:
        raise ValueError("the result of a negative slope does not tell the input's sign")
    slope = x + alpha * scale if is_result else np.exp(x * input_scale) * (alpha * scale)
    return np.where(x <= 0, g * input_scale * slope, g * scale)


@on_floats(aten.leaky_relu)
def _leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    return np.where(x > 0, x, x * negative_slope)


@on_floats(aten.leaky_relu_backward)
def _leaky_relu_backward(g: Any, x: Any, negative_slope: Any, is_result: bool) -> Any:
    if is_result and negative_slope < 0:
        raise ValueError("the result of a negative slope does not tell the input's sign")
    return np.where(x > 0, g, g * negative_slope)


@on_floats(aten.rrelu_with_noise_functional)
def _rrelu(
    x: Any, noise: Any, lower: Any = 1 / 8, upper: Any = 1 / 3, training: bool = False, generator: Any = None
) -> Any:
    if training:
        raise NoLowering("it draws a number for each negative element")
    return _leaky_relu(x, (lower + upper) / 2), noise


@on_floats(aten.rrelu_with_noise_backward)
def _rrelu_backward(
    g: Any, x: Any, noise: Any, lower: Any, upper: Any, training: bool, is_result: bool
) -> Any:
    return g * noise if training else _leaky_relu_backward(g, x, (lower + upper) / 2, is_result)


@lowers(aten.threshold)
def _threshold(node: Lowering, x: Any, threshold: Any, value: Any) -> Any:
    return np.where(widened(x) <= fitted(threshold, widened(x).dtype), fitted(value, x.dtype), x)


@lowers(aten.threshold_backward)
def _threshold_backward(node: Lowering, g: Any, x: Any, threshold: Any) -> Any:
    return np.where(widened(x) <= fitted(threshold, widened(x).dtype), 0, g)


@lowers(aten.hardtanh)
def _hardtanh(node: Lowering, x: Any, min_val: Any = -1, max_val: Any = 1) -> Any:
    if x.dtype == bool or (x.dtype.kind == "u" and not ignores_far_bounds() and min(min_val, max_val) < 0):
        raise TypeError("the bounds do not suit the dtype")
    low, high = as_bound(min_val, x.dtype, is_upper=False), as_bound(max_val, x.dtype, is_upper=True)
    return np.minimum(np.maximum(x, low), high)


@on_floats(aten.hardtanh_backward)
def _hardtanh_backward(g: Any, x: Any, min_val: Any, max_val: Any) -> Any:
    return np.where((x <= min_val) | (x >= max_val), 0, g)


def _ramp(x: Any) -> Any:
    return np.minimum(np.maximum(x + 3, 0), 6)


@on_floats(aten.hardsigmoid)
def _hardsigmoid(x: Any) -> Any:
    return _ramp(x) / 6


@on_floats(aten.hardsigmoid_backward)
def _hardsigmoid_backward(g: Any, x: Any) -> Any:
    return np.where(abs(x) < 3, g * (1 / 6), 0)


@on_floats(aten.hardswish)
def _hardswish(x: Any) -> Any:
    return x * _ramp(x) / 6


@on_floats(aten.hardswish_backward)
def _hardswish_backward(g: Any, x: Any) -> Any:
    return np.where(x <= -3, 0, np.where(x < 3, g * (x / 3 + 0.5), g))


@on_floats(aten.hardshrink_backward, aten.softshrink_backward)
def _shrink_backward(g: Any, x: Any, bound: Any) -> Any:
    return np.where(abs(x) <= bound, 0, g)


def _halves(x: Any, dim: int) -> Any:
    axis, half = dim % x.ndim, x.shape[dim] // 2
    return np.moveaxis(x.reshape(*x.shape[:axis], 2, half, *x.shape[axis + 1 :]), axis, 0)


@on_floats(aten.glu)
def _glu(x: Any, dim: int = -1) -> Any:
    signal, gate = _halves(x, dim)
    return signal * sigmoid(gate)


@on_floats(aten.glu_backward)
def _glu_backward(g: Any, x: Any, dim: int) -> Any:
    signal, gate = _halves(x, dim)
    share = sigmoid(gate)
    return np.concatenate([g * share, g * signal * share * (1 - share)], axis=dim)
