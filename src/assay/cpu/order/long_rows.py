"""A sample sort, with which all threads work on one row.

A sample gives the limits of some buckets. Each chunk of the row is partitioned by them while it is in cache.
Then the pieces of each bucket are brought together, and each bucket is sorted.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping

from assay.cpu.order.items import Coder, Packing, low_bits
from assay.cpu.order.job import Job
from assay.cpu.order.quicksort import Sorter, is_ordered
from assay.cpu.order.whole_rows import holds_items
from assay.cpu.task import INDEX, PhaseBuilder
from assay.ir.dtypes import BOOL, I64, U64, DType
from assay.ir.size import Dim, Symbol
from assay.kernels.expr import Buffer
from assay.loops.builder import Builder
from assay.loops.code import POINTER, Function, Operand, Type, Value
from assay.loops.keys import to_key
from assay.loops.phase import Phase
from assay.target import Target

_SAMPLES_IN_BUCKET = 32
_BUCKETS_FOR_A_THREAD = 8
_GOLDEN = 0x9E3779B97F4A7C15  # its multiples fall evenly, and in step with no pattern
_CHUNKS, _BUCKETS = Symbol("_chunks"), Symbol("_buckets")  # of each row


def chunk_bytes(target: Target) -> int:
    return target.l2_bytes // 8


def sort_long_rows(job: Job, coder: Coder, threads: int) -> list[Phase]:
    chunks = job.length // (chunk_bytes(coder.sorter.target) // coder.sorter.dtype.size) + 1
    most = _BUCKETS_FOR_A_THREAD * threads
    # About the lesser of `chunks` and `most`, which a size can't express.
    buckets = most - most * (most - 1) // (chunks * 2 + most - 2)
    plan = _SampleSort(job, coder, {_CHUNKS: chunks, _BUCKETS: buckets})
    return [
        *([plan.survey()] if coder.needs_span else []),
        plan.sample(),
        plan.split(),
        plan.collect(),
        plan.sort(),
    ]


class _SampleSort:
    def __init__(self, job: Job, coder: Coder, choices: Mapping[Symbol, Dim]) -> None:
        self.job, self.coder, self.sorter, self.choices = job, coder, coder.sorter, choices
        self.chunks, self.buckets = _CHUNKS.dim, _BUCKETS.dim
        self.chunk_length = job.length // self.chunks + 1
        self.counts: dict[Buffer, Dim] = {}
        item = self.sorter.dtype
        self.spans = self.buffer(I64, 2 * self.chunks)  # of each chunk, and then the first is the row's
        self.limits = self.buffer(item, self.buckets)  # the greatest item that each bucket may have
        self.edges = self.buffer(I64, self.chunks * (self.buckets + 1))  # of the pieces of each chunk
        self.is_sorted = self.buffer(BOOL, 1)
        self.pieces = self.buffer(item, job.length)
        self.items = None if holds_items(job, coder) else self.buffer(item, job.length)

    def buffer(self, dtype: DType, count: Dim) -> Buffer:
        """With `count` elements for each row."""
        buffer = Buffer(dtype, self.job.rows * count)
        self.counts[buffer] = count
        return buffer

    def begin(self, parts: Dim) -> Value:
        """Starts a phase with so many tasks for each row. Gives the task's number within its row."""
        self.phase = PhaseBuilder(self.sorter.target)
        self.b, self.size = self.phase.main.b, self.phase.main.size
        self.row, part = self.phase.main.unflatten(self.phase.task, (self.job.rows, parts))
        self.source, self.target = self.job.lines(self.phase.main, self.row)
        self.length, self.tasks = self.size(self.job.length), self.job.rows * parts
        return part

    def finish(self) -> Phase:
        return self.phase.finish(self.tasks, self.choices)

    def own(self, buffer: Buffer, position: Operand = 0) -> Value:
        """An address in the current row's part of a buffer."""
        start = self.row * self.size(self.counts[buffer]) + position
        return self.b.offset(self.phase.main.pointer(buffer), start, buffer.dtype)

    def scratch(self, count: Dim) -> Value:
        return self.phase.main.scratch_at(self.phase.reserve(count * self.sorter.dtype.size))

    def chunk(self, number: Value) -> tuple[Value, Value]:
        """Where a chunk starts, and its length."""
        start = self.b.minimum(number * self.size(self.chunk_length), self.length)
        return start, self.b.minimum(self.length - start, self.size(self.chunk_length))

    def edges_of(self, chunk: Value) -> Value:
        return self.own(self.edges, chunk * self.size(self.buckets + 1))

    def piece(self, chunk: Value, bucket: Value) -> list[Value]:
        """Where in a chunk the items of a bucket start and stop."""
        return [self.b.load(self.edges_of(chunk), bucket + side, I64) for side in (0, 1)]

    def bucket(self, number: Value) -> tuple[Value, Value, Value]:
        """Where a bucket starts in the row, its size, and the address of its items."""
        start, stop = totals = self.b.variable(0), self.b.variable(0)
        with self.b.loop(0, self.size(self.chunks)) as chunk:
            for total, edge in zip(totals, self.piece(chunk, number), strict=True):
                total.set(total.get() + edge)
        items = self.own(self.items) if self.items else self.target.pointer
        return start.get(), stop.get() - start.get(), self.sorter.at(items, start.get())

    def packing(self) -> Packing | None:
        if not self.coder.needs_span:
            return self.coder.packing(self.coder.span(self.source, self.length), self.length)
        least, greatest = (self.b.load(self.own(self.spans), side, I64) for side in (0, 1))
        return self.coder.packing((least, greatest), self.length)

    def leave_if_sorted(self) -> None:
        with self.b.when(self.b.load(self.own(self.is_sorted), 0, BOOL)):
            self.b.ret(0)

    def write_results(self, items: Value, start: Value, count: Value) -> None:
        wanted = self.b.maximum(self.b.minimum(self.size(self.job.count) - start, count), 0)
        self.coder.decode(items, wanted, self.target.after(start), self.length)

    def survey(self) -> Phase:
        start, count = self.chunk(chunk := self.begin(self.chunks))
        for side, end in enumerate(self.coder.span(self.source.after(start), count)):
            self.b.store(self.own(self.spans, 2 * chunk), side, end)
        return self.finish()

    def sample(self) -> Phase:
        self.begin(1)
        b, dtype, buckets = self.b, self.sorter.dtype, self.size(self.buckets)
        if self.coder.needs_span:
            with b.loop(1, self.size(self.chunks)) as chunk:
                for side, outermost in enumerate((b.minimum, b.maximum)):
                    ends = (b.load(self.own(self.spans, at), side, I64) for at in (0, 2 * chunk))
                    b.store(self.own(self.spans), side, outermost(*ends))
        lanes = self.source.widest(self.sorter.lanes)
        b.store(self.own(self.is_sorted), 0, b.constant(False, BOOL))
        with b.when(self.length > lanes):
            rises = is_ordered(
                lambda at: to_key(b, self.source.load(at, lanes), self.job.kind), self.length, lanes
            )
            b.store(self.own(self.is_sorted), 0, rises)
        self.leave_if_sorted()
        samples, spare = (self.scratch(self.buckets * _SAMPLES_IN_BUCKET) for _ in range(2))
        packing = self.packing()
        # Items that tie for want of dropped bits must share a bucket.
        slack = b.select(packing.dropped > 0, low_bits(packing.position_bits), 0) if packing else 0
        with b.when((buckets > 1) & (self.length > 0)):
            with b.loop(0, buckets * _SAMPLES_IN_BUCKET) as number:
                position = ((number.to(U64) * _GOLDEN >> 8) % self.length.to(U64)).to(I64)
                b.store(samples, number, self.coder.item(self.source, position, 1, packing))
            self.sorter.sort(b, samples, spare, buckets * _SAMPLES_IN_BUCKET)
            with b.loop(1, buckets) as number:
                limit = b.load(samples, number * _SAMPLES_IN_BUCKET, dtype)
                b.store(self.own(self.limits), number - 1, limit | slack)
        return self.finish()

    def split(self) -> Phase:
        start, count = self.chunk(chunk := self.begin(self.chunks))
        b, buckets, edges = self.b, self.size(self.buckets), self.edges_of(chunk)
        items, spare = (self.scratch(self.chunk_length) for _ in range(2))
        self.coder.encode(self.source, start, count, items, self.packing())
        with b.when(b.load(self.own(self.is_sorted), 0, BOOL)):
            self.write_results(items, start, count)
            b.ret(0)
        b.store(edges, 0, b.constant(0))
        b.store(edges, buckets, count)
        pieces, limits = self.own(self.pieces, start), self.own(self.limits)
        b.call(_split(self.sorter), items, spare, pieces, limits, edges, buckets, False)
        return self.finish()

    def collect(self) -> Phase:
        number = self.begin(self.buckets)
        self.leave_if_sorted()
        b, place = self.b, self.b.variable(self.bucket(number)[2])
        with b.loop(0, self.size(self.chunks)) as chunk:
            start, stop = self.piece(chunk, number)
            self.sorter.copy(
                b, self.own(self.pieces, self.chunk(chunk)[0] + start), place.get(), stop - start
            )
            place.set(self.sorter.at(place.get(), stop - start))
        return self.finish()

    def sort(self) -> Phase:
        number = self.begin(self.buckets)
        self.leave_if_sorted()
        start, count, items = self.bucket(number)
        with self.b.when(start < self.size(self.job.count)):
            self.coder.sort(self.source, items, self.own(self.pieces, start), count, self.packing())
            self.write_results(items, start, count)
        return self.finish()


@functools.cache
def _split(s: Sorter) -> Function:
    """`f(items, spare, result, limits, edges, buckets, is_reversed)`, given the first and the last edge.

    It fills in the others. Each piece ends in the order of the row, so that a sorted stretch stays one.
    """
    b = Builder(s.target, "split", (*[POINTER] * 5, INDEX, Type(BOOL)))
    items, spare, result, limits, edges, buckets, is_reversed = b.arguments
    start, half = b.load(edges, 0, I64), buckets >> 1
    own, count = s.at(items, start), b.load(edges, buckets, I64) - start
    with b.when(half.eq(0)):
        for reverse in (False, True):
            with b.when(is_reversed.eq(reverse)):
                s.copy(b, own, s.at(result, start), count, reverse)
    with b.otherwise():
        low = s.partition(b, own, s.at(spare, start), count, b.load(limits, half - 1, s.dtype))
        b.store(edges, half, start + low)
        b.call(b.function, spare, items, result, limits, edges, half, is_reversed)
        later = s.at(limits, half), b.offset(edges, half, I64), buckets - half
        b.call(b.function, spare, items, result, *later, ~is_reversed)
    return b.function
