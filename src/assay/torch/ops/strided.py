"""`as_strided`, where all that it reaches are elements of a tensor without gaps."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from assay.ir.size import product
from assay.torch.memory import dense_order, lineage
from assay.torch.ops.common import Lowering, aten, np
from assay.torch.ops.moving import shaped, zeros
from assay.torch.ops.scattering import scattered
from assay.torch.ops.table import lowers
from assay.torch.plan import meta
from assay.tracing.arrays.arguments import as_dims
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.storage import Order, inverse

_OUTSIDE = "it reaches memory that only PyTorch has"


def _start(node: Lowering, base: fx.Node, offset: Any) -> Any:
    """The window's first place among the elements of a base."""
    own, (first, *_) = meta(base).storage_offset(), node.fx.all_input_nodes
    known = meta(first).storage_offset() - own if offset is None else own
    if isinstance(known, torch.SymInt) and not known.node.expr.is_Integer:
        raise NoLowering("the offset of its operand varies")
    if offset is None:
        return int(known)
    *_, root = lineage(node.scope.plan, base)
    node.scope.require_offset(root)
    return offset - int(known)


def _row(node: Lowering, base: fx.Node, size: Any, stride: Any, offset: Any) -> tuple[Any, Order, Any] | None:
    """If the window is inside a base: its elements in memory, the order of its axes, and the start."""
    fake = meta(base)
    if not isinstance(fake, torch.Tensor) or fake.dtype != node.expected.dtype:
        return None
    if (order := dense_order(fake)) is None:
        return None
    x, start = node.scope.operand(base), _start(node, base, offset)
    if start < 0 or start + sum((n - 1) * step for n, step in zip(size, stride, strict=True)) >= x.size:
        return None
    return shaped(x.transpose(order), [product(x.dims)]), order, start


def _places(size: list[Any], stride: list[Any], start: Any) -> Any:
    places = np.asarray(start)
    for count, step in zip(size, stride, strict=True):
        places = places[..., None] + np.arange(count) * step
    return places


def _window(row: Any, size: list[Any], stride: list[Any], start: Any) -> Any:
    """A view if each axis steps over the next one or stands still, and else a gather."""
    moving = [axis for axis, count in enumerate(size) if count != 1 and stride[axis] != 0]
    moving.sort(key=lambda axis: stride[axis])
    span = 1
    for axis in moving:
        if stride[axis] != span:
            return row[_places(size, stride, start)]
        span *= size[axis]
    order = [*reversed(moving), *(axis for axis in range(len(size)) if axis not in moving)]
    block = row[start : start + span].reshape(tuple(size[axis] if axis in moving else 1 for axis in order))
    return np.broadcast_to(block.transpose(inverse(tuple(order))), tuple(size))


@lowers(aten.as_strided.default, aten.as_strided_copy.default, aten._reshape_alias)
def _as_strided(
    node: Lowering, x: Any, size: list[Any], stride: list[Any], storage_offset: Any = None
) -> Any:
    if any(count == 0 for count in size):
        return zeros(as_dims(size), x)
    for base in lineage(node.scope.plan, node.fx.all_input_nodes[0]):
        if found := _row(node, base, size, stride, storage_offset):
            return _window(found[0], size, stride, found[2])
    raise NoLowering(_OUTSIDE)


@lowers(aten.as_strided_scatter.default)
def _as_strided_scatter(
    node: Lowering, x: Any, src: Any, size: list[Any], stride: list[Any], storage_offset: Any = None
) -> Any:
    if any(count == 0 for count in size):
        return x
    if not (found := _row(node, node.fx.all_input_nodes[0], size, stride, storage_offset)):
        raise NoLowering(_OUTSIDE)
    row, order, start = found
    row = scattered("set", row, src, [active().reshape(_places(size, stride, start).read(), src.dims)])
    return shaped(row, [x.dims[axis] for axis in order]).transpose(inverse(order))
