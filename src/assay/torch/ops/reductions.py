"""Reductions and scans."""

from __future__ import annotations

import math
from typing import Any

import numpy

from assay.lowering.formulas import log_sum_exp
from assay.lowering.stepwise import running_log_sum_exp
from assay.torch.ops.arithmetic import power
from assay.torch.ops.common import Lowering, aten, axis_of, np, widened
from assay.torch.ops.promotion import cast, with_dtype
from assay.torch.ops.table import lowers
from assay.tracing.arrays import concrete
from assay.tracing.arrays.state import NoLowering, active


def axes_of(x: Any, dim: Any) -> tuple[int, ...]:
    """No dimensions at all stand for all of them."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return tuple(axis_of(each, x.ndim) for each in dims) if x.ndim else ()


def _count(x: Any, axes: tuple[int, ...]) -> Any:
    return math.prod(x.shape[axis] for axis in axes)


def _doubled(x: Any) -> Any:
    """In the dtype in which PyTorch keeps a running total or a variance."""
    return x.astype(numpy.float64) if x.dtype == numpy.float32 else widened(x)


def _total(x: Any, dim: Any, keepdim: bool) -> Any:
    return (np.any if x.dtype == bool else np.sum)(x, axes_of(x, dim), keepdims=keepdim)


@lowers(aten.sum)
def _sum(node: Lowering, x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return _total(with_dtype(node, x), dim, keepdim)


@lowers(aten.nansum)
def _sum_of_numbers(node: Lowering, x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return _sum(node, np.where(np.isnan(widened(x)), cast(0, x.dtype), x), dim, keepdim)


@lowers(aten.mean)
def _mean(node: Lowering, x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    x = cast(x, numpy.float32 if node.dtype.itemsize == 2 else node.dtype)
    return np.mean(x, axes_of(x, dim), keepdims=keepdim)


@lowers(aten.prod)
def _product(node: Lowering, x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return np.prod(with_dtype(node, x), axes_of(x, dim), keepdims=keepdim)


@lowers(aten.count_nonzero)
def _count_nonzero(node: Lowering, x: Any, dim: Any = None) -> Any:
    return np.sum(cast(x, bool), axes_of(x, dim))


@lowers(aten.any, aten.all, aten._is_any_true, aten._is_all_true)
def _truth(node: Lowering, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """Here an empty list of dimensions means none."""
    reduce = np.any if node.op.overloadpacket in (aten.any, aten._is_any_true) else np.all
    return reduce(cast(x, bool), () if dim == [] else axes_of(x, dim), keepdims=keepdim)


def _filled_axes(x: Any, dim: Any, kind: type[Exception] = IndexError) -> tuple[int, ...]:
    """For a reduction that has no identity. A size that comes from data is tested in each call."""
    for axis in (axes := axes_of(x, dim)):
        problem = f"Expected reduction dim {axis} to have non-zero size."
        active().require_size(x.dims[axis], 1, kind, problem)
    return axes


def _extreme(reduce: Any, x: Any, dim: Any, keepdim: bool) -> Any:
    axes = _filled_axes(x, dim, RuntimeError if dim in (None, []) else IndexError)
    return reduce(widened(x), axes, keepdims=keepdim)


@lowers(aten.amax, aten.max.default)
def _greatest(node: Lowering, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return _extreme(np.max, x, dim, keepdim)


@lowers(aten.amin, aten.min.default)
def _least(node: Lowering, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return _extreme(np.min, x, dim, keepdim)


@lowers(aten.aminmax, aten._aminmax)
def _ends(node: Lowering, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return _least(node, x, dim, keepdim), _greatest(node, x, dim, keepdim)


@lowers(aten.argmax, aten.argmin)
def _place(node: Lowering, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    search = np.argmax if node.op.overloadpacket in (aten.argmax, aten.max) else np.argmin
    _filled_axes(x, dim)
    return search(widened(x), dim if x.ndim else None, keepdims=keepdim)


@lowers(aten.max.dim, aten.min.dim)
def _extreme_and_place(node: Lowering, x: Any, dim: int, keepdim: bool = False) -> Any:
    extreme = _greatest if node.op is aten.max.dim else _least
    return extreme(node, x, dim, keepdim), _place(node, x, dim, keepdim)


@lowers(aten.var.correction, aten.std.correction, aten.var_mean.correction, aten.std_mean.correction)
def _spread(node: Lowering, x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    x, axes, kind = _doubled(x), axes_of(x, dim), node.op.overloadpacket
    mean = np.mean(x, axes, keepdims=True)
    freedom = cast(_count(x, axes), x.dtype) - cast(1 if correction is None else correction, x.dtype)
    spread = np.sum(np.square(x - mean), axes, keepdims=keepdim) / np.maximum(freedom, 0)
    spread = np.sqrt(spread) if kind in (aten.std, aten.std_mean) else spread
    return spread if kind in (aten.var, aten.std) else (spread, mean if keepdim else np.squeeze(mean, axes))


def norm(x: Any, order: Any, axes: tuple[int, ...], keepdim: bool = False) -> Any:
    """Of float32 or float64. As in PyTorch nothing is scaled, so the powers may overflow."""
    order = concrete(order)
    if order == 0:
        return np.sum(x != 0, axes, keepdims=keepdim).astype(x.dtype)
    if math.isinf(order):
        return _extreme(np.max if order > 0 else np.min, np.abs(x), axes, keepdim)
    if order == 1 or all(x.dims[axis] == 1 for axis in axes):
        return np.sum(np.abs(x), axes, keepdims=keepdim)
    if order == 2:
        return np.sqrt(np.sum(x * x, axes, keepdims=keepdim))
    total = np.sum(power(np.abs(x), cast(order, x.dtype)), axes, keepdims=keepdim)
    return power(total, cast(1 / order, x.dtype))


@lowers(aten.linalg_vector_norm, aten.norm)
def _norm(
    node: Lowering, x: Any, order: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    return norm(with_dtype(node, x), 2 if order is None else order, axes_of(x, dim), keepdim)


@lowers(aten.logsumexp)
def _log_sum_exp(node: Lowering, x: Any, dim: Any, keepdim: bool = False) -> Any:
    return log_sum_exp(with_dtype(node, x), axes_of(x, dim), keepdim)


@lowers(aten.cumsum, aten.cumprod)
def _running(node: Lowering, x: Any, dim: int, dtype: Any = None) -> Any:
    x = cast(x, node.dtype)
    if x.dtype == bool:
        raise NoLowering("PyTorch keeps no running total of bools")
    scan = np.cumsum if node.op is aten.cumsum.default else np.cumprod
    return scan(_doubled(x), dim) if x.ndim else x


@lowers(aten.logcumsumexp, aten._logcumsumexp)
def _running_log_sum_exp(node: Lowering, x: Any, dim: int) -> Any:
    return running_log_sum_exp(x, dim) if x.ndim else x


@lowers(aten.cummax, aten.cummin)
def _running_extreme(node: Lowering, x: Any, dim: int) -> Any:
    """Of equal elements, and of NaNs, the latest counts."""
    if not x.ndim:
        return x, 0
    x, axis = widened(x), axis_of(dim, x.ndim)
    best = (np.maximum if node.op is aten.cummax.default else np.minimum).accumulate(x, axis)
    places = np.arange(x.shape[axis])[(..., *[None] * (x.ndim - 1 - axis))]
    return best, np.maximum.accumulate(np.where((x == best) | np.isnan(x), places, 0), axis)
