"""`embedding_bag`: the sum, mean or maximum of each run of a table's rows."""

from __future__ import annotations

import math
from typing import Any

from assay.lowering.sampling import arange_along, picked
from assay.ops import Scatter
from assay.torch.ops.common import Lowering, aten, np, widened
from assay.torch.ops.table import lowers
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array

_SUM, _MEAN, _MAX = range(3)


def _combined(kind: str, start: Any, count: Any, terms: Any, *places: Any) -> Any:
    """`count` rows, into which the terms go. One whose place is outside them is left out."""
    base = np.full((count, *terms.shape[1:]), start, terms.dtype)
    indices = (np.broadcast_to(x.astype(np.int64), terms.shape[: len(places)]).read() for x in places)
    return new_array(active().add(Scatter(kind), base.read(), terms.read(), *indices))


def _bags(indices: Any, offsets: Any) -> Any:
    """The bag that each index is in."""
    return np.searchsorted(offsets.astype(np.int64), np.arange(indices.shape[0]), "right") - 1


def _require_valid(table: Any, indices: Any, offsets: Any) -> None:
    trace = active()
    is_inside = ((indices >= 0) & (indices < table.shape[0])).all()
    trace.require(is_inside.read(), RuntimeError, "embedding_bag: an index is not in the valid range")
    is_sound = (offsets[0] == 0) & (offsets[-1] <= indices.shape[0]) & (offsets[1:] >= offsets[:-1]).all()
    problem = "embedding_bag: offsets must start at 0, and rise to at most the input's length"
    trace.require(is_sound.read(), RuntimeError, problem)


@lowers(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def _embedding_bag(
    node: Lowering,
    table: Any,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    if indices.ndim != 1 or offsets.shape[0] <= include_last_offset:
        raise NoLowering("it has no lowering for no bags, or for rows of indices")
    _require_valid(table, indices, offsets)
    # PyTorch's quick kernel lists no bags, and it alone leaves out what follows the last offset.
    count, is_quick = offsets.shape[0] - include_last_offset, node.expected[1].numel() == 0
    bags = _bags(indices, offsets if is_quick else offsets[:count])
    places, rows = np.where(indices == padding_idx, -1, bags), widened(picked(table, [indices]))
    sizes = _combined("sum", 0, count, np.ones_like(places), places)
    chosen = sizes
    if mode == _MAX:
        result, first = _maxima(rows, places, count)
        is_empty = sizes[:, None] == 0
        result, chosen = np.where(is_empty, 0, result), np.where(is_empty, 0, picked(indices, [first]))
    else:
        rows = rows if per_sample_weights is None else rows * widened(per_sample_weights)[:, None]
        result = _combined("sum", 0, count, rows, places)
        result = result / np.maximum(sizes, 1).astype(rows.dtype)[:, None] if mode == _MEAN else result
    if include_last_offset and node.op is aten._embedding_bag_forward_only.default:
        sizes = np.concatenate([sizes, np.zeros(1, sizes.dtype)])
    return result, bags[:0] if is_quick else bags, sizes, chosen


def _maxima(rows: Any, places: Any, count: Any) -> tuple[Any, Any]:
    """Also the first row that holds each. As in PyTorch, a NaN counts only in the first row of a bag."""
    numbers, total = np.arange(rows.shape[0]), rows.shape[0]
    is_first = numbers == picked(_combined("min", total, count, numbers, places), [places])
    rows = np.where(np.isnan(rows) & ~is_first[:, None], -math.inf, rows)
    maxima = _combined("max", -math.inf, count, rows, places)
    attains = (rows == picked(maxima, [places])) | np.isnan(rows)
    return maxima, _combined("min", total, count, np.where(attains, numbers[:, None], total), places)


@lowers(aten._embedding_bag_backward.default)
def _embedding_bag_backward(
    node: Lowering,
    g: Any,
    indices: Any,
    offsets: Any,
    bags: Any,
    sizes: Any,
    chosen: Any,
    rows: Any,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Any,
    padding_idx: int = -1,
) -> Any:
    if sparse or scale_grad_by_freq:
        raise NoLowering("it has no lowering for sparse or scale_grad_by_freq")
    g, sizes = widened(g), sizes[: g.shape[0], None]
    if mode == _MAX:
        return _combined("sum", 0, rows, g, np.where(sizes > 0, chosen, -1), arange_along(g.shape[1], 1))
    g = g / np.maximum(sizes, 1).astype(g.dtype) if mode == _MEAN else g
    terms = picked(g, [_bags(indices, offsets)])
    terms = terms if per_sample_weights is None else terms * widened(per_sample_weights)[:, None]
    return _combined("sum", 0, rows, terms, np.where(indices == padding_idx, -1, indices))


@lowers(aten._embedding_bag_per_sample_weights_backward.default)
def _sample_weights_backward(
    node: Lowering,
    g: Any,
    table: Any,
    indices: Any,
    offsets: Any,
    bags: Any,
    mode: int,
    padding_idx: int = -1,
) -> Any:
    products = widened(picked(g, [_bags(indices, offsets)])) * widened(picked(table, [indices]))
    return np.where(indices == padding_idx, 0, products.sum(axis=1))
