"""Arrays that share memory, traced as views of their common base, so that each sees the others' updates."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from assay.ir.graph import Array
from assay.tracing.arrays.storage import dense_order
from assay.tracing.guards import Source

if TYPE_CHECKING:
    from assay.tracing.reader import Reader


class Form(NamedTuple):
    """The steps from a base to a view that a variant is compiled for."""

    order: tuple[int, ...]  # the base's axes in memory
    row_shape: tuple[int, ...]  # the base is reshaped to a grid of this shape, after a first axis
    steps: tuple[int, ...]  # of a slice of each axis of the grid but the last, which takes an index
    axes: tuple[int, ...]  # the view's axis for each of those slices; its others have size 1
    rank: int
    is_writable: bool


def locate(view: Array) -> tuple[Form, list[int], list[int]] | None:
    """How a view comes from its base: the form, the lowest index on each axis of the grid, and the counts."""
    base = view.base
    if type(view) is not np.ndarray or type(base) is not np.ndarray or base.dtype != view.dtype:
        return None
    order, unit = dense_order(base), view.itemsize
    offset, odd = divmod(view.ctypes.data - base.ctypes.data, unit)
    axes = sorted((a for a in range(view.ndim) if view.shape[a] > 1), key=lambda a: -abs(view.strides[a]))
    if order is None or odd or not view.size or not base.flags.writeable or not 0 <= offset < base.size:
        return None
    grid, lows, steps, span = [], [], [], base.size
    for axis in axes:
        stride, odd = divmod(view.strides[axis], unit)
        # If the view was sliced from some reshape of the base, that shape's rows divide these.
        row = math.gcd(span, stride)
        first, offset = divmod(offset, row)
        last = first + (view.shape[axis] - 1) * stride // row
        if odd or not stride or not 0 <= last < span // row:
            return None
        grid.append(span // row)
        lows.append(min(first, last))
        steps.append(stride // row)
        span = row
    form = Form(order, (*grid, span)[1:], tuple(steps), tuple(axes), view.ndim, view.flags.writeable)
    return form, [*lows, offset], [view.shape[axis] for axis in axes]


def traced_view(reader: Reader, view: Array, source: Source) -> Any:
    """The stand-in for a view as a part of its base, or None. Offsets and sizes vary as any int does."""
    located = locate(view)
    if located is None:
        return None
    (form, lows, counts), guards = located, reader.guards
    found = guards.variable(f"{guards.constant(locate)}({source.name})")
    guards.require(f"{found}[0] == {guards.constant(form)}")
    base = reader.read(view.base, f"{source.name}.base", f"{source.label}.base")
    lows, counts = (
        [reader.read(n, f"{found}[{part}][{i}]", f"{source.label}.{name}") for i, n in enumerate(numbers)]
        for part, name, numbers in ((1, "offset", lows), (2, "shape", counts))
    )
    windows = (
        slice(low, low + (count - 1) * abs(step) + 1, abs(step))
        for low, count, step in zip(lows, counts, form.steps, strict=False)
    )
    part = base.transpose(form.order).reshape(-1, *form.row_shape)[(*windows, lows[-1], ...)]
    part = part[(*(slice(None, None, 1 if step > 0 else -1) for step in form.steps), ...)]
    part = part.transpose(sorted(range(len(form.axes)), key=form.axes.__getitem__))
    part = part[(*(slice(None) if axis in form.axes else None for axis in range(form.rank)), ...)]
    part.is_read_only = not form.is_writable
    return part
