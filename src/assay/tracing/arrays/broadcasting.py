"""Broadcasting: of operands to each other, and of a result to the array that is to hold it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from assay.ir.graph import Value
from assay.ir.size import Dim, Shape
from assay.tracing.arrays.found_sizes import Problem, broadcast_found, clash, failure, stretch_found
from assay.tracing.arrays.layout import copy_layout
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import TracedArray, new_array


def broadcast_dims(shapes: Sequence[Shape]) -> Shape:
    distinct = {shape for shape in shapes if shape}
    if len(distinct) < 2:
        return distinct.pop() if distinct else ()
    sizes = active().sizes
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, dim in enumerate(shape, rank - len(shape)):
            so_far = result[axis]
            if so_far == 1:
                result[axis] = dim
            elif dim == 1 or dim == so_far:
                continue
            elif sizes.resolve(dim) == 1 or sizes.resolve(so_far) == 1:
                result[axis] = so_far if sizes.resolve(dim) == 1 else dim
            elif sizes.always_equal(so_far, dim) or sizes.would_be_equal(so_far, dim):
                sizes.equal(so_far, dim)
            elif sizes.would_be_equal(so_far, 1):
                sizes.pin(so_far)
                result[axis] = dim
            elif sizes.would_be_equal(dim, 1):
                sizes.pin(dim)
            else:
                sizes.pin(so_far), sizes.pin(dim)  # the user's code may catch the error and go on
                shown = " ".join(map(sizes.show, shapes))
                raise ValueError(f"operands could not be broadcast together with shapes {shown}")
    return sizes.resolve_all(result)


def broadcastable(
    operands: list[Any],
    kind: type[Exception] = ValueError,
    message: str = "operands could not be broadcast together with shapes ",
) -> list[Any]:
    """Operands whose shapes `broadcast_dims` can join, even if sizes from data are among them."""
    arrays = [x for x in operands if type(x) is TracedArray]
    shapes = [x.dims for x in arrays]
    if len(arrays) < 2 or not clash(shapes):
        return operands
    problem: Any = kind, message + " ".join(["{}"] * len(shapes)), *shapes
    values = iter(broadcast_found([x.read() for x in arrays], problem))
    return [_in_place_of(x, next(values)) if type(x) is TracedArray else x for x in operands]


def stretchable(operand: Any, dims: Shape) -> Any:
    """Likewise for an operand that must broadcast to a given shape."""
    if type(operand) is not TracedArray or not clash([operand.dims, dims]):
        return operand
    problem = ValueError, "operands could not be broadcast together with shapes {} {}", dims, operand.dims
    return _in_place_of(operand, stretch_found(operand.read(), dims, problem))


def _in_place_of(array: TracedArray, value: Value) -> TracedArray:
    return array if value.shape == array.dims else new_array(value, *copy_layout(array))


def stretches_to(source: Shape, target: Shape) -> bool:
    sizes = active().sizes
    if len(source) > len(target):
        return False
    for dim, wanted in zip(reversed(source), reversed(target), strict=False):
        if dim == 1 or sizes.always_equal(dim, wanted):
            continue
        stretches = sizes.would_be_equal(dim, 1) and not sizes.would_be_equal(dim, wanted)
        if not (sizes.equal(dim, 1) if stretches else sizes.equal(dim, wanted) or sizes.equal(dim, 1)):
            return False
    return True


def spread(value: Value, dims: Shape) -> Value:
    """An operand for an elementwise op whose result has the shape `dims`."""
    return active().broadcast(value, dims) if value.shape else value


def store(target: TracedArray, value: Value) -> None:
    """Assign a value of the right dtype, which may have more leading axes of size 1."""
    trace = active()
    shape = value.shape
    while len(shape) > target.ndim and trace.sizes.equal(shape[0], 1):
        shape = shape[1:]
    message = "could not broadcast input array from shape {} into shape {}"
    problem: Problem = ValueError, message, value.shape, target.dims
    value = stretch_found(trace.reshape(value, shape), target.dims, problem)
    if not stretches_to(value.shape, target.dims):
        raise failure(problem)
    target.write(value)


def deliver(result: TracedArray, out: Any) -> TracedArray:
    """The result of a function with an `out` argument."""
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    if out is None:
        return result
    target = output_array(out)
    if target.element is not result.element or not active().sizes.same_shape(target.dims, result.dims):
        raise NoLowering("`out` differs from the result in dtype or shape")
    target.write(active().reshape(result.read(), target.dims), "output array")
    return target


def output_array(out: Any) -> TracedArray:
    if not isinstance(out, np.ndarray):
        raise TypeError("return arrays must be of ArrayType")
    return as_array(out)
