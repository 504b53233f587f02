"""The register tile for bytes."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

from assay.cpu.integer.forms import DOT, PAIRS, WORDS, Form
from assay.cpu.task import CACHE_LINE, INDEX
from assay.ir.dtypes import I8, I32, I64
from assay.loops.builder import Builder
from assay.loops.code import POINTER, Function, Value
from assay.target import Target

_MOST_ROWS = 8  # each takes a pointer register
_MOST_ROWS_OF_TWO_PARTS = 6  # LLVM keeps more pointers for these
_MOST_VECTORS = 4
_MOST_NARROW_VECTORS = 2  # the wider a step, the likelier that one of its sums needs an extra step
_CYCLES_OF_A_DOT = 5


@dataclass(frozen=True)
class IntegerConfig:
    algorithm = "tile"
    form: Form
    rows: int
    vectors: int

    def __str__(self) -> str:
        return f"register tile of {self.rows} rows by {self.vectors} vectors, {self.form.name}"

    def width(self, target: Target) -> int:
        return self.vectors * target.vector_bytes // I32.size

    @property
    def step_instructions(self) -> int:
        form = self.form
        loads = form.parts * (self.rows + self.vectors)
        return self.rows * self.vectors * (form.multiplies + form.additions) + loads

    @property
    def step_cycles(self) -> float:
        """Two multiplies or two loads start in a cycle."""
        form, wait = self.form, _CYCLES_OF_A_DOT if self.form == DOT else 1
        loads = form.parts * (self.rows + self.vectors)
        others = loads + 2 + (2 * self.vectors if form == WORDS else 0)  # the loop's own, and the widening
        return max(self.rows * self.vectors * form.multiplies / 2, loads / 2, wait) + others / 6


def tiles_that_fit(form: Form, target: Target) -> list[IntegerConfig]:
    # For the words of a row, for products on their way, and for a constant. A word is flipped after
    # it is loaded, and LLVM loads several ahead.
    spare = 1 + 5 * form.flips_sign(target) if form == DOT else 2 * form.parts + (form == PAIRS)
    most = _MOST_VECTORS if form.narrow_terms == 1 else _MOST_NARROW_VECTORS
    tallest = _MOST_ROWS if form.parts == 1 else _MOST_ROWS_OF_TWO_PARTS
    return [
        IntegerConfig(form, rows, vectors)
        for rows, vectors in itertools.product(range(1, tallest + 1), range(1, most + 1))
        if (rows + form.flips_sign(target) + form.parts) * vectors + spare <= target.registers
    ]


@functools.lru_cache(maxsize=64)
def integer_tile(target: Target, config: IntegerConfig) -> Function:
    """`f(a, a_row_step, valid_rows, panel, steps, extras, extra_bytes, sums, sums_step, later, later_step)`.

    Sets a tile of `sums` to the product of dense rows of `a` with a panel and its extra steps; see
    `BytePanels`. Rows past `valid_rows` repeat the last. Each step prefetches `later_step` bytes further on
    from `later`. The steps between rows are in elements.
    """
    parameters = (POINTER, INDEX, INDEX, POINTER, INDEX, POINTER, INDEX, POINTER, INDEX, POINTER, INDEX)
    b, form = Builder(target, "integer_tile", parameters), config.form
    left, row_step, valid_rows, panel, steps, extras, extra_bytes, out, out_step, later, later_step = (
        b.arguments
    )
    lanes, step_bytes = target.vector_bytes // I32.size, form.depth * config.width(target)
    starts = [
        b.offset(left, b.minimum(row, valid_rows - 1) * row_step, form.left) for row in range(config.rows)
    ]
    # Where signs are flipped, a last row of zeros finds what that takes from each sum.
    sums = [
        [b.variable(b.constant(0, I32, lanes)) for _ in range(config.vectors)]
        for _ in range(config.rows + form.flips_sign(target))
    ]

    def take(step: Value, weights: Value) -> None:
        size = form.group * lanes
        columns = [
            [b.load(weights, (part * config.vectors + at) * size, I8, size) for part in range(form.parts)]
            for at in range(config.vectors)
        ]
        for start, row in itertools.zip_longest(starts, sums):
            words = [b.constant(0, I32)]
            if start is not None:
                words = [b.load(b.offset(start, step * form.parts, I32), i, I32) for i in range(form.parts)]
            for total, column in zip(row, columns, strict=True):
                total.set(form.add_products(total.get(), words, column))

    with b.loop(0, steps) as step:
        take(step, b.offset(panel, step * step_bytes))
        b.prefetch(b.offset(later, step * later_step), 2)
    if form.narrow_terms > 1:
        with b.loop(0, extra_bytes, CACHE_LINE + step_bytes) as byte:
            record = b.offset(extras, byte)
            take(b.load(record, 0, I64), b.offset(record, CACHE_LINE))
    for number, row in enumerate(sums[: config.rows]):
        for at, total in enumerate(row):
            value = total.get() - sums[-1][at].get() if form.flips_sign(target) else total.get()
            b.store(b.offset(out, number * out_step, I32), at * lanes, value)
    return b.function
