"""The two products of a panel and a block, each a function with its steps and sizes built in."""

from __future__ import annotations

import math
from collections.abc import Callable

from assay.cpu.tile import STEPS_IN_TURN, Sums, lanes_of, tile_shapes
from assay.ir.dtypes import DType
from assay.loops.builder import Builder
from assay.loops.code import Value
from assay.target import Target


def most_rows(target: Target, vectors: int) -> int:
    """Of a tile. A panel that is wider than any tile gets one row, and spills."""
    return max((rows for rows, width in tile_shapes(target) if width == vectors), default=1)


def multiply(
    b: Builder,
    dtype: DType,
    width: int,
    left: Value,
    steps: tuple[Value, Value],
    size: tuple[Value, Value],
    panel: Value,
    finish: Callable[[Sums, Value], None],
) -> None:
    """`left` has this `size` and these `steps`: rows, then depth. `finish` gets each tile and its first row.

    The last tile may repeat the last row.
    """
    (count, depth), vectors = size, width // lanes_of(b.target, dtype)
    most = most_rows(b.target, vectors)
    runs = [(0, count, most)] if count.constant is None else _even_tiles(count.constant, most)
    for first, stop, rows in runs:
        with b.loop(first, stop, rows) as row:
            corner, last = b.offset(left, row * steps[0], dtype), count - 1 - row
            below = [
                b.minimum(n, last) if n and count.constant is None else b.constant(n) for n in range(rows)
            ]
            sums = Sums(b, dtype, rows, vectors)
            starts = [b.offset(corner, n * steps[0], dtype) for n in below]
            sums.multiply(starts, steps[1], panel, width, depth, STEPS_IN_TURN, lambda k: None)
            finish(sums, row)


def _even_tiles(count: int, most: int) -> list[tuple[int, int, int]]:
    """Runs of tiles that cover `count` rows with none to spare: the first row, the end and the height."""
    height, taller = divmod(count, max(math.ceil(count / most), 1))
    middle = taller * (height + 1)
    return [run for run in ((0, middle, height + 1), (middle, count, height)) if run[0] < run[1]]
