"""How a real array enters a trace."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from assay.ir.dtypes import DType
from assay.ir.graph import Array, TensorType, Value
from assay.ir.signature import Parameter
from assay.ir.size import Dim, Shape, dense_strides
from assay.tracing.arrays.operands import element_type
from assay.tracing.arrays.prelude import input_name
from assay.tracing.arrays.sizes import AXIS, STRIDE
from assay.tracing.arrays.state import refuse
from assay.tracing.arrays.storage import Order, Storage, dense_order
from assay.tracing.arrays.traced_array import TracedArray

if TYPE_CHECKING:
    from assay.tracing.arrays.trace import Trace


class ArrayInput(NamedTuple):
    number: int
    example: Array
    traced: TracedArray
    initial: Value


def has_distinct_elements(array: Array) -> bool:
    """Whether each axis steps over all that the axes of smaller stride reach, as after any slicing."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return array.size == 0
        reach += stride * (size - 1)
    return True


def _checked_type(trace: Trace, array: Array) -> DType:
    if type(array) is not np.ndarray:
        refuse(f"it uses a {type(array).__name__}, not a plain numpy.ndarray")
    element = element_type(array.dtype)
    strides = (stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1)
    if not (array.flags.aligned or trace.takes_unaligned) or any(stride % element.size for stride in strides):
        refuse("it uses an array that is not aligned; its `.copy()` would be", lasting=False)
    return element


def _root(trace: Trace, value: Value, order: Order | None, strides: Shape | None, source: str) -> TracedArray:
    traced = TracedArray(Storage(trace, value, None if order == tuple(range(len(value.shape))) else order))
    traced.storage.source, traced.view_strides = source, strides
    return traced


def array_input(
    trace: Trace, number: int, example: Array, symbolic_axes: Collection[int], symbolic_strides: bool
) -> ArrayInput:
    element, name, sizes = _checked_type(trace, example), input_name(number), trace.sizes
    dims = tuple(
        sizes.new(AXIS, size, f"{name}.shape[{axis}]") if axis in symbolic_axes else size
        for axis, size in enumerate(example.shape)
    )

    def stride_of(axis: int) -> Dim:
        stride = 0 if dims[axis] == 1 else example.strides[axis] // element.size
        if abs(stride) <= 1 or not (symbolic_strides or symbolic_axes):
            return stride
        sign = 1 if stride > 0 else -1
        return sign * sizes.new(STRIDE, abs(stride), f"{name}.strides[{axis}] // {sign * element.size}")

    order = dense_order(example)
    gaps = tuple(map(stride_of, range(example.ndim))) if order is None else None
    strides = None if example.flags.c_contiguous else gaps or dense_strides(dims, order)
    parameter = Parameter("array", strides, trace.takes_unaligned)
    value = trace.parameter(TensorType(element, dims), parameter, name, example)
    traced = _root(trace, value, order, gaps, name)
    traced.storage.is_read_only = not example.flags.writeable
    return ArrayInput(number, example, traced, value)


def constant_array(trace: Trace, array: Array) -> TracedArray:
    element, order = _checked_type(trace, array), dense_order(array)
    gaps = tuple(stride // element.size for stride in array.strides) if order is None else None
    # A view of its own, since the user can still assign to the constant's `shape`.
    traced = _root(trace, trace.data(array.view()), order, gaps, trace.prelude.name(array))
    traced.storage.is_read_only = True
    return traced
