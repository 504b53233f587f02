"""The loops of an integer matmul around its tile."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from assay.cpu.cutting import block_length, even_share
from assay.cpu.finish import with_product
from assay.cpu.integer.tile import IntegerConfig, integer_tile
from assay.cpu.integer.weights import BytePanels
from assay.cpu.rows import emit_subroutine
from assay.cpu.task import CACHE_LINE, TASK_COST, TASKS_FOR_EACH_THREAD, PhaseBuilder, Scope
from assay.ir.dtypes import I32, I64
from assay.ir.size import (
    Dim,
    Symbol,
    ceil_divide,
    coefficient,
    dense_strides,
    dot,
    estimate,
    product,
    substitute,
)
from assay.kernels.expr import Buffer, Element, extent, new_axis, points
from assay.kernels.stage import Stage
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

_LEAST_TILES = 8  # of rows in a task, so that its weights are read from the nearer caches
_CORNER = _ROW, _COLUMN, _ROWS, _COLUMNS = tuple(map(Symbol, ("_row", "_column", "_rows", "_columns")))


@dataclass(frozen=True)
class Roles:
    """`a` varies along m, and the constant `b` along n."""

    a: Element
    b: Element
    m: Symbol | None  # None for a single row
    n: Symbol
    k: Symbol
    batch: tuple[Symbol, ...]

    @property
    def rows(self) -> Dim:
        return extent(self.m) if self.m else 1


class Blocks:
    """A task has some rows and some panels. A tile's rows meet all those panels, and then the epilogue.

    The rows of `a` must be dense, of the form's dtype, and readable up to a whole number of steps.
    """

    def __init__(self, stage: Stage, roles: Roles, machine: Machine, config: IntegerConfig) -> None:
        self.stage, self.roles, self.machine, self.config = stage, roles, machine, config
        self.width = config.width(machine.target)
        self.builder = PhaseBuilder(machine.target)
        self.steps = ceil_divide(extent(roles.k), config.form.depth)
        self.panel_bytes = self.steps * config.form.depth * self.width
        self.all_panels = ceil_divide(extent(roles.n), self.width)
        self.indices = {axis: Symbol(f"_batch{level}") for level, axis in enumerate(roles.batch)}
        self.in_batch: dict[Symbol, Dim] = {axis: index.dim for axis, index in self.indices.items()}
        self.own_batch = [axis for axis in roles.batch if axis in roles.b.axes]
        axes = (*self.own_batch, roles.k, roles.n)
        strides = tuple(coefficient(roles.b.offset, axis) or 0 for axis in axes)
        self.weights = BytePanels(roles.b.buffer, tuple(map(extent, axes)), strides, config.form, self.width)
        self.choose_blocks()
        self.sums = self.builder.add_local(Buffer(I32, config.rows * self.panels * self.width))

    def choose_blocks(self) -> None:
        machine, config, hints, target = self.machine, self.config, self.machine.hints, self.machine.target
        rows, panels = estimate(self.roles.rows, hints), estimate(self.all_panels, hints)
        tiles, batch = math.ceil(rows / config.rows), points(self.roles.batch, hints)
        cost = batch * tiles * panels * (estimate(self.steps, hints) + 8) * config.step_instructions
        wanted = max(min(TASKS_FOR_EACH_THREAD * machine.threads, 2 * cost // TASK_COST), 1)
        # The panels stay in the level 2 cache while the rows pass, and a tile's sums in the level 1 cache.
        most = min(
            target.l2_bytes // 4 // estimate(self.panel_bytes, hints),
            target.l1_bytes // 8 // (config.rows * self.width * I32.size),
        )
        # The larger operand is cut first, so that each thread reads only its share of it.
        self.is_tall = rows > panels * self.width
        if not self.is_tall:
            most = min(most, max(panels * batch * max(tiles // (2 * _LEAST_TILES), 1) // wanted, 1))
        self.panels = even_share(panels, max(most, 1))
        cuts = batch * math.ceil(panels / self.panels)
        self.tiles = even_share(tiles, max(tiles * cuts // wanted, _LEAST_TILES))

    def phase(self) -> Phase:
        scope, roles, config = self.builder.main, self.roles, self.config
        b, size = scope.b, scope.size
        height, width = self.tiles * config.rows, self.panels * self.width
        epilogue = self.epilogue(width)
        blocks = ceil_divide(roles.rows, height), ceil_divide(extent(roles.n), width)
        order = 1 if self.is_tall else -1
        grid = (*map(extent, roles.batch), *blocks[::order])
        *matrix, outer, inner = scope.unflatten(self.builder.task, grid)
        scope.values.update(zip(self.indices.values(), matrix, strict=True))
        row_block, column_block = (outer, inner)[::order]

        top, column = row_block * height, column_block * width
        bottom, columns = (
            b.minimum(top + height, size(roles.rows)),
            b.minimum(size(extent(roles.n)) - column, width),
        )
        with b.loop(top, bottom, config.rows) as row:
            rows = b.minimum(bottom - row, config.rows)
            self.multiply(row, rows, (row - top) // config.rows, column_block * self.panels, columns)
            scope.call(epilogue, dict(zip(_CORNER, (row, column, rows, columns), strict=True)))
        return self.builder.finish(product(grid))

    def multiply(self, row: Value, rows: Value, turn: Value, first_panel: Value, columns: Value) -> None:
        scope, roles, form = self.builder.main, self.roles, self.config.form
        b, size = scope.b, scope.size
        row_step = size((roles.m and coefficient(roles.a.offset, roles.m)) or 0)
        start = substitute(roles.a.offset, dict.fromkeys(roles.a.axes, 0) | self.in_batch)
        left = b.offset(scope.pointer(roles.a.buffer), size(start) + row * row_step, form.left)

        shape = (*map(extent, self.own_batch), self.all_panels)
        first_panel += size(dot((self.in_batch[axis] for axis in self.own_batch), dense_strides(shape)[:-1]))
        weights, panel_bytes = scope.operand(self.weights), size(self.panel_bytes)
        table = b.offset(
            weights, size(CACHE_LINE * ceil_divide(product(shape) * self.panel_bytes, CACHE_LINE))
        )
        # Each turn prefetches its share of the panels that this thread is likely to get next.
        share = math.ceil(form.depth * self.width / self.tiles)
        ahead = self.panels * panel_bytes + b.minimum(turn * (share * size(self.steps)), panel_bytes)
        tile = integer_tile(b.target, self.config)
        with b.loop(0, (columns + (self.width - 1)) // self.width) as number:
            panel = b.offset(weights, (first_panel + number) * panel_bytes)
            extras, end = (b.load(table, first_panel + number + i, I64) for i in (0, 1))
            sums = b.offset(scope.pointer(self.sums), number * self.width, I32)
            right = panel, size(self.steps), b.offset(weights, extras), end - extras
            b.call(
                tile,
                left,
                row_step,
                rows,
                *right,
                sums,
                self.panels * self.width,
                b.offset(panel, ahead),
                share,
            )

    def epilogue(self, width: int) -> Scope:
        roles, height = self.roles, self.config.rows
        m = new_axis(block_length(roles.rows, height, _ROWS))
        n = new_axis(block_length(extent(roles.n), width, _COLUMNS))
        moves = {**self.in_batch, roles.n: _COLUMN.dim + n.dim}
        moves |= {roles.m: _ROW.dim + m.dim} if roles.m else {}
        stage = with_product(self.stage, Element(self.sums, (m.dim * width if roles.m else 0) + n.dim))
        stage = replace(stage.with_axes(moves, {}), axes=(m, n) if roles.m else (n,))
        machine = replace(self.machine, hints={**self.machine.hints, _ROWS: height, _COLUMNS: width})
        return emit_subroutine(self.builder, stage, (*self.indices.values(), *_CORNER), machine, 4)
