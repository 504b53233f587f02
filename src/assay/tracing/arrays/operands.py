"""From whatever the user passes to values of the graph: conversion, promotion and broadcasting."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from assay.ir.dtypes import BOOL, F64, I64, DType, from_numpy
from assay.ir.graph import Array, TensorType, Value
from assay.ir.signature import Parameter
from assay.ir.size import Shape
from assay.ops import Concatenate
from assay.tracing.arrays.found_sizes import require_same_shape, size_as_value
from assay.tracing.arrays.frameworks import tensor_class
from assay.tracing.arrays.sizes import PASSED, mentions
from assay.tracing.arrays.state import active, is_traced, original, refuse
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
