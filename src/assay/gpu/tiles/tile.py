"""A block's tile of sums, of which each thread holds a few rows and columns in its registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from assay.gpu.launch import LaunchBuilder, are_narrow
from assay.ir.dtypes import F64, I32, I64, U32, DType
from assay.kernels.expr import extent
from assay.kernels.stage import Stage
from assay.loops.code import Type, Value

LONGEST_CHAIN = 512  # terms that are added one after another, as in a CPU's BLAS
_LEAN_REGISTERS, _LEAN_READS = 168, 8


def share_registers(launch: LaunchBuilder, stage: Stage, is_lean: bool) -> None:
    """Left alone, ptxas may spill, or take so many registers that too few blocks cover each other's waits.

    A limit is safe where the main loop `is_lean`, all numbers are narrow, and the stage reads few arrays.
    """
    dims = (*stage.offsets, *map(extent, stage.all_axes))
    is_lean = is_lean and are_narrow(dims, launch.bounds) and len(stage.reads) <= _LEAN_READS
    is_lean = is_lean and all(node.dtype is not F64 for node in stage.expressions)
    resident = launch.target.block_registers // (_LEAN_REGISTERS * launch.threads)
    launch.b.function.resident_blocks = resident if is_lean else 1


@dataclass(frozen=True)
class Tile:
    """All are powers of two."""

    rows: int
    columns: int
    depth: int  # of a slice in shared memory
    thread_rows: int
    thread_columns: int

    @property
    def threads(self) -> int:
        return self.rows // self.thread_rows * (self.columns // self.thread_columns)

    def __str__(self) -> str:
        own = f"{self.thread_rows} by {self.thread_columns}"
        return f"{self.rows} by {self.columns}, {self.depth} deep, {own} in each thread"


class Share:
    """A thread's rows, or its columns. They come in runs that take turns with those of its neighbours.

    So one wide load from shared memory reads a run, and those of a warp meet no bank twice.
    """

    def __init__(self, thread: Value, threads: int, count: int, longest_run: int) -> None:
        self.thread, self.count, self.run = thread, count, min(count, longest_run)
        self.first = thread * self.run
        self.gap = threads * self.run  # from one run to the next
        self.runs = range(0, count // self.run * self.gap, self.gap)

    @property
    def positions(self) -> list[Value]:
        return [self.first + (start + lane) for start in self.runs for lane in range(self.run)]

    def position(self, number: Value) -> Value:
        return self.first + (number & -self.run) * (self.gap // self.run) + (number & (self.run - 1))

    def read(self, line: Value, dtype: DType) -> list[Value]:
        """`line` points to the thread's first."""
        b = line.builder
        vectors = [b.load(line, start, dtype, self.run) for start in self.runs]
        return [b.lane(vector, lane) for vector in vectors for lane in range(self.run)]


class Sums:
    """In a warp, `abreast` threads have the same rows.

    They alternate with those of the next rows. Shared memory serves a wide load in half the time if pairs of
    threads ask for the same words, and then they do for both factors.
    """

    def __init__(self, launch: LaunchBuilder, tile: Tile, dtype: DType, abreast: int, run: int) -> None:
        self.launch, self.b, self.dtype = launch, launch.b, dtype
        down, across = tile.rows // tile.thread_rows, tile.columns // tile.thread_columns
        thread, abreast = self.b.thread().to(U32), min(abreast, across)
        pair = min(down, 2)
        row = thread % pair + thread // (pair * abreast) % (down // pair) * pair
        column = thread // pair % abreast
        if abreast < across:
            column += thread // (abreast * down) * abreast
        self.rows = Share(row.to(I32), down, tile.thread_rows, run)
        self.columns = Share(column.to(I32), across, tile.thread_columns, run)
        zero = self.b.constant(0, dtype)
        self.variables = [
            [self.b.variable(zero) for _ in range(tile.thread_columns)] for _ in range(tile.thread_rows)
        ]

    def get(self) -> list[list[Value]]:
        return [[variable.get() for variable in row] for row in self.variables]

    def set(self, values: Sequence[Sequence[Value]]) -> None:
        for row, numbers in zip(self.variables, values, strict=True):
            for variable, number in zip(row, numbers, strict=True):
                variable.set(number)

    def take_rows(self, *, rolled: bool = False) -> Iterator[tuple[Value, list[Value]]]:
        """Opens a loop, and gives the number and the sums of one row. It leaves zeros.

        Registers can't be indexed, so the rows move up through them, and one row's code serves them all.
        """
        with self.launch.loop(0, self.b.constant(self.rows.count, I32), rolled=rolled) as number:
            first, *later = self.get()
            self.set([*later, [self.b.constant(0, self.dtype)] * len(first)])
            yield number, first

    def add_products(self, left: Sequence[Value], right: Sequence[Value], signed_bytes: str = "") -> None:
        """For the lines of two slices. If those hold words of bytes, `signed_bytes` is "left" or "right"."""
        b, sums, dtype = self.b, self.get(), U32 if signed_bytes else self.dtype

        def add(x: Value, y: Value, total: Value) -> Value:
            if not signed_bytes:
                return b.fma(x, y, total)
            return b.pure("byte_dot", Type(I32), total, *((x, y) if signed_bytes == "right" else (y, x)))

        for lines in zip(left, right, strict=True):
            xs, ys = self.rows.read(lines[0], dtype), self.columns.read(lines[1], dtype)
            sums = [
                [add(x, y, total) for y, total in zip(ys, row, strict=True)]
                for x, row in zip(xs, sums, strict=True)
            ]
        self.set(sums)


class Subtotals:
    """Keeps a long sum of floats accurate: each chain of terms starts from 0, and is added here when it ends.

    A second set of registers would halve the number of threads, and this is rare, so it is in local memory.
    """

    def __init__(self, sums: Sums, tile: Tile, slices: Value) -> None:
        self.b, self.sums, self.slices, self.period = sums.b, sums, slices, LONGEST_CHAIN // tile.depth
        self.memory = self.b.local_array(tile.thread_rows * tile.thread_columns * sums.dtype.size)

    def after_slice(self, number: Value) -> None:
        b, done = self.b, number + 1
        with b.when((done & (self.period - 1)).eq(0) & (done < self.slices), rare=True):
            for row, values in self.sums.take_rows(rolled=True):  # written out, it would take more registers
                for column, value in enumerate(self._added(row, values, done > self.period)):
                    b.store(self._row(row), column, value)

    def completed(self, rows: Iterator[tuple[Value, list[Value]]]) -> Iterator[tuple[Value, list[Value]]]:
        return ((row, self._added(row, values, self.slices > self.period)) for row, values in rows)

    def _row(self, row: Value) -> Value:
        return self.b.offset(self.memory, (row * self.sums.columns.count).to(I64), self.sums.dtype)

    def _added(self, row: Value, values: Sequence[Value], has_earlier: Value) -> list[Value]:
        totals = [self.b.variable(value) for value in values]
        with self.b.when(has_earlier):
            for column, total in enumerate(totals):
                total.set(self.b.load(self._row(row), column, self.sums.dtype) + total.get())
        return [total.get() for total in totals]
