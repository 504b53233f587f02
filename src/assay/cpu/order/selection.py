"""Top-k without a sort of the row.

A first pass finds the best key of each of some groups, and so a limit that at least k elements reach. A
second notes the elements that do. If those are too many, the best k so far give a closer limit.
"""

from __future__ import annotations

from assay.cpu.order.items import Coder, low_bits, position_bits
from assay.cpu.order.job import Job, Line, dense
from assay.cpu.order.nonzero import each_bit
from assay.cpu.task import PhaseBuilder
from assay.ir.dtypes import I64, U64
from assay.ir.size import ceil_divide
from assay.kernels.ordering import step
from assay.loops.code import Value
from assay.loops.keys import key_dtype, to_key
from assay.loops.phase import Phase

_GROUPS_FOR_EACH_RESULT = 2
_VECTORS_AT_ONCE = 4


def select_in_rows(job: Job, coder: Coder) -> list[Phase]:
    phase = PhaseBuilder(coder.sorter.target)
    selection = _Selection(job, coder, phase)
    with phase.main.b.when(selection.count > 0), job.each_row(phase) as (source, target):
        selection.select(source)
        coder.decode(selection.items, selection.count, target, selection.length)
    return [phase.finish(job.row_tasks)]


class _Selection:
    def __init__(self, job: Job, coder: Coder, phase: PhaseBuilder) -> None:
        main, self.b, self.coder, self.key = phase.main, phase.main.b, coder, key_dtype(coder.dtype)
        has_vectors = coder.sorter.lanes > 1 and step(job.source, job.along) == 1
        self.lanes = coder.sorter.lanes * I64.size // self.key.size if has_vectors else 1
        width = _VECTORS_AT_ONCE * self.lanes
        groups = width * ceil_divide(_GROUPS_FOR_EACH_RESULT * job.count, width)
        room = 2 * groups + width
        self.items, self.spare = (main.scratch_at(phase.reserve(room * I64.size)) for _ in range(2))
        self.groups, self.room, self.length = map(main.size, (groups, room, job.length))
        self.count, self.bits = (
            self.b.minimum(main.size(job.count), self.length),
            position_bits(self.b, self.length),
        )
        self.greatest = (1 << self.key.bits - 1) - 1

    def keys(self, source: Line, position: Value, lanes: int = 1) -> Value:
        return to_key(self.b, source.load(position, lanes), self.coder.kind)

    def first_limit(self, source: Line) -> Value:
        """A group is one lane of every so many vectors, so a stretch of good elements falls into them all."""
        b, lanes, best = self.b, self.lanes, dense(self.spare, self.key)
        with b.loop(0, self.groups, lanes) as group:
            best.store(group, b.constant(self.greatest, self.key, lanes))
        stop = self.length - lanes + 1
        with (
            b.loop(0, stop, self.groups) as start,
            b.loop(0, b.minimum(self.groups, stop - start), lanes) as at,
        ):
            best.store(at, b.minimum(best.load(at, lanes), self.keys(source, start + at, lanes)))
        with b.loop(0, self.groups, lanes) as group:
            b.store(self.items, group, best.load(group, lanes).to(I64))
        self.coder.sorter.sort(b, self.items, self.spare, self.groups)
        return b.load(self.items, self.count - 1, I64).to(self.key)

    def select(self, source: Line) -> None:
        b, items = self.b, dense(self.items, I64)
        limit, done, held = b.variable(self.first_limit(source)), b.variable(0), b.variable(0)
        with b.repeat():
            for vectors, lanes in ((_VECTORS_AT_ONCE, self.lanes), (1, 1)):
                with b.repeat():
                    at, width = done.get(), vectors * lanes
                    b.break_if((at + width > self.length) | (held.get() >= 2 * self.groups))
                    word = b.constant(0, U64)
                    for first in range(0, width, lanes):
                        word |= b.bits(self.keys(source, at + first, lanes) <= limit.get()) << first
                    each_bit(word, at, items, held, self.room)
                    done.set(at + width)
            # Fewer are held only if another thread changes the row.
            with b.loop(held.get(), self.count) as place:
                items.store(place, place)
            self.coder.sort_positions(source, self.bits, self.items, self.spare, held.get())
            last = self.keys(source, items.load(self.count - 1) & low_bits(self.bits))
            b.break_if((done.get() >= self.length) | last.eq(~self.greatest))
            limit.set(last - 1)
            held.set(self.count)
