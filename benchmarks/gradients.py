"""The gradients of `(program(*arguments) * weights).sum()` by all arguments, worked out by hand.

They are NumPy's entry in the gradient rows, and the answer that the other engines are checked against. Those
differentiate the program themselves.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import programs
from benchmarks.programs import Array


def differentiated(grad: Callable[..., Any], program: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the program's arguments and the weights. `grad` is that of an engine."""
    gradient = grad(lambda arguments, weights: (program(*arguments) * weights).sum())
    return lambda *arrays: gradient(arrays[:-1], arrays[-1])


def softmax(x: Array, weights: Array) -> tuple[Array, ...]:
    y = programs.softmax(x)
    return (y * (weights - (weights * y).sum(axis=-1, keepdims=True)),)


def layer_norm(x: Array, scale: Array, shift: Array, weights: Array) -> tuple[Array, ...]:
    centred = x - x.mean(axis=-1, keepdims=True)
    deviation = np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)
    normal, g = centred / deviation, weights * scale
    of_x = (
        g - g.mean(axis=-1, keepdims=True) - normal * (g * normal).mean(axis=-1, keepdims=True)
    ) / deviation
    return of_x, (weights * normal).sum(axis=0), weights.sum(axis=0)


def mlp(x: Array, w1: Array, s: Array, b: Array, w2: Array, weights: Array) -> tuple[Array, ...]:
    product = x @ w1
    z, root = product * s + b, 0.7978845608028654
    t = np.tanh(root * (z + 0.044715 * z * z * z))
    slope = 0.5 * (1 + t) + 0.5 * z * (1 - t * t) * root * (1 + 3 * 0.044715 * z * z)
    of_z = weights @ w2.T * slope
    of_product, of_w2 = of_z * s, (0.5 * z * (1 + t)).T @ weights
    return of_product @ w1.T, x.T @ of_product, (of_z * product).sum(axis=0), of_z.sum(axis=0), of_w2
