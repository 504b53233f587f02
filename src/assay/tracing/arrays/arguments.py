"""The arguments of a function as lowerings need them: axes, counts and shapes, and checks of arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from assay.ir.graph import Value
from assay.ir.size import Dim, Shape
from assay.tracing.arrays.data_numbers import python_number
from assay.tracing.arrays.examples import DATA, NOTHING
from assay.tracing.arrays.found_sizes import as_count, is_found
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import call
from assay.tracing.arrays.traced_array import TracedArray
from assay.tracing.arrays.traced_scalar import TracedScalar

ABSENT: Any = np._NoValue  # type: ignore[attr-defined]


def is_sequence(value: Any) -> bool:
    """Whether an argument holds several things, as opposed to being one number or a 0-d array."""
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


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


def of_rank(a: Any, least: int = 1) -> Any:
    """An array with enough axes. Odd cases go to NumPy, which also raises its own errors."""
    x = as_array(a)
    if x.ndim < least:
        raise NoLowering(UNSUPPORTED)
    return x


def integer(given: Any) -> Any:
    """An integer of any type as a Python int, which may be traced."""
    if isinstance(given, np.ndarray) or type(given) is TracedArray:
        x = as_array(given)
        if x.dims or not x.element.is_integer:
            raise NoLowering(UNSUPPORTED)
        number = active().integer_inputs.get(x.read())
        number = python_number(x, int) if number is None else number
        return operator.index(x) if number is None else number
    if given.__class__ is not int and not isinstance(given, np.integer):
        raise NoLowering(UNSUPPORTED)
    return given if type(given) is TracedScalar else int(given)


def is_from_data(number: Any) -> bool:
    return type(number) is TracedScalar and number.is_from_data


def known_integer(given: Any) -> Any:
    """Likewise, for one that Python can compare while tracing."""
    if is_from_data(number := integer(given)):
        raise NoLowering("an offset or a position depends on the data")
    return number


def integers(given: Any) -> list[Any]:
    """One integer or several."""
    if not is_sequence(given):
        return [integer(given)]
    return list(map(integer, as_array(given) if isinstance(given, np.ndarray) else given))


def counts_of(given: Any) -> Shape:
    counts = integers(given)
    if any(not is_from_data(count) and count < 0 for count in counts):
        raise NoLowering(UNSUPPORTED)
    return new_shape(counts)


def require_elements(size: Dim, kind: type[Exception], message: str) -> None:
    """An empty array is left to NumPy, unless only the data can tell that it is one."""
    if is_found(size):
        active().require_size(size, 1, kind, message)
    elif not active().sizes.at_least(size, 1):
        raise NoLowering("the array is empty")


def require_all(holds: Any, kind: type[Exception], message: str) -> None:
    """Raises in each call in which an element is false."""
    active().require(call(np.all, holds).read(), kind, message)


def comparable(a: Any) -> TracedArray:
    x = as_array(a)
    if x.element.kind == "c":
        raise NoLowering("complex numbers are not compiled")
    return x
