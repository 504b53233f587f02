"""The values of one call, with every size known, and which elements each needs of its inputs."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, cast

import numpy as np

from assay.check.program.boxes import Box, extents, volume, with_range
from assay.check.program.bundles import Bundle, Native, Pick
from assay.check.program.convolutions import Part, conv_work, whole_groups
from assay.errors import Location
from assay.ir.dtypes import DType
from assay.ir.graph import Array, Op
from assay.ops import (
    FUNCTIONS,
    Broadcast,
    Concatenate,
    Conv,
    Elementwise,
    Gather,
    IntegerMatmul,
    Matmul,
    Nonzero,
    Ordering,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    SearchSorted,
    Slice,
    Sort,
    Transpose,
    Update,
    View,
)
from assay.ops.restride import Restride, restrided


class OverBudget(Exception):
    """A part of the check can't be done in its time or memory. The message says why."""


TOO_MANY_TURNS = "a loop runs too often to be followed"


@dataclass(frozen=True)
class Unfollowed(Op):
    """What the later turns of such a loop give."""


class Readable(Protocol):
    """An array, or what can give boxes of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: Any, /) -> Any: ...


@dataclass(eq=False, slots=True)
class Cell:
    """An array that is either at hand, as `data`, or computed on demand by `op`."""

    number: int  # greater than those of its inputs
    dtype: DType
    shape: tuple[int, ...]
    location: Location | None = None
    data: Readable | None = None
    op: Op | None = None
    inputs: tuple[Cell, ...] = ()
    slack: int = 0  # how far compiled code may differ: see `slack_of`
    depth_cost: float = 0.0  # of one element, along its dearest chain of inputs
    layers: int = 0  # the most matmuls and convolutions on one chain of inputs
    box: Box = field(init=False)  # all of it

    def __post_init__(self) -> None:
        self.box = tuple([(0, length) for length in self.shape])


Request: TypeAlias = tuple[Cell, Box]


def work_of(cell: Cell, box: Box, needed: list[Box | None]) -> float:
    """Roughly the nanoseconds that NumPy takes. Budgets count these, so no verdict depends on a clock."""
    op = cell.op
    if isinstance(op, Elementwise):
        return _map_work(cell, box, FUNCTIONS[op.function].cost)
    if isinstance(op, View | Pick):
        return 0.0
    if isinstance(op, Bundle | Unfollowed):
        return op.work if isinstance(op, Bundle) else math.inf
    if isinstance(op, Gather):
        return volume(box) + 8.0 * sum(volume(part) for part in needed[1:] if part is not None)
    if isinstance(op, SearchSorted):
        return volume(box) * (4 + 4 * math.log2(1 + cell.inputs[0].shape[-1]))
    if isinstance(op, Update):
        return volume(needed[1]) if needed[1] is not None else 0.0
    read = sum(volume(part) for part in needed if part is not None)
    if isinstance(op, Scatter):
        return 5.0 * read
    if isinstance(op, Ordering):
        each = math.log2(1 + cell.inputs[0].shape[-1]) * (0.4 if isinstance(op, Sort) else 4)
        return read * (2 if isinstance(op, Nonzero) else 2 + each)
    product_work = cell.dtype.size / 100 if cell.dtype.is_float or isinstance(op, IntegerMatmul) else 1
    if isinstance(op, Matmul):
        return read / 2 + volume(box) * cell.inputs[0].shape[-1] * product_work
    if isinstance(op, Conv):
        return read / 2 + conv_work(extents(needed[1] or ()), extents(box), product_work)
    if isinstance(op, Reduce | Scan):
        return 2.0 * read + 20 * volume(box) * isinstance(op, Reduce)  # NumPy is slow on short rows
    return _map_work(cell, box, 1)


def _map_work(cell: Cell, box: Box, cost: int) -> float:
    return volume(box) * (1 + cost * cell.dtype.size / 32) * (5 if cell.dtype.is_half else 1)


def sources(cell: Cell, box: Box) -> list[Box | None]:
    """For each input, the box that `box` of the cell depends on, if any. `box` is not empty."""
    op = cell.op
    if isinstance(op, Elementwise):
        return [box if source.shape else () for source in cell.inputs]
    if isinstance(op, Reshape | Transpose | Broadcast) and box == cell.box:
        return [cell.inputs[0].box]
    shapes = [source.shape for source in cell.inputs]
    if isinstance(op, View):
        return [_view_source(op, box, shapes[0])]
    if isinstance(op, Update):
        part, target = updated_part(op, shapes[1], box)
        return (
            [None if part is not None and volume(part) == volume(box) else box, part]
            if target
            else [box, None]
        )
    if isinstance(op, Concatenate):
        (start, stop), found = box[op.axis], list[Box | None]()
        for shape in shapes:
            low, high = max(start, 0), min(stop, shape[op.axis])
            found.append(with_range(box, op.axis, low, high) if low < high else None)
            start, stop = start - shape[op.axis], stop - shape[op.axis]
        return found
    if isinstance(op, Reduce):
        kept = iter(box)
        return [tuple((0, n) if axis in op.axes else next(kept) for axis, n in enumerate(shapes[0]))]
    if isinstance(op, Scan):
        return [with_range(box, op.axis, 0, box[op.axis][1])]
    if isinstance(op, Matmul):
        inner = (0, shapes[0][-1])
        return [(*box[:-1], inner), (*box[:-2], inner, box[-1])]
    if isinstance(op, Conv):
        return [*conv_part(cell, box).sources()]
    if isinstance(op, Gather):
        rank = len(shapes[1])
        return [(*cell.inputs[0].box[: len(shapes) - 1], *box[rank:]), *[box[:rank]] * (len(shapes) - 1)]
    if isinstance(op, Scatter):
        indices = cell.inputs[2].box
        return [box, (*indices, *box[len(shapes) - 2 :]), *[indices] * (len(shapes) - 2)]
    if isinstance(op, SearchSorted):
        return [(*box[: len(shapes[0]) - 1], (0, shapes[0][-1])), box]
    if isinstance(op, Ordering):
        return [(*box[:-1], (0, shapes[0][-1]))]
    if isinstance(op, Bundle | Pick):
        return [source.box for source in cell.inputs]
    return [box if shape else () for shape in shapes]


def conv_part(cell: Cell, box: Box) -> Part:
    assert isinstance(cell.op, Conv)
    return Part.of(cell.op, [source.shape for source in cell.inputs], box)


def rounded_up(cell: Cell, box: Box, most: int) -> Box:
    """`box`, and what comes with it at little cost if that makes at most `most` elements."""
    op = cell.op
    if isinstance(op, Conv):
        return whole_groups(op, cell.shape[-1], box)
    if isinstance(op, Ordering) and cell.inputs[0].shape[-1] <= most:
        return (*box[:-1], cell.box[-1])
    if isinstance(op, Scatter):
        count = len(cell.inputs) - 2
        wider = (*cell.box[:count], *box[count:])
        return wider if volume(wider) <= min(most, math.prod(cell.inputs[1].shape)) else box
    return box


def is_free(cell: Cell, position: int) -> bool:
    """Whether the op uses this input where it lies, with no memory that grows with it."""
    x = cell.inputs[position].data
    if not isinstance(x, np.ndarray):
        return False
    if isinstance(cell.op, Native):
        return x.flags.c_contiguous
    if isinstance(cell.op, SearchSorted):
        return position == 0 and x.ndim == 1
    if isinstance(cell.op, Conv):
        return position == 1
    return isinstance(cell.op, Bundle) or (isinstance(cell.op, Gather) and position == 0)


def updated_part(op: Update, shape: tuple[int, ...], box: Box) -> tuple[Box | None, tuple[Any, ...]]:
    """The box of an update's second input that lands in `box`, and the index of where in `box` it lands."""
    part, starts = [], []
    for (low, high), start, step, count in zip(box, cast(Any, op.starts), op.steps, shape, strict=True):
        near, far = (low - start, high - 1 - start) if step > 0 else (start - high + 1, start - low)
        first, last = max(0, -(-near // abs(step))), min(count - 1, far // abs(step))
        if first > last:
            return None, ()
        part.append((first, last + 1))
        starts.append(start + first * step - low)
    return tuple(part), Slice(tuple(starts), extents(tuple(part)), op.steps).numpy_key()


def _view_source(op: View, box: Box, shape: tuple[int, ...]) -> Box:
    if isinstance(op, Reshape):
        return _reshape_source(box, shape, cast(Any, op.shape))
    corners = [op.source_index(tuple(ends[side] - side for ends in box), shape) for side in (0, 1)]
    return tuple((min(pair), max(pair) + 1) for pair in zip(*cast(Any, corners), strict=True))


def view_part(cell: Cell, box: Box, source: Box, x: Array) -> Array:
    """`box` of a view, given `x`, which is `source` of its input."""
    op = cell.op
    if isinstance(op, Transpose):
        return op.reference(x)
    if isinstance(op, Broadcast):
        return np.broadcast_to(x, extents(box))
    if isinstance(op, Restride):
        return restrided(x, extents(box), op.sums)
    if isinstance(op, Slice):
        key: Any = (*[slice(None, None, step) for step in op.steps], ...)
        return x[key]
    if x.size == volume(box):
        return x.reshape(extents(box))
    shape = cell.inputs[0].shape
    runs = _runs(shape, cell.shape)
    x = x.reshape([volume(source[old]) for old, _ in runs])
    for axis, (old, new) in enumerate(runs):
        if x.shape[axis] != volume(box[new]):
            grid = np.ix_(*[np.arange(*ends) for ends in box[new]])
            first = _flat([start for start, _ in source[old]], shape[old])
            x = x.take(_flat(grid, cell.shape[new]).ravel() - first, axis)
    return x.reshape(extents(box))


@functools.lru_cache(maxsize=256)
def _runs(old: tuple[int, ...], new: tuple[int, ...]) -> list[tuple[slice, slice]]:
    """Cuts both shapes into runs of axes that hold equally many elements."""
    ends = {math.prod(new[:end]): end for end in range(len(new) + 1)}
    cuts = {math.prod(old[:end]): end for end in range(len(old) + 1)}
    marks = [(0, 0), *((end, ends[count]) for count, end in cuts.items() if count in ends)]
    return [(slice(a, c), slice(b, d)) for (a, b), (c, d) in itertools.pairwise(marks)]


def _flat(index: Any, shape: tuple[int, ...]) -> Any:
    position = 0
    for step, length in zip(index, shape, strict=True):
        position = position * length + step
    return position


def _reshape_source(box: Box, old_shape: tuple[int, ...], new_shape: tuple[int, ...]) -> Box:
    """Within each run of axes it is a range without gaps, in C order."""
    source = []
    for old, new in _runs(old_shape, new_shape):
        first, last = (_flat([ends[side] - side for ends in box[new]], new_shape[new]) for side in (0, 1))
        stride, apart = math.prod(old_shape[old]), False
        for length in old_shape[old]:
            stride //= length
            low, high = first // stride % length, last // stride % length
            source.append((0, length) if apart else (low, high + 1))
            apart = apart or low != high
    return tuple(source)
