"""The schedule of maps, reductions and scans: tasks of rows, within which the stages take turns on tiles.

A stage that reduces across rows leaves one partial result for each task, and a later phase combines those.
Tasks are cut by size alone, so the result does not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from assay.cpu.nest import STRIP, emit_stage
from assay.cpu.task import TASK_COST, Machine, Phase, PhaseBuilder, Scope
from assay.cpu.vectorise import Plan, plan_stage
from assay.ir.size import Dim, Symbol, coefficient, dense_strides, dot, estimate, product, substitute
from assay.kernels.expr import (
    Apply,
    Buffer,
    Element,
    Expr,
    Index,
    Literal,
    Reduction,
    extent,
    moved,
    new_axis,
    points,
)
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage, merge_axes
from assay.loops.combine import FUNCTION_OF, identity
from assay.ops import Elementwise

_BYTES_PER_COST = 12  # streaming this much through memory takes about as long as an instruction
_ENOUGH_TASKS = 64
_LEAST_WORK_TO_UNROLL = 1024
_ROWS_REDUCED_AT_ONCE = 8
# Partial results are written and read once more for each task, so a task should have this many rows.
_ROWS_FOR_EACH_PARTIAL = 128


@dataclass(frozen=True)
class RowsConfig:
    unroll: int  # how many vectors a loop may work on side by side
    tile_bytes: int  # how much the stages touch before they move on to the next rows

    def __str__(self) -> str:
        return f"rows, unroll {self.unroll}, tiles of {self.tile_bytes >> 10} KiB"


def rows_configs(kernel: Kernel, machine: Machine) -> list[RowsConfig]:
    best = RowsConfig(4, machine.target.l1_bytes // 2)
    others = [replace(best, unroll=unroll) for unroll in (8, 2, 1)]
    if len(kernel.stages) > 1:
        others.append(replace(best, tile_bytes=machine.target.l2_bytes // 4))
    return [best, *others]


def schedule_rows(kernel: Kernel, machine: Machine, config: RowsConfig) -> list[Phase]:
    return _Rows(kernel, machine, config).phases()


def emit_subroutine(
    phase: PhaseBuilder, stage: Stage, symbols: Sequence[Symbol], machine: Machine, unroll: int
) -> Scope:
    """A stage as a function of its own, within which all that it only reads is fixed."""
    scope = phase.subroutine("stage", symbols)
    stage = _with_reduction(merge_axes(stage))
    emit_stage(scope, stage, plan_stage(stage, machine.target, machine.hints, unroll))
    return scope


def _with_reduction(stage: Stage) -> Stage:
    """The stage with its reduced axes inside its expression."""
    if stage.combine is None or stage.scanned:
        return stage
    over = tuple(axis for axis in stage.axes if axis in stage.reduced)
    axes = tuple(axis for axis in stage.axes if axis not in stage.reduced)
    return Stage(axes, stage.target, Reduction(stage.combine, over, stage.value))


class _Rows:
    def __init__(self, kernel: Kernel, machine: Machine, config: RowsConfig) -> None:
        self.kernel, self.machine, self.config, self.hints = kernel, machine, config, machine.hints
        self.stages = kernel.stages
        self.plans = [
            plan_stage(_with_reduction(s), machine.target, self.hints, config.unroll) for s in self.stages
        ]
        self.costs = [
            plan.cost + self.traffic(s) / _BYTES_PER_COST
            for s, plan in zip(self.stages, self.plans, strict=True)
        ]
        self.depth = self.choose_depth()
        self.phase = PhaseBuilder(machine.target)

    # Sizes of tiles and tasks

    def traffic(self, stage: Stage) -> int:
        sizes = {e.buffer: points(e.axes, self.hints) * e.dtype.size for e in (*stage.reads, stage.target)}
        return sum(size for buffer, size in sizes.items() if buffer not in self.kernel.local)

    def inner_points(self, stage: Stage, depth: int) -> Dim:
        """The work in one row, up to a constant factor."""
        loops = (axis for node in stage.reductions for axis in node.over)
        longest = max(map(extent, loops), key=lambda dim: estimate(dim, self.hints), default=1)
        return product(map(extent, stage.axes[depth:])) * longest

    def row_cost(self, depth: int) -> Dim:
        """In sixteenths, since a row may be one lane of a vector."""
        total: Dim = 0
        for stage, cost in zip(self.stages, self.costs, strict=True):
            inner = self.inner_points(stage, depth)
            count = max(points(stage.axes[:depth], self.hints) * estimate(inner, self.hints), 1)
            total = total + math.ceil(16 * cost / count) * inner
        return total

    def row_bytes(self, depth: int) -> Dim:
        sizes: dict[Buffer, Dim] = {}
        for stage in self.stages:
            rows = stage.axes[:depth]
            for element in (*stage.reads, stage.target):
                if rows[-1] in element.axes:
                    sizes[element.buffer] = element.dtype.size * product(
                        map(extent, element.axes.difference(rows))
                    )
        return sum(sizes.values())

    def choose_depth(self) -> int:
        """How many outer axes tasks are cut from: none for a small kernel, else as few as give small rows."""
        whole = self.row_cost(0)
        if self.kernel.depth == 0 or (isinstance(whole, int) and sum(self.costs) <= 2 * TASK_COST):
            return 0
        for depth in range(1, self.kernel.depth):
            rows = points(self.stages[0].axes[:depth], self.hints)
            cost = self.row_cost(depth)
            if any(stage.axes[depth - 1] in plan.packs.values() for stage, plan in self.main_stages()):
                return depth
            if any(stage.axes[depth] in stage.reduced for stage in self.stages):
                # Going deeper costs partial results, so only for want of rows.
                small_rows = isinstance(cost, int) and cost <= 16 * TASK_COST
                if small_rows or rows >= (_ENOUGH_TASKS if isinstance(cost, int) else 8):
                    return depth
            elif estimate(cost, self.hints) <= 16 * TASK_COST and (isinstance(cost, int) or rows >= 8):
                fits = estimate(self.row_bytes(depth), self.hints) <= self.config.tile_bytes
                if fits or len(self.stages) == 1:
                    return depth
        return self.kernel.depth

    def main_stages(self) -> list[tuple[Stage, Plan]]:
        pairs = zip(self.stages, self.plans, self.costs, strict=True)
        return [(stage, plan) for stage, plan, cost in pairs if 8 * cost >= max(self.costs)]

    def row_multiple(self) -> int:
        """What the number of rows in a tile should be a multiple of. A power of two."""
        multiple = 1
        for stage, plan in self.main_stages():
            row = stage.axes[self.depth - 1]
            if row in plan.packs.values() or any(row not in element.axes for element in plan.packs):
                multiple = max(multiple, STRIP)
            if row in stage.reduced:
                multiple = max(
                    multiple, plan.lanes * plan.unroll if row in plan.vectors else _ROWS_REDUCED_AT_ONCE
                )
            multiple = max(multiple, plan.copies.get(row, 1) * (plan.lanes if row in plan.vectors else 1))
        return multiple

    def tile_and_task(self) -> tuple[Dim, Dim]:
        """How many rows make a tile, and how many a task."""
        multiple, rows = self.row_multiple(), self.kernel.rows[self.depth - 1]
        cost = self.row_cost(self.depth)
        streamed = any(
            s.axes[self.depth - 1] in s.reduced and s.axes[-1] not in s.reduced for s in self.stages
        )
        if streamed:
            # Every row of a tile is a stream of its own, and the prefetcher follows only so many.
            short_rows = self.config.tile_bytes // (multiple * self.row_bytes(self.depth) + 1)
            tile = multiple * (1 + short_rows)
            least = min(_ROWS_FOR_EACH_PARTIAL, estimate(rows, self.hints) // 16)
            return tile, tile * (1 + (16 * TASK_COST + least * cost) // (tile * cost + 1))
        tile = multiple * (1 + 16 * TASK_COST // (multiple * cost + 1))
        if len(self.stages) == 1:
            return tile, tile
        in_cache = multiple * (1 + self.config.tile_bytes // (multiple * self.row_bytes(self.depth) + 1))
        if estimate(in_cache, self.hints) >= estimate(tile, self.hints):
            return tile, tile
        return in_cache, in_cache * (1 + 16 * TASK_COST // (in_cache * cost + 1))

    # Code

    def phases(self) -> list[Phase]:
        main, unroll = self.phase.main, self.config.unroll
        if self.depth == 0:
            for buffer in dict.fromkeys(
                s.target.buffer for s in self.stages if s.target.buffer in self.kernel.local
            ):
                self.phase.add_local(buffer)
            for stage in self.stages:
                worth_unrolling = stage.work(self.hints) >= _LEAST_WORK_TO_UNROLL
                main.call(
                    emit_subroutine(self.phase, stage, (), self.machine, unroll if worth_unrolling else 1)
                )
            return [self.phase.finish(1)]

        *outer, rows = self.kernel.rows[: self.depth]
        tile, task = self.tile_and_task()
        grid = (*outer, (rows + task - 1) // task)
        tiler = _Tiler(self, grid, tile)
        self.phase.largest[tiler.count] = tile
        machine = replace(
            self.machine,
            hints={**self.hints, tiler.count: min(estimate(tile, self.hints), estimate(rows, self.hints))},
        )
        symbols = (*tiler.task, tiler.first, tiler.count)
        routines = [
            emit_subroutine(self.phase, tiler.tiled(stage), symbols, machine, unroll) for stage in self.stages
        ]

        b = main.b
        main.values.update(zip(tiler.task, main.unflatten(self.phase.task, grid), strict=True))
        for stage in tiler.resets:
            main.call(emit_subroutine(self.phase, stage, tiler.task, machine, 1))
        start = main.values[tiler.task[-1]] * main.size(task)
        stop = b.minimum(start + main.size(task), main.size(rows))
        with b.loop(start, stop, main.size(tile)) as first:
            for routine in routines:
                main.call(
                    routine, {tiler.first: first, tiler.count: b.minimum(stop - first, main.size(tile))}
                )
        phases = [self.phase.finish(product(grid))]
        for stage in tiler.totals:
            phases += schedule_rows(
                Kernel((stage,), len(stage.axes) - len(stage.reduced)), self.machine, self.config
            )
        return phases


class _Tiler:
    """Rewrites stages to work on one tile: `count` rows from `first` on, in the task at `task`."""

    def __init__(self, rows: _Rows, grid: tuple[Dim, ...], tile: Dim) -> None:
        self.rows, self.grid, self.tile = rows, grid, tile
        self.task = tuple(Symbol(f"_task{level}") for level in range(len(grid)))
        self.first, self.count = Symbol("_first"), Symbol("_count")
        self.scratch: dict[Buffer, Buffer] = {}
        self.resets: list[Stage] = []  # run at the start of each task
        self.totals: list[Stage] = []  # run after all tasks

    def tiled(self, stage: Stage) -> Stage:
        *outer, row = stage.axes[: len(self.grid)]
        rows, tile = extent(row), self.tile
        count: Dim = self.count.dim
        if isinstance(rows, int) and isinstance(tile, int) and (rows % tile == 0 or rows < tile):
            count = min(rows, tile)
        inner = new_axis(count)
        step: Dim = 0 if count == 1 else inner.dim
        in_tile: dict[Symbol, Dim] = {**dict.fromkeys(outer, 0), row: step}
        in_whole: dict[Symbol, Dim] = {a: t.dim for a, t in zip(outer, self.task, strict=False)} | {
            row: self.first.dim + step
        }

        def leaf(node: Element | Index) -> Expr:
            if not isinstance(node, Element) or node.buffer not in self.rows.kernel.local:
                return node
            if node.buffer not in self.scratch:
                size = min(rows, tile) if isinstance(rows, int) and isinstance(tile, int) else tile
                buffer = Buffer(node.dtype, size * (coefficient(node.offset, row) or 0))
                self.scratch[node.buffer] = self.rows.phase.add_local(buffer)
            return Element(self.scratch[node.buffer], substitute(node.offset, in_tile))

        partial = None if stage.reduced.isdisjoint((*outer, row)) else self.partial(stage)
        stage = (replace(stage, target=partial) if partial else stage).with_leaves(leaf)
        stage = stage.with_axes(in_whole, {} if count == 1 else {row: (inner,)})
        if partial is None:
            return stage
        assert stage.combine is not None
        combine = Elementwise(FUNCTION_OF[stage.combine])
        stage = _with_reduction(merge_axes(stage))
        return replace(stage, value=Apply(combine, partial.dtype, stage.target, stage.value))

    def partial(self, stage: Stage) -> Element:
        """Where a stage that reduces across rows keeps each task's result."""
        assert stage.combine is not None
        rows, dtype = stage.axes[: len(self.grid)], stage.target.dtype
        levels = [level for level, axis in enumerate(rows) if axis in stage.reduced]
        kept = tuple(axis for axis in stage.axes if axis not in stage.reduced)
        parts = tuple(new_axis(self.grid[level]) for level in levels)
        shape = tuple(map(extent, (*parts, *kept)))
        offset = dot((axis.dim for axis in (*parts, *kept)), dense_strides(shape))
        everywhere = Element(Buffer(dtype, product(shape)), offset)
        self.totals.append(Stage((*kept, *parts), stage.target, everywhere, stage.combine, frozenset(parts)))

        element = moved(
            everywhere, {part: self.task[level].dim for part, level in zip(parts, levels, strict=True)}
        )
        assert isinstance(element, Element)
        start = Literal(np.array(identity(stage.combine, dtype)).astype(dtype.numpy), dtype)
        fixed: dict[Symbol, Dim] = {
            axis: self.task[level].dim for level, axis in enumerate(rows) if axis in kept
        }
        self.resets.append(Stage(kept, element, start).with_axes(fixed, {}))
        return element
