"""From whatever the user passes to values of the graph: conversion, promotion and broadcasting."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from assay.ir.dtypes import BOOL, F64, I64, DType, from_numpy
from assay.ir.graph import Array, TensorType, Value
from assay.ir.signature import Parameter
from assay.ir.size import Dim, Shape
from assay.ops import Concatenate
from assay.tracing.arrays.examples import DATA, NOTHING
from assay.tracing.arrays.found_sizes import (
    Problem,
    as_count,
    broadcast_found,
    clash,
    failure,
    require_same_shape,
    size_as_value,
    stretch_found,
)
from assay.tracing.arrays.frameworks import tensor_class
from assay.tracing.arrays.layout import copy_layout
from assay.tracing.arrays.sizes import PASSED, mentions
from assay.tracing.arrays.state import NoLowering, active, is_traced, original, refuse
from assay.tracing.arrays.storage import dense_order
from assay.tracing.arrays.table import call
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_range import TracedRange
from assay.tracing.arrays.traced_scalar import TracedScalar, compute, concrete, settled

# A Python number is weak: it takes the dtype of the arrays that it meets.
Operand: TypeAlias = TracedArray | TracedScalar | int | float | complex


def element_type(dtype: Any) -> DType:
    dtype = np.dtype(original(dtype))
    element = from_numpy(dtype) if dtype.metadata is None else None
    if element is None:
        advice = "" if dtype.isnative else f"; `.astype('{dtype.name}')` gives this machine's byte order"
        refuse(f"it uses the dtype {dtype}, which is not compiled{advice}")
    return element


def numpy_type(dtype: DType | None) -> np.dtype[Any] | None:
    return None if dtype is None else dtype.numpy


def require_cast(array: TracedArray, dtype: DType, casting: Any) -> None:
    if not np.can_cast(array.dtype, dtype.numpy, casting):
        raise TypeError(
            f"Cannot cast array data from {array.dtype!r} to {dtype.numpy!r} "
            f"according to the rule {casting!r}"
        )


def is_sequence(value: Any) -> bool:
    """Whether an argument holds several things, as opposed to being one number or a 0-d array."""
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def operand(value: Any) -> Operand:
    kind = type(value)
    if kind is TracedArray or kind in (int, float, complex):
        return value
    return value.settled() if kind is TracedScalar and value.__class__ is not bool else as_array(value)


def weak_type(value: Operand) -> Any:
    """What stands for an operand in `ufunc.resolve_dtypes`."""
    return value.element.numpy if type(value) is TracedArray else value.__class__


def dims_of(value: Operand) -> Shape:
    return value.dims if type(value) is TracedArray else ()


def common_type(operands: Iterable[Operand]) -> DType:
    kinds = dict.fromkeys(map(weak_type, operands))
    return element_type(np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds)))


def frozen(array: Array, is_scalar: bool = False) -> TracedArray:
    """An array that NumPy has just made from nothing but constants."""
    if type(array) is not np.ndarray:
        refuse(f"it makes a {type(array).__name__}")
    element_type(array.dtype)
    array = array.copy(order="K")
    return new_array(active().data(array), dense_order(array), is_scalar=is_scalar)


def as_array(value: Any, dtype: DType | None = None) -> TracedArray:
    """`np.asarray`, except that a NumPy scalar stays one, and `dtype` applies only to Python data."""
    kind = type(value)
    if kind is TracedArray:
        return value
    if kind is TracedRange:
        return call(np.arange, value.start, value.stop, value.step)
    if kind is TracedScalar:
        if dtype is None and value.__class__ is bool:
            dtype = BOOL
        elif dtype is None:
            dtype = F64 if isinstance(value, float) else I64 if is_in_range(value, I64) else None
        return as_array(value.pin()) if dtype is None else new_array(value_of(value, dtype))
    if isinstance(value, np.ndarray):
        return active().captured(value)
    if isinstance(value, np.generic):
        return new_array(active().literal(value, element_type(value.dtype)), is_scalar=True)
    if tensor_class(value):
        return new_array(as_array(value.array).read())
    # A list from outside may offer itself as one input, which is cheaper than an input for each number.
    if (
        hasattr(kind, "__traced_array__")
        and (whole := value.__traced_array__(dtype and dtype.numpy)) is not None
    ):
        return new_array(whole.read())
    leaves = _leaves(value)
    if any(is_traced(leaf) or isinstance(leaf, np.ndarray) for leaf in leaves):
        return _from_nested(value, leaves, dtype)
    for leaf in leaves:
        if not isinstance(leaf, int | float | complex | np.generic | range):
            refuse(f"it uses a {type(leaf).__name__} as an array")
    return frozen(np.array(value, numpy_type(dtype)))


def _leaves(value: Any, depth: int = 0) -> list[Any]:
    if not isinstance(value, list | tuple):
        return [value]
    if depth > 64:
        raise ValueError("setting an array element with a sequence. It has too many dimensions")
    return [leaf for item in value for leaf in _leaves(item, depth + 1)]


def _from_nested(nested: Any, leaves: list[Any], dtype: DType | None) -> TracedArray:
    trace = active()
    if all(type(x) in (bool, int, float) or (type(x) is TracedScalar and not x.is_from_data) for x in leaves):
        return _from_numbers(nested, leaves, dtype)
    element = dtype or common_type(map(as_array, leaves))

    def build(item: Any) -> Value:
        if not isinstance(item, list | tuple):
            return assigned_value(item, element)
        parts = [build(part) for part in item]
        if not parts:
            return trace.data(np.empty(0, element.numpy))
        problem = "setting an array element with a sequence. The requested array has an inhomogeneous shape"
        for part in parts:
            require_same_shape(part.shape, parts[0].shape, (ValueError, problem))
        return trace.add(Concatenate(0), *(trace.reshape(part, (1, *parts[0].shape)) for part in parts))

    return new_array(build(nested))


def _from_numbers(nested: Any, leaves: list[Any], dtype: DType | None) -> TracedArray:
    """A list of Python numbers is made into an array before each call, which is one input however long."""
    trace = active()

    def both(item: Any) -> tuple[Any, str]:
        if isinstance(item, list | tuple):
            pairs = [both(part) for part in item]
            return [pair[0] for pair in pairs], f"[{', '.join(pair[1] for pair in pairs)}]"
        return (item.example, item.source) if type(item) is TracedScalar else (item, trace.prelude.name(item))

    numbers, source = both(nested)
    example = np.array(numbers, numpy_type(dtype))
    name = trace.prelude.name
    variable = trace.prelude.assign(f"{name(np.array)}({source}, {name(numpy_type(dtype))})")
    array_type = TensorType(element_type(example.dtype), example.shape)
    return new_array(trace.parameter(array_type, Parameter(), variable, example, lambda: concrete(leaves)))


@functools.cache
def integer_range(dtype: DType) -> tuple[int, int]:
    limits = np.iinfo(dtype.numpy)
    return limits.min, limits.max


def is_in_range(number: Any, dtype: DType) -> bool:
    """Whether a Python int fits an integer dtype. For a traced one, the answer is guarded."""
    low, high = integer_range(dtype)
    if dtype is I64 and type(number) is TracedScalar and number.is_from_data:
        return True
    dim = number.dim if type(number) is TracedScalar else None
    if dim is None or mentions(dim, PASSED):
        return compute(_lies_between, low, number, high)
    sizes = active().sizes
    return dtype is I64 or (sizes.at_least(dim, low) and (dtype.size == 8 or sizes.at_least(high, dim)))


def _lies_between(low: int, number: int, high: int) -> bool:
    return low <= number <= high


def value_of(value: Operand, dtype: DType) -> Value:
    """An operand cast to a dtype. A Python int that the dtype can't hold raises `OverflowError`."""
    trace = active()
    if type(value) is TracedArray:
        return trace.convert(value.read(), dtype)
    if type(value) is TracedScalar and isinstance(value, float) and dtype.is_integer:
        value = compute(int, value)
    value = settled(value)
    if type(value) is not TracedScalar:
        return trace.literal(value, dtype)
    if value.is_from_data:
        number = value.value or size_as_value(value.as_dim())
        if dtype.is_integer and dtype is not I64 and number.dtype is I64:
            _require_fit(number, dtype)
        return trace.convert(number if dtype.kind in "biu" else trace.convert(number, F64), dtype)
    if isinstance(value, float):
        passed = trace.parameter(
            TensorType(F64, ()), Parameter("float"), value.source, value.example, value.pin
        )
        return trace.convert(passed, dtype)
    fits = -(2**63) <= value.example < 2**63
    if not fits or (dtype.is_integer and dtype is not I64 and not is_in_range(value, dtype)):
        return trace.literal(value.pin(), dtype)
    if value.dim is not None and not mentions(value.dim, PASSED):
        passed = trace.size_value(value.dim)
    else:
        passed = trace.parameter(
            TensorType(I64, ()), Parameter("int"), value.source, value.example, value.pin
        )
    # NumPy makes a Python int a double first.
    return trace.convert(passed if dtype.kind in "biu" else trace.convert(passed, F64), dtype)


def assigned_value(source: Any, dtype: DType) -> Value:
    """What `array[...] = source` stores: any cast is allowed, but a scalar must fit a signed integer."""
    item = as_array(source, dtype) if isinstance(source, list | tuple | range) else operand(source)
    if type(item) is TracedArray and item.is_scalar and dtype.kind == "i" and item.element.kind in "iuf":
        if isinstance(source, np.generic) and not is_traced(source):
            np.empty(1, dtype.numpy)[0] = source
        elif not np.can_cast(item.dtype, dtype.numpy):
            _require_fit(item.read(), dtype)
    return value_of(item, dtype)


def cast_value(source: Any, dtype: DType) -> Value:
    """`np.asarray(source, dtype)`, in which a NumPy scalar that does not fit wraps round."""
    return value_of(
        as_array(source, dtype) if isinstance(source, list | tuple | range) else operand(source), dtype
    )


def _require_fit(value: Value, dtype: DType) -> None:
    trace = active()
    low, high = integer_range(dtype)
    if value.dtype.is_float:
        value = trace.apply("trunc", trace.convert(value, F64))
        trace.require(trace.apply("equal", value, value), ValueError, "cannot convert float NaN to integer")
        fits = trace.apply("less", value, float(high + 1))
    else:
        fits = trace.apply("less_equal", value, min(high, integer_range(value.dtype)[1]))
    if value.dtype.kind != "u":
        fits = trace.apply("bitwise_and", fits, trace.apply("greater_equal", value, low))
    trace.require(fits, OverflowError, f"the value is out of bounds for {dtype.numpy_name}")


def truth(value: Any) -> Value:
    return value_of(operand(value), BOOL)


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


def as_dim(value: Any) -> Dim:
    """An integer argument that may stay symbolic."""
    if type(value) is TracedArray and value.element.is_integer and not value.dims:
        value = active().integer_inputs.get(value.read(), value)
    return value.as_dim() if type(value) is TracedScalar else operator.index(value)


def run_time_integer(value: Any) -> Value | None:
    """An integer argument that exists only in the graph, such as `np.argmax(x)`. None for any other."""
    if type(value) is TracedScalar:
        return value.value if isinstance(value, int) else None
    if type(value) is not TracedArray or value.dims or not value.element.is_integer:
        return None
    trace, number = active(), value.read()
    return None if number in trace.integer_inputs or trace.values.dependence(number) == NOTHING else number


def integer_from_data(value: Any) -> Value | None:
    """Likewise, but not one that follows from sizes and scalars. For a shape that one is better guarded."""
    number = run_time_integer(value)
    return number if number is not None and active().values.dependence(number) == DATA else None


def as_size(value: Any, problem: str) -> Dim:
    """An integer argument that may come from data. A negative one is a `ValueError`."""
    trace = active()
    if (number := integer_from_data(value)) is not None:
        return as_count(number, (ValueError, problem))
    dim = as_dim(value)
    if not trace.sizes.always_at_least(dim, 0):
        trace.require_size(dim, 0, ValueError, problem)
    return dim


def as_dims(shape: Any) -> Shape:
    return tuple(map(as_dim, shape if is_sequence(shape) else [shape]))


def new_shape(shape: Any) -> Shape:
    problem = "negative dimensions are not allowed"
    dims = tuple(as_size(size, problem) for size in (shape if is_sequence(shape) else [shape]))
    if len(dims) > 64:
        raise ValueError(f"maximum supported dimension for an ndarray is currently 64, found {len(dims)}")
    count = 1
    for dim in dims:
        count *= active().sizes.typical(dim) or 1
    if count >= 2**59:
        raise ValueError(
            "array is too big; `arr.size * arr.dtype.itemsize` is larger than the maximum possible size"
        )
    return dims


def as_axis(axis: Any, rank: int) -> int:
    if type(axis) is bool:
        raise TypeError("an integer is required for the axis")
    return normalize_axis_index(operator.index(axis), rank)


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis or several, in the order given."""
    found = tuple(as_axis(axis, rank) for axis in (axes if is_sequence(axes) else [axes]))
    if len(set(found)) < len(found):
        raise ValueError("repeated axis")
    return found
