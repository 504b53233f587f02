"""Reads at positions that come from data. No position can leave the array."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from assay.cpu.access import MOST_SINGLE_LOADS, Memory, Point, Position
from assay.cpu.task import CACHE_LINE
from assay.ir.dtypes import I64, U64
from assay.ir.size import Symbol
from assay.kernels.expr import Apply, Element, Expr, Literal, Padded, Pick, extent
from assay.loops.code import Value
from assay.loops.conversion import register_dtype
from assay.ops import Elementwise

_ROWS_AHEAD = 12
_LESS, _WHERE = Elementwise("less"), Elementwise("where")


def pick(memory: Memory, node: Pick, point: Point, indices: Sequence[Value]) -> Value:
    if isinstance(node, Padded):
        sizes = (memory.scope.size(extent(axis)).to(U64) for axis in node.over)
        inside = (index.to(U64) < size for index, size in zip(indices, sizes, strict=True))
        value = _clipped(memory, node, point, indices)
        return memory.b.select(functools.reduce(operator.and_, inside), value, 0)
    stored = [found for operand in node.operands if (found := _stored_index(operand))]
    steering = [axis for axis in point if any(axis in operand.axes for operand in node.operands)]
    vector = next((axis for axis in point if point[axis].lanes > 1 and axis in node.axes), None)
    if vector and steering and len(stored) == len(indices):
        if vector not in steering:
            _fetch_later_row(memory, node, point, stored, steering[-1], vector)
        elif point[vector].valid is None and point[vector].lanes <= MOST_SINGLE_LOADS:
            return _lane_by_lane(memory, node, point, indices, stored, vector)
    return _clipped(memory, node, point, indices)


def _fetch_later_row(
    memory: Memory, node: Pick, point: Point, stored: Sequence[Element], rows: Symbol, vector: Symbol
) -> None:
    """The CPU can't guess which row comes next, but the indices tell."""
    if memory.form(node.body)[0].get(vector) == 1 and point[vector].delta * node.dtype.size % CACHE_LINE == 0:
        ahead = point[rows].base + (point[rows].delta + _ROWS_AHEAD)
        later = {**point, rows: Position(memory.b.minimum(ahead, memory.scope.size(extent(rows) - 1)))}
        steps = {
            over: Position(memory.load(index, later)) for over, index in zip(node.over, stored, strict=True)
        }
        memory.b.prefetch(memory.address(node.body, {**later, **steps}))


def _lane_by_lane(
    memory: Memory,
    node: Pick,
    point: Point,
    indices: Sequence[Value],
    stored: Sequence[Element],
    axis: Symbol,
) -> Value:
    """Taking indices out of a vector costs more than loading them again, which serves if all are in range."""
    b = memory.b
    position, sizes = point[axis], [memory.scope.size(extent(over)).to(U64) for over in node.over]
    outside = [memory.load(index, point).to(U64) >= size for index, size in zip(stored, sizes, strict=True)]
    result = b.variable(b.constant(0, register_dtype(node.dtype), position.lanes))
    with b.when(b.any(functools.reduce(operator.or_, outside)), rare=True):
        result.set(_clipped(memory, node, point, indices))
    with b.otherwise():
        lanes = []
        for lane in range(position.lanes):
            single = {**point, axis: Position(position.base, position.delta + lane)}
            steps = {over: memory.load(index, single) for over, index in zip(node.over, stored, strict=True)}
            lanes.append(memory.load_at(node.body, single, steps))
        result.set(b.pack(lanes))
    return result.get()


def _stored_index(index: Expr) -> Element | None:
    """The element that an index equals, at least where that element is not negative."""
    if isinstance(index, Apply) and index.op == _WHERE:
        test, _, index = index.args
        if not (isinstance(test, Apply) and test.op == _LESS and test.args[0] is index):
            return None
        if not (isinstance(test.args[1], Literal) and test.args[1].value == 0):
            return None
    return index if isinstance(index, Element) and index.dtype is I64 else None


def _clipped(memory: Memory, node: Pick, point: Point, indices: Sequence[Value]) -> Value:
    b = memory.b
    steps = {
        axis: b.maximum(b.minimum(index, memory.scope.size(extent(axis) - 1)), 0)
        for axis, index in zip(node.over, indices, strict=True)
    }
    return memory.load_at(node.body, point, steps)
