"""Views, copies, the forms of views that write, and updates of a graph's inputs."""

from __future__ import annotations

from typing import Any

import numpy

from assay.ir.size import ceil_divide
from assay.ops import Restride
from assay.torch.ops.common import Lowering, aten, axis_of, np
from assay.torch.ops.moving import shaped, with_axis, zeros
from assay.torch.ops.promotion import cast
from assay.torch.ops.scattering import scattered
from assay.torch.ops.table import lowers
from assay.tracing.arrays.arguments import as_dim, as_dims
from assay.tracing.arrays.axes import replaced
from assay.tracing.arrays.found_sizes import require_equal, require_same_shape
from assay.tracing.arrays.indexing import along
from assay.tracing.arrays.keys import pieces, sliced
from assay.tracing.arrays.positions import position
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array

_TO_THE_END = 2**62  # PyTorch writes an open end as the greatest int64


@lowers(aten.alias, aten.alias_copy, aten.detach, aten.detach_copy, aten.clone)
@lowers(aten.lift, aten.lift_fresh, aten.lift_fresh_copy)
def _same(node: Lowering, x: Any) -> Any:
    return x


@lowers(aten.view.default, aten.view_copy.default, aten._unsafe_view)
def _view(node: Lowering, x: Any, size: list[Any]) -> Any:
    return x.reshape(tuple(size))


@lowers(aten.view.dtype, aten.view_copy.dtype)
def _reinterpret(node: Lowering, x: Any, dtype: Any) -> Any:
    if node.dtype == bool != x.dtype:
        raise NoLowering("a bool of compiled code can't hold any byte")
    old, new = (numpy.dtype(f"u{size}") for size in (x.itemsize, node.dtype.itemsize))
    bits = x.astype(old) if x.dtype == bool else x.view(old)
    narrow, wide = sorted((old, new))
    shifts = numpy.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize, dtype=wide)  # the low part comes first
    if old.itemsize > new.itemsize:
        bits = shaped((bits[..., None] >> shifts).astype(new), (*x.dims[:-1], x.dims[-1] * len(shifts)))
    elif old.itemsize < new.itemsize:
        parts = bits.reshape((*x.shape[:-1], x.shape[-1] // len(shifts), len(shifts)))
        bits = (parts.astype(new) << shifts).sum(-1, dtype=new)
    return bits.view(node.dtype)


@lowers(aten.permute, aten.permute_copy)
def _permute(node: Lowering, x: Any, dims: list[int]) -> Any:
    return x.transpose(tuple(dims))


@lowers(aten.t, aten.t_copy, aten.transpose.int, aten.transpose_copy.int)
def _transpose(node: Lowering, x: Any, dim0: int = 0, dim1: int = -1) -> Any:
    return x.swapaxes(dim0, dim1) if x.ndim else x


@lowers(aten.expand, aten.expand_copy)
def _expand(node: Lowering, x: Any, size: list[Any], implicit: bool = False) -> Any:
    own = (1,) * (len(size) - x.ndim) + x.shape
    return np.broadcast_to(
        x, tuple(old if type(n) is int and n == -1 else n for n, old in zip(size, own, strict=True))
    )


@lowers(aten.unsqueeze, aten.unsqueeze_copy)
def _unsqueeze(node: Lowering, x: Any, dim: int) -> Any:
    return np.expand_dims(x, dim)


@lowers(aten.squeeze, aten.squeeze_copy)
def _squeeze(node: Lowering, x: Any, dim: Any = None) -> Any:
    named = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = {axis_of(axis, x.ndim) for axis in named}
    if node.expected.ndim == x.ndim:
        return x
    return shaped(x, [n for axis, n in enumerate(x.dims) if axis not in axes or x.shape[axis] != 1])


@lowers(aten.slice.Tensor, aten.slice_copy.Tensor)
def _slice(node: Lowering, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    is_open = type(end) is int and end >= _TO_THE_END
    return along(x, axis_of(dim, x.ndim), start, None if is_open else end, step)


@lowers(aten.narrow_copy)
def _narrow(node: Lowering, x: Any, dim: int, start: Any, length: Any) -> Any:
    start = start + x.shape[dim] if start < 0 else start
    return _slice(node, x, dim, start, start + length)


@lowers(aten.select.int, aten.select_copy.int)
def _select(node: Lowering, x: Any, dim: int, index: Any) -> Any:
    return shaped(_layer(x, dim, index), replaced(x.dims, axis_of(dim, x.ndim)))


def _layer(x: Any, dim: int, index: Any) -> Any:
    axis = axis_of(dim, x.ndim)
    return sliced(x, {axis: (position(index, x.dims[axis], axis), 1, 1)})


@lowers(aten.unbind.int, aten.unbind_copy.int)
def _unbind(node: Lowering, x: Any, dim: int = 0) -> Any:
    return [_select(node, x, dim, index) for index in range(len(node.expected))]


@lowers(aten.split_with_sizes.default, aten.split_with_sizes_copy, aten.unsafe_split_with_sizes)
def _split_with_sizes(node: Lowering, x: Any, split_sizes: list[Any], dim: int = 0) -> Any:
    axis, lengths = axis_of(dim, x.ndim), as_dims(split_sizes)
    message = "split_with_sizes expects split_sizes to sum exactly to {}, but they sum to {}"
    require_equal(sum(lengths), x.dims[axis], (RuntimeError, message, x.dims[axis], sum(lengths)))
    for length in lengths:
        active().require_size(length, 0, RuntimeError, "split_with_sizes expects no negative size")
    return pieces(x, axis, lengths)


@lowers(aten.split.Tensor, aten.split_copy.Tensor, aten.unsafe_split.Tensor)
def _split(node: Lowering, x: Any, split_size: Any, dim: int = 0) -> Any:
    whole = len(node.expected) - 1
    return _split_with_sizes(node, x, [*[split_size] * whole, x.shape[dim] - whole * split_size], dim)


@lowers(aten.diagonal.default, aten.diagonal_copy)
def _diagonal(node: Lowering, x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    return np.diagonal(x, offset, dim1, dim2)


@lowers(aten.unfold, aten.unfold_copy)
def _unfold(node: Lowering, x: Any, dimension: int, size: int, step: int) -> Any:
    if not x.ndim:
        return with_axis(x)[:size]
    axis = axis_of(dimension, x.ndim)
    starts = x.dims[axis] - as_dim(size) + 1
    dims = (*replaced(x.dims, axis, starts), as_dim(size))
    sums = tuple((a, x.ndim) if a == axis else (a,) for a in range(x.ndim))
    every = new_array(active().add(Restride(dims, sums), x.read())) if size else zeros(dims, x)
    return sliced(every, {axis: (0, ceil_divide(starts, step), step)})


@lowers(aten.unfold_backward)
def _unfold_backward(node: Lowering, grad: Any, sizes: list[Any], dim: int, size: int, step: int) -> Any:
    if not sizes:
        return grad.sum()
    axis = axis_of(dim, len(sizes))
    windows, base = np.moveaxis(grad, (axis, -1), (0, 1)), np.moveaxis(zeros(as_dims(sizes), grad), axis, 0)
    places = np.arange(windows.shape[0])[:, None] * step + np.arange(size)
    return np.moveaxis(scattered("sum", base, windows, [places.read()]), 0, axis)


def _fill(view: Any, source: Any) -> None:
    problem = RuntimeError, "expected src to have the size {} of the slice, not {}", view.dims, source.dims
    require_same_shape(source.dims, view.dims, problem)
    view.write(shaped(cast(source, view.dtype), view.dims).read())


@lowers(aten.slice_scatter)
def _slice_scatter(node: Lowering, x: Any, src: Any, *window: Any, **named: Any) -> Any:
    _fill(_slice(node, x, *window, **named), src)
    return x


@lowers(aten.select_scatter)
def _select_scatter(node: Lowering, x: Any, src: Any, dim: int, index: Any) -> Any:
    _fill(_layer(x, dim, index), np.expand_dims(src, dim))
    return x


@lowers(aten.diagonal_scatter)
def _diagonal_scatter(node: Lowering, x: Any, src: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    steps = np.arange(src.shape[-1])
    matrices = np.moveaxis(x, (dim1, dim2), (-2, -1))
    matrices[..., steps + max(-offset, 0), steps + max(offset, 0)] = src
    return x


@lowers(aten.slice_backward)
def _slice_backward(node: Lowering, grad: Any, sizes: list[Any], *window: Any) -> Any:
    return _slice_scatter(node, zeros(as_dims(sizes), grad), grad, *window)


@lowers(aten.select_backward)
def _select_backward(node: Lowering, grad: Any, sizes: list[Any], dim: int, index: Any) -> Any:
    return _select_scatter(node, zeros(as_dims(sizes), grad), grad, dim, index)


@lowers(aten.diagonal_backward)
def _diagonal_backward(node: Lowering, grad: Any, sizes: list[Any], *diagonal: int) -> Any:
    return _diagonal_scatter(node, zeros(as_dims(sizes), grad), grad, *diagonal)


@lowers(aten.copy.default)
def _copy(node: Lowering, target: Any, source: Any, non_blocking: bool = False) -> Any:
    return np.broadcast_to(cast(source, target.dtype), target.shape)


@lowers(aten.copy_.default)
def _update(node: Lowering, target: Any, source: Any, non_blocking: bool = False) -> None:
    node.scope.write(node.fx.all_input_nodes[0], _copy(node, target, source).read())
