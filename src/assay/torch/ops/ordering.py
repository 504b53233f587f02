"""Ops that sort, pick by rank, or search what is sorted. NaN is the greatest number."""

from __future__ import annotations

from typing import Any

from assay.lowering.formulas import reversed_keys
from assay.ops import Argsort, SearchSorted, Sort, TopK
from assay.torch.ops.common import Lowering, aten, axis_of, np
from assay.torch.ops.moving import positions, require_inside, shaped, with_axis
from assay.torch.ops.promotion import cast, common_type
from assay.torch.ops.table import lowers
from assay.tracing.arrays.arguments import as_dim
from assay.tracing.arrays.axes import replaced
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.taking import taken_from_rows
from assay.tracing.arrays.traced_array import new_array


def _rows(x: Any, dim: int) -> Any:
    return np.moveaxis(with_axis(x), dim, -1)


def _rising(rows: Any) -> Any:
    return new_array(active().shared(Argsort(), rows.read()))


def _at(rows: Any, places: Any) -> Any:
    dims = (*rows.dims[:-1], places.dims[-1])
    return new_array(taken_from_rows(rows.read(), active().broadcast(places.read(), dims)))


def _back(rows: Any, x: Any, dim: int) -> Any:
    return np.moveaxis(rows, -1, dim) if x.ndim else shaped(rows, ())


@lowers(aten.sort.default, aten.sort.stable)
def _sort(node: Lowering, x: Any, dim: int = -1, descending: bool = False, stable: Any = False) -> Any:
    rows = _rows(x, dim)
    if not node.wants(1) and not (stable and x.element.is_float):  # the signs of zeros would show their order
        values = new_array(active().add(Sort(), rows.read()))
        return _back(values[..., ::-1] if descending else values, x, dim), None
    # Turned twice, equal elements keep their order.
    order = rows.shape[-1] - 1 - _rising(rows[..., ::-1])[..., ::-1] if descending else _rising(rows)
    return _back(_at(rows, order), x, dim), _back(order, x, dim)


@lowers(aten.topk.default)
def _top(node: Lowering, x: Any, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    trace, rows, count = active(), _rows(x, dim), as_dim(k) if x.ndim else 1
    trace.require_size(rows.dims[-1], count, RuntimeError, "selected index k out of range")
    order = new_array(trace.add(TopK(count), (rows if largest else reversed_keys(rows)).read()))
    return _back(_at(rows, order), x, dim), _back(order, x, dim)


def _one_of_each(x: Any, dim: int, keepdim: bool, rows: Any, places: Any) -> tuple[Any, Any]:
    """The values and the indices, given one place in each row."""
    active().require_size(rows.dims[-1], 1, IndexError, "Expected reduction dim to have non-zero size")
    dims = replaced(x.dims, axis_of(dim, x.ndim), *[1] * (keepdim and x.ndim > 0))
    return shaped(_at(rows, places), dims), shaped(places, dims)


@lowers(aten.kthvalue.default)
def _kth(node: Lowering, x: Any, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    rows = _rows(x, dim)
    if not 1 <= k <= rows.shape[-1]:
        raise NoLowering("k is out of range")
    return _one_of_each(x, dim, keepdim, rows, _rising(rows)[..., k - 1 : k])


@lowers(aten.median.default, aten.median.dim, aten.nanmedian.default, aten.nanmedian.dim)
def _median(node: Lowering, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _median(node, x.flatten(), 0)[0]
    rows = _rows(x, dim)
    numbers = (rows == rows).sum(-1, keepdims=True)
    rank = np.maximum(numbers - 1, 0) // 2
    if node.op.overloadpacket is aten.median:  # the first NaN follows the numbers
        rank = np.where(numbers < rows.shape[-1], numbers, rank)
    else:
        rank = np.where(numbers == 0, (rows.shape[-1] - 1) // 2, rank)
    return _one_of_each(x, dim, keepdim, rows, _at(_rising(rows), rank))


@lowers(aten.mode.default)
def _mode(node: Lowering, x: Any, dim: int = -1, keepdim: bool = False) -> Any:
    """The least of the most frequent elements, and the last place where it is."""
    rows = _rows(x, dim)
    order, steps = _rising(rows), np.arange(rows.shape[-1])
    values = _at(rows, order)
    starts = np.maximum.accumulate(np.where(values != _at(values, steps - 1), steps, 0), -1)
    return _one_of_each(x, dim, keepdim, rows, _at(order, np.argmax(steps - starts, -1, keepdims=True)))


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def _search(
    node: Lowering,
    table: Any,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
) -> Any:
    if side not in (None, "left", "right") or (right and side == "left"):
        raise NoLowering("its side is not valid")
    if sorter is not None:
        require_inside(positions(sorter), table.dims[-1], RuntimeError, "sorter index out of range")
        table = _at(table, new_array(positions(sorter)))
    dtype = common_type(table, values)
    table, values = cast(table, dtype), cast(values, dtype)
    search = SearchSorted("right" if right or side == "right" else "left")
    places = new_array(active().add(search, table.read(), values.read()))
    return np.where(values != values, table.shape[-1], places) if values.element.is_float else places


@lowers(aten.bucketize.Tensor, aten.bucketize.Scalar)
def _bucketize(node: Lowering, x: Any, boundaries: Any, out_int32: bool = False, right: bool = False) -> Any:
    if boundaries.ndim != 1:
        raise NoLowering("its boundaries are no row")
    return _search(node, boundaries, x, right=right)
