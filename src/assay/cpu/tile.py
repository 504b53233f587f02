"""The register tile, in which every contraction does its arithmetic, and the packing that feeds it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from assay.cpu.task import CACHE_LINE, INDEX
from assay.cpu.transpose import WIDEST, transposer
from assay.ir.dtypes import BOOL, I64, DType
from assay.loops.builder import Builder, Variable
from assay.loops.code import POINTER, Function, Operand, Type, Value
from assay.target import Target

# No sum runs longer than this before it is set aside, which bounds its rounding error as a BLAS does.
DEEPEST_BLOCK = 512
STEPS_IN_TURN = 4  # of a tile's loop
_MOST_ROWS, _MOST_VECTORS = 8, 6  # each row takes a pointer register
_ROWS_AHEAD = 8


def lanes_of(target: Target, dtype: DType) -> int:
    return target.vector_bytes // dtype.size


def tile_shapes(target: Target) -> list[tuple[int, int]]:
    """The rows and vectors of every tile that the registers can hold."""
    spare = 1 if target.has_fma else 2  # for the factor from `a`, and for a product
    shapes = itertools.product(range(1, _MOST_ROWS + 1), range(1, _MOST_VECTORS + 1))
    return [(rows, vectors) for rows, vectors in shapes if (rows + 1) * vectors + spare <= target.registers]


def step_cycles(rows: int, vectors: int) -> float:
    """Two multiply-adds or two loads start in a cycle, and a sum waits four cycles for its last term."""
    return max(rows * vectors / 2, (rows + vectors) / 2, 4) + (rows + vectors) / 16


class Sums:
    """A tile of sums in registers, at first all 0. The caller says where the operands are."""

    def __init__(self, b: Builder, dtype: DType, rows: int, vectors: int) -> None:
        self.b, self.dtype, self.lanes = b, dtype, lanes_of(b.target, dtype)
        zero = b.constant(0, dtype, self.lanes)
        self.rows = [[b.variable(zero) for _ in range(vectors)] for _ in range(rows)]

    def multiply(
        self,
        starts: Sequence[Value],
        step: Operand,
        right: Value,
        right_step: Operand,
        depth: Value,
        unroll: int,
        each_turn: Callable[[Value], None],
    ) -> None:
        """Adds the product of a row from each of `starts` with `depth` rows of whole vectors from `right`.

        `each_turn` gets the first of every `unroll` steps, and may prefetch.
        """
        b, dtype = self.b, self.dtype

        def steps(k: Value, count: int) -> None:
            lefts = [b.offset(start, k * step, dtype) for start in starts]
            first = b.offset(right, k * right_step, dtype)
            for number in map(b.constant, range(count)):
                line = b.offset(first, number * right_step, dtype)
                columns = [
                    b.load(line, at * self.lanes, dtype, self.lanes) for at in range(len(self.rows[0]))
                ]
                for left, row in zip(lefts, self.rows, strict=True):
                    factor = b.load(left, number * step, dtype)
                    for total, column in zip(row, columns, strict=True):
                        total.set(b.fma(factor, column, total.get()))
                # Or LLVM starts the next step early, for which a large tile has no registers left.
                b.finish_first([total.get() for row in self.rows for total in row])

        whole = depth - depth % unroll
        if whole.constant != 0:
            with b.loop(0, whole, unroll) as k:
                steps(k, unroll)
                each_turn(k)
        if depth.constant is None:
            with b.loop(whole, depth) as k:
                steps(k, 1)
        else:
            steps(whole, depth.constant % unroll)

    def _places(self, row_step: int) -> Iterator[tuple[Variable, int]]:
        for number, row in enumerate(self.rows):
            yield from ((total, number * row_step + at * self.lanes) for at, total in enumerate(row))

    def add(self, tile: Value, row_step: int) -> None:
        for total, place in self._places(row_step):
            total.set(total.get() + self.b.load(tile, place, self.dtype, self.lanes))

    def store(self, tile: Value, row_step: int) -> None:
        for total, place in self._places(row_step):
            self.b.store(tile, place, total.get())


@functools.lru_cache(maxsize=16)  # each holds about 75 KB, and kernels that share one are written in a row
def register_tile(
    target: Target, dtype: DType, rows: int, vectors: int, a_step: int | None, b_step: int | None
) -> Function:
    """`f(a, a_row_step, a_step, valid_rows, b, b_step, depth, tile, adds, later, later_step)`.

    Multiplies `rows` by `depth` elements of `a` with `depth` rows of `b`, each of `vectors`
    whole vectors. The dense `tile` is set to the product or, if `adds`, increased by it. Rows past
    `valid_rows` repeat the last. The steps are given here too where they are known, to save registers.
    Meanwhile it prefetches a cache line in each turn, from `later` on. All steps are in elements.
    """
    parameters = (POINTER, INDEX, INDEX, INDEX, POINTER, INDEX, INDEX, POINTER, Type(BOOL), POINTER, INDEX)
    b = Builder(target, "tile", parameters)
    left, row_step, step, valid_rows, right, right_step, depth, tile, adds, later, later_step = b.arguments
    starts = [b.offset(left, b.minimum(row, valid_rows - 1) * row_step, dtype) for row in range(rows)]
    sums, fetch = Sums(b, dtype, rows, vectors), b.variable(later)

    def prefetch(k: Value) -> None:
        b.prefetch(fetch.get(), 2)
        fetch.set(b.offset(fetch.get(), later_step, dtype))

    along_a, along_b = step if a_step is None else a_step, right_step if b_step is None else b_step
    sums.multiply(starts, along_a, right, along_b, depth, STEPS_IN_TURN, prefetch)
    with b.when(adds):
        sums.add(tile, vectors * sums.lanes)
    sums.store(tile, vectors * sums.lanes)
    return b.function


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
    (rows, columns), lanes = size, min(lanes_of(b.target, dtype), WIDEST)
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
