"""Ops that make a tensor of attributes, sizes and positions."""

from __future__ import annotations

import math
from typing import Any

import numpy

from assay.ir.dtypes import F32, F64, I64
from assay.onnx.ops.common import Lowering, axis_of, dtype_of, np
from assay.onnx.ops.moving import dims_of, moves, only, sizes_of, with_room
from assay.onnx.ops.table import lowers
from assay.onnx.values import entered
from assay.ops import Iota
from assay.tracing.arrays.arguments import as_dim
from assay.tracing.arrays.axes import positions_along
from assay.tracing.arrays.operands import value_of
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.arrays.traced_scalar import compute

_PLAIN = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}


@lowers("Constant")
def constant(node: Lowering, **attributes: Any) -> Any:
    if len(attributes) != 1:
        raise ValueError(f"it must have one attribute, not {len(attributes)}")
    ((name, given),) = attributes.items()
    if name in _PLAIN:
        return numpy.array(given, _PLAIN[name])
    if name not in ("value", "sparse_value"):
        raise NoLowering("compiled code can't hold strings")
    return entered(given, lambda array: array)


@lowers("ConstantOfShape")
def constant_of_shape(node: Lowering, shape: Any, *, value: Any = None) -> Any:
    trace, fill = active(), numpy.zeros((), numpy.float32) if value is None else value.reshape(())
    dims = with_room(sizes_of(node.ints(shape)), fill.itemsize)
    return entered(fill, lambda array: new_array(trace.broadcast(trace.data(array), dims)))


@lowers("Range")
def range_(node: Lowering, start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Any:
    trace, element = active(), start.element
    first, end, step = (only(node.ints(x), "each operand") for x in (start, limit, delta))
    if step == 0:
        raise ValueError("delta can't be 0")
    if element.is_integer:
        span, stride = (end - first, step) if step > 0 else (first - end, -step)
        count, working = (span + stride - 1) // stride if span >= 0 else 0, I64
    else:
        count = compute(_float_count, first, end, step)
        working = F32 if element.is_half and dtype_of(stash_type) == numpy.float32 else F64
    (length,) = with_room((as_dim(count),), element.size)
    # From the numbers and not the operands, so that the range of the result is known.
    value = trace.convert(trace.shared(Iota(length)), working)
    if type(step) is not int or step != 1:
        value = trace.apply("multiply", value, value_of(step, working))
    if type(first) is not int or first != 0:
        value = trace.apply("add", value, value_of(first, working))
    return new_array(trace.convert(value, element))


def _float_count(start: float, limit: float, delta: float) -> int:
    steps = (limit - start) / delta
    if not steps < math.inf:
        raise ValueError(f"a range from {start} to {limit} by {delta} has no end")
    return math.ceil(max(steps, 0))


def _above_diagonal(rows: Any, columns: Any) -> Any:
    """How far each element of a matrix is."""
    row, column = (positions_along((rows, columns), axis) for axis in (0, 1))
    return new_array(active().apply("subtract", column, row))


@lowers("EyeLike", narrow=True)
def eye_like(node: Lowering, x: Any, *, dtype: int | None = None, k: int = 0) -> Any:
    if len(dims_of(x)) != 2:
        raise ValueError(f"it takes a matrix, not {len(dims_of(x))} axes")
    is_one = _above_diagonal(*dims_of(x)) == k
    pair = numpy.array([1, 0], x.dtype if dtype is None else dtype_of(dtype))
    return entered(pair, lambda array: np.where(is_one, *array))


@moves("Trilu")
def trilu(node: Lowering, x: Any, k: Any = None, *, upper: int = 1) -> Any:
    if x.ndim < 2:
        raise ValueError(f"it takes matrices, not {x.ndim} axes")
    above, k = _above_diagonal(*x.dims[-2:]), 0 if k is None else k.reshape(())
    return np.where(above >= k if upper else above <= k, x, x.dtype.type(0))


@moves("OneHot")
def one_hot(node: Lowering, indices: Any, depth: Any, values: Any, *, axis: int = -1) -> Any:
    count, axis = only(node.ints(depth), "depth"), axis_of(axis, indices.ndim + 1)
    count = count if depth.element.is_integer else compute(int, count)
    dims = with_room((*indices.dims[:axis], *sizes_of([count]), *indices.dims[axis:]), values.itemsize)
    if indices.dtype == numpy.uint64:
        indices = np.minimum(indices, 2**63 - 1)
    places = np.expand_dims(indices.astype(numpy.int64), axis)
    off, on = values.reshape(2)
    return np.where(
        np.where(places < 0, places + count, places) == new_array(positions_along(dims, axis)), on, off
    )
