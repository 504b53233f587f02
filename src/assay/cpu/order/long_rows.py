"""A sample sort, with which all threads work on one row.

A sample gives the limits of some buckets. Each chunk of the row is partitioned by them while it is in cache.
Then the pieces of each bucket are brought together, and each bucket is sorted.
"""

from __future__ import annotations

import functools

from assay.cpu.order.items import Coder, Packing, low_bits, position_bits
from assay.cpu.order.job import Job
from assay.cpu.order.quicksort import Sorter
from assay.cpu.order.whole_rows import holds_items
from assay.cpu.task import INDEX, Phase, PhaseBuilder
from assay.ir.dtypes import I64, U64
from assay.ir.size import Dim, ceil_divide
from assay.kernels.expr import Buffer
from assay.loops.builder import Builder
from assay.loops.code import POINTER, Function, Value

CHUNK = 1 << 14
_SAMPLES_IN_BUCKET = 32
_FEWEST_BUCKETS, _BUCKETS_FOR_A_THREAD = 32, 4
_GOLDEN = 0x9E3779B97F4A7C15  # its multiples fall evenly, and in step with no pattern


def sort_long_rows(job: Job, coder: Coder, threads: int) -> list[Phase]:
    plan = _SampleSort(job, coder, max(_FEWEST_BUCKETS, _BUCKETS_FOR_A_THREAD * threads))
    return [plan.sample(), plan.split(), plan.collect(), plan.sort()]


class _SampleSort:
    def __init__(self, job: Job, coder: Coder, most: int) -> None:
        self.job, self.coder, self.sorter = job, coder, coder.sorter
        self.chunks = chunks = ceil_divide(job.length, CHUNK)
        # About the lesser of `chunks` and `most`, which a size can't express.
        self.buckets = (chunks * most + chunks + most - 2) // (chunks + most - 1)
        item = self.sorter.dtype
        self.limits = Buffer(item, job.rows * most)  # the greatest item that each bucket may have
        self.packings = Buffer(I64, job.rows * 2)
        self.edges = Buffer(I64, job.rows * chunks * (most + 1))  # of the pieces of each chunk
        self.pieces = Buffer(item, job.rows * job.length)
        self.items = None if holds_items(job, coder) else Buffer(item, job.rows * job.length)
        self.most = most

    def begin(self, parts: Dim) -> Value:
        """Starts a phase with so many tasks for each row. Gives the task's number within its row."""
        self.phase = PhaseBuilder(self.sorter.target)
        self.b, self.size = self.phase.main.b, self.phase.main.size
        self.row, part = self.phase.main.unflatten(self.phase.task, (self.job.rows, parts))
        self.source, self.target = self.job.lines(self.phase.main, self.row)
        self.length, self.tasks = self.size(self.job.length), self.job.rows * parts
        return part

    def finish(self) -> Phase:
        return self.phase.finish(self.tasks)

    def own(self, buffer: Buffer, count: Dim) -> Value:
        """The current row's part of a buffer that has `count` elements for each."""
        return self.b.offset(self.phase.main.pointer(buffer), self.row * self.size(count), buffer.dtype)

    def scratch(self, count: int) -> Value:
        return self.phase.main.scratch_at(self.phase.reserve(count * self.sorter.dtype.size))

    def edges_of(self, chunk: Value) -> Value:
        return self.b.offset(
            self.own(self.edges, self.chunks * (self.most + 1)), chunk * (self.most + 1), I64
        )

    def packing(self) -> Packing | None:
        if self.job.kind == "sort":
            return None
        least, dropped = (self.b.load(self.own(self.packings, 2), at, I64) for at in range(2))
        return Packing(least, dropped, position_bits(self.b, self.length))

    def bucket(self, number: Value) -> tuple[Value, Value, Value]:
        """Where a bucket starts in the row, its size, and the address of its items."""
        b = self.b
        start, stop = b.variable(0), b.variable(0)
        with b.loop(0, self.size(self.chunks)) as chunk:
            start.set(start.get() + b.load(self.edges_of(chunk), number, I64))
            stop.set(stop.get() + b.load(self.edges_of(chunk), number + 1, I64))
        items = self.own(self.items, self.job.length) if self.items else self.target.pointer
        return start.get(), stop.get() - start.get(), self.sorter.at(items, start.get())

    def sample(self) -> Phase:
        self.begin(1)
        b, dtype, buckets = self.b, self.sorter.dtype, self.size(self.buckets)
        samples, spare = (self.scratch(self.most * _SAMPLES_IN_BUCKET) for _ in range(2))
        slack = b.constant(0, dtype)
        if packing := self.coder.packing(self.source, self.length):
            b.store(self.own(self.packings, 2), 0, packing.least)
            b.store(self.own(self.packings, 2), 1, packing.dropped)
            # Items that tie for want of dropped bits must share a bucket.
            slack = b.select(packing.dropped > 0, low_bits(packing.position_bits, dtype), 0)
        with b.when(buckets > 1):
            with b.loop(0, buckets * _SAMPLES_IN_BUCKET) as number:
                position = ((number.to(U64) * _GOLDEN >> 8) % self.length.to(U64)).to(I64)
                b.store(samples, number, self.coder.item(self.source, position, 1, packing))
            self.sorter.sort(b, samples, spare, buckets * _SAMPLES_IN_BUCKET)
            with b.loop(1, buckets) as number:
                limit = b.load(samples, number * _SAMPLES_IN_BUCKET, dtype)
                b.store(self.own(self.limits, self.most), number - 1, limit | slack)
        return self.finish()

    def split(self) -> Phase:
        chunk = self.begin(self.chunks)
        b, items, start = self.b, self.scratch(CHUNK), chunk * CHUNK
        count, buckets, edges = (
            b.minimum(self.length - start, CHUNK),
            self.size(self.buckets),
            self.edges_of(chunk),
        )
        self.coder.encode(self.source, start, count, items, self.packing())
        b.store(edges, 0, b.constant(0))
        b.store(edges, buckets, count)
        pieces, limits = (
            self.sorter.at(self.own(self.pieces, self.job.length), start),
            self.own(self.limits, self.most),
        )
        b.call(_split(self.sorter), items, self.scratch(CHUNK), pieces, limits, edges, buckets)
        return self.finish()

    def collect(self) -> Phase:
        number = self.begin(self.buckets)
        b, s, pieces = self.b, self.sorter, self.own(self.pieces, self.job.length)
        place = b.variable(self.bucket(number)[2])
        with b.loop(0, self.size(self.chunks)) as chunk:
            start, stop = (b.load(self.edges_of(chunk), number + side, I64) for side in (0, 1))
            s.copy(b, s.at(pieces, chunk * CHUNK + start), place.get(), stop - start)
            place.set(s.at(place.get(), stop - start))
        return self.finish()

    def sort(self) -> Phase:
        start, count, items = self.bucket(self.begin(self.buckets))
        wanted, packing = self.b.minimum(self.size(self.job.count) - start, count), self.packing()
        with self.b.when(wanted > 0):
            spare = self.sorter.at(self.own(self.pieces, self.job.length), start)
            self.coder.sort(self.source, items, spare, count, packing)
            self.coder.decode(
                items, wanted, self.target.after(start), packing.position_bits if packing else None
            )
        return self.finish()


@functools.cache
def _split(s: Sorter) -> Function:
    """`f(items, spare, result, limits, edges, buckets)` fills in the edges between the first and the last."""
    b = Builder(s.target, "split", (*[POINTER] * 5, INDEX))
    items, spare, result, limits, edges, buckets = b.arguments
    start, half = b.load(edges, 0, I64), buckets >> 1
    count = b.load(edges, buckets, I64) - start
    with b.when(half.eq(0)):
        s.copy(b, s.at(items, start), s.at(result, start), count)
    with b.otherwise():
        low = s.partition(b, s.at(items, start), s.at(spare, start), count, b.load(limits, half - 1, s.dtype))
        b.store(edges, half, start + low)
        b.call(b.function, spare, items, result, limits, edges, half)
        b.call(
            b.function, spare, items, result, s.at(limits, half), b.offset(edges, half, I64), buckets - half
        )
    return b.function
