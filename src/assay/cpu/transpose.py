"""Transposes a strip of an array through registers."""

from __future__ import annotations

import functools

from assay.cpu.task import INDEX
from assay.ir.dtypes import UNSIGNED
from assay.loops.builder import Builder
from assay.loops.code import POINTER, Function, Value
from assay.target import Target

WIDEST = 16  # callers keep so many spare rows
_ROWS_AHEAD = 64


@functools.cache
def transposer(target: Target, element_bytes: int, width: int) -> Function:
    """`f(source, source_step, rows, columns, destination, destination_step)`, with steps in elements.

    Row r of the source becomes column r of the destination. That gets `width` columns, of which those past
    `rows` repeat the last, and room for `columns` rounded up to a multiple of `width` rows.
    """
    assert width <= WIDEST
    dtype = UNSIGNED[element_bytes]
    b = Builder(target, "transpose", (POINTER, INDEX, INDEX, INDEX, POINTER, INDEX))
    source, source_step, rows, columns, destination, destination_step = b.arguments
    starts = [b.offset(source, b.minimum(row, rows - 1) * source_step, dtype) for row in range(width)]

    def block(column: Value, mask: Value | None) -> None:
        for start in starts:  # the prefetcher can't follow this many streams, and callers go down the rows
            b.prefetch(b.offset(b.offset(start, _ROWS_AHEAD * source_step, dtype), column, dtype), 2)
        vectors = _transposed(b, [b.load(start, column, dtype, width, mask) for start in starts])
        for row, vector in enumerate(vectors):
            b.store(b.offset(destination, column * destination_step, dtype), row * destination_step, vector)

    if target.can_mask(element_bytes):
        with b.loop(0, columns, width) as column:
            block(column, b.first_lanes(b.minimum(columns - column, width), width))
    else:
        whole = columns - columns % width
        with b.loop(0, whole, width) as column:
            block(column, None)
        with b.loop(whole, columns) as column, b.loop(0, width) as row:
            element = b.load(source, b.minimum(row, rows - 1) * source_step + column, dtype)
            b.store(destination, column * destination_step + row, element)
    return b.function


def _transposed(b: Builder, vectors: list[Value]) -> list[Value]:
    """Swaps the off-diagonal blocks of a square, and then those of ever smaller squares."""
    width = len(vectors)
    side = width // 2
    while side:
        upper = [lane + width - side if lane & side else lane for lane in range(width)]
        lower = [lane + width if lane & side else lane + side for lane in range(width)]
        for row in (row for row in range(width) if not row & side):
            pair = vectors[row], vectors[row + side]
            vectors[row], vectors[row + side] = b.shuffle(*pair, upper), b.shuffle(*pair, lower)
        side //= 2
    return vectors
