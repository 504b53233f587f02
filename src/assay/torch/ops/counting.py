"""Ops that find or count elements. The size of the result often depends on the data."""

from __future__ import annotations

import math
from typing import Any

from assay.ir.dtypes import F32, F64
from assay.ir.size import product
from assay.ops import Nonzero
from assay.torch.ops.common import Lowering, aten, np
from assay.torch.ops.moving import shaped, with_axis, zeros
from assay.torch.ops.promotion import cast, common_type
from assay.torch.ops.scattering import scattered
from assay.torch.ops.table import lowers
from assay.tracing.arrays.arguments import as_dim, require_all
from assay.tracing.arrays.searching import previous
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array


@lowers(aten.nonzero.default)
def _nonzero(node: Lowering, x: Any) -> Any:
    return np.argwhere(x)


@lowers(aten.nonzero_static.default)
def _nonzero_static(node: Lowering, x: Any, size: Any, fill_value: int = -1) -> Any:
    if not x.ndim:
        return zeros((as_dim(size), 0), x)
    flat = shaped(cast(x, bool), [product(x.dims)])
    places = rest = new_array(active().add(Nonzero(as_dim(size)), flat.read()))
    columns = []
    for count in reversed(x.shape):
        columns.append(rest % count)
        rest = rest // count
    return np.where((places < flat.size)[:, None], np.stack(columns[::-1], 1), fill_value)


@lowers(aten.repeat_interleave.Tensor)
def _repeat_interleave(node: Lowering, repeats: Any, output_size: Any = None) -> Any:
    trace, counts = active(), cast(repeats, np.int64)
    require_all(counts >= 0, RuntimeError, "repeats can not be negative")
    if output_size is None:
        return np.repeat(np.arange(counts.size), counts)
    problem = "allocated size does not match required size"
    trace.require((counts.sum() == output_size).read(), RuntimeError, problem)
    return np.searchsorted(np.cumsum(counts), np.arange(output_size), "right")


def _runs(x: Any, row: Any, order: Any) -> list[Any]:
    """The first element of each run of equal ones, the run that each element is in, and the runs' lengths."""
    steps = np.arange(row.size)
    is_first = (steps == 0) | (row != new_array(previous(row.read())))
    values, runs = row[is_first], np.cumsum(is_first) - 1
    inverse = runs if order is None else scattered("set", zeros(runs.dims, runs), runs, [order.read()])
    counts = scattered("sum", zeros(values.dims, runs), 1, [runs.read()])
    return [values, shaped(inverse, x.dims), counts]


def _as_asked(node: Lowering, results: list[Any], *asked: bool) -> list[Any]:
    """What is not asked for is empty."""
    if any(node.wants(place) and not is_asked for place, is_asked in enumerate(asked, 1)):
        raise NoLowering("it reads a result that it has not asked for")
    return [x if node.wants(place) else None for place, x in enumerate(results)]


@lowers(aten._unique2.default)
def _unique(
    node: Lowering, x: Any, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    flat = x.flatten()
    order = np.argsort(flat) if return_inverse else None
    results = _runs(x, np.sort(flat) if order is None else flat[order], order)
    return _as_asked(node, results, return_inverse, return_counts)


@lowers(aten.unique_consecutive.default)
def _unique_consecutive(
    node: Lowering, x: Any, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    if dim is not None and x.ndim != 1:
        raise NoLowering("it has no lowering along an axis")
    return _as_asked(node, _runs(x, x.flatten(), None), return_inverse, return_counts)


@lowers(aten.bincount.default)
def _bincount(node: Lowering, x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    problem = "bincount only supports 1-d non-negative integral inputs."
    require_all(x >= 0, RuntimeError, problem)
    if weights is not None and node.dtype != (weights.dtype if weights.dtype == "float32" else "float64"):
        raise NoLowering("PyTorch's graph has another dtype for it than PyTorch's op gives")
    return np.bincount(x, weights, minlength)


@lowers(aten.isin.Tensor_Tensor, aten.isin.Tensor_Scalar, aten.isin.Scalar_Tensor)
def _isin(
    node: Lowering, elements: Any, among: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    dtype = common_type(elements, among)
    return np.isin(cast(elements, dtype), with_axis(cast(among, dtype)), invert=invert)


@lowers(aten.histc.default)
def _histogram(node: Lowering, x: Any, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    if x.element not in (F32, F64) or not -math.inf < x.dtype.type(min) < x.dtype.type(max) < math.inf:
        raise NoLowering("it has a lowering only for 32 and 64 bits, and a given range")
    low, high = cast(min, x.dtype), cast(max, x.dtype)
    places = np.minimum(((x - low) * bins / (high - low)).astype(np.int64), bins - 1)
    places = np.where((x >= low) & (x <= high), places, -1)  # a scatter skips those
    return scattered("sum", np.zeros(bins, np.int64), 1, [places.read()])
