"""The loops of a convolution around the register tile. The direct algorithm runs them as they are."""

from __future__ import annotations

import math
from dataclasses import replace

from assay.cpu.convolution.cycles import (
    BYTES_IN_A_CYCLE,
    LEAST_SHARED_CYCLES,
    in_tasks,
)
from assay.cpu.convolution.filters import Filters
from assay.cpu.convolution.finish import SHARED_SETS, Finish
from assay.cpu.convolution.problem import Problem, shared_evenly
from assay.cpu.convolution.table import COUNT, FIRST, OFFSET, SEGMENT, SEGMENTS, Table, pixel_runs
from assay.cpu.finish import with_product
from assay.cpu.rows import emit_subroutine
from assay.cpu.task import CACHE_LINE, PhaseBuilder, Scope
from assay.cpu.tile import Sums, step_cycles
from assay.ir.dtypes import I64
from assay.ir.size import Dim, Symbol, ceil_divide, coefficient, product, substitute
from assay.kernels.expr import Buffer, Element, extent, new_axis
from assay.loops.code import Value
from assay.loops.phase import Phase

_COLUMN, _COLUMNS, _PLACE, _LENGTH = map(Symbol, ("_column", "_columns", "_place", "_length"))
_UNROLL, _LONGEST_WRITTEN_OUT = 8, 12
_MOST_CUTS = 16  # for each thread


class Windows:
    """A task multiplies a block of pixels by a block of panels, in passes that each add a part of the sum."""

    def __init__(self, problem: Problem, rows: int, vectors: int) -> None:
        self.problem, self.rows, self.vectors = problem, rows, vectors
        self.dtype, self.width = problem.dtype, vectors * problem.lanes
        self.tiles, self.panels = self._block()

    def _block(self) -> tuple[int, int]:
        """The tiles and panels of a task. Its weights and its sums stay in the level 2 cache."""
        problem, size, machine = self.problem, self.dtype.size, self.problem.machine
        (groups, m, n, depth), cache = problem.sizes, machine.target.l2_bytes
        tiles, panels = math.ceil(m / self.rows), math.ceil(n / self.width)
        most_panels = max(cache // 2 // (problem.together * problem.piece * self.width * size), 1)
        tile_cycles = step_cycles(self.rows, self.vectors) * (depth + 8)
        is_shared = groups * tiles * panels * tile_cycles > LEAST_SHARED_CYCLES
        self.threads = threads = machine.threads if is_shared else 1

        def cycles(block: tuple[int, int]) -> float:
            tasks = groups * math.ceil(tiles / block[0]) * math.ceil(panels / block[1])
            # Pixels that come again cost more than weights, which are fetched a whole block ahead.
            pixels = 2 * block[0] * self.rows / problem.typical(problem.segments)
            fetched = (pixels + block[1] * self.width) * depth
            each = block[0] * block[1] * tile_cycles + fetched * size / 32
            # Nothing fetches the first weights ahead.
            first = block[1] * self.width * problem.together * problem.piece * size / BYTES_IN_A_CYCLE
            return first + in_tasks(tasks, each, threads)

        def shares(total: int, most: int) -> set[int]:
            least = math.ceil(total / max(most, 1))
            return {math.ceil(total / cuts) for cuts in range(least, least + _MOST_CUTS * threads)}

        def most_tiles(panels: int) -> int:
            keeps_sums = not problem.is_one_pass or not problem.pixel_strides
            row_bytes = keeps_sums * panels * self.width * size + (problem.together + 4) * I64.size
            return cache // (4 if keeps_sums else 32) // (row_bytes * self.rows)

        blocks = [(t, p) for p in shares(panels, most_panels) for t in shares(tiles, most_tiles(p))]
        return min(sorted(blocks), key=cycles)

    def phases(self) -> list[Phase]:
        problem = self.problem
        self.builder = builder = PhaseBuilder(problem.machine.target)
        self.scope, self.b = scope, b = builder.main, builder.main.b
        rows, self.columns = self.tiles * self.rows, self.panels * self.width
        self.filters, self.table = Filters(problem, self.width), Table(builder, problem, rows, self.rows)
        keeps_sums = not problem.is_one_pass or not problem.pixel_strides
        self.sums = builder.add_local(Buffer(self.dtype, keeps_sums * rows * self.columns))

        m, n = product(map(extent, problem.pixels)), extent(problem.n)
        cuts = problem.sizes[0] * math.ceil(problem.sizes[2] / self.columns)
        tiles = shared_evenly(
            ceil_divide(m, self.rows), self.tiles, replace(problem.machine, threads=self.threads), cuts
        )
        blocks = (m + tiles * self.rows - 1) // (tiles * self.rows)
        grid = (*map(extent, problem.groups), blocks, ceil_divide(n, self.columns))
        self.own_tiles = scope.size(tiles)
        # Divided here: in the tile's loop, a division would split it and push the sums out of the registers.
        self.pace = (self.own_tiles + (_UNROLL * self.width * self.dtype.size - 1)) // self.own_tiles
        *groups, row_block, column_block = scope.unflatten(builder.task, grid)
        own_rows = self.own_tiles * self.rows
        first, column = row_block * own_rows, column_block * self.columns
        scope.values.update(zip(problem.group_symbols, groups, strict=True))
        scope.values |= {FIRST: first, COUNT: b.minimum(scope.size(m) - first, own_rows), _COLUMN: column}
        scope.values[_COLUMNS] = self._part(n, column, self.columns)
        self.table.clear(scope)
        # An empty sum takes just one pass, which writes the zeros: the epilogue may add to its own result.
        has_terms = scope.size(problem.depth) > 0
        segments, run = (b.select(has_terms, scope.size(dim), 1) for dim in (problem.segments, problem.run))
        with b.loop(0, segments, problem.together) as segment, b.loop(0, run, problem.piece) as offset:
            count = self._part(problem.segments, segment, problem.together)
            scope.values |= {SEGMENT: segment, SEGMENTS: count, OFFSET: offset}
            scope.call(self.table.fill)
            self._pass(self._part(problem.run, offset, problem.piece))
        if not problem.pixel_strides:
            scope.call(self._epilogue())
        return [*self.filters.phases(), builder.finish(product(grid))]

    def _part(self, whole: Dim, first: Value, most: int) -> Value:
        """The length of the piece from `first` on. A constant, if all pieces have one length."""
        if isinstance(whole, int) and (whole % most == 0 or whole < most):
            return self.b.constant(min(whole, most))
        return self.b.minimum(self.scope.size(whole) - first, most)

    def _pass(self, length: Value) -> None:
        scope, b, problem, dtype, values = self.scope, self.b, self.problem, self.dtype, self.scope.values
        k, depth = values[SEGMENT] * scope.size(problem.run) + values[OFFSET], values[SEGMENTS] * length
        is_last = k + depth >= scope.size(problem.depth)
        weights, panel_size = self.filters.first_panel(scope), scope.size(self.filters.panel_size)
        first_panel = values[_COLUMN] // self.width
        # The weights of the next pass, or of the task that this thread is likely to get next.
        is_at_end = values[_COLUMN] + self.columns >= scope.size(extent(problem.n))
        next_task = b.select(is_at_end, -first_panel, self.panels) * panel_size - k * self.width
        ahead = b.select(is_last, next_task, depth * self.width)
        with b.loop(0, values[COUNT], self.rows) as row:
            self.prepare(row, length)
            share = row // self.rows * depth * self.width // self.own_tiles
            with b.loop(0, values[_COLUMNS], self.width) as column:
                right = b.offset(
                    weights, (first_panel + column // self.width) * panel_size + k * self.width, dtype
                )
                sums = Sums(b, dtype, self.rows, self.vectors)
                self.later = b.variable(b.offset(right, ahead + share, dtype))
                self.multiply(sums, row, right, length)
                kept = b.offset(scope.pointer(self.sums), row * self.columns + column, dtype)
                if not problem.is_one_pass:
                    with b.when(k > 0):
                        sums.add(kept, self.columns)
                if not problem.pixel_strides:
                    sums.store(kept, self.columns)
                elif problem.is_one_pass:
                    self._finish(sums, row, column)
                else:
                    with b.when(is_last):
                        self._finish(sums, row, column)
                    with b.otherwise():
                        sums.store(kept, self.columns)

    def prepare(self, row: Value, length: Value) -> None:
        """Runs once for each tile's pixels, before their panels."""

    def multiply(self, sums: Sums, row: Value, right: Value, length: Value) -> None:
        """Adds one pass to a tile."""
        scope, b, problem = self.scope, self.b, self.problem
        below = self._tile_below()
        with b.loop(0, scope.values[SEGMENTS]) as segment:
            starts = self.table.starts(scope, segment, row, self.rows)

            def prefetch(k: Value) -> None:
                self.prefetch_weights()
                for start in starts if below else ():
                    b.prefetch(b.offset(b.offset(start, k, self.dtype), below, self.dtype))

            weights = b.offset(right, segment * length * self.width, self.dtype)
            sums.multiply(
                starts, scope.size(problem.step), weights, self.width, length, unroll(length), prefetch
            )

    def _tile_below(self) -> int:
        """How far on the pixels of the next tile mostly lie, if they are worth prefetching. Otherwise 0."""
        problem, geometry = self.problem, self.problem.geometry
        offset = substitute(geometry.x.offset, {way.source: way.read for way in geometry.directions})
        step = coefficient(offset, problem.pixels[-1])
        if not isinstance(step, int) or problem.step != 1 or step * self.dtype.size < CACHE_LINE:
            return 0
        # Pixels that share a set of the level 1 cache would push out those in use.
        return step * self.rows if step * self.dtype.size % SHARED_SETS else 0

    def prefetch_weights(self) -> None:
        """Once in `_UNROLL` steps. Between them, the tiles of a block fetch the next block."""
        problem, size = self.problem, self.dtype.size
        groups, _, n, _ = problem.sizes
        if groups > 1 or n > self.columns or not problem.is_one_pass:
            later = self.later
            step = math.ceil(_UNROLL * self.width * size / self.tiles)
            for byte in range(0, min(step, 4 * CACHE_LINE), CACHE_LINE):
                self.b.prefetch(self.b.offset(later.get(), byte), 2)
            later.set(self.b.offset(later.get(), step if self.own_tiles.constant else self.pace))

    def _finish(self, sums: Sums, row: Value, column: Value) -> None:
        scope, b, problem = self.scope, self.b, self.problem
        *outer, m = problem.pixels
        others = {**problem.moves, **dict.fromkeys(outer, 0)}
        numbers = b.offset(scope.pointer(self.table.numbers), row, I64)
        rows = [b.load(numbers, below, I64) for below in range(self.rows)]
        finish = Finish(scope, problem.geometry.stage, problem.machine, m, problem.n, others)
        finish.emit(sums, rows, scope.values[COUNT] - row, scope.values[_COLUMN] + column)

    def _epilogue(self) -> Scope:
        """A function that takes a block's sums to the result, a stretch of pixels at a time."""
        problem, total = self.problem, extent(self.problem.n)
        is_even = isinstance(total, int) and (total <= self.columns or total % self.columns == 0)
        columns = min(problem.typical(total), self.columns)
        m, n = new_axis(_LENGTH.dim), new_axis(columns if is_even else _COLUMNS.dim)
        corner = {axis: Symbol(f"_pixel{level}") for level, axis in enumerate(problem.pixels)}
        moves = {**problem.moves, **{axis: symbol.dim for axis, symbol in corner.items()}}
        moves |= {problem.pixels[-1]: moves[problem.pixels[-1]] + m.dim, problem.n: _COLUMN.dim + n.dim}
        product = Element(self.sums, (_PLACE.dim + m.dim) * self.columns + n.dim)
        stage = with_product(problem.geometry.stage, product).with_axes(moves, {})
        # The result may have only one pixel, or one output.
        missing = [axis for axis in (m, n) if axis not in stage.target.axes]
        stage = replace(stage, axes=(m, n)).with_axes(dict.fromkeys(missing, 0), {})
        length = min(problem.typical(extent(problem.pixels[-1])), self.tiles * self.rows)
        machine = replace(
            problem.machine, hints={**problem.machine.hints, _LENGTH: length, _COLUMNS: columns}
        )
        self.builder.largest |= {_LENGTH: self.tiles * self.rows, _COLUMNS: self.columns}
        shared = (*problem.group_symbols, _COLUMN, _COLUMNS)
        stretch = emit_subroutine(
            self.builder, stage, (*shared, *corner.values(), _PLACE, _LENGTH), machine, 4
        )
        scope = self.builder.subroutine("epilogue", (*shared, FIRST, COUNT))
        with pixel_runs(scope, problem.pixels) as (place, count, pixel):
            scope.call(stretch, {_PLACE: place, _LENGTH: count, **{corner[a]: at for a, at in pixel.items()}})
        return scope


def unroll(length: Value) -> int:
    return _LONGEST_WRITTEN_OUT + 1 if (length.constant or math.inf) <= _LONGEST_WRITTEN_OUT else _UNROLL
