"""A bitonic sort of the items in a block's shared memory, and the schedule of rows that fit there."""

from __future__ import annotations

from collections.abc import Sequence

from assay.gpu.counts import power_of_two
from assay.gpu.launch import LaunchBuilder, largest
from assay.gpu.order.items import Ends, Item, SharedItems, choose, greatest, item_dtypes, precedes
from assay.ir.dtypes import I32, DType
from assay.ir.size import Dim, ceil_divide, estimate
from assay.kernels.ordering import OrderedRows
from assay.loops.code import Value
from assay.loops.gpu_builder import GpuBuilder
from assay.loops.phase import Machine, Phase

_LEVELS_IN_ROUND = 3  # of the network, which a thread does in registers between two barriers
ITEMS = 1 << _LEVELS_IN_ROUND  # of each thread
USUAL_SIZE = 2048
_SIZE_FOR_SHORT_ROWS = 1024
_MOST_THREADS = 512  # more would leave each too few registers
_BANKS = 32


class Network:
    """It holds `ITEMS` for each thread of the block."""

    def __init__(self, launch: LaunchBuilder, dtypes: Sequence[DType]) -> None:
        self.launch, self.b, self.size = launch, launch.b, ITEMS * launch.threads
        self.items = SharedItems(launch.b, dtypes, self.size)

    def load(self, at: Value) -> Item:
        return self.items.load(_swizzled(at))

    def store(self, at: Value, item: Item) -> None:
        self.items.store(_swizzled(at), item)

    def places(self) -> list[Value]:
        """A thread's share, such that neighbours have neighbours."""
        return [self.b.thread() + copy * self.launch.threads for copy in range(ITEMS)]

    def sort(self, levels: Value) -> None:
        """Sorts each run of `2**levels` items. It begins and ends with a barrier."""
        b = self.b
        b.barrier()
        with self.launch.loop(0, levels) as done:
            turn = b.select(done + 1 < levels, b.constant(2, I32) << done, 0)  # this bit marks falling runs
            left = b.variable(done + 1)
            with b.repeat():
                top = left.get()
                low = b.maximum(top - _LEVELS_IN_ROUND, 0)
                self._round(low, top - low, turn)
                b.barrier()
                b.break_if(low.eq(0))
                left.set(low)

    def _round(self, low: Value, levels: Value, turn: Value) -> None:
        """Orders the pairs whose places differ in one of the `levels` bits from `low` up, highest first."""
        b, gap = self.b, self.b.constant(1, I32) << low
        first = (b.thread() >> low << low + _LEVELS_IN_ROUND) | (b.thread() & gap - 1)
        places = [_swizzled(first) ^ _swizzled(gap * number) for number in range(ITEMS)]
        falls = [((first | gap * number) & turn).ne(0) for number in range(ITEMS)]
        items = [self.items.load(place) for place in places]
        for level in reversed(range(_LEVELS_IN_ROUND)):
            for one in (number for number in range(ITEMS) if not number >> level & 1):
                other = one | 1 << level
                x, y = items[one], items[other]
                swaps = (precedes(y, x) ^ falls[one]) & (levels > level)
                items[one], items[other] = choose(swaps, y, x), choose(swaps, x, y)
        for place, item in zip(places, items, strict=True):
            self.items.store(place, item)


def _swizzled(at: Value) -> Value:
    """Whichever bits a round leaves to the lanes, they then meet in no bank."""
    return at ^ (at >> _LEVELS_IN_ROUND & _BANKS - 1)


def levels_for(b: GpuBuilder, length: Value) -> Value:
    return I32.bits - b.unary("leading_zeros", b.maximum(length, 1) - 1)


def longest_row(rows: OrderedRows, machine: Machine) -> int:
    launch = LaunchBuilder(machine, _MOST_THREADS)
    fitting = launch.target.shared_bytes // sum(dtype.size for dtype in item_dtypes(rows, launch))
    return min(1 << fitting.bit_length() - 1, ITEMS * _MOST_THREADS)


def sort_short_rows(rows: OrderedRows, machine: Machine, longest: int, is_used: Dim) -> Phase:
    """Each row is padded to a power of two, and a block takes as many as fit."""
    padded, is_known = power_of_two(longest), largest(rows.length, machine.fixed) <= longest
    all_rows = power_of_two(estimate(rows.rows, machine.hints) * padded)
    size = max(padded, min(all_rows, _SIZE_FOR_SHORT_ROWS), ITEMS * machine.gpu.warp)
    launch, ends = LaunchBuilder(machine, size // ITEMS), Ends(rows)
    b, network = launch.b, Network(launch, dtypes := item_dtypes(rows, launch))
    length, count = (launch.size(dim, dtype=I32) for dim in (rows.length, rows.count))
    levels = b.constant(padded.bit_length() - 1, I32) if is_known else levels_for(b, length)
    total = launch.index(rows.rows)
    first = b.block().to(total.dtype) * (b.constant(size, I32) >> levels).to(total.dtype)
    with b.when((first < total) & (count > 0)):
        places = network.places()
        where = [(first + (at >> levels).to(total.dtype), at - (at >> levels << levels)) for at in places]
        items = [ends.load(launch, b.minimum(row, total - 1), b.minimum(at, length - 1)) for row, at in where]
        for place, (_, position), item in zip(places, where, items, strict=True):
            network.store(place, choose(position < length, item, greatest(b, dtypes)))
        network.sort(levels)
        for place, (row, rank) in zip(places, where, strict=True):
            with b.when((row < total) & (rank < count)):
                ends.store(launch, row, rank, network.load(place))
    if is_known:
        return launch.finish(ceil_divide(rows.rows, size // padded))
    least = 1 + (size - 1) // (2 * rows.length + 1)  # rows in a block, as padding less than doubles each
    return launch.finish(is_used * ((rows.rows + least - 1) // least))
