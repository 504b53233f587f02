"""Losses and their gradients. PyTorch decomposes the rest."""

from __future__ import annotations

from typing import Any

from assay.lowering.sampling import picked
from assay.nn.calls import new_call
from assay.torch.ops.activations import on_floats
from assay.torch.ops.common import Lowering, aten, np, widened
from assay.torch.ops.table import lowers
from assay.tracing.arrays.arguments import require_all
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array

_NONE, _MEAN, _SUM = range(3)


def _class_weights(x: Any, target: Any, weight: Any, ignored: Any) -> tuple[Any, Any, Any]:
    """The targets as int64, whether each counts, and its weight. `x` has its classes last."""
    if target.dtype not in (np.int64, np.uint8) or not x.element.is_float:
        raise TypeError("it takes floats, and targets of int64 or uint8")
    target = target.astype(np.int64).reshape(x.shape[:-1])
    counts = target != ignored
    is_wrong = counts & ((target < 0) | (target >= x.shape[-1]))
    culprit = np.where(is_wrong, target, -(2**63)).max(initial=-(2**63))
    active().require((~is_wrong.any()).read(), IndexError, "Target {0} is out of bounds.", culprit.read())
    weights = np.ones((), x.dtype) if weight is None else np.take(widened(weight), target, mode="clip")
    return target, counts, np.where(counts, weights, 0)


def _classes_last(x: Any) -> Any:
    return np.moveaxis(widened(x), min(1, x.ndim - 1), -1)


@lowers(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def _nll_loss(node: Lowering, x: Any, target: Any, weight: Any, reduction: int, ignored: Any) -> Any:
    b, x, is_batch = new_call(), _classes_last(x), x.ndim > 1
    if x.shape[-1] == 0:
        raise ValueError("there are no classes")
    target, counts, weights = _class_weights(x, target, weight, ignored)
    rows = [new_array(b.positions(target.dims, axis)) for axis in range(target.ndim)]
    losses = np.where(counts, -picked(x, [*rows, target]) * weights, 0)
    if reduction == _NONE:
        return losses, np.zeros(()) if is_batch else weights
    return losses.sum() / weights.sum() if reduction == _MEAN else losses.sum(), weights.sum()


@lowers(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def _nll_loss_backward(
    node: Lowering, g: Any, x: Any, target: Any, weight: Any, reduction: int, ignored: Any, total: Any
) -> Any:
    """A comparison with each class fuses with the gradient of `log_softmax`, which a scatter would not."""
    x, g = _classes_last(x), widened(g)
    target, counts, weights = _class_weights(x, target, weight, ignored)
    shares = np.where(counts, -(g / widened(total) if reduction == _MEAN else g) * weights, 0)
    index = np.int32 if x.shape[-1] < 2**31 else np.int64
    is_target = np.arange(x.shape[-1], dtype=index) == target.astype(index)[..., None]
    return np.moveaxis(np.where(is_target, shares[..., None], 0), -1, min(1, x.ndim - 1))


def _reduced(losses: Any, reduction: int) -> Any:
    return losses if reduction == _NONE else losses.sum() / (losses.size if reduction == _MEAN else 1)


@on_floats(aten.binary_cross_entropy)
def _binary_cross_entropy(x: Any, target: Any, weight: Any = None, reduction: int = _MEAN) -> Any:
    target = target.reshape(x.shape)
    for name, shares in (("input", x), ("target", target)):
        problem = f"all elements of {name} should be between 0 and 1"
        require_all((shares >= 0) & (shares <= 1), RuntimeError, problem)
    losses = (target - 1) * np.maximum(np.log1p(-x), -100) - target * np.maximum(np.log(x), -100)
    return _reduced(losses if weight is None else losses * weight, reduction)
