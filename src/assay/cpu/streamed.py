"""The loops of a matmul by a large constant, which in a model comes from memory each time it is used.

One panel at a time meets a block of rows, and meanwhile the tiles fetch the next panel, each an equal share.
So memory is read in one steady stream, and the weights push little else out of the cache. Neither the panels
nor the order of a sum depend on the number of rows, and the tasks follow that number at run time.
"""

from __future__ import annotations

import functools
import math

from assay.cpu.product import Product, Range, Roles, block, panels_of_constant
from assay.cpu.task import CACHE_LINE, INDEX, TASK_COST
from assay.cpu.tile import STEPS_IN_TURN, Sums, lanes_of
from assay.ir.dtypes import BOOL, DType
from assay.ir.size import Dim, Symbol, ceil_divide, estimate, product
from assay.kernels.expr import Buffer, extent, points, step_of
from assay.kernels.weights import is_worth_streaming
from assay.loops.builder import Builder
from assay.loops.code import POINTER, Function, Type, Value
from assay.loops.phase import Machine, Phase
from assay.target import Target

_MOST_ROWS = 288  # in a block; with so many, fetching the weights again for the next block costs nothing
_FEWEST_OWN_ROWS = 32  # a thread with fewer would wait for memory, if it read all the weights
_BLOCKS = Symbol("_blocks")  # of rows
_SUMS_IN_FLIGHT = 8  # a tile with fewer takes no less time


def can_stream(roles: Roles, machine: Machine) -> bool:
    depth, columns = (points([axis], machine.hints) for axis in (roles.k, roles.n))
    has_dense_rows = step_of(roles.a, roles.k) == 1
    return (
        has_dense_rows and is_worth_streaming(depth, columns) and bool(panels_of_constant(roles, 1, machine))
    )


class Streamed(Product):
    def phase(self) -> Phase:
        b, scope, size, rows = self.b, self.scope, self.scope.size, self.config.rows
        self.one_pass = isinstance(self.k, int) and self.k <= self.config.depth
        batch, tiles = tuple(map(extent, self.roles.batch)), ceil_divide(self.m, rows)
        kept = 1 if self.one_pass else tiles // _BLOCKS.dim + 1
        self.sums = self.builder.add_local(Buffer(self.dtype, rows * self.width * kept))
        self.prepare_epilogue(self.sums)

        columns = self.panels_in_task() * self.width
        grid: tuple[Dim, ...] = (*batch, _BLOCKS.dim, ceil_divide(self.n, columns))
        *matrix, row_block, column_block = scope.unflatten(self.builder.task, grid)
        scope.values.update(zip(self.indices.values(), matrix, strict=True))
        first, stop = ((row_block + end) * size(tiles) // size(grid[-2]) * rows for end in (0, 1))
        own = block(column_block, columns, size(self.n))
        with b.loop(*own, self.width) as column:
            count = own.size_at(column, self.width, self.n)
            self.multiply(Range(first, b.minimum(stop, size(self.m))), column, count)
        return self.builder.finish(product(grid), {_BLOCKS: self.row_blocks()})

    def row_blocks(self) -> Dim:
        """If the threads have rows of their own, each finds them in its cache, where it has made them."""
        machine = self.machine
        fitting = machine.target.l2_bytes * 3 // 4 // (estimate(self.k, machine.hints) * self.dtype.size)
        most = min(max(fitting, 2 * _FEWEST_OWN_ROWS), _MOST_ROWS)
        shares = _smaller(self.m // _FEWEST_OWN_ROWS, machine.threads)
        shares += 1 // (shares + 1)  # at least 1
        return shares * (self.m // (shares * most + 1) + 1)

    def panels_in_task(self) -> int:
        """Each thread starts on an equal range of tasks, which should hold equally many panels."""
        hints = self.machine.hints
        rows = min(max(estimate(self.m, hints), self.config.rows), _MOST_ROWS)
        cost = rows * self.config.vectors * estimate(self.k, hints)
        panels = math.ceil(estimate(self.n, hints) / self.width)
        most = max(min(TASK_COST // cost, panels // (8 * self.machine.threads)), 1)
        return next(
            (count for count in range(most, 1, -1) if panels % (count * self.machine.threads) == 0), 1
        )

    def multiply(self, rows: Range, column: Value, columns: Value) -> None:
        b, scope, roles, config = self.b, self.scope, self.roles, self.config
        short = min(max(math.ceil(_SUMS_IN_FLIGHT / config.vectors), config.rows // 2), config.rows)
        tiles = b.maximum((rows.stop - rows.start + (config.rows - 1)) // config.rows, 1)
        row_bytes, total = self.width * self.dtype.size, scope.size(self.k)

        # An empty sum still takes one pass, which writes the zeros.
        with b.loop(0, config.depth if self.one_pass else b.maximum(total, 1), config.depth) as k:
            depth, is_last = b.minimum(total - k, config.depth), k + config.depth >= total
            panel = self.source(column, k)[0]
            later = b.variable(b.offset(panel, depth * row_bytes))
            fetches = _fetches_in_turn(row_bytes)
            step = b.minimum(
                (tiles * fetches + (STEPS_IN_TURN * row_bytes - 1)) // (tiles * fetches), CACHE_LINE
            )
            with b.loop(*rows, config.rows) as row:
                count = rows.size_at(row, config.rows, self.m)
                place = b.constant(0) if self.one_pass else (row - rows.start) * self.width
                sums = b.offset(scope.pointer(self.sums), place, self.dtype)
                left = self.start_of(roles.a, roles.m, row, k), self.step(roles.a, roles.m), count
                arguments = *left, panel, depth, sums, k > 0, later.get(), step
                with b.when(is_last):
                    self.prefetch_epilogue(row, column, 0)
                for height, is_taken in self.heights(count, short):
                    with b.when(is_taken):
                        tile = _tile(b.target, self.dtype, height, config.vectors)
                        later.set(b.call(tile, *arguments))
                with b.when(is_last):
                    self.apply_epilogue(row, column, (count, columns), place)

    def heights(self, count: Value, short: int) -> list[tuple[int, Value]]:
        """The tiles that may be needed for `count` rows, and when each is."""
        rows, always = self.config.rows, self.b.constant(True, BOOL)
        if isinstance(self.m, int) and self.m <= rows:
            return [(self.m, always)]
        if short == rows or (isinstance(self.m, int) and not 0 < self.m % rows <= short):
            return [(rows, always)]
        return [(rows, count > short), (short, count <= short)]


def _smaller(size: Dim, limit: int) -> Dim:
    """The quotient is 1 from the limit on, and 0 below it."""
    return size + (limit - size) * (2 * size // (size + limit))


def _fetches_in_turn(row_bytes: int) -> int:
    """Enough for two tiles to fetch a whole panel."""
    return math.ceil(STEPS_IN_TURN * row_bytes / CACHE_LINE / 2)


@functools.lru_cache(maxsize=64)
def _tile(target: Target, dtype: DType, rows: int, vectors: int) -> Function:
    """`f(a, a_row_step, valid_rows, panel, depth, tile, adds, later, later_step)`, like `register_tile`.

    It prefetches from `later` on, in steps of bytes, and returns how far it got.
    """
    parameters = (POINTER, INDEX, INDEX, POINTER, INDEX, POINTER, Type(BOOL), POINTER, INDEX)
    b = Builder(target, "tile", parameters, POINTER)
    left, row_step, valid_rows, panel, depth, tile, adds, later, later_step = b.arguments
    starts = [b.offset(left, b.minimum(row, valid_rows - 1) * row_step, dtype) for row in range(rows)]
    sums, fetch = Sums(b, dtype, rows, vectors), b.variable(later)
    width = vectors * lanes_of(target, dtype)

    def prefetch(k: Value) -> None:
        for _ in range(_fetches_in_turn(width * dtype.size)):
            b.prefetch(fetch.get(), 2)
            fetch.set(b.offset(fetch.get(), later_step))

    sums.multiply(starts, 1, panel, width, depth, STEPS_IN_TURN, prefetch)
    with b.when(adds):
        sums.add(tile, width)
    sums.store(tile, width)
    b.ret(fetch.get())
    return b.function
