"""Activation functions. At a kink each has the slope that it has on JAX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from assay import nn
from assay.errors import error
from assay.nn.calls import new_call
from assay.nn.calls import promoted as element_of
from keras_assay.ops.common import array, floating, is_number, np, promoted, widened
from keras_assay.ops.table import NN, provides

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _on_floats(formula: Callable[..., Any], name: str) -> None:
    """Integers become floats, and 16-bit floats are rounded once, at the end."""

    @provides(NN, name)
    def activation(x: Any, *args: Any, **kwargs: Any) -> Any:
        wide = widened(x := floating(x))

        def option(given: Any) -> Any:
            return given if is_number(given) else array(given, wide.dtype)

        return array(formula(wide, *map(option, args), **{k: option(v) for k, v in kwargs.items()}), x.dtype)


def _sigmoid(x: Any) -> Any:
    b = new_call()
    return b.result(b.apply("expit", b.value(x, element_of(x))), x)


def _softplus(x: Any) -> Any:
    return np.logaddexp(x, 0)


def _relu6(x: Any) -> Any:
    return np.where(x >= 6, 6, relu(x))


def _elu(x: Any, alpha: Any = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x)))


def _celu(x: Any, alpha: Any = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x) / alpha))


def _soft_shrink(x: Any, threshold: Any = 0.5) -> Any:
    return np.where(x > threshold, x - threshold, np.where(x < -threshold, x + threshold, 0))


_FORMULAS: dict[str, Any] = {
    "celu": _celu,
    "elu": _elu,
    "hard_shrink": lambda x, threshold=0.5: np.where(abs(x) > threshold, x, 0),
    "hard_sigmoid": lambda x: _relu6(x + 3) / 6,
    "hard_silu": lambda x: x * (_relu6(x + 3) / 6),
    "leaky_relu": lambda x, negative_slope=0.2: np.where(x >= 0, x, x * negative_slope),
    "log_sigmoid": lambda x: -_softplus(-x),
    "relu6": _relu6,
    "selu": lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "soft_shrink": _soft_shrink,
    "softplus": _softplus,
    "softsign": lambda x: x / (abs(x) + 1),
    "sparse_plus": lambda x: np.where(x <= -1, 0, np.where(x >= 1, x, np.square(x + 1) / 4)),
    "sparse_sigmoid": lambda x: np.minimum(np.maximum(x + 1, 0), 2) / 2,
    "squareplus": lambda x, b=4: (x + np.sqrt(x * x + b)) / 2,
    "tanh": lambda x: np.tanh(x),
    "tanh_shrink": lambda x: x - np.tanh(x),
}
for _name, _formula in _FORMULAS.items():
    _on_floats(_formula, _name)


@provides(NN)
def relu(x: Any) -> Any:
    x, zero = promoted(x, 0)
    return np.where(x <= zero, zero, x)


@provides(NN)
def hard_tanh(x: Any) -> Any:
    x, high = promoted(x, 1)
    return np.where(x > high, high, x if x.dtype.kind == "u" else np.where(x < -high, -high, x))


@provides(NN)
def threshold(x: Any, threshold: Any, default_value: Any) -> Any:
    return np.where(np.greater(*promoted(x, threshold)), *promoted(x, default_value))


@provides(NN)
def gelu(x: Any, approximate: bool = True) -> Any:
    return nn.gelu(floating(x), approximate=bool(approximate))


@provides(NN)
def glu(x: Any, axis: int = -1) -> Any:
    wide = np.moveaxis(widened(x := floating(x)), axis, -1)
    half = wide.shape[-1] // 2
    if wide.shape[-1] != 2 * half:
        raise error(ValueError, f"glu halves axis {axis}, but its size is {wide.shape[-1]}")
    return array(np.moveaxis(wide[..., :half] * _sigmoid(wide[..., half:]), -1, axis), x.dtype)


@provides(NN)
def softmax(x: Any, axis: Any = -1) -> Any:
    return nn.softmax(x := floating(x), _axes(x, axis))


@provides(NN)
def log_softmax(x: Any, axis: Any = -1) -> Any:
    return nn.log_softmax(x := floating(x), _axes(x, axis))


def _axes(x: Any, axis: Any) -> Any:
    return tuple(range(x.ndim)) if axis is None else tuple(axis) if isinstance(axis, list) else axis


@provides(NN)
def sparsemax(x: Any, axis: int = -1) -> Any:
    """The projection on the simplex: what lies above a level at which the excesses add up to 1."""
    rows = np.moveaxis(widened(x := floating(x)), axis, -1)
    falling, ranks = np.sort(rows)[..., ::-1], np.arange(1, rows.shape[-1] + 1).astype(rows.dtype)
    is_kept = falling > (np.cumsum(falling, -1) - 1) / ranks
    total, count = (np.where(is_kept, y, 0).sum(-1, keepdims=True) for y in (falling, np.ones_like(rows)))
    return array(np.moveaxis(np.maximum(rows - (total - 1) / count, 0), -1, axis), x.dtype)
