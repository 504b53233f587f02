"""A stable sort of long rows, a byte of the keys at a time, lowest first.

In a pass each part counts its digits, a scan gives it a place for each digit, and it moves its items there.
Keys are rotated as they move, so the digit is always their lowest byte and the passes share their code.
"""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace

from assay.gpu.launch import divide
from assay.gpu.order.items import Ends, Item, SharedItems, Spare, choose, greatest, item_dtypes
from assay.gpu.order.lanes import count_earlier, lane_of, lanes_where
from assay.gpu.order.parts import Parts, Tally
from assay.gpu.rows.team import Team
from assay.ir.dtypes import I32, I64
from assay.ir.size import Dim
from assay.kernels.ordering import OrderedRows
from assay.loops.code import Value
from assay.loops.combine import Combiner
from assay.loops.phase import Argument, Machine, Phase

_BITS = 8
_DIGITS = 1 << _BITS  # a block has a thread for each
_ITEMS = 8  # of a thread, in a tile
_TILE = _DIGITS * _ITEMS
_BLOCKS_FOR_MULTIPROCESSOR = 4


def sort_long_rows(rows: OrderedRows, machine: Machine, is_used: Dim) -> list[Phase]:
    parts = Parts(rows, machine, machine.gpu.multiprocessors * _BLOCKS_FOR_MULTIPROCESSOR, _TILE)
    tally, ends, passes = Tally(parts, rows.rows * _DIGITS, is_used), Ends(rows), _passes(rows)
    scan = tally.scan()
    if passes == 1:
        return [_count(tally, ends), *scan, _Move(tally, ends, ends).phase()]
    one, other = (Spare(item_dtypes(rows, parts.launch()), rows.rows, rows.length, is_used) for _ in range(2))
    phases, count = [_count(tally, ends), *scan, _Move(tally, ends, one).phase()], _count(tally, one)
    middle = [count, *scan, _Move(tally, one, other).phase()] if passes > 2 else []
    pairs = [*zip(one.buffers, other.buffers, strict=True), *zip(other.buffers, one.buffers, strict=True)]
    swaps: dict[Argument, Argument] = dict(pairs)
    back = [replace(phase, operands=tuple(swaps.get(x, x) for x in phase.operands)) for phase in middle]
    return [*phases, *(middle + back) * (passes // 2 - 1), count, *scan, _Move(tally, one, ends).phase()]


def _passes(rows: OrderedRows) -> int:
    """One alone can't work in place."""
    return max(rows.source.dtype.size, 1 + (rows.source.buffer is rows.target.buffer))


def _digit(item: Item) -> Value:
    return item[0].to(I32) & _DIGITS - 1


def _count(tally: Tally, source: Ends | Spare) -> Phase:
    parts, launch = tally.parts, tally.parts.launch(_DIGITS)
    b, (row, part) = launch.b, launch.unflatten(launch.b.block(), [parts.rows.rows, parts.count])
    counters, (start, stop) = b.shared_array(_DIGITS * I32.size), parts.stretch(launch, part, _TILE)
    b.store(counters, b.thread(), b.constant(0, I32))
    b.barrier()
    with b.when(start < stop), launch.loop(start, stop, _TILE) as first:
        positions = [first + (b.thread() + at).to(first.dtype) for at in range(0, _TILE, _DIGITS)]
        digits = [_digit(source.load(launch, row, b.minimum(at, stop - 1))) for at in positions]
        for position, digit in zip(positions, digits, strict=True):
            with b.when(position < stop):
                b.atomic_update("add", b.offset(counters, digit, I32), b.constant(1, I32))
    b.barrier()
    tally.store(launch, _line(row, b.thread()), part, b.load(counters, b.thread(), I32))
    return launch.finish(tally.is_used * parts.total)


def _line(row: Value, digit: Value) -> Value:
    return row.to(I64) * _DIGITS + digit.to(I64)


class _Move:
    """A tile is put in order in shared memory first, so that the items of a digit are written together."""

    def __init__(self, tally: Tally, source: Ends | Spare, target: Ends | Spare) -> None:
        self.tally, self.source, self.target, self.rows = tally, source, target, tally.parts.rows
        self.launch = launch = tally.parts.launch(_DIGITS)
        self.b = b = launch.b
        self.dtypes, self.warps = item_dtypes(self.rows, launch), _DIGITS // launch.target.warp
        self.row, self.part = launch.unflatten(b.block(), [self.rows.rows, tally.parts.count])
        self.warp = divide(b.thread(), b.constant(launch.target.warp, I32))
        self.block = Team(launch, _DIGITS, 1, tally.dtype.size)
        self.tile = SharedItems(b, self.dtypes, _TILE)
        self.counters = b.shared_array(self.warps * _DIGITS * I32.size)  # of each warp's digits
        # From a place in the tile to that in the row.
        self.shifts = b.shared_array(_DIGITS * tally.dtype.size)

    def phase(self) -> Phase:
        b, launch, tally = self.b, self.launch, self.tally
        start, stop = tally.parts.stretch(launch, self.part, _TILE)
        with b.when(start < stop):
            line = _line(self.row, b.thread())
            lesser = self._of_lesser_digits(tally.total(launch, line))
            place = b.variable(lesser + tally.before(launch, line, self.part))  # for this thread's digit
            with launch.loop(start, stop, _TILE) as first:
                size = b.minimum(stop - first, _TILE).to(I32)
                place.set(place.get() + self._arrange(first, size, place.get()).to(tally.dtype))
                self._write(size)
        return launch.finish(tally.is_used * tally.parts.total)

    def _of_lesser_digits(self, count: Value) -> Value:
        return self.block.prefixes(Combiner(self.b, "sum", count.dtype), [count])[0][0]

    def _arrange(self, first: Value, size: Value, place: Value) -> Value:
        """Fills the tile. Gives how many of its items have this thread's digit."""
        b, lanes = self.b, self.launch.target.warp
        for warp in range(self.warps):
            b.store(self.counters, b.thread() + warp * _DIGITS, b.constant(0, I32))
        starts = [self.warp * (lanes * _ITEMS) + copy * lanes for copy in range(_ITEMS)]
        items = []
        for at in (start + lane_of(b) for start in starts):
            item = self.source.load(self.launch, self.row, first + b.minimum(at, size - 1).to(first.dtype))
            items.append(choose(at < size, item, greatest(b, self.dtypes)))
        counters = [b.offset(self.counters, self.warp * _DIGITS + _digit(item), I32) for item in items]
        ranks = [b.variable(b.constant(0, I32)) for _ in items]
        b.barrier()
        for start, item, counter, rank in zip(starts, items, counters, ranks, strict=True):
            with b.when(start < size):
                rank.set(self._rank_in_warp(_digit(item), counter))
        b.barrier()
        counts = [b.load(self.counters, b.thread() + warp * _DIGITS, I32) for warp in range(self.warps)]
        total = sum(counts[1:], counts[0])
        before = self._of_lesser_digits(total)
        b.store(self.shifts, b.thread(), place - before.to(place.dtype))
        for warp, count in enumerate(counts):
            b.store(self.counters, b.thread() + warp * _DIGITS, before)
            before = before + count
        b.barrier()
        for start, item, counter, rank in zip(starts, items, counters, ranks, strict=True):
            with b.when(start < size):
                self.tile.store(b.load(counter, 0, I32) + rank.get(), item)
        b.barrier()
        return total

    def _rank_in_warp(self, digit: Value, counter: Value) -> Value:
        """How many of the warp's earlier items have this digit."""
        b, peers = self.b, None
        for bit in range(_BITS):
            is_set = (digit & 1 << bit).ne(0)
            lanes = lanes_where(b, is_set)
            alike = b.select(is_set, lanes, ~lanes)
            peers = alike if peers is None else peers & alike
        assert peers is not None
        earlier, old = count_earlier(b, peers).to(I32), b.variable(b.constant(0, I32))
        with b.when(earlier.eq(0)):
            old.set(b.atomic_update("add", counter, b.unary("ones", peers).to(I32)))
        return b.from_lane(old.get(), b.unary("trailing_zeros", peers).to(I32)) + earlier

    def _write(self, size: Value) -> None:
        b, launch, rows, width = self.b, self.launch, self.rows, self.dtypes[0].bits
        is_last = isinstance(self.target, Ends)
        turn = (width - (_passes(rows) - 1) * _BITS) % width if is_last else _BITS
        with launch.loop(b.thread(), size, _DIGITS) as at:
            key, *position = item = self.tile.load(at)
            rank = b.load(self.shifts, _digit(item), self.tally.dtype) + at.to(self.tally.dtype)
            key = key >> turn | key << width - turn if turn else key
            is_cut = is_last and rows.count != rows.length
            with b.when(rank < launch.size(rows.count, dtype=rank.dtype)) if is_cut else nullcontext():
                self.target.store(launch, self.row, rank, (key, *position))
