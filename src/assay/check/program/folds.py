"""Computes, a chunk at a time, the boxes that depend on more input than memory may hold."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from assay.check.program.boxes import Box, extents, halves, volume, with_range
from assay.check.program.cells import Cell, Request, conv_part, is_free, work_of
from assay.check.program.convolutions import Part
from assay.check.program.layers import Layers, ScanEnd, doubted, joined, moved, unsure
from assay.check.program.rows import LongRow
from assay.ir.dtypes import BOOL
from assay.ir.graph import Array
from assay.ops import Conv, Convert, Elementwise, Gather, Matmul, Ordering, Reduce, Scan, Scatter

# Yields the tasks that it waits for, so that nested reductions need no recursion.
Task: TypeAlias = Generator["Task", Any, Any]

_SPARSE = 50_000  # elements that cost as much as one more read
_MARKS, _MARKED_LINES = 16, 1024  # running results kept along a scan, and about how many lines get them


class Folds:
    """`compute(cell, op, *inputs)` applies an op. `chunk` is in elements."""

    def __init__(
        self,
        read: Callable[[Sequence[Request]], Task],
        compute: Callable[..., Layers],
        spend: Callable[[float], None],
        chunk: int,
    ) -> None:
        self._read, self._compute, self._spend, self._chunk = read, compute, spend, chunk
        self._rows: dict[Request, LongRow] = {}
        self._marks: dict[Request, dict[int, list[Layers]]] = {}

    def is_large(self, cell: Cell, needed: Sequence[Any]) -> bool:
        if isinstance(cell.op, Gather):
            return volume(needed[0]) > self._chunk and not is_free(cell, 0)
        if isinstance(cell.op, Scatter):
            return volume(needed[1]) > self._chunk
        if isinstance(cell.op, Ordering):
            return cell.inputs[0].shape[-1] > self._chunk
        if isinstance(cell.op, Conv) and is_free(cell, 1):
            return volume(needed[0]) > self._chunk
        return isinstance(cell.op, Reduce | Scan | Matmul | Conv) and max(map(volume, needed)) > self._chunk

    def fold(self, cell: Cell, needed: Sequence[Any], box: Box) -> Task:
        op = cell.op
        if isinstance(op, Reduce):
            return (yield self._reduce(cell, op, needed[0]))[0]
        if isinstance(op, Scan):
            return (yield self._scan(cell, op, box))
        if isinstance(op, Gather):
            return (yield self._gather(cell, box, needed))
        if isinstance(op, Scatter):
            (base,) = yield self._read([(cell.inputs[0], box)])
            return (yield self._scatter(cell, box, base, needed[2]))
        if isinstance(op, Ordering):
            return (yield self._ordering(cell, box))
        if isinstance(op, Conv):
            return (yield self._conv(cell, conv_part(cell, box)))
        return (yield self._matmul(cell, (*needed[0], box[-1])))

    def _reduce(self, cell: Cell, op: Reduce, source: Box) -> Task:
        """The result and, for argmax and argmin, the values found."""
        searches = op.kind.startswith("arg")
        best = replace(op, kind=op.kind.removeprefix("arg"))
        if volume(source) <= self._chunk:
            (x,) = yield self._read([(cell.inputs[0], source)])
            result = self._compute(cell, op, x)
            if not searches:
                return [result]
            start = (np.array(source[op.axes[0]][0]),)
            return [self._compute(cell, Elementwise("add"), result, start), self._compute(cell, best, x)]
        axis = next(axis for axis, length in enumerate(extents(source)) if length > 1)
        low, high = halves(source, axis)
        pairs = list(
            zip((yield self._reduce(cell, op, low)), (yield self._reduce(cell, op, high)), strict=True)
        )
        if axis not in op.axes:
            return [joined(axis - sum(other < axis for other in op.axes), *pair) for pair in pairs]
        both = moved(lambda *parts: np.stack(parts), *pairs[-1])
        result = self._compute(cell, replace(best, axes=(0,)), both)
        if not searches:
            return [result]
        later = self._compute(cell, Convert(BOOL), self._compute(cell, replace(op, axes=(0,)), both))
        return [self._compute(cell, Elementwise("where"), later, *reversed(pairs[0])), result]

    def _scan(self, cell: Cell, op: Scan, box: Box) -> Task:
        axis, (start, stop) = op.axis, box[op.axis]
        width = volume(box) // (stop - start)
        step, lead = max(self._chunk // width, 1), (slice(None),) * axis
        # Another window of the same lines takes up from the nearest of these, not from the start.
        marks = self._marks.setdefault((cell, with_range(box, axis, 0, 0)), {0: []})
        spacing = step * max(cell.shape[axis] // step // _MARKS, 1)
        first = max(mark for mark in marks if mark <= start)
        carried, parts = marks[first], []
        for low in range(first, stop, step):
            high = min(low + step, stop)
            (x,) = yield self._read([(cell.inputs[0], with_range(box, axis, low, high))])
            wanted = op if high > start else ScanEnd(op.kind, axis)
            running = self._compute(cell, wanted, joined(axis, *carried, x))
            carried = [moved(lambda part: part.take([-1], axis), running)]
            if high % spacing == 0 and (1 + len(self._marks)) * width <= _MARKED_LINES:
                marks[high] = carried
            if high > start:
                parts.append(moved(itemgetter((*lead, slice(max(start, low) - high, None))), running))
        return joined(axis, *parts)

    def _matmul(self, cell: Cell, space: Box) -> Task:
        """`space` has the batch axes, then the rows, the terms and the columns."""
        left, right = space[:-1], (*space[:-3], *space[-2:])
        if not self.is_large(cell, [left, right]):
            operands = yield self._read(list(zip(cell.inputs, (left, right), strict=True)))
            return self._compute(cell, cell.op, *operands)
        terms = len(space) - 2
        unused = terms + 1 if volume(left) >= volume(right) else terms - 1
        axis = max((a for a in range(len(space)) if a != unused), key=extents(space).__getitem__)
        low, high = halves(space, axis)
        parts = (yield self._matmul(cell, low)), (yield self._matmul(cell, high))
        if axis == terms:
            return self._compute(cell, Elementwise("add"), *parts)
        return joined(min(axis, terms), *parts)

    def _conv(self, cell: Cell, part: Part) -> Task:
        needed = part.sources()
        for_image = is_free(cell, 1) or volume(needed[0]) >= volume(needed[1])
        split = part.halves(for_image) if self.is_large(cell, needed) else None
        if split is None:
            operands = yield self._read(list(zip(cell.inputs, needed, strict=True)))
            self._spend(work_of(cell, part.box, [*needed]))
            return self._compute(cell, part.local_op(), *operands)
        axis, low, high = split
        parts = (yield self._conv(cell, low)), (yield self._conv(cell, high))
        return self._compute(cell, Elementwise("add"), *parts) if axis is None else joined(axis, *parts)

    def _gather(self, cell: Cell, box: Box, needed: Sequence[Any]) -> Task:
        """Reads only the neighbourhoods that the indices point to."""
        x, *sources = cell.inputs
        indices = yield self._read([(source, needed[1]) for source in sources])
        places = np.stack([np.clip(i[0], 0, n - 1).ravel() for i, n in zip(indices, x.shape, strict=False)])
        rest = needed[0][len(sources) :]
        pending, parts, orders = [np.arange(places.shape[1])], [], []
        while pending:
            self._spend(10 * len(chosen := pending.pop()))
            own = places[:, chosen]
            hull = tuple(zip(own.min(1).tolist(), (own.max(1) + 1).tolist(), strict=True))
            if volume(hull) > 1 and volume(hull + rest) > min(self._chunk, _SPARSE * len(chosen)):
                axis = int(np.argmax(extents(hull)))
                is_low = own[axis] < halves(hull, axis)[0][axis][1]
                pending += [chosen[~is_low], chosen[is_low]]
                continue
            (near,) = yield self._read([(x, hull + rest)])
            parts.append(moved(itemgetter(tuple(own - own.min(1, keepdims=True))), near))
            orders.append(chosen)
        back = np.empty(places.shape[1], np.int64)
        back[np.concatenate(orders)] = np.arange(len(back))
        value = moved(lambda part: part[back].reshape(extents(box)), joined(0, *parts))
        for index in indices:
            if (strays := np.asarray(unsure(index))).any():
                value = doubted(value, strays.reshape(strays.shape + (1,) * len(rest)))
        return value

    def _scatter(self, cell: Cell, box: Box, base: Layers, positions: Box) -> Task:
        """Combines into `base` the updates at `positions`, in C order."""
        updates = (*positions, *box[len(cell.inputs) - 2 :])
        if volume(updates) > self._chunk and volume(positions) > 1:
            axis = next(axis for axis, length in enumerate(extents(positions)) if length > 1)
            for half in halves(positions, axis):
                base = yield self._scatter(cell, box, base, half)
            return base
        values, *indices = yield self._read(
            [(cell.inputs[1], updates), *((source, positions) for source in cell.inputs[2:])]
        )
        return self._compute(cell, cell.op, base, values, *shifted(indices, box))

    def _ordering(self, cell: Cell, box: Box) -> Task:
        lengths = extents(box)
        axis = next((axis for axis, length in enumerate(lengths[:-1]) if length > 1), len(box) - 1)
        if axis < len(box) - 1 or lengths[-1] > 2 * self._chunk:
            low, high = halves(box, axis)
            return joined(axis, (yield self._ordering(cell, low)), (yield self._ordering(cell, high)))
        if (cell, box[:-1]) not in self._rows:
            self._rows[cell, box[:-1]] = LongRow(cell, box[:-1], self._read, self._spend, self._chunk)
        value = yield self._rows[cell, box[:-1]].window(*box[-1])
        return moved(lambda part: part.reshape(lengths), value)


def shifted(indices: Sequence[Layers], box: Box) -> list[Layers]:
    """A scatter's indices, counted from the corner of `box`."""

    def shift(index: Layers, start: int) -> Layers:
        counted: list[Array] = [np.asarray(layer - start) for layer in index[:2]]
        return (*counted, *index[2:])

    return [shift(index, start) if start else index for index, (start, _) in zip(indices, box, strict=False)]
