"""Schedules in which one thread sorts a whole row."""

from __future__ import annotations

from assay.cpu.order.items import Coder, key_dtype, low_bits, position_bits, to_key
from assay.cpu.order.job import Job, Line, dense
from assay.cpu.order.nonzero import each_bit
from assay.cpu.task import Phase, PhaseBuilder
from assay.ir.dtypes import I64
from assay.loops.code import Value

# A selection sorts its candidates when it has this many for each result, and a few more.
_CANDIDATES_FOR_EACH, _MORE_CANDIDATES = 3, 100
_VECTORS_IN_TEST = 4


def holds_items(job: Job, coder: Coder) -> bool:
    """Whether the target can serve as one of the sort's two buffers."""
    fits = job.target.dtype.size == coder.sorter.dtype.size
    return fits and job.target_step == 1 and job.count == job.length


def sort_rows(job: Job, coder: Coder) -> list[Phase]:
    phase = PhaseBuilder(coder.sorter.target)
    main, size = phase.main, job.length * coder.sorter.dtype.size
    spare, length = main.scratch_at(phase.reserve(size)), main.size(job.length)
    with job.each_row(phase) as (source, target):
        items = target.pointer if holds_items(job, coder) else main.scratch_at(phase.reserve(size))
        packing = coder.packing(source, length)
        coder.encode(source, main.b.constant(0), length, items, packing)
        coder.sort(source, items, spare, length, packing)
        count = main.b.minimum(main.size(job.count), length)
        coder.decode(items, count, target, packing.position_bits if packing else None)
    return [phase.finish(job.row_tasks)]


def select_rows(job: Job, coder: Coder) -> list[Phase]:
    """Top-k in one pass, which notes only the elements that beat the last of the best so far."""
    phase, s = PhaseBuilder(coder.sorter.target), coder.sorter
    main, b = phase.main, phase.main.b
    lanes = s.lanes * s.dtype.size // key_dtype(coder.dtype).size if s.lanes > 1 else 1
    enough = _CANDIDATES_FOR_EACH * job.count + _MORE_CANDIDATES
    room = enough + _VECTORS_IN_TEST * lanes
    items, spare = (main.scratch_at(phase.reserve(room * s.dtype.size)) for _ in range(2))
    length = main.size(job.length)
    count, bits = b.minimum(main.size(job.count), length), position_bits(b, length)

    def scan(source: Line, start: Value, held: Value, vectors: int, lanes: int) -> tuple[Value, Value]:
        """Adds candidates until there are enough. Gives the new `start` and `held`."""
        last = b.load(items, count - 1, s.dtype) & low_bits(bits, s.dtype)
        limit = to_key(b, source.load(last.to(I64)), coder.kind)
        place, total = b.variable(start), b.variable(held)
        with b.repeat():
            at = place.get()
            b.break_if((at + vectors * lanes > length) | (total.get() >= main.size(enough)))
            word = b.constant(0)
            for first in range(0, vectors * lanes, lanes):
                beats = to_key(b, source.load(at + first, lanes), coder.kind) < limit
                word = word | b.bits(beats).to(I64) << first
            each_bit(word, at, dense(items, s.dtype), total, main.size(room))
            place.set(at + vectors * lanes)
        return place.get(), total.get()

    with b.when(count > 0), job.each_row(phase) as (source, target):
        done = b.variable(b.minimum(main.size(enough), length))
        held = b.variable(done.get())
        with b.loop(0, held.get()) as position:
            b.store(items, position, position.to(s.dtype))
        with b.repeat():
            coder.sort_positions(source, bits, items, spare, held.get())
            b.break_if(done.get() >= length)
            state = done.get(), count
            for shape in ((_VECTORS_IN_TEST, source.widest(lanes)), (1, 1)):
                state = scan(source, *state, *shape)
            done.set(state[0])
            held.set(state[1])
        coder.decode(items, count, target, bits)
    return [phase.finish(job.row_tasks)]
