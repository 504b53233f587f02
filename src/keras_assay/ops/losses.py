"""Encodings of classes, cross-entropies and other measures of error."""

from __future__ import annotations

from typing import Any

import numpy
from keras.src.backend import config

from assay import nn
from assay.errors import error
from keras_assay.ops.common import array, dtype_of, floating, np, promoted, widened
from keras_assay.ops.table import NN, provides


@provides(NN)
def one_hot(x: Any, num_classes: Any, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Any:
    """A class that is out of range gives zeros."""
    if sparse:
        raise error(ValueError, "one_hot: the Assay back end has no sparse tensors, so sparse must be False")
    x, classes = array(x), np.arange(num_classes, dtype=numpy.int32)
    x = x if x.dtype.kind in "biu" else x.astype(numpy.float32)
    return np.moveaxis(x[..., None] == classes, -1, axis).astype(dtype_of(dtype))


@provides(NN)
def multi_hot(x: Any, num_classes: Any, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Any:
    x = array(x, "int32")
    return one_hot(x, num_classes, axis, "bool", sparse).any(int(x.ndim > 1)).astype(dtype_of(dtype))


def _require_shapes(op: str, target: Any, output: Any, wanted: tuple[Any, ...], rank: int) -> None:
    if output.ndim < rank:
        raise error(ValueError, f"{op}: `output` needs an axis for the classes, but is a scalar")
    if target.shape != wanted:
        raise error(
            ValueError,
            f"{op}: for an `output` of shape {output.shape}, `target` must have the shape {wanted}, "
            f"not {target.shape}",
        )


def _clipped(chances: Any) -> Any:
    return np.minimum(np.maximum(chances, config.epsilon()), 1 - config.epsilon())


@provides(NN)
def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Any:
    x = widened(output := floating(output))
    target = array(target, x.dtype)
    _require_shapes("binary_crossentropy", target, x, x.shape, 0)
    if from_logits:
        loss = target * np.logaddexp(-x, 0) + (1 - target) * np.logaddexp(x, 0)
    else:
        loss = -(target * np.log(x := _clipped(x)) + (1 - target) * np.log(1 - x))
    return array(loss, output.dtype)


@provides(NN)
def categorical_crossentropy(target: Any, output: Any, from_logits: bool = False, axis: int = -1) -> Any:
    target, output = promoted(target, floating(output))
    _require_shapes("categorical_crossentropy", target, output, output.shape, 1)
    x = widened(output)
    logs = nn.log_softmax(x, axis) if from_logits else np.log(_clipped(x / x.sum(axis, keepdims=True)))
    return array(-(widened(target) * logs).sum(axis), output.dtype)


@provides(NN)
def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Any:
    """As with `one_hot`, a class that is out of range has no loss."""
    target, x = array(target, "int32"), widened(floating(output))
    x = np.moveaxis(x, axis, -1) if x.ndim else x
    if target.ndim == x.ndim > 0 and target.shape[-1] == 1:
        target = target[..., 0]
    _require_shapes("sparse_categorical_crossentropy", target, x, x.shape[:-1], 1)
    is_target = one_hot(target, x.shape[-1], dtype="bool")
    if from_logits:
        return -np.where(is_target, nn.log_softmax(x), 0).sum(-1)
    loss = -np.log(_clipped(np.where(is_target, x, 0).sum(-1) / x.sum(-1)))
    return np.where((target >= 0) & (target < x.shape[-1]), loss, 0)


@provides(NN)
def psnr(x1: Any, x2: Any, max_val: Any) -> Any:
    x1, x2 = promoted(x1, x2, to_float=True)
    if x1.shape != x2.shape:
        raise error(ValueError, f"psnr: the signals must have one shape, not {x1.shape} and {x2.shape}")
    noise = np.square(widened(x1) - widened(x2)).mean()
    return array(20 * np.log10(array(max_val, noise.dtype)) - 10 * np.log10(noise), x1.dtype)
