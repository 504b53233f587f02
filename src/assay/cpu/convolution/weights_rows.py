"""Copies the channels of a run of pixels, wherever they lie, into dense rows."""

from __future__ import annotations

from assay.cpu.tile import lanes_of, pack_transposed
from assay.cpu.transpose import WIDEST
from assay.ir.dtypes import DType
from assay.loops.builder import Builder
from assay.loops.code import Value

SPARE_ROWS = WIDEST  # the transposer writes whole squares


def copy_rows(
    b: Builder,
    dtype: DType,
    source: Value,
    steps: tuple[Value, Value],
    size: tuple[Value, Value],
    to: Value,
    width: int,
    pitch: int,
) -> None:
    """Copies `size` (rows, columns) elements, `steps` apart, to rows of up to `width` that are `pitch` apart.

    It may also write harmless numbers up to the end of a row's last vector, and into `SPARE_ROWS` more rows.
    """
    (row_step, column_step), (rows, columns) = steps, size
    lanes = vector_for(b, dtype, width)
    if column_step.constant == 1 or width == 1:

        def whole() -> None:
            with b.loop(0, rows) as row:
                line, copy = b.offset(source, row * row_step, dtype), b.offset(to, row * pitch, dtype)
                for column in range(0, width, lanes):
                    mask = b.first_lanes(width - column, lanes) if width - column < lanes else None
                    b.store(copy, column, b.load(line, column, dtype, lanes, mask))

        if columns.constant == width or width == 1:
            whole()
            return
        with b.when(columns.eq(width)):
            whole()
        with b.otherwise(), b.loop(0, columns, lanes) as column, b.loop(0, rows) as row:
            mask = b.first_lanes(b.minimum(columns - column, lanes), lanes)
            b.store(to, row * pitch + column, b.load(source, row * row_step + column, dtype, lanes, mask))
    elif row_step.constant == 1 and lanes == lanes_of(b.target, dtype):
        pack_transposed(b, dtype, source, column_step, size, to, pitch, columns)
    else:
        with b.loop(0, columns) as column, b.loop(0, rows) as row:
            line = b.offset(source, column * column_step, dtype)
            b.store(b.offset(to, column, dtype), row * pitch, b.load(line, row * row_step, dtype))


def vector_for(b: Builder, dtype: DType, width: int) -> int:
    return min(lanes_of(b.target, dtype), 1 << (width - 1).bit_length())


def clear(b: Builder, dtype: DType, start: Value, count: int) -> None:
    """Writes at least `count` zeros, up to the end of a vector."""
    lanes = vector_for(b, dtype, count)
    with b.loop(0, count, lanes) as at:
        b.store(start, at, b.constant(0, dtype, lanes))
