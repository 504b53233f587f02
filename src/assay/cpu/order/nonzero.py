"""The positions of true elements, found a word of 64 at a time."""

from __future__ import annotations

import numpy as np

from assay.cpu.order.job import Job, Line
from assay.cpu.order.quicksort import each_vector
from assay.cpu.task import PhaseBuilder
from assay.ir.dtypes import I64, U8
from assay.ir.size import Symbol
from assay.kernels.expr import Buffer
from assay.loops.builder import Variable
from assay.loops.code import Value
from assay.loops.phase import Phase
from assay.target import Target

CHUNK = 1 << 16
_CHUNKS = Symbol("_chunks")  # of each row
_WORD, _BYTE = 64, 8
_FEW = 3  # a word with no more bits than this is quicker to take bit by bit


def find_in_rows(job: Job, target: Target, lanes: int) -> list[Phase]:
    phase = PhaseBuilder(target)
    b, length, count = phase.main.b, phase.main.size(job.length), phase.main.size(job.count)
    with job.each_row(phase) as (source, result):
        zero = b.constant(0)
        _pad(result, _find(source, zero, length, result, zero, count, lanes), count, length)
    return [phase.finish(job.row_tasks)]


def find_in_long_rows(job: Job, target: Target, lanes: int) -> list[Phase]:
    """Counts each chunk, adds the counts up, and then knows where each chunk's positions go."""
    chunks, choices = _CHUNKS.dim, {_CHUNKS: job.length // CHUNK + 1}
    words = job.length // (chunks * _WORD) + 1  # in a chunk
    totals = Buffer(I64, job.rows * (chunks + 1))  # of the chunks before
    phases = counting, adding, _ = [PhaseBuilder(target) for _ in range(3)]
    for phase in phases:
        main, b = phase.main, phase.main.b
        row, chunk = main.unflatten(phase.task, (job.rows, 1 if phase is adding else chunks))
        (source, result), length, count = job.lines(main, row), main.size(job.length), main.size(job.count)
        own = b.offset(main.pointer(totals), row * main.size(chunks + 1) + chunk, I64)
        start, stop = (b.minimum(edge * main.size(words * _WORD), length) for edge in (chunk, chunk + 1))
        if phase is counting:
            b.store(own, 1, _count(source.after(start), stop - start, lanes))
        elif phase is adding:
            total = b.variable(0)
            b.store(own, 0, total.get())
            with b.loop(1, main.size(chunks + 1)) as number:
                total.set(b.minimum(total.get() + b.load(own, number, I64), count))
                b.store(own, number, total.get())
            _pad(result, total.get(), count, length)
        else:
            _find(source, start, stop, result, b.load(own, 0, I64), b.load(own, 1, I64), lanes)
    return [phase.finish(job.rows * (1 if phase is adding else chunks), choices) for phase in phases]


def _pad(result: Line, start: Value, stop: Value, length: Value) -> None:
    with start.builder.loop(start, stop) as place:
        result.store(place, length)


def _count(source: Line, length: Value, lanes: int) -> Value:
    b = length.builder
    total = b.variable(0)

    def add(position: Value, width: int) -> None:
        total.set(total.get() + b.unary("ones", b.bits(source.load(position, width))).to(I64))

    each_vector(b, length, source.widest(_WORD if lanes > 1 else 1), add)
    return total.get()


def _find(
    source: Line, start: Value, stop: Value, result: Line, first: Value, end: Value, lanes: int
) -> Value:
    """Writes positions from `start` to `stop` into the places from `first` to `end`. Gives the next place.

    It may write anything to the places after that.
    """
    b = start.builder
    place, rest = b.variable(first), start
    if lanes > 1 and source.step.constant == 1:
        rest = stop - (stop - start) % _WORD
        with b.loop(start, rest, _WORD, breaks=True) as position:
            word, at = b.bits(source.load(position, _WORD)), place.get()
            count = b.unary("ones", word).to(I64)
            with b.when(at + count + _BYTE > end, rare=True):
                each_bit(word, position, result, place, end)
                b.break_if(place.get() >= end)
            with b.otherwise():
                with b.when(count <= _FEW):
                    _write_few(word, position, result.after(at))
                with b.otherwise():
                    _write_many(word, position, result.after(at), lanes)
                place.set(at + count)
    with b.loop(rest, stop, breaks=True) as position:
        b.break_if((at := place.get()) >= end)
        result.store(at, position)
        place.set(at + source.load(position).to(I64))
    return place.get()


def each_bit(word: Value, position: Value, result: Line, place: Variable, end: Value) -> None:
    """Appends the position of each bit that is set, while there is room."""
    b = word.builder
    left = b.variable(word)
    with b.repeat():
        word, at = left.get(), place.get()
        b.break_if(word.eq(0) | (at >= end))
        result.store(at, position + b.unary("trailing_zeros", word).to(I64))
        place.set(at + 1)
        left.set(word & word - 1)


def _write_few(word: Value, position: Value, result: Line) -> None:
    for place in range(_FEW):
        result.store(place, position + word.builder.unary("trailing_zeros", word).to(I64))
        word = word & word - 1


def _write_many(word: Value, position: Value, result: Line, lanes: int) -> None:
    b, lanes = word.builder, min(lanes, _BYTE)
    flags = np.arange(1 << _BYTE)[:, None] >> np.arange(_BYTE) & 1
    table = b.table(np.argsort(1 - flags, kind="stable").astype(np.uint8))
    for shift in range(0, _WORD, _BYTE):
        byte = word >> shift & 0xFF
        for lane in range(0, _BYTE, lanes):
            places = b.load(b.offset(table, byte * _BYTE), lane, U8, lanes).to(I64)
            result.store(lane, places + (b.splat(position, lanes) + shift))
        result = result.after(b.unary("ones", byte).to(I64))
