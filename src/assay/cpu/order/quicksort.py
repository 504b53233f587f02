"""Sorts signed integers: a vector quicksort between two buffers, which ends in sorting networks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from assay.cpu.order.network import in_order, sort_vectors
from assay.cpu.task import INDEX
from assay.ir.dtypes import I32, I64, U8, DType
from assay.loops.builder import Builder
from assay.loops.code import POINTER, Function, Operand, Type, Value
from assay.target import Target

_MOST_LANES_IN_TABLE = 8


def each_vector(b: Builder, count: Value, lanes: int, body: Callable[[Value, int], None]) -> None:
    """Calls `body(position, lanes)` for the whole vectors, and then for each element that is left."""
    whole = count - count % lanes
    if whole.constant != 0:
        with b.loop(0, whole, lanes) as position:
            body(position, lanes)
    if lanes > 1 and (count % lanes).constant != 0:
        with b.loop(whole, count) as position:
            body(position, 1)


def bit_length(b: Builder, x: Value) -> Value:
    return x.dtype.bits - b.unary("leading_zeros", x)


@dataclass(frozen=True)
class Sorter:
    """Each function is made once, so all the kernels of a module share it."""

    target: Target
    dtype: DType
    lanes: int
    vectors: int  # in the largest network

    @property
    def greatest(self) -> int:
        return (1 << self.dtype.bits - 1) - 1

    def at(self, pointer: Value, position: Operand) -> Value:
        return pointer.builder.offset(pointer, position, self.dtype)

    def sort(self, b: Builder, items: Value, spare: Value, count: Value) -> None:
        """Sorts in place. `spare` has room for as many."""
        if count.constant is not None and count.constant <= self.vectors * self.lanes:
            needed = max(-(-count.constant // self.lanes), 2)
            b.call(_network(self, 1 << (needed - 1).bit_length()), items, items, count)
        else:
            patience = 2 * bit_length(b, count)
            b.call(_quicksort(self), items, spare, items, count, ~self.greatest, self.greatest, patience)

    def partition(self, b: Builder, source: Value, result: Value, count: Value, limit: Value) -> Value:
        """Copies the items that are at most `limit` to the front of `result`, and the rest to its back.

        Gives the number at the front.
        """
        return b.call(_partition(self), source, result, count, limit)

    def copy(self, b: Builder, source: Value, result: Value, count: Value) -> None:
        b.call(_copy(self), source, result, count)


@functools.cache
def _copy(s: Sorter) -> Function:
    b = Builder(s.target, "copy", (POINTER, POINTER, INDEX))
    source, result, count = b.arguments
    with b.when(count < s.lanes), b.loop(0, count) as position:
        b.store(result, position, b.load(source, position, s.dtype))
    with b.otherwise(), b.loop(0, count, s.lanes) as position:
        start = b.minimum(position, count - s.lanes)
        b.store(result, start, b.load(source, start, s.dtype, s.lanes))
    return b.function


@functools.cache
def _network(s: Sorter, vectors: int) -> Function:
    """`f(source, result, count)`, for a count that fills over half of the vectors, unless there are 2."""
    b = Builder(s.target, f"network{vectors}", (POINTER, POINTER, INDEX))
    source, result, count = b.arguments
    lanes, room = s.lanes, b.local_array(vectors * s.lanes * s.dtype.size)
    padding, filled = b.constant(s.greatest, s.dtype, lanes), count
    if vectors == 2:
        with b.when(count < lanes):
            b.store(room, 0, padding)
            s.copy(b, source, room, count)
        source, filled = b.select(count < lanes, room, source), b.maximum(count, lanes)
    # A vector that would cross the end stops there instead, and the lanes that it shares become padding.
    starts = [b.minimum(number * lanes, filled - lanes) for number in range(vectors)]
    last_places = b.vector(range(-lanes, 0), s.dtype) + filled.to(s.dtype)
    loaded = [b.load(source, number * lanes, s.dtype, lanes) for number in range(vectors // 2)]
    for number in range(vectors // 2, vectors):
        x = b.load(source, starts[number], s.dtype, lanes)
        loaded.append(b.select(last_places < number * lanes, padding, x))
    ordered = sort_vectors(b, loaded)
    for number in range(vectors // 2 - 1, vectors):
        b.store(room, number * lanes, ordered[number])
    if vectors == 2:
        s.copy(b, room, result, count)
        return b.function
    for number in range(vectors // 2):
        b.store(result, number * lanes, ordered[number])
    for start in starts[vectors // 2 :]:
        b.store(result, start, b.load(room, start, s.dtype, lanes))
    return b.function


@functools.cache
def _partition(s: Sorter) -> Function:
    b = Builder(s.target, "partition", (POINTER, POINTER, INDEX, Type(s.dtype)), INDEX)
    source, result, count, limit = b.arguments
    high = b.variable(0)  # how many have gone to the back

    def place(start: Value, done: Value, lanes: int, new: Value | None = None) -> None:
        """Stores a whole vector at each side of the gap. Only its last `new` lanes count."""
        x, before = b.load(source, start, s.dtype, lanes), high.get()
        is_high = counted = x > limit
        if new is not None:
            is_old = b.first_lanes(lanes - new, lanes)
            is_high, counted = is_high | is_old, is_high & ~is_old
        moved = b.unary("ones", b.bits(counted)).to(I64) if lanes > 1 else counted.to(I64)
        shifted = s.at(result, 0 - before)
        if lanes > _MOST_LANES_IN_TABLE:
            b.store(shifted, done, b.compress(x, ~is_high))
            b.store(shifted, count - moved, b.compress(x, counted), b.first_lanes(moved, lanes))
        else:
            x = _low_lanes_first(b, x, is_high)
            b.store(shifted, done, x)
            b.store(shifted, count - lanes, x)
        high.set(before + moved)

    # SSE2 has no shuffle that data can steer.
    lanes = 1 if s.target.is_x86 and s.lanes * s.dtype.size <= 16 else s.lanes
    if lanes > 1:
        with b.when(count >= 2 * lanes):
            # With the odd ones first, the gap is whole vectors, and the two stores never overlap in part.
            odd = count & lanes - 1
            place(count - lanes, b.constant(0), lanes, odd)
            with b.loop(odd, count, lanes) as done:
                place(done - odd, done, lanes)
            b.ret(count - high.get())
    with b.loop(0, count) as done:
        place(done, done, 1)
    b.ret(count - high.get())
    return b.function


def _low_lanes_first(b: Builder, x: Value, is_high: Value) -> Value:
    if x.lanes == 1:
        return x
    unit = I32 if b.target.is_x86 else U8  # what the target's shuffle moves
    parts = x.dtype.size // unit.size
    flags = np.arange(1 << x.lanes)[:, None] >> np.arange(x.lanes) & 1
    table = np.argsort(flags, kind="stable")[..., None] * parts + np.arange(parts)
    picks = b.load(b.table(table.astype(unit.numpy)), b.bits(is_high) * table[0].size, unit, table[0].size)
    return b.permute(x.view(unit), picks).view(x.dtype)


@functools.cache
def _quicksort(s: Sorter) -> Function:
    """`f(items, spare, result, count, least, greatest, patience)`. `result` is one of the two buffers.

    The items lie from `least` to `greatest`, and every partition narrows that range. After `patience` of
    them the rest halve it, so that no input takes more passes than `patience` and the bits of an item.
    """
    item = Type(s.dtype)
    b = Builder(s.target, "quicksort", (POINTER, POINTER, POINTER, INDEX, item, item, INDEX))
    items, spare, result, count, least, greatest, patience = b.arguments
    with b.when(count <= s.vectors * s.lanes):
        for vectors in (s.vectors >> shift for shift in range(s.vectors.bit_length() - 1)):
            with b.when(count > (vectors // 2 * s.lanes if vectors > 2 else 0)):
                b.call(_network(s, vectors), items, result, count)
                b.ret()
        b.ret()
    with b.when(least.eq(greatest)):
        each_vector(b, count, s.lanes, lambda at, lanes: b.store(result, at, b.splat(least, lanes)))
        b.ret()
    step = count // 9
    samples = [b.load(items, step * number + (step >> 1), s.dtype) for number in range(9)]
    pivot = _median(b, *(_median(b, *samples[first::3]) for first in range(3)))
    middle = (least & greatest) + ((least ^ greatest) >> 1)
    limit = b.select(patience > 0, b.minimum(pivot, greatest - 1), middle)
    low = s.partition(b, items, spare, count, limit)
    b.call(b.function, spare, items, result, low, least, limit, patience - 1)
    rest = (s.at(pointer, low) for pointer in (spare, items, result))
    b.call(b.function, *rest, count - low, limit + 1, greatest, patience - 1)
    return b.function


def _median(b: Builder, x: Value, y: Value, z: Value) -> Value:
    low, high = in_order(b, x, y)
    return b.maximum(low, b.minimum(high, z))
