"""Random ops. NumPy draws standard numbers in a host call, and compiled code does the rest."""

from __future__ import annotations

from typing import Any

import numpy

from assay.onnx.draws import draw
from assay.onnx.ops.common import Lowering, dtype_of, np, widened
from assay.onnx.ops.narrow import decode, encode
from assay.onnx.ops.table import lowers
from assay.onnx.values import Narrow
from assay.tracing.arrays.arguments import new_shape

_FLOAT, _INT32 = 1, 6  # in `TensorProto`


def _drawn(node: Lowering, method: str, seed: float | None, shape: Any, dtype: numpy.dtype[Any]) -> Any:
    """In float64 if `dtype` is, and otherwise in float32."""
    dtype = numpy.dtype(numpy.float64 if dtype == numpy.float64 else numpy.float32)
    node.scope.trace.require_room(new_shape(shape), dtype.itemsize, may_grow=True)
    return node.scope.trace.host_call(
        draw,
        (method, node.node.outputs[0], seed, tuple(shape), dtype),
        title=f"numpy.random.{method}",
        reason="NumPy draws the random numbers, anew in each run",
        shape=shape,
        dtype=dtype,
        effect=True,
    )


def _type(like: Any, shape: Any, dtype: int | None) -> tuple[Any, numpy.dtype[Any]]:
    if like is not None:
        return like.shape, like.dtype if dtype is None else dtype_of(dtype)
    if shape is None:
        raise ValueError("it needs the attribute shape")
    return shape, dtype_of(dtype or _FLOAT)


@lowers("RandomNormal", "RandomNormalLike")
def normal(
    node: Lowering,
    like: Any = None,
    *,
    shape: Any = None,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Any:
    shape, wanted = _type(like, shape, dtype)
    return (_drawn(node, "standard_normal", seed, shape, wanted) * scale + mean).astype(wanted)


@lowers("RandomUniform", "RandomUniformLike")
def uniform(
    node: Lowering,
    like: Any = None,
    *,
    shape: Any = None,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Any:
    shape, wanted = _type(like, shape, dtype)
    return (_drawn(node, "random", seed, shape, wanted) * (high - low) + low).astype(wanted)


@lowers("Bernoulli")
def bernoulli(node: Lowering, chance: Any, *, dtype: int | None = None, seed: float | None = None) -> Any:
    shape, wanted = _type(chance, None, dtype)
    return (_drawn(node, "random", seed, shape, chance.dtype) < widened(chance)).astype(wanted)


@lowers("Multinomial")
def multinomial(
    node: Lowering, logits: Any, *, dtype: int = _INT32, sample_size: int = 1, seed: float | None = None
) -> Any:
    if logits.ndim != 2:
        raise ValueError(f"its input must have 2 axes, not {logits.ndim}")
    logits = logits.astype(np.float64)
    bounds = np.cumsum(np.exp(logits - logits.max(1, keepdims=True)), 1)
    points = _drawn(node, "random", seed, (logits.shape[0], sample_size), logits.dtype) * bounds[:, -1:]
    return (bounds[:, None, :-1] <= points[:, :, None]).sum(2).astype(dtype_of(dtype))


@lowers("Dropout", narrow=True)
def dropout(
    node: Lowering,
    x: Any,
    given: Any = None,
    training: Any = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
) -> Any:
    is_training = training is not None and node.value(training).item()
    if is_training and given is not None:
        ratio = node.value(decode(given)).item()
    data = widened(decode(x))
    if not is_training or ratio == 0:
        return x, np.ones(data.shape, bool if node.version >= 10 else x.dtype)
    if not 0 < ratio < 1:
        raise ValueError(f"ratio must be at least 0 and less than 1, not {ratio}")
    is_kept = _drawn(node, "random", seed, data.shape, data.dtype) >= ratio
    result = data * is_kept * (1 / (1 - ratio))
    return encode(result, x.dtype) if type(x) is Narrow else result.astype(x.dtype), is_kept
