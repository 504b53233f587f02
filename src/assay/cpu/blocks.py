"""The loops of a matmul around the register tile: blocks of panels and rows, and then the epilogue."""

from __future__ import annotations

import math

from assay.cpu.cutting import even_share, round_up
from assay.cpu.product import Product, Range, Roles, TileConfig, block
from assay.cpu.task import CACHE_LINE, TASK_COST, TASKS_FOR_EACH_THREAD
from assay.cpu.tile import STEPS_IN_TURN, pack_panel, pack_transposed, register_tile
from assay.cpu.transpose import WIDEST
from assay.ir.size import Symbol, ceil_divide, estimate, product
from assay.kernels.expr import Buffer, extent, points, step_of
from assay.kernels.stage import Stage
from assay.loops.builder import Variable
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

# Sizes, in level 2 caches: of the sums that a task keeps, and of what the last cache is trusted to hold.
_CACHES_OF_SUMS, _CACHES_IN_LAST = 2, 16
_LEADING_LINES = 3  # of a row; enough for the hardware to take up the stream
_PANEL_PADDING = WIDEST  # rows; the transposer writes whole squares
_ROWS_PACKED_TOGETHER = 4  # into all panels of a block, so that memory is read in long runs
# Down a column of a wide matrix each step takes a cache line, and they all fall into a few sets of the cache.
# So strips of a transposed `a` are copied, if enough panels use them.
_WIDE_BYTES, _LEAST_PANELS_TO_TURN, _STRIP_ROWS = 4 * CACHE_LINE, 3, 64
# Such a copy takes about as long as multiplying by this many vectors, and packing `b` as this many rows.
TURN_VECTORS, _PACK_ROWS = 3, 12
_LATENESS = 1 / 8  # the share of a task by which the last thread ends after the others
# Threads that write parts of the same rows slow each other down, by about so many more steps of each sum.
_SHARED_ROW_STEPS = 16


def is_wide(roles: Roles, machine: Machine) -> bool:
    """Whether `a` is the transpose of a wide matrix."""
    along_m, along_k = (step_of(roles.a, axis) for axis in (roles.m, roles.k))
    return along_m == 1 and estimate(along_k, machine.hints) * roles.a.dtype.size > _WIDE_BYTES


def _rounds(tasks: int, threads: int) -> float:
    """How long equal tasks take, in the time of one."""
    return math.ceil(tasks / threads) + _LATENESS * (threads > 1)


class Blocks(Product):
    """One task multiplies a block of rows by a block of panels, for a few matrices of the batch.

    With `parts`, that batch axis selects a part, of that length, of the sum. With `upper`, tiles that lie
    wholly below the diagonal are left out.
    """

    def __init__(
        self,
        stage: Stage,
        roles: Roles,
        machine: Machine,
        config: TileConfig,
        parts: tuple[Symbol, int] | None = None,
        upper: bool = False,
    ) -> None:
        super().__init__(stage, roles, machine, config)
        self.parts, self.upper = parts, upper
        longest = parts[1] if parts else self.k
        self.one_pass = isinstance(longest, int) and longest <= config.depth
        bytes_of_a = points((roles.m, roles.k), machine.hints) * self.dtype.size
        self.caches_of_a = bytes_of_a / machine.target.l2_bytes
        self.choose_blocks(min(estimate(self.k, machine.hints), estimate(longest, machine.hints)))

    def choose_blocks(self, depth: int) -> None:
        machine, config, size = self.machine, self.config, self.dtype.size
        tiles = math.ceil(estimate(self.m, machine.hints) / config.rows)
        panels = math.ceil(estimate(self.n, machine.hints) / self.width)
        batch = points(self.roles.batch, machine.hints)
        tile_cost = config.rows * config.vectors * (max(depth, 1) + 8)
        packing = 0 if self.prepacked or tiles == 1 else _PACK_ROWS * tile_cost // config.rows
        affordable = batch * panels * (tiles * tile_cost + packing) // TASK_COST
        wanted = max(
            min(TASKS_FOR_EACH_THREAD * machine.threads if machine.threads > 1 else 1, affordable), 1
        )
        # Panels stay in the level 2 cache while the rows pass. If the last cache holds `a`, so that passes
        # are cheap, they leave as much room for the next ones to arrive.
        fitting = max(machine.target.l2_bytes // 2 // (config.depth * self.width * size), 1)
        is_near = self.caches_of_a <= _CACHES_IN_LAST
        widest = max(fitting // 2, min(fitting, 2)) if is_near else fitting
        # Tasks that share panels each pack them, so the columns are cut first.
        self.panels = even_share(panels, min(widest, max(panels * batch // wanted, 1)))
        cuts = batch * math.ceil(panels / self.panels)
        most = max(tiles * cuts // wanted, min(tiles, 16))
        if packing:
            most = self.least_packing(tiles, most, cuts)
        if not self.one_pass:
            # A pass touches each kept sum once, so reading them from further away beats packing `b` again.
            row_of_tiles = self.panels * self.width * config.rows * size
            most = min(most, max(_CACHES_OF_SUMS * machine.target.l2_bytes // row_of_tiles, 16))
        self.tiles = even_share(tiles, most)
        wide = is_wide(self.roles, machine)
        if wide and min(panels, fitting) >= _LEAST_PANELS_TO_TURN and not self.upper:
            threads = min(wanted, machine.threads)
            self.tiles, self.panels = self.least_copying(tiles, panels, fitting, threads, depth)
        self.turns = wide and self.panels >= _LEAST_PANELS_TO_TURN
        self.matrices = max(TASK_COST // (tiles * panels * tile_cost), 1)
        # Few rows don't pay for a packed copy, and rows that are as dense as a panel don't need one.
        row_step = step_of(self.roles.b, self.roles.k)
        whole = (
            step_of(self.roles.b, self.roles.n) == 1 and isinstance(self.n, int) and self.n % self.width == 0
        )
        in_place = whole and (row_step == self.width or (isinstance(self.m, int) and tiles == 1))
        self.packs = not in_place and self.prepacked is None
        self.strip_shape = round_up(_STRIP_ROWS, config.rows), round_up(config.depth, WIDEST)

    def least_packing(self, tiles: int, most: int, cuts: int) -> int:
        """The tiles of a task: `most`, or more if packing `b` less often makes up for fewer tasks."""

        def time(row_cuts: int) -> float:
            work = math.ceil(tiles / row_cuts) * self.config.rows + _PACK_ROWS
            return _rounds(cuts * row_cuts, self.machine.threads) * work

        finest = math.ceil(tiles / max(most, 1))
        best = min(range(1, finest + 1), key=time, default=finest)
        return most if best == finest else math.ceil(tiles / best)

    def least_copying(
        self, tiles: int, panels: int, fitting: int, threads: int, depth: int
    ) -> tuple[int, int]:
        """The tiles and panels of a task that copies both operands: as many as keep the threads busy."""
        config, machine = self.config, self.machine
        batch, tile_bytes = (
            points(self.roles.batch, machine.hints),
            config.rows * self.width * self.dtype.size,
        )

        def time(block: tuple[int, int]) -> float:
            tasks = batch * math.ceil(tiles / block[0]) * math.ceil(panels / block[1])
            work = (block[0] * config.rows + _PACK_ROWS) * (block[1] * config.vectors + TURN_VECTORS)
            sharing = 1 + _SHARED_ROW_STEPS / max(depth, 1) * (block[1] < panels)
            return _rounds(tasks, threads) * work * sharing

        def shares(total: int, most: int) -> list[int]:
            fewest = math.ceil(total / max(most, 1))
            return [math.ceil(total / cuts) for cuts in range(fewest, fewest + 2 * threads)]

        blocks = [
            (height, width)
            for width in shares(panels, fitting)
            for height in shares(tiles, machine.target.l2_bytes // (width * tile_bytes))  # for the sums
        ]
        return min(blocks, key=time)

    def phase(self) -> Phase:
        b, scope, roles, size = self.b, self.scope, self.roles, self.scope.size
        tile_elements = self.config.rows * self.width
        self.sums = self.builder.add_local(
            Buffer(self.dtype, tile_elements * (1 if self.one_pass else self.tiles * self.panels))
        )
        self.packed = self.builder.add_local(
            Buffer(self.dtype, self.packs * self.panels * self.width * (self.config.depth + _PANEL_PADDING))
        )
        self.strip = self.builder.add_local(
            Buffer(self.dtype, self.turns * (self.strip_shape[0] + _PANEL_PADDING) * self.strip_shape[1])
        )
        self.prepare_epilogue(self.sums)

        batch = tuple(map(extent, roles.batch))
        rows, columns = self.tiles * self.config.rows, self.panels * self.width
        grid = (
            ceil_divide(product(batch), self.matrices),
            ceil_divide(self.n, columns),
            ceil_divide(self.m, rows),
        )
        group, column_block, row_block = scope.unflatten(self.builder.task, grid)
        with b.loop(*block(group, self.matrices, size(product(batch)))) as matrix:
            scope.values.update(zip(self.indices.values(), scope.unflatten(matrix, batch), strict=True))
            self.multiply(block(row_block, rows, size(self.m)), block(column_block, columns, size(self.n)))
        return self.builder.finish(product(grid))

    def multiply(self, rows: Range, columns: Range) -> None:
        b, scope, roles, config = self.b, self.scope, self.roles, self.config
        ks = Range(b.constant(0), scope.size(self.k))
        if self.parts:
            ks = block(scope.values[self.indices[self.parts[0]]], self.parts[1], ks.stop)
        steps = (
            1 if self.turns else step_of(roles.a, roles.k),
            self.width if self.packs or self.prepacked else step_of(roles.b, roles.k),
        )
        known = (step if isinstance(step, int) else None for step in steps)
        tile = register_tile(b.target, self.dtype, config.rows, config.vectors, *known)

        def first_column(row: Value) -> Value:
            return b.maximum(columns.start, row - row % self.width) if self.upper else columns.start

        # An empty sum still takes one pass, which writes the zeros.
        with b.loop(ks.start, b.maximum(ks.stop, ks.start + 1), config.depth) as k:
            depth, is_last = b.minimum(ks.stop - k, config.depth), k + config.depth >= ks.stop
            if self.packs:
                self.pack(columns, k, depth)
            # The next block of this task, or the first of the task that this thread is likely to get next.
            next_column, next_k = (
                b.select(is_last, x, y)
                for x, y in ((columns.stop, columns.start), (ks.start, k + config.depth))
            )
            calls = b.variable(-self.calls_before_fetching())
            with b.loop(*rows, config.rows) as row:
                left = self.left(rows, row, k, depth)
                self.prefetch_next_rows(*left[:2])
                with b.loop(first_column(row), columns.stop, self.width) as column:
                    size = rows.size_at(row, config.rows, self.m), columns.size_at(column, self.width, self.n)
                    above, beside = row - rows.start, column - columns.start
                    place = above * (self.panels * self.width) + beside * config.rows
                    place = b.constant(0) if self.one_pass else place
                    sums = b.offset(scope.pointer(self.sums), place, self.dtype)
                    later = self.later(next_column, next_k, calls, sums)
                    right = self.panel(column, k, columns)
                    with b.when(is_last):
                        self.prefetch_epilogue(row, column, self.machine.target.l2_bytes)
                    b.call(tile, *left, size[0], *right, depth, sums, k > ks.start, *later)
                    with b.when(is_last):
                        self.apply_epilogue(row, column, size, place)

    def pack(self, columns: Range, k: Value, depth: Value) -> None:
        b, roles = self.b, self.roles
        steps = self.step(roles.b, roles.k), self.step(roles.b, roles.n)
        together = _ROWS_PACKED_TOGETHER if step_of(roles.b, roles.n) == 1 else self.config.depth
        with b.loop(0, depth, together) as first, b.loop(*columns, self.width) as column:
            size = b.minimum(depth - first, together), columns.size_at(column, self.width, self.n)
            source = self.start_of(roles.b, roles.n, column, k + first)
            panel = b.offset(self.panel(column, k, columns)[0], first * self.width, self.dtype)
            pack_panel(b, self.dtype, source, steps, size, panel, self.width)

    def left(self, rows: Range, row: Value, k: Value, depth: Value) -> tuple[Value, Value, Value]:
        """Where the register tile reads `a`, and its steps along m and k. Copies a strip at its first row."""
        b, roles = self.b, self.roles
        source = self.start_of(roles.a, roles.m, row, k)
        steps = self.step(roles.a, roles.m), self.step(roles.a, roles.k)
        if not self.turns:
            return source, *steps
        (height, width), strip = self.strip_shape, self.scope.pointer(self.strip)
        inside = (row - rows.start) % height
        with b.when(inside.eq(0)):
            size = b.minimum(rows.stop - row, height), depth
            pack_transposed(b, self.dtype, source, steps[1], size, strip, width, depth)
        return b.offset(strip, inside * width, self.dtype), b.constant(width), b.constant(1)

    def prefetch_next_rows(self, start: Value, row_step: Value) -> None:
        """The beginnings of the rows of `a` in the tile below, if `a` is too large to stay in the cache."""
        b, a, rows = self.b, self.roles.a, self.config.rows
        if self.caches_of_a > 1 and step_of(a, self.roles.k) == 1:
            for row in range(rows, 2 * rows):
                for line in range(_LEADING_LINES):
                    b.prefetch(b.offset(b.offset(start, row_step * row, a.dtype), line * CACHE_LINE), 2)

    def panel(self, column: Value, k: Value, columns: Range) -> tuple[Value, Value]:
        """Where the register tile reads a panel, and how far apart its rows are."""
        if not self.packs:
            return self.source(column, k)
        offset = (column - columns.start) * (self.config.depth + _PANEL_PADDING)
        return self.b.offset(self.scope.pointer(self.packed), offset, self.dtype), self.b.constant(self.width)

    def calls_before_fetching(self) -> int:
        """The rows of a block fall into a few sets of the cache, so they should arrive just in time."""
        if not self.packs or step_of(self.roles.b, self.roles.n) != 1:
            return 0
        lines = self.panels * self.width * self.dtype.size // CACHE_LINE + 1
        return max(self.tiles * self.panels - STEPS_IN_TURN * (lines + 1), 0)

    def later(self, column: Value, k: Value, calls: Variable, harmless: Value) -> tuple[Value, Value]:
        """What one tile prefetches of the block that starts there, and in which steps.

        That is a cache line of every fourth row or, if the columns are dense, a column.
        """
        b, roles, call = self.b, self.roles, calls.get()
        calls.set(call + 1)
        if self.prepacked or step_of(roles.b, roles.n) == 1:
            across = call // STEPS_IN_TURN * (CACHE_LINE // self.dtype.size)
            start, row_step = self.source(column + across, k + call % STEPS_IN_TURN)
        elif step_of(roles.b, roles.k) == 1:
            across = call
            start, row_step = self.source(column + across, k)
        else:
            return harmless, b.constant(0)
        is_needed = (call >= 0) & (across <= self.panels * self.width)
        return b.select(is_needed, start, harmless), b.select(is_needed, STEPS_IN_TURN * row_step, 0)
