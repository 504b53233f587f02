"""Losses, and the steps of optimisers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from assay.onnx.ops.common import Lowering, np, widened
from assay.onnx.ops.normalisation import log_softmax
from assay.onnx.ops.table import lowers

_TRAINING = "ai.onnx.preview.training"
_EPSILON = 9.999999974752427e-07


def _loss(logs: Any, target: Any, weight: Any, ignore_index: int | None, reduction: str) -> Any:
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"reduction must be 'none', 'sum' or 'mean', not {reduction!r}")
    counts = np.ones(target.shape, bool) if ignore_index is None else target != ignore_index
    classes = np.where(counts, target, 0)
    classes = np.where(classes < 0, logs.shape[1], classes)  # out of range, where NumPy would count back
    weights = np.where(counts, np.ones((), logs.dtype) if weight is None else widened(weight)[classes], 0)
    losses = np.where(counts, -np.take_along_axis(logs, classes[:, None], 1)[:, 0] * weights, 0)
    if reduction == "none":
        return losses
    return losses.sum() / weights.sum() if reduction == "mean" else losses.sum()


@lowers("NegativeLogLikelihoodLoss")
def likelihood_loss(
    node: Lowering,
    logs: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Any:
    return _loss(widened(logs), target, weight, ignore_index, reduction).astype(logs.dtype)


@lowers("SoftmaxCrossEntropyLoss")
def cross_entropy(
    node: Lowering,
    scores: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Any:
    logs = np.moveaxis(log_softmax(node, np.moveaxis(widened(scores), 1, -1), axis=-1), -1, 1)
    loss = _loss(logs, target, weight, ignore_index, reduction)
    return loss.astype(scores.dtype), logs.astype(scores.dtype)


def _stepped(step: Callable[..., Sequence[Any]], tensors: Sequence[Any], kinds: int) -> tuple[Any, ...]:
    """The inputs are all weights, then all gradients, then each kind of state. Outputs have no gradients."""
    count, left = divmod(len(tensors), kinds)
    if left:
        raise ValueError(f"it takes {kinds} tensors for each weight, and has {len(tensors)}")
    results = [[y.astype(tensors[n].dtype) for y in step(*tensors[n::count])] for n in range(count)]
    return tuple(y for kind in zip(*results, strict=True) for y in kind)


@lowers("Momentum", domain=_TRAINING)
def momentum(
    node: Lowering,
    rate: Any,
    turn: Any,
    *tensors: Any,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> Any:
    if mode not in ("standard", "nesterov"):
        raise ValueError(f"mode must be 'standard' or 'nesterov', not {mode!r}")

    def step(x: Any, gradient: Any, speed: Any) -> Sequence[Any]:
        gradient = gradient + norm_coefficient * x
        speed = alpha * speed + np.where(turn > 0, beta * gradient, gradient)
        return x - rate * (speed if mode == "standard" else gradient + alpha * speed), speed

    return _stepped(step, tensors, 3)


@lowers("Adagrad", domain=_TRAINING)
def adagrad(
    node: Lowering,
    rate: Any,
    turn: Any,
    *tensors: Any,
    decay_factor: float = 0.0,
    epsilon: float = _EPSILON,
    norm_coefficient: float = 0.0,
) -> Any:
    rate = (rate / (1 + turn * decay_factor)).astype(rate.dtype)

    def step(x: Any, gradient: Any, squares: Any) -> Sequence[Any]:
        gradient = gradient + norm_coefficient * x
        squares = squares + gradient * gradient
        return x - rate * gradient / (np.sqrt(squares) + epsilon), squares

    return _stepped(step, tensors, 3)


@lowers("Adam", domain=_TRAINING)
def adam(
    node: Lowering,
    rate: Any,
    turn: Any,
    *tensors: Any,
    alpha: float = 0.8999999761581421,
    beta: float = 0.9990000128746033,
    epsilon: float = _EPSILON,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> Any:
    rate = (rate * np.where(turn > 0, np.sqrt(1 - beta**turn) / (1 - alpha**turn), 1)).astype(rate.dtype)

    def step(x: Any, gradient: Any, speed: Any, squares: Any) -> Sequence[Any]:
        gradient = gradient + norm_coefficient * x
        speed = alpha * speed + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        return (1 - norm_coefficient_post) * (x - rate * speed / (np.sqrt(squares) + epsilon)), speed, squares

    return _stepped(step, tensors, 4)
