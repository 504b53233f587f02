"""Ops that write at positions that a tensor gives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from assay.ir.dtypes import BOOL
from assay.ir.graph import Value
from assay.ir.size import product
from assay.ops import Scatter
from assay.ops.reduction import identity
from assay.torch.ops.common import Lowering, aten, axis_of, np, widened
from assay.torch.ops.gathering import OUT_OF_RANGE, element_indices, picked_by, require_elements
from assay.torch.ops.moving import positions, require_inside, shaped, stretched, with_axis, zeros
from assay.torch.ops.promotion import cast, fitted
from assay.torch.ops.table import lowers
from assay.tracing.arrays.arguments import as_dim, as_dims
from assay.tracing.arrays.broadcasting import stretches_to
from assay.tracing.arrays.found_sizes import Problem, require_same_shape, stretch_found
from assay.tracing.arrays.keys import sliced
from assay.tracing.arrays.positions import check, wrapped
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.taking import taken
from assay.tracing.arrays.traced_array import new_array

_KINDS = {
    **{"set": "set", "sum": "sum", "add": "sum", "mean": "sum", "prod": "prod", "multiply": "prod"},
    **{"amax": "max", "max": "max", "amin": "min", "min": "min"},
}


def scattered(kind: str, base: Any, updates: Any, places: Sequence[Value]) -> Any:
    """The places index the leading axes, and the updates broadcast to what they pick."""
    trace, dims = active(), (*places[0].shape, *base.dims[len(places) :])
    if base.element is BOOL:
        kind = {"sum": "max", "prod": "min"}.get(kind, kind)
    terms = trace.broadcast(cast(updates, base.dtype).read(), dims)
    return new_array(trace.add(Scatter(kind), base.read(), terms, *places))


def _reduced(base: Any, updates: Any, places: Sequence[Value], reduce: str, include_self: bool = True) -> Any:
    kind = _KINDS[reduce]
    if not include_self:
        base = scattered("set", base, identity(kind, base.element), places)
    total = scattered(kind, base, updates, places)
    if reduce != "mean":
        return total
    if base.element is BOOL:
        raise NoLowering("it takes a mean of bools")
    counts = scattered("sum", np.full(base.shape, int(include_self)), 1, places)
    counts = np.maximum(counts, 1).astype(base.dtype)
    return total // counts if base.element.is_integer else total / counts


@lowers(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
@lowers(aten.scatter_reduce.two)
def _scatter(
    node: Lowering, x: Any, dim: int, index: Any, src: Any, reduce: str = "set", include_self: bool = True
) -> Any:
    if 0 in index.dims:  # which may have any rank
        return x
    base, axis, along = with_axis(x), axis_of(dim, x.ndim), positions(with_axis(index))
    if isinstance(src, numpy.ndarray):
        src = with_axis(src)
        for size, wanted in zip(src.dims, along.shape, strict=True):
            active().require_size(size, wanted, RuntimeError, "the index is larger than the source")
        src = sliced(src, {a: (0, size, 1) for a, size in enumerate(along.shape)})
    places = element_indices(base.dims, along, axis)
    require_elements(base.dims, along, axis)
    return shaped(_reduced(base, fitted(src, x.dtype), places, reduce, include_self), x.dims)


@lowers(aten.scatter_add.default)
def _scatter_add(node: Lowering, x: Any, dim: int, index: Any, src: Any) -> Any:
    return _scatter(node, x, dim, index, src, "sum")


def _by_rows(x: Any, dim: int, update: Callable[[Any], Any]) -> Any:
    """Updates a tensor with one of its axes in front."""
    axis = axis_of(dim, x.ndim)
    return shaped(np.moveaxis(update(np.moveaxis(with_axis(x), axis, 0)), 0, axis), x.dims)


@lowers(aten.index_reduce.default, aten.index_copy.default)
def _index_reduce(
    node: Lowering, x: Any, dim: int, index: Any, source: Any, reduce: str = "set", include_self: bool = True
) -> Any:
    places, rows = positions(with_axis(index)), np.moveaxis(with_axis(source), axis_of(dim, x.ndim), 0)

    def update(base: Any) -> Any:
        dims = (*places.shape, *base.dims[1:])
        require_same_shape(
            rows.dims, dims, (RuntimeError, "the source's rows are {}, not {}", rows.dims, dims)
        )
        require_inside(places, base.dims[0], IndexError, OUT_OF_RANGE)
        return _reduced(base, shaped(rows, dims), [places], reduce, include_self)

    return _by_rows(x, dim, update)


@lowers(aten.index_add.default)
def _index_add(node: Lowering, x: Any, dim: int, index: Any, source: Any, alpha: Any = 1) -> Any:
    return _index_reduce(
        node, x, dim, index, source if alpha == 1 else source * fitted(alpha, x.dtype), "sum"
    )


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def _index_fill(node: Lowering, x: Any, dim: int, index: Any, value: Any) -> Any:
    places, size = positions(with_axis(index)), with_axis(x).dims[dim]
    check(places, size, axis_of(dim, x.ndim))
    return _by_rows(
        x, dim, lambda base: scattered("set", base, fitted(value, x.dtype), [wrapped(places, size)])
    )


@lowers(aten.index_put.default, aten._unsafe_index_put, aten._index_put_impl)
def _index_put(
    node: Lowering, x: Any, indices: list[Any], values: Any, accumulate: bool = False, unsafe: bool = False
) -> Any:
    trace, (picked, dims) = active(), picked_by(x, indices)
    message = "shape mismatch: value tensor of shape {} cannot be broadcast to indexing result of shape {}"
    problem: Problem = RuntimeError, message, values.dims, dims
    while values.ndim > len(dims) and values.dims[0] == 1:
        values = shaped(values, values.dims[1:])
    value = stretch_found(values.astype(x.dtype).read(), dims, problem)
    if not stretches_to(value.shape, dims):
        raise NoLowering("its values don't suit its indices")
    updates = picked.updates(trace.reshape(trace.broadcast(value, dims), picked.dims), problem)
    if accumulate:
        picked.write(scattered("sum", new_array(picked.base()), new_array(updates), picked.indices()).read())
    else:
        picked.assign(updates)
    return x


@lowers(aten.put.default)
def _put(node: Lowering, x: Any, index: Any, source: Any, accumulate: bool = False) -> Any:
    flat, index, source = (a.flatten() for a in (x, index, source))
    if index.size != source.size:
        raise NoLowering("its source doesn't suit its index")
    return shaped(_index_put(node, flat, [index], source, accumulate), x.dims)


@lowers(aten.embedding_dense_backward)
def _embedding_backward(
    node: Lowering, grad: Any, indices: Any, num_weights: Any, padding_idx: Any, scale_grad_by_freq: bool
) -> Any:
    places = new_array(positions(indices))
    if scale_grad_by_freq:
        counts = scattered("sum", np.zeros(num_weights, numpy.int64), 1, [places.read()])
        shares = 1 / new_array(taken(counts.read(), places.read(), 0))[..., None]
        grad = grad * shares.astype(widened(grad).dtype)
    if padding_idx >= 0:  # a scatter skips what lies outside
        places = np.where(places == padding_idx, -1, places)
    base = zeros((as_dim(num_weights), grad.dims[-1]), grad)
    return scattered("sum", base, grad, [active().reshape(places.read(), indices.dims)])


@lowers(aten.embedding_renorm.default)
def _embedding_renorm(node: Lowering, weight: Any, indices: Any, max_norm: float, norm_type: float) -> Any:
    if not 0 < norm_type < math.inf:
        raise NoLowering("it has no lowering for this norm")
    rows = widened(weight[indices])
    norms = (np.abs(rows) ** norm_type).sum(-1, keepdims=True) ** (1 / norm_type)
    norms = widened(norms.astype(weight.dtype))
    weight[indices] = np.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return weight


def _ranks(mask: Any) -> Any:
    """For each element of a mask, how many true ones come before it."""
    flat = mask.flatten()
    return shaped(np.cumsum(flat) - flat, mask.dims)


@lowers(aten.masked_scatter.default)
def _masked_scatter(node: Lowering, x: Any, mask: Any, source: Any) -> Any:
    x, mask = stretched(x, mask)
    message = "Number of elements of source < number of ones in mask"
    active().require((mask.sum() <= source.size).read(), RuntimeError, message)
    return np.where(mask, new_array(taken(source.flatten().read(), _ranks(mask).read(), 0)), x)


@lowers(aten.masked_scatter_backward)
def _masked_scatter_backward(node: Lowering, grad: Any, mask: Any, sizes: list[Any]) -> Any:
    grad, mask = stretched(grad, mask)
    dims, places = as_dims(sizes), np.where(mask, _ranks(mask), -1)
    return shaped(scattered("set", zeros([product(dims)], grad), grad, [places.read()]), dims)
