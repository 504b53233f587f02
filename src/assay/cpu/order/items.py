"""Turns elements into the signed integers that get sorted, and those into results.

For a sort, the elements' keys are the items. Otherwise an item has the element's position in its low bits,
which makes the order stable, and above them as much of the key as fits.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

from assay.cpu.order.job import Line, dense
from assay.cpu.order.quicksort import Sorter, bit_length, each_vector
from assay.cpu.task import INDEX
from assay.ir.dtypes import BOOL, I64, UNSIGNED, DType
from assay.loops.builder import Builder
from assay.loops.code import POINTER, Function, Type, Value
from assay.loops.combine import Combiner
from assay.loops.keys import from_key, key_dtype, to_key

Span = tuple[Value, Value]


class Packing(NamedTuple):
    """An item is `(key - least) >> dropped << position_bits | position`. All three are i64."""

    least: Value
    dropped: Value
    position_bits: Value

    @staticmethod
    def of(span: Span, position_bits: Value) -> Packing:
        b, (least, greatest) = position_bits.builder, span
        needed = bit_length(b, greatest - least) + position_bits
        return Packing(least, b.maximum(needed - 63, 0), position_bits)

    def item(self, key: Value, position: Value) -> Value:
        unsigned = UNSIGNED[key.dtype.size]
        part = (key - self.least.to(key.dtype)).to(unsigned) >> self.dropped.to(unsigned)
        return part.to(I64) << self.position_bits | position


def position_bits(b: Builder, length: Value) -> Value:
    return bit_length(b, b.maximum(length - 1, 0))


def low_bits(count: Value) -> Value:
    return (count.builder.constant(1) << count) - 1


@dataclass(frozen=True)
class Coder:
    kind: str
    dtype: DType  # of the elements
    sorter: Sorter

    @property
    def needs_span(self) -> bool:
        """Most wide integers are small, so it pays to find which of their bits differ."""
        return self.kind != "sort" and self.dtype.size == self.sorter.dtype.size

    def span(self, source: Line, length: Value) -> Span:
        """The least and the greatest key, as i64. Without `needs_span`, those of any element."""
        b, key = length.builder, key_dtype(self.dtype)
        if not self.needs_span:
            half = 1 << self.dtype.bits - 1
            low = 0 if self.dtype.kind in "ub" and self.dtype.size < key.size else -half
            low = ~(low + 2 * half - 1) if self.kind == "top_k" else low
            return b.constant(low), b.constant(low + 2 * half - 1)
        lanes, greatest = source.widest(self.sorter.lanes), self.sorter.greatest
        lows, highs = (b.variable(b.constant(start, key, lanes)) for start in (greatest, ~greatest))

        def look(position: Value, width: int) -> None:
            keys = to_key(b, source.load(position, width), self.kind)
            lows.set(b.minimum(lows.get(), keys))
            highs.set(b.maximum(highs.get(), keys))

        each_vector(b, length, lanes, look)
        (least,), (most,) = (
            Combiner(b, kind, key).merge_lanes((x.get(),)) for kind, x in (("min", lows), ("max", highs))
        )
        return least, most

    def packing(self, span: Span, length: Value) -> Packing | None:
        return None if self.kind == "sort" else Packing.of(span, position_bits(length.builder, length))

    def item(self, source: Line, position: Value, lanes: int, packing: Packing | None) -> Value:
        b = position.builder
        key = to_key(b, source.load(position, lanes), self.kind)
        return packing.item(key, position + b.vector(range(lanes), I64)) if packing else key

    def encode(self, source: Line, start: Value, count: Value, items: Value, packing: Packing | None) -> None:
        b = count.builder

        def body(at: Value, lanes: int) -> None:
            b.store(items, at, self.item(source, start + at, lanes, packing))

        each_vector(b, count, source.widest(self.sorter.lanes), body)

    def sort(self, source: Line, items: Value, spare: Value, count: Value, packing: Packing | None) -> None:
        b = count.builder
        self.sorter.sort(b, items, spare, count)
        if packing and packing.dropped.constant != 0:
            with b.when(packing.dropped > 0):
                row = source.pointer, source.step, packing.position_bits
                b.call(_functions(self).settle_ties, *row, items, spare, count)

    def sort_positions(self, source: Line, bits: Value, items: Value, spare: Value, count: Value) -> None:
        """Sorts items of which only the low `bits` count. Those of equal elements are in order already."""
        count.builder.call(
            _functions(self).sort_positions, source.pointer, source.step, bits, items, spare, count
        )

    def decode(self, items: Value, count: Value, target: Line, length: Value) -> None:
        """`length` is that of the whole row."""
        b, dtype = count.builder, self.sorter.dtype
        bits = None if self.kind == "sort" else position_bits(b, length)

        def body(at: Value, lanes: int) -> None:
            x = b.load(items, at, dtype, lanes)
            target.store(at, from_key(x, self.dtype) if bits is None else x & low_bits(bits))

        is_needed = items.ne(target.pointer) if bits is None and self.dtype is dtype else True
        with b.when(b.coerce(is_needed, Type(BOOL))):
            each_vector(b, count, target.widest(self.sorter.lanes), body)


class _Functions(NamedTuple):
    """They call each other, and the keys of a run span fewer bits each time."""

    sort_positions: Function  # by their keys
    settle_ties: Function  # finds the runs that tie for want of dropped bits


@functools.cache
def _functions(coder: Coder) -> _Functions:
    parameters = POINTER, INDEX, INDEX, POINTER, POINTER, INDEX
    sort, settle = (Builder(coder.sorter.target, name, parameters) for name in ("positions", "ties"))
    _sort_positions(sort, coder, settle.function)
    _settle_ties(settle, coder.sorter, sort.function)
    return _Functions(sort.function, settle.function)


def _sort_positions(b: Builder, coder: Coder, settle_ties: Function) -> None:
    pointer, step, bits, items, spare, count = b.arguments
    source, dtype = Line(pointer, step, coder.dtype), coder.sorter.dtype

    def entry(at: Value) -> tuple[Value, Value]:
        position = b.load(items, at, dtype) & low_bits(bits)
        return to_key(b, source.load(position), coder.kind).to(I64), position

    least, greatest = b.variable((1 << 63) - 1), b.variable(-1 << 63)
    with b.loop(0, count) as at:
        key, _ = entry(at)
        least.set(b.minimum(least.get(), key))
        greatest.set(b.maximum(greatest.get(), key))
    with b.when(least.get() < greatest.get()):
        packing = Packing.of((least.get(), greatest.get()), bits)
        with b.loop(0, count) as at:
            b.store(items, at, packing.item(*entry(at)))
        coder.sorter.sort(b, items, spare, count)
        with b.when(packing.dropped > 0):
            b.call(settle_ties, *b.arguments)


def _settle_ties(b: Builder, s: Sorter, sort_positions: Function) -> None:
    *row, bits, items, spare, count = b.arguments
    line, mask = dense(items, s.dtype), low_bits(bits)

    def skip(start: Value, tied: bool) -> Value:
        """The first item from `start` on that does not tie with the next, or that does; else the last."""
        place = b.variable(start)
        for lanes in dict.fromkeys((s.lanes, 1)):
            with b.repeat():
                at = place.get()
                b.break_if(at + lanes >= count)
                differs = (line.load(at, lanes) ^ line.load(at + 1, lanes)) > mask
                b.break_if(b.any(differs if tied else ~differs))
                place.set(at + lanes)
        return place.get()

    done = b.variable(0)
    with b.repeat():
        first = skip(done.get(), tied=False)
        b.break_if(first + 1 >= count)
        done.set(stop := skip(first, tied=True) + 1)
        b.call(sort_positions, *row, bits, s.at(items, first), spare, stop - first)
