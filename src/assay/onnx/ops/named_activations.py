"""The activations that an attribute names, in recurrent layers and in fused ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from assay.onnx.ops import activations
from assay.onnx.ops.common import Lowering, np
from assay.tracing.arrays.state import NoLowering


def _affine(node: Lowering, x: Any, alpha: float = 1.0, beta: float = 0.0) -> Any:
    return x * alpha + beta


def _scaled_tanh(node: Lowering, x: Any, alpha: float = 1.0, beta: float = 1.0) -> Any:
    return alpha * np.tanh(x * beta)


def _clip(node: Lowering, x: Any, low: float | None = None, high: float | None = None) -> Any:
    return np.clip(x, low, high)


# Each function with the keywords of its parameters.
_NAMED: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    "relu": (activations.relu, ()),
    "tanh": (lambda node, x: np.tanh(x), ()),
    "sigmoid": (activations.sigmoid, ()),
    "softsign": (activations.softsign, ()),
    "softplus": (activations.softplus, ()),
    "hardswish": (activations.hard_swish, ()),
    "leakyrelu": (activations.leaky_relu, ("alpha",)),
    "thresholdedrelu": (activations.thresholded_relu, ("alpha",)),
    "elu": (activations.elu, ("alpha",)),
    "selu": (activations.selu, ("alpha", "gamma")),
    "hardsigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "affine": (_affine, ("alpha", "beta")),
    "scaledtanh": (_scaled_tanh, ("alpha", "beta")),
    "clip": (_clip, ("low", "high")),
}


def activation_named(
    node: Lowering, name: str, alphas: Iterator[float | None], betas: Iterator[float | None]
) -> Callable[[Any], Any]:
    """It takes the next of `alphas` if it has a parameter, and the next of `betas` if it has two."""
    if name.lower() not in _NAMED:
        raise NoLowering(f"it has no lowering with the activation {name!r}")
    function, keywords = _NAMED[name.lower()]
    given = {
        keyword: next(numbers, None) for keyword, numbers in zip(keywords, (alphas, betas), strict=False)
    }
    return functools.partial(function, node, **{key: x for key, x in given.items() if x is not None})
