"""Sorts signed integers: a vector quicksort between two buffers, which ends in sorting networks."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from assay.cpu.order.network import in_order, sort_vectors
from assay.cpu.task import INDEX
from assay.ir.dtypes import BOOL, I32, I64, U8, DType
from assay.loops.builder import Builder
from assay.loops.code import POINTER, Function, Operand, Type, Value
from assay.target import Target

_MOST_LANES_IN_TABLE = 8
_MOST_VECTORS = 16  # in a network; one twice as large is no faster, and slow to compile
_UNROLLED = 4
_SAMPLES = 9  # the pivot is the median of three medians of three


def each_vector(b: Builder, count: Value, lanes: int, body: Callable[[Value, int], None]) -> None:
    """Calls `body(position, lanes)` for the whole vectors, and then for each element that is left."""
    whole = count - count % lanes
    if whole.constant != 0:
        with b.loop(0, whole, lanes) as position:
            body(position, lanes)
    if lanes > 1 and (count % lanes).constant != 0:
        with b.loop(whole, count) as position:
            body(position, 1)


def is_ordered(load: Callable[[Value], Value], count: Value, lanes: int, falls: bool = False) -> Value:
    """Whether items never fall, or else never rise. `load` gives `lanes` of them, and there are more."""
    b = count.builder
    holds = b.variable(b.constant(True, BOOL))
    with b.loop(0, count - 1, lanes, breaks=True) as position:
        start = b.minimum(position, count - 1 - lanes)
        x, y = load(start), load(start + 1)
        holds.set(~b.any(x < y if falls else x > y))
        b.break_if(~holds.get())
    return holds.get()


def bit_length(b: Builder, x: Value) -> Value:
    """Of an i64, read without a sign."""
    return (
        64 - b.unary("leading_zeros", x)
        if x.constant is None
        else b.constant((x.constant % 2**64).bit_length())
    )


@dataclass(frozen=True)
class Sorter:
    """Each function is made once, so all the kernels of a module share it."""

    target: Target
    dtype: DType
    lanes: int

    @property
    def greatest(self) -> int:
        return (1 << self.dtype.bits - 1) - 1

    def at(self, pointer: Value, position: Operand) -> Value:
        return pointer.builder.offset(pointer, position, self.dtype)

    def sort(self, b: Builder, items: Value, spare: Value, count: Value) -> None:
        """Sorts in place. `spare` has room for as many."""
        if count.constant is not None and count.constant <= _MOST_VECTORS * self.lanes:
            needed = max(-(-count.constant // self.lanes), 2)
            b.call(_network(self, 1 << (needed - 1).bit_length()), items, items, count)
        else:
            patience = 2 * bit_length(b, count)
            b.call(_quicksort(self), items, spare, items, count, ~self.greatest, self.greatest, patience)

    def partition(self, b: Builder, source: Value, result: Value, count: Value, limit: Value) -> Value:
        """Copies the items that are at most `limit` to the front of `result`, and gives their number.

        They keep their order, and the rest follow in reverse. So what was sorted still rises or falls.
        """
        return b.call(_partition(self), source, result, count, limit)

    def copy(self, b: Builder, source: Value, result: Value, count: Value, reverse: bool = False) -> None:
        b.call(_copy(self, reverse), source, result, count)


@functools.cache
def _copy(s: Sorter, reverse: bool) -> Function:
    b = Builder(s.target, "reverse" if reverse else "copy", (POINTER, POINTER, INDEX))
    source, result, count = b.arguments

    def move(lanes: int) -> None:
        with b.loop(0, count, lanes) as position:
            start = b.minimum(position, count - lanes)
            x = b.load(source, count - lanes - start if reverse else start, s.dtype, lanes)
            b.store(result, start, b.reverse(x) if reverse else x)

    with b.when(count < s.lanes):
        move(1)
    with b.otherwise():
        move(s.lanes)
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
    back = b.variable(0)  # falls by one for each item that goes to the back

    def place(vectors: Sequence[Value], done: Value, valid: Value | None = None) -> None:
        """Stores each vector whole, at both sides of the gap. Only the first `valid` lanes count."""
        lanes, placed = vectors[0].lanes, []
        for x in vectors:  # all the loads first: a CPU may hold them back behind a store to an unknown place
            is_high = x > limit if valid is None else (x > limit) & b.first_lanes(valid, lanes)
            placed.append((s.at(result, back.get()), _low_lanes_first(b, x, is_high)))
            back.set(back.get() - (b.unary("ones", b.bits(is_high)) if lanes > 1 else is_high).to(I64))
        for number, (shifted, x) in enumerate(placed):
            b.store(s.at(shifted, done), number * lanes, x)
            b.store(shifted, count - lanes, x)

    def sweep(start: Value, stop: Value, lanes: int, copies: int) -> None:
        with b.loop(start, stop, copies * lanes) as done:
            first = s.at(source, done)
            place([b.load(first, copy * lanes, s.dtype, lanes) for copy in range(copies)], done)

    # SSE2 has no shuffle that data can steer.
    lanes = 1 if s.target.is_x86 and s.lanes * s.dtype.size <= 16 else s.lanes
    with b.when(count >= 2 * lanes):
        # With the odd ones first, the gap is whole vectors, and the two stores never overlap in part.
        odd = count & lanes - 1
        if lanes > 1:
            place([b.load(source, 0, s.dtype, lanes)], b.constant(0), odd)
        rest = count - (count - odd & _UNROLLED * lanes - 1)
        sweep(odd, rest, lanes, _UNROLLED)
        sweep(rest, count, lanes, 1)
    with b.otherwise():
        sweep(b.constant(0), count, 1, 1)
    b.ret(count + back.get())
    return b.function


def _low_lanes_first(b: Builder, x: Value, is_high: Value) -> Value:
    """The others follow in reverse."""
    if x.lanes == 1:
        return x
    if x.lanes > _MOST_LANES_IN_TABLE:
        return b.compress(x, ~is_high, b.reverse(b.compress(x, is_high, b.constant(0, x.dtype, x.lanes))))
    unit = I32 if b.target.is_x86 else U8  # what the target's shuffle moves
    parts = x.dtype.size // unit.size
    lanes = np.arange(x.lanes)
    ranks = np.where(np.arange(1 << x.lanes)[:, None] >> lanes & 1, 2 * x.lanes - lanes, lanes)
    table = np.argsort(ranks)[..., None] * parts + np.arange(parts)
    stored = unit if 4 * table.size * unit.size <= b.target.l1_bytes else U8  # leave the cache to the items
    picks = b.load(
        b.table(table.astype(stored.numpy)), b.bits(is_high) * table[0].size, stored, table[0].size
    )
    return b.permute(x.view(unit), picks.to(unit)).view(x.dtype)


@functools.cache
def _quicksort(s: Sorter) -> Function:
    """`f(items, spare, result, count, least, greatest, patience)`. `result` is one of the two buffers.

    The items lie from `least` to `greatest`, and every partition narrows that range. After `patience` of
    them the rest halve it, so that no input takes more passes than `patience` and the bits of an item.
    """
    item = Type(s.dtype)
    b = Builder(s.target, "quicksort", (POINTER, POINTER, POINTER, INDEX, item, item, INDEX))
    items, spare, result, count, least, greatest, patience = b.arguments
    with b.when(count <= _MOST_VECTORS * s.lanes):
        for vectors in (_MOST_VECTORS >> shift for shift in range(_MOST_VECTORS.bit_length() - 1)):
            with b.when(count > (vectors // 2 * s.lanes if vectors > 2 else 0)):
                b.call(_network(s, vectors), items, result, count)
                b.ret()
        b.ret()
    step = count // _SAMPLES
    samples = [b.load(items, step * number + (step >> 1), s.dtype) for number in range(_SAMPLES)]
    load = functools.partial(b.load, items, dtype=s.dtype, lanes=s.lanes)
    for falls in (False, True):
        pairs = itertools.pairwise(samples[::-1] if falls else samples)
        looks_ordered = functools.reduce(operator.and_, (x <= y for x, y in pairs))
        with b.when(looks_ordered, rare=True), b.when(is_ordered(load, count, s.lanes, falls)):
            if falls:
                s.copy(b, items, spare, count, reverse=True)
            with b.when(result.ne(ordered := spare if falls else items)):
                s.copy(b, ordered, result, count)
            b.ret()
    with b.when(least >= greatest, rare=True):
        b.ret()  # only if the code is faulty, which its check must live to tell
    pivot = _median(b, *(_median(b, *samples[first::3]) for first in range(3)))
    middle = (least & greatest) + ((least ^ greatest) >> 1)
    # Among few distinct items the pivot is often the greatest, and would leave nothing for the back.
    pivot = b.maximum(b.minimum(pivot, functools.reduce(b.maximum, samples) - 1), least)
    limit = b.select(patience > 0, pivot, middle)
    low = s.partition(b, items, spare, count, limit)
    b.call(b.function, spare, items, result, low, least, limit, patience - 1)
    rest = (s.at(pointer, low) for pointer in (spare, items, result))
    b.call(b.function, *rest, count - low, limit + 1, greatest, patience - 1)
    return b.function


def _median(b: Builder, x: Value, y: Value, z: Value) -> Value:
    low, high = in_order(b, x, y)
    return b.maximum(low, b.minimum(high, z))
