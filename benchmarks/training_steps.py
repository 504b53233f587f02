"""Training steps in NumPy, for the benchmarks on several ranks. Every rank makes the same arrays."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import assay
from assay import nn

RATE = 0.01
ROLES = {"state": "state", "batch": ("x", "y")}


class Training(NamedTuple):
    step: Callable[..., Any]  # (state, x, y) -> (state, loss)
    state: Any
    x: np.ndarray
    y: np.ndarray


def normal(rng: np.random.Generator, *shape: int, fan_in: int = 1) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) * np.float32(fan_in**-0.5)


def cross_entropy(logits: Any, y: Any) -> Any:
    return -np.take_along_axis(nn.log_softmax(logits), y[..., None], -1).mean()


def sgd(loss: Callable[..., Any]) -> Callable[..., Any]:
    def step(state: Any, x: Any, y: Any) -> Any:
        value, slopes = assay.value_and_grad(loss)(state, x, y)
        for weight, slope in zip(state, slopes, strict=True):
            weight -= RATE * slope
        return state, value

    return step


def adam(loss: Callable[..., Any]) -> Callable[..., Any]:
    """Without the correction of the first steps, which is work on two numbers."""

    def step(state: Any, x: Any, y: Any) -> Any:
        value, slopes = assay.value_and_grad(loss)(state[0], x, y)
        for weight, mean, square, slope in zip(*state, slopes, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.001 * (slope * slope - square)
            weight -= 1e-5 * mean / (np.sqrt(square) + 1e-7)
        return state, value

    return step


def with_moments(weights: list[np.ndarray]) -> list[list[np.ndarray]]:
    return [weights, *([np.zeros_like(weight) for weight in weights] for _ in range(2))]


def dense_loss(weights: Any, x: Any, y: Any) -> Any:
    for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = np.maximum(x @ weight + bias, 0)
    return cross_entropy(x @ weights[-2] + weights[-1], y)


def dense(widths: tuple[int, ...], batch: int, uses_adam: bool = False) -> Training:
    rng, weights = np.random.default_rng(0), []
    for rows, columns in itertools.pairwise(widths):
        weights += normal(rng, rows, columns, fan_in=rows), np.zeros(columns, np.float32)
    data = normal(rng, batch, widths[0]), rng.integers(widths[-1], size=batch)
    if uses_adam:
        return Training(adam(dense_loss), with_moments(weights), *data)
    return Training(sgd(dense_loss), weights, *data)


def cnn() -> Training:
    def loss(weights: Any, x: Any, y: Any) -> Any:
        for filters, bias in (weights[:2], weights[2:4]):
            x = nn.max_pool(np.maximum(nn.conv(x, filters) + bias, 0), 2, stride=2)
        return dense_loss(weights[4:], x.reshape(len(x), -1), y)

    rng = np.random.default_rng(0)
    shapes = [(32, 1, 3, 3), (32, 1, 1), (64, 32, 3, 3), (64, 1, 1), (1600, 10), (10,)]
    weights = [normal(rng, *shape, fan_in=300) for shape in shapes]
    return Training(
        adam(loss), with_moments(weights), normal(rng, 128, 1, 28, 28), rng.integers(10, size=128)
    )


def transformer(layers: int = 2, width: int = 256, heads: int = 4, words: int = 1000) -> Training:
    def loss(weights: Any, x: Any, y: Any) -> Any:
        x = weights[0][x]
        for start in range(2, len(weights), 6):
            *projections, out, up, down = weights[start : start + 6]
            normed = nn.layer_norm(x)
            q, k, v = ((normed @ w).reshape(*y.shape, heads, -1).swapaxes(1, 2) for w in projections)
            x = x + nn.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(x.shape) @ out
            x = x + nn.gelu(nn.layer_norm(x) @ up) @ down
        return cross_entropy(nn.layer_norm(x) @ weights[1], y)

    rng = np.random.default_rng(0)
    block = [*[(width, width)] * 4, (width, 4 * width), (4 * width, width)]
    weights = [
        normal(rng, *shape, fan_in=shape[0]) for shape in [(words, width), (width, words), *block * layers]
    ]
    return Training(adam(loss), with_moments(weights), *rng.integers(words, size=(2, 8, 64)))


def lstm(width: int = 256) -> Training:
    def loss(weights: Any, x: Any, y: Any) -> Any:
        def turn(carried: Any, row: Any) -> Any:
            h, c = carried
            *gates, fresh = np.split(row + h @ weights[1], 4, axis=1)
            keep, take, show = (1 / (1 + np.exp(-gate)) for gate in gates)
            c = keep * c + take * np.tanh(fresh)
            return (show * np.tanh(c), c), None

        zeros = np.zeros((len(x), width), np.float32)
        (h, _), _ = assay.scan(turn, (zeros, zeros), x.swapaxes(0, 1) @ weights[0] + weights[2])
        return cross_entropy(h @ weights[3], y)

    rng = np.random.default_rng(0)
    shapes = [(64, 4 * width), (width, 4 * width), (4 * width,), (width, 10)]
    weights = [normal(rng, *shape, fan_in=shape[0]) for shape in shapes]
    return Training(sgd(loss), weights, normal(rng, 64, 32, 64), rng.integers(10, size=64))


MODELS: dict[str, Callable[[], Training]] = {
    "wide_mlp": functools.partial(dense, (1024, 4096, 4096, 16), 64),
    "mlp": functools.partial(dense, (784, 512, 512, 10), 128, uses_adam=True),
    "cnn": cnn,
    "transformer": transformer,
    "lstm": lstm,
}
