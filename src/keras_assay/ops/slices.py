"""Reading and updating parts of a tensor at places that may come from data."""

from __future__ import annotations

import operator
from typing import Any

from assay.errors import error
from assay.tracing.arrays import TracedArray, is_traced
from assay.tracing.arrays.arguments import as_dim, run_time_integer
from assay.tracing.arrays.found_sizes import found_size, require, size_as_value
from assay.tracing.arrays.keys import sliced
from assay.tracing.arrays.positions import wrapped
from assay.tracing.arrays.state import active
from keras_assay.ops.common import array, np
from keras_assay.ops.table import CORE, provides
from keras_assay.tensor import unwrapped

_REDUCTIONS = {"add": np.add, "max": np.maximum, "min": np.minimum, "mul": np.multiply}


@provides(CORE)
def scatter(indices: Any, values: Any, shape: Any) -> Any:
    values = array(values)
    return scatter_update(np.zeros(_integers(shape), values.dtype), indices, values, "add")


@provides(CORE)
def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Any:
    if reduction is not None and reduction not in _REDUCTIONS:
        raise error(
            ValueError, f"scatter_update: reduction is {reduction!r}, not None or in {[*_REDUCTIONS]}"
        )
    result, indices = array(inputs).copy(), array(indices)
    key = tuple(indices[..., axis] for axis in range(indices.shape[-1]))
    if reduction is None:
        result[key] = array(updates, result.dtype)
    else:
        _REDUCTIONS[reduction].at(result, key, array(updates, result.dtype))
    return result


@provides(CORE)
def slice_(inputs: Any, start_indices: Any, shape: Any) -> Any:
    return _window("slice", array(inputs), start_indices, _integers(shape))


@provides(CORE)
def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Any:
    result = array(inputs).copy()
    updates = array(updates, result.dtype)
    _window("slice_update", result, start_indices, updates.shape)[...] = updates
    return result


@provides(CORE)
def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[Any]:
    x = np.moveaxis(array(x), axis, 0)
    if num is not None and x.shape[0] != num:
        raise error(ValueError, f"unstack: num is {num}, but axis {axis} has the size {x.shape[0]}")
    return [x[position, ...] for position in range(operator.index(x.shape[0]))]


def _integers(given: Any) -> list[Any]:
    """The items of a list or of a tensor. Sizes stay symbolic."""
    return [x if is_traced(x) and type(x) is not TracedArray else operator.index(x) for x in unwrapped(given)]


def _window(name: str, x: Any, start_indices: Any, shape: Any) -> Any:
    """A view. A negative start counts from the end, and a size of -1 reaches to it."""
    starts = list(unwrapped(start_indices))
    if not len(starts) == len(shape) == x.ndim:
        found = f"{len(starts)} starts and {len(shape)} sizes"
        raise error(ValueError, f"{name}: a tensor with {x.ndim} axes can't take {found}")
    for axis, (start, size) in enumerate(zip(starts, shape, strict=True)):
        length = x.shape[axis]
        message = f"{name}: {{}} elements from index {{}} don't fit in axis {axis} with size {{}}"
        if size < -1:
            raise error(ValueError, f"{name}: the size for axis {axis} is {size}, which is below -1")
        if is_traced(start) and (given := run_time_integer(start)) is not None:
            trace, length, count = active(), x.dims[axis], 0 if size == -1 else as_dim(size)
            begin = wrapped(given, length)
            is_below = trace.apply("less_equal", begin, size_as_value(length - count))
            fits = trace.apply("bitwise_and", trace.apply("greater_equal", begin, 0), is_below)
            require(fits, (IndexError, message, count, given, length))
            place = found_size(begin, 0)
            x = sliced(x, {axis: (place, length - place if size == -1 else count, 1)})
            continue
        first = start if is_traced(start) else operator.index(start)
        first = first + length if first < 0 else first
        size = length - first if size == -1 else size
        if first < 0 or size < 0 or first + size > length:
            raise error(IndexError, message.format(size, start, length))
        x = x[(*[slice(None)] * axis, slice(first, first + size))]
    return x
