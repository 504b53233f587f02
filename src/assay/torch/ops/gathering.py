"""Ops that read at positions that a tensor gives."""

from __future__ import annotations

from typing import Any

from assay.ir.dtypes import BOOL, U8
from assay.ir.graph import Value
from assay.ir.size import Shape, product
from assay.ops import Gather
from assay.torch.ops.common import Lowering, aten, axis_of
from assay.torch.ops.moving import positions, require_inside, shaped, stretched, with_axis, zeros
from assay.torch.ops.table import lowers
from assay.tracing.arrays.axes import element_places
from assay.tracing.arrays.keys import parse
from assay.tracing.arrays.picking import Picked
from assay.tracing.arrays.state import active
from assay.tracing.arrays.taking import taken
from assay.tracing.arrays.traced_array import new_array

OUT_OF_RANGE = "index out of range in self"


@lowers(aten.embedding)
def _embedding(
    node: Lowering,
    weight: Any,
    indices: Any,
    padding_idx: Any = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    return _rows(weight, positions(indices), 0)


@lowers(aten.index_select.default)
def _index_select(node: Lowering, x: Any, dim: int, index: Any) -> Any:
    result = _rows(with_axis(x), positions(with_axis(index)), axis_of(dim, x.ndim))
    return result if x.ndim else shaped(result, ())


def _rows(x: Any, places: Value, axis: int) -> Any:
    result = taken(x.read(), places, axis)
    require_inside(places, x.dims[axis], IndexError, OUT_OF_RANGE)
    return new_array(result)


def element_indices(dims: Shape, index: Value, axis: int) -> list[Value]:
    return element_places(dims, index, axis, RuntimeError, "the index is larger than the tensor")


def require_elements(dims: Shape, index: Value, axis: int) -> None:
    message = f"index {{}} is out of bounds for dimension {axis} with size {{}}"
    require_inside(index, dims[axis], RuntimeError, message)


@lowers(aten.gather.default)
def _gather(node: Lowering, x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    if 0 in index.dims:  # which may have any rank
        return zeros(index.dims, x)
    x, axis, places = with_axis(x), axis_of(dim, x.ndim), positions(with_axis(index))
    result = active().add(Gather(), x.read(), *element_indices(x.dims, places, axis))
    require_elements(x.dims, places, axis)
    return shaped(new_array(result), index.dims)


def picked_by(x: Any, indices: list[Any]) -> tuple[Picked, Shape]:
    """What a list of indices picks, and its shape in PyTorch, which may lack an axis of size 1."""

    def item(index: Any) -> Any:
        if index is None:
            return slice(None)
        # NumPy would make a view for a 0-d index, and its start would be a step of its own.
        return index.astype(bool) if index.element in (BOOL, U8) else with_axis(index)

    picked = Picked(x, parse(x, tuple(map(item, indices))))
    given = [place for place, index in enumerate(indices) if index is not None]
    if any(indices[place].ndim or indices[place].element in (BOOL, U8) for place in given):
        return picked, picked.dims
    return picked, tuple(size for axis, size in enumerate(x.dims) if axis not in given)


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(node: Lowering, x: Any, indices: list[Any]) -> Any:
    picked, dims = picked_by(x, indices)
    return shaped(picked.read(), dims)


@lowers(aten.take.default)
def _take(node: Lowering, x: Any, index: Any) -> Any:
    return _index(node, shaped(x, [product(x.dims)]), [index])


@lowers(aten.masked_select.default)
def _masked_select(node: Lowering, x: Any, mask: Any) -> Any:
    x, mask = stretched(with_axis(x), mask)
    return x[mask]
