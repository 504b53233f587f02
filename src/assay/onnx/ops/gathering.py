"""Ops that read at positions that a tensor gives, or that find positions."""

from __future__ import annotations

from typing import Any

from assay.ir.graph import Value
from assay.ir.size import Dim, Shape
from assay.onnx.known import NeedsValue
from assay.onnx.ops.common import Lowering, axis_of, np
from assay.onnx.ops.moving import moves
from assay.onnx.ops.table import lowers
from assay.ops import Concatenate, Gather
from assay.tracing.arrays.axes import element_places, positions_along, replaced
from assay.tracing.arrays.examples import DATA
from assay.tracing.arrays.found_sizes import failure, require, require_same_shape, size_as_value
from assay.tracing.arrays.keys import sliced
from assay.tracing.arrays.positions import check, position, wrapped
from assay.tracing.arrays.state import active
from assay.tracing.arrays.taking import taken
from assay.tracing.arrays.traced_array import new_array


def integers(indices: Any) -> Value:
    if not indices.element.is_integer:
        raise ValueError(f"indices must be integers, not {indices.dtype}")
    value: Value = indices.read()
    return value


def components(indices: Any) -> list[Value]:
    """Along the last axis. Where they were joined there, the parts: what is known of each then still is."""
    value, trace = integers(indices), active()
    if not value.shape:
        raise ValueError("its indices must have an axis")
    if value.node and value.node.op == Concatenate(indices.ndim - 1):
        return [x for part in value.node.inputs for x in components(new_array(part))]
    if value.shape[-1] == 1:
        return [trace.reshape(value, value.shape[:-1])]
    return [indices[..., place].read() for place in range(trace.sizes.pin(value.shape[-1]))]


def element_indices(dims: Shape, index: Value, axis: int) -> list[Value]:
    """For each axis, where the elements that an index picks along one axis are."""
    shown = active().sizes.show
    problem = f"indices of shape {shown(index.shape)} don't suit data of shape {shown(dims)}"
    if len(index.shape) != len(dims):
        raise ValueError(problem)
    return element_places(dims, wrapped(index, dims[axis]), axis, ValueError, problem)


def require_between(numbers: Any, low: int, high: Dim, problem: str) -> None:
    """An `IndexError` unless all are from `low` to `high`. In the problem, `{}` stands for `high`."""
    limit = new_array(size_as_value(high))
    require(np.all((numbers >= low) & (numbers <= limit)).read(), (IndexError, problem, high))


@moves("Gather")
def gather(node: Lowering, x: Any, indices: Any, *, axis: int = 0) -> Any:
    trace, axis, index = active(), axis_of(axis, x.ndim), integers(indices)
    if index.type.count == 1 and trace.values.dependence(index) != DATA:
        try:
            row = sliced(x, {axis: (position(node.ints(indices)[0], x.dims[axis], axis), 1, 1)})
            return new_array(trace.reshape(row.read(), replaced(x.dims, axis, *index.shape)))
        except NeedsValue:
            pass
    result = taken(x.read(), wrapped(index, x.dims[axis]), axis)
    check(index, x.dims[axis], axis)
    return new_array(result)


@moves("GatherElements")
def gather_elements(node: Lowering, x: Any, indices: Any, *, axis: int = 0) -> Any:
    axis, index = axis_of(axis, x.ndim), integers(indices)
    result = active().add(Gather(), x.read(), *element_indices(x.dims, index, axis))
    check(index, x.dims[axis], axis)
    return new_array(result)


@moves("GatherND")
def gather_nd(node: Lowering, x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    trace, parts = active(), list(enumerate(components(indices), batch_dims))
    problem = ValueError, "indices of shape {} don't suit data of shape {}", indices.dims, x.dims
    if not (0 <= batch_dims < indices.ndim and 0 < len(parts) <= x.ndim - batch_dims):
        raise failure(problem)
    require_same_shape(indices.dims[:batch_dims], x.dims[:batch_dims], problem)
    dims = indices.dims[:-1]
    batches = [positions_along(dims, axis) for axis in range(batch_dims)]
    places = [trace.reshape(wrapped(index, x.dims[axis]), dims) for axis, index in parts]
    result = trace.add(Gather(), x.read(), *batches, *places)
    for axis, index in parts:
        check(index, x.dims[axis], axis)
    return new_array(result)


@moves("ReverseSequence")
def reverse_sequence(node: Lowering, x: Any, lengths: Any, *, batch_axis: int = 1, time_axis: int = 0) -> Any:
    if {batch_axis, time_axis} != {0, 1} or x.ndim < 2:
        raise ValueError("the batch and the time must be the first two axes")
    dims = x.dims[:2]
    problem = ValueError, "lengths of shape {} don't suit a batch of {}", lengths.dims, dims[batch_axis]
    require_same_shape(lengths.dims, (dims[batch_axis],), problem)
    require_between(lengths, 0, dims[time_axis], "a length is not from 0 to {}")
    places = [positions_along(dims, axis) for axis in (0, 1)]
    time, length = new_array(places[time_axis]), np.expand_dims(lengths, time_axis)
    places[time_axis] = active().reshape(np.where(time < length, length - 1 - time, time).read(), dims)
    return new_array(active().add(Gather(), x.read(), *places))


@moves("Compress")
def compress(node: Lowering, x: Any, condition: Any, *, axis: int | None = None) -> Any:
    return np.compress(condition, x, axis)


@lowers("NonZero")
def nonzero(node: Lowering, x: Any) -> Any:
    return np.stack(np.nonzero(x)) if x.ndim else np.flatnonzero(x)[None][:0]


@lowers("Unique")
def unique(node: Lowering, x: Any, *, axis: int | None = None, sorted: int = 1) -> Any:
    values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    inverse = inverse.reshape(-1)
    if sorted:
        return values, firsts, inverse, counts
    order = np.argsort(firsts)
    values = np.take(values, order, axis or 0)
    return values, firsts[order], np.argsort(order)[inverse], counts[order]
