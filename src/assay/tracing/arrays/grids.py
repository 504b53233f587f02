"""Coordinates of the points of a grid."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from assay.ir.size import product
from assay.tracing.arrays.arguments import counts_of, is_from_data, require_all
from assay.tracing.arrays.axes import iota, size_scalar, stretched
from assay.tracing.arrays.host_function import map_leaves
from assay.tracing.arrays.joining import stack
from assay.tracing.arrays.operands import as_array, common_type, element_type, frozen, operand
from assay.tracing.arrays.shapes import flatten, reshaped
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, is_traced
from assay.tracing.arrays.table import call, implements
from assay.tracing.arrays.traced_array import TracedArray
from assay.tracing.arrays.traced_scalar import compute, concrete, is_python_number, settled


def _spread(lines: list[TracedArray], axes: list[int], is_sparse: Any) -> tuple[TracedArray, ...]:
    """Each line as a new array in which it runs along its axis."""
    dims = tuple(lines[axes.index(axis)].dims[0] for axis in range(len(axes)))
    units = [tuple(dim if a == axis else 1 for a, dim in enumerate(dims)) for axis in axes]
    return tuple(
        stretched(line, unit, *[unit if is_sparse else dims] * 2)
        for line, unit in zip(lines, units, strict=True)
    )


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if indexing not in ("xy", "ij") or not (copy or sparse):
        raise NoLowering(UNSUPPORTED)
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    if copy:
        return _spread([flatten(x) for x in xi], axes, sparse)
    views = [
        reshaped(x, tuple(product(x.dims) if a == axis else 1 for a in range(len(xi))))
        for x, axis in zip(map(as_array, xi), axes, strict=True)
    ]
    container: type = type(np.meshgrid(copy=False, sparse=True))  # it differs between NumPy's versions
    return container(views)


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    dims, element = counts_of(list(dimensions)), element_type(dtype)
    if not dims or element.kind in "bc" or element.is_half:
        raise NoLowering(UNSUPPORTED)
    grid = _spread([iota(dim).astype(element.numpy) for dim in dims], list(range(len(dims))), sparse)
    return grid if sparse else stack(grid)


def _bounds(item: slice) -> list[Any]:
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    return [settled(x) for x in (start, item.stop, step)]


def _count(start: Any, stop: Any, step: Any) -> Any:
    if isinstance(step, complex):
        return int(abs(step))
    if type(step) is int and step > 0 and start.__class__ is stop.__class__ is int:
        return (stop - start + step - 1) // step
    return compute(math.ceil, (stop - start) / step)


def _line(start: Any, stop: Any, step: Any, dtype: np.dtype[Any]) -> TracedArray:
    count = _count(start, stop, step)
    if isinstance(step, complex):
        step = (stop - start) / float(count - 1) if count != 1 else 1
    return (call(np.arange, count).astype(dtype) * step + start).astype(dtype)


def _may_vary(start: Any, stop: Any, step: Any) -> bool:
    """Whether `_line` can follow such bounds from call to call."""
    if type(step) is complex:
        return all(is_python_number(x) or isinstance(x, np.floating) for x in (start, stop))
    return all(map(is_python_number, (start, stop, step)))


@implements(type(np.mgrid).__getitem__)
def grid_of_slices(grid: Any, key: Any) -> Any:
    """`np.mgrid[key]` and `np.ogrid[key]`."""
    items = key if type(key) is tuple else (key,)
    slices = [_bounds(item) for item in items if type(item) is slice]
    numbers = [x for bounds in slices for x in bounds]
    is_regular = bool(items) and len(slices) == len(items) and all(x is not None for x in numbers)
    varies = is_regular and any(map(is_traced, numbers)) and all(_may_vary(*bounds) for bounds in slices)
    if not is_regular or (type(key) is slice and not varies):
        return map_leaves(frozen, grid[concrete(key)])
    if type(key) is slice and not isinstance(key.step, complex):
        return call(np.arange, *slices[0])
    if varies:
        dtype = common_type(operand(abs(x) if type(x) is complex else x) for x in numbers).numpy
        lines = [_line(start, stop, step, dtype) for start, stop, step in slices]
    else:  # only the lines are stored
        lines = [frozen(line.ravel()) for line in np.ogrid[concrete(key)]]
    if type(key) is slice:
        return lines[0]
    counts = [] if grid.sparse else [_count(*(bounds if varies else concrete(bounds))) for bounds in slices]
    if any(not is_from_data(count) and count < 0 for count in counts):
        raise ValueError("negative dimensions are not allowed")
    parts = _spread(lines, list(range(len(lines))), grid.sparse)
    return parts if grid.sparse else stack(parts)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> tuple[TracedArray, ...]:
    x, dims = as_array(indices), counts_of(shape)
    if not x.element.is_integer or not dims or order not in ("C", "F"):
        raise NoLowering(UNSUPPORTED)
    rest = x.astype(np.intp)
    is_inside = (rest >= 0) & (rest < size_scalar(product(dims)))
    require_all(is_inside, ValueError, "an index is out of bounds for an array of this shape")
    direction, parts = -1 if order == "C" else 1, []
    for dim in dims[::direction]:
        rest, part = divmod(rest, size_scalar(dim))
        parts.append(part)
    return tuple(np.moveaxis(as_array(stack(parts[::direction], -1)).copy(), -1, 0))
