"""The register tile, in which every contraction does its arithmetic, and the packing that feeds it."""

from __future__ import annotations

import functools
import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from assay.cpu.task import CACHE_LINE, INDEX, Panels
from assay.cpu.transpose import transposer
from assay.ir.dtypes import BOOL, I64, DType
from assay.kernels.expr import Buffer, Element
from assay.loops.builder import Builder
from assay.loops.code import POINTER, Function, Operand, Type, Value
from assay.target import Target

_ROWS_AHEAD = 8


def lanes_of(target: Target, dtype: DType) -> int:
    return target.vector_bytes // dtype.size


@functools.lru_cache(maxsize=64)
def register_tile(target: Target, dtype: DType, rows: int, vectors: int, a_step: int | None) -> Function:
    """`f(a, a_row_step, a_step, valid_rows, b, b_step, depth, tile, adds, later, later_step)`.

    Multiplies `rows` by `depth` elements of `a` with `depth` rows of `b`, each of `vectors`
    whole vectors. The dense `tile` is set to the product or, if `adds`, increased by it. Rows past
    `valid_rows` repeat the last. `a_step` is given here too where it is known, to save a register.
    Meanwhile it prefetches `depth / 2` cache lines, from `later` on. All steps are in elements.
    """
    lanes = lanes_of(target, dtype)
    parameters = (POINTER, INDEX, INDEX, INDEX, POINTER, INDEX, INDEX, POINTER, Type(BOOL), POINTER, INDEX)
    b = Builder(target, "tile", parameters)
    left, row_step, step, valid_rows, right, right_step, depth, tile, adds, later, later_step = b.arguments
    starts = [b.offset(left, b.minimum(row, valid_rows - 1) * row_step, dtype) for row in range(rows)]
    sums = [[b.variable(b.constant(0, dtype, lanes)) for _ in range(vectors)] for _ in range(rows)]

    def multiply(k: Value) -> None:
        line = b.offset(right, k * right_step, dtype)
        columns = [b.load(line, vector * lanes, dtype, lanes) for vector in range(vectors)]
        for start, row in zip(starts, sums, strict=True):
            factor = b.load(start, k * (step if a_step is None else a_step), dtype)
            for total, column in zip(row, columns, strict=True):
                total.set(b.fma(factor, column, total.get()))

    fetch = b.variable(later)
    with b.loop(0, depth - 1, 2) as k:
        multiply(k)
        multiply(k + 1)
        b.prefetch(fetch.get(), 2)
        fetch.set(b.offset(fetch.get(), later_step, dtype))
    with b.when((depth & 1).ne(0)):
        multiply(depth - 1)
    totals = [total for row in sums for total in row]
    with b.when(adds):
        for number, total in enumerate(totals):
            total.set(total.get() + b.load(tile, number * lanes, dtype, lanes))
    for number, total in enumerate(totals):
        b.store(tile, number * lanes, total.get())
    return b.function


def pack_constant(source: Element, layout: Panels) -> Buffer:
    data, size = source.buffer.data, source.dtype.size
    assert data is not None and isinstance(source.offset, int)
    *batch, depth, columns = layout.shape
    strides = [size * step for step in (source.offset, *layout.strides)]
    matrices = as_strided(data, (2, *layout.shape), strides)[1]  # the first axis steps to the first element
    shape = (*batch, math.ceil(columns / layout.width), depth, layout.width)
    room = np.zeros(math.prod(shape) + CACHE_LINE // size, data.dtype)
    panels = room[-room.ctypes.data % CACHE_LINE // size :][: math.prod(shape)].reshape(shape)
    for number in range(shape[-3]):
        part = matrices[..., number * layout.width : (number + 1) * layout.width]
        panels[..., number, :, : part.shape[-1]] = part
    return Buffer(source.dtype, panels.size, panels)


def pack_transposed(
    b: Builder,
    dtype: DType,
    source: Value,
    column_step: Value,
    size: tuple[Value, Value],
    panel: Value,
    width: int,
    filled: Operand,
) -> None:
    """`pack_panel` for a source whose columns are dense. Each row gets at least `filled` elements."""
    (rows, columns), lanes = size, lanes_of(b.target, dtype)
    function = transposer(b.target, dtype.size, lanes)
    with b.loop(0, filled, lanes) as column:
        first = b.minimum(column, columns - 1)
        part = b.offset(source, first * column_step, dtype)
        b.call(function, part, column_step, columns - first, rows, b.offset(panel, column, dtype), width)


def pack_panel(
    b: Builder,
    dtype: DType,
    source: Value,
    steps: tuple[Value, Value],
    size: tuple[Value, Value],
    panel: Value,
    width: int,
) -> None:
    """Copy `size` (rows, columns) elements, `steps` apart, into dense rows of `width`.

    The columns past the last get harmless numbers: stale subnormals there would slow the tile down.
    """
    (row_step, column_step), (rows, columns) = steps, size
    lanes = lanes_of(b.target, dtype)
    if row_step.constant == 1 and column_step.constant != 1:
        pack_transposed(b, dtype, source, column_step, size, panel, width, width)
        return

    def copy(count: Operand | None) -> None:
        with b.loop(0, rows) as row:
            line = b.offset(source, row * row_step, dtype)
            if column_step.constant == 1:
                size = width * dtype.size
                for byte in (*range(0, size, CACHE_LINE), size - 1):
                    b.prefetch(b.offset(b.offset(line, _ROWS_AHEAD * row_step, dtype), byte))
            for column in range(0, width, lanes):
                mask = (
                    None
                    if count is None
                    else b.first_lanes(b.maximum(b.minimum(b.index(count) - column, lanes), 0), lanes)
                )
                if column_step.constant == 1:
                    vector = b.load(line, column, dtype, lanes, mask)
                else:
                    vector = b.load(
                        line, b.vector(range(column, column + lanes), I64) * column_step, dtype, mask=mask
                    )
                b.store(b.offset(panel, row * width, dtype), column, vector)

    if columns.constant == width:
        copy(None)
    elif b.target.can_mask(dtype.size):
        copy(columns)
    else:
        with b.when(columns.eq(width)):
            copy(None)
        with b.otherwise():
            copy(columns)
