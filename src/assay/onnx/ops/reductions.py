"""Reductions, searches and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from assay import nn
from assay.lowering import stepwise
from assay.lowering.formulas import log_sum_exp, reduced, reversed_keys
from assay.onnx.ops.common import Lowering, axis_of, np, widened
from assay.onnx.ops.numbers import truncated_quotient
from assay.onnx.ops.table import lowers

Axes = tuple[int, ...]


def _real(x: Any) -> Any:
    return widened(x) if x.element.is_float else x.astype(np.float64)


def _mean(x: Any, axes: Axes, keepdims: bool) -> Any:
    if x.element.is_float:
        return np.mean(x, axes, keepdims=keepdims)
    total = np.sum(x, axes, keepdims=keepdims)
    return truncated_quotient(total, np.asarray(math.prod(x.shape[axis] for axis in axes), total.dtype))


# With no axes, each still does what it does before and after reducing.
_REDUCTIONS: dict[str, Callable[[Any, Axes, bool], Any]] = {
    "ReduceSum": lambda x, *how: reduced("sum", x, *how),
    "ReduceProd": lambda x, *how: reduced("prod", x, *how),
    "ReduceMax": lambda x, *how: reduced("max", x, *how),
    "ReduceMin": lambda x, *how: reduced("min", x, *how),
    "ReduceMean": _mean,
    "ReduceL1": lambda x, *how: reduced("sum", np.abs(x), *how),
    "ReduceL2": lambda x, *how: np.sqrt(reduced("sum", np.square(_real(x)), *how)),
    "ReduceSumSquare": lambda x, *how: reduced("sum", np.square(widened(x)), *how),
    "ReduceLogSum": lambda x, *how: np.log(reduced("sum", _real(x), *how)),
    "ReduceLogSumExp": lambda x, *how: log_sum_exp(_real(x), *how),
}


@lowers(*_REDUCTIONS)
def reduce(
    node: Lowering,
    x: Any,
    given: Any = None,
    *,
    axes: Any = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    axes = axes if given is None else node.value(given).ravel().tolist()
    chosen = {axis_of(axis, x.ndim) for axis in axes} if axes or noop_with_empty_axes else range(x.ndim)
    return _REDUCTIONS[node.node.op](x, tuple(sorted(chosen)), bool(keepdims)).astype(x.dtype)


@lowers("ArgMax", "ArgMin")
def search(node: Lowering, x: Any, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
    axis, function = axis_of(axis, x.ndim), np.argmax if node.node.op == "ArgMax" else np.argmin
    if not select_last_index:
        return function(x, axis, keepdims=bool(keepdims))
    return x.shape[axis] - 1 - function(np.flip(x, axis), axis, keepdims=bool(keepdims))


@lowers("CumSum", "CumProd")
def running_total(node: Lowering, x: Any, given: Any, *, exclusive: int = 0, reverse: int = 0) -> Any:
    axis, is_sum = axis_of(node.value(given).item(), x.ndim), node.node.op == "CumSum"
    x = np.flip(x, axis) if reverse else x
    result = (np.cumsum if is_sum else np.cumprod)(x, axis, x.dtype)
    if exclusive:
        start = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), int(not is_sum), x.dtype)
        result = np.concatenate([start, result], axis)[(slice(None),) * axis + (slice(-1),)]
    return np.flip(result, axis) if reverse else result


@lowers("LogCumSumExp")
def running_log_sum_exp(node: Lowering, x: Any, *, axis: int = 0) -> Any:
    return stepwise.running_log_sum_exp(x, axis_of(axis, x.ndim))


@lowers("TopK")
def top_k(
    node: Lowering,
    x: Any,
    given: Any = None,
    *,
    k: Any = None,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
) -> Any:
    """The results are in order even where they need not be."""
    if given is not None:
        (k,) = node.ints(given)
    rows = np.moveaxis(x, axis := axis_of(axis, x.ndim), -1)
    if largest:
        values, indices = nn.top_k(rows, k)
    else:
        indices = nn.top_k(reversed_keys(rows), k)[1]
        values = np.take_along_axis(rows, indices, -1)
    return np.moveaxis(values, -1, axis), np.moveaxis(indices, -1, axis)
