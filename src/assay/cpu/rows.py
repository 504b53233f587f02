"""The schedule of maps, reductions and scans: tasks of rows, within which the stages take turns on tiles.

A stage that reduces across rows leaves one partial result for each task, and a later phase combines those.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from assay.cpu.access import Prefetch
from assay.cpu.nest import emit_stage
from assay.cpu.task import PhaseBuilder, Scope
from assay.cpu.tiling import Tiling, choose_tiling
from assay.cpu.vectorise import Plan, plan_stage
from assay.ir.size import Dim, Symbol, coefficient, estimate, product, substitute
from assay.kernels.expr import (
    Apply,
    Buffer,
    Element,
    Expr,
    Hints,
    Index,
    Literal,
    dense_element,
    is_short,
    new_axis,
    points,
)
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage, merge_axes, with_reduction
from assay.loops.combine import FUNCTION_OF
from assay.loops.phase import Machine, Phase
from assay.ops import Elementwise
from assay.ops.reduction import identity

_LEAST_WORK_TO_UNROLL = 1024
_MINOR = 16  # unrolling a stage so many times smaller than the largest would only take time to compile
# With this many loads in a turn of a loop, as in a stencil, the CPU looks too few turns ahead to keep
# memory busy.
_MANY_STREAMS, _BYTES_AHEAD = 4, 2048
_FIRST, _COUNT = Symbol("_first"), Symbol("_count")  # the rows of the current tile


@dataclass(frozen=True)
class RowsConfig:
    algorithm = "rows"
    unroll: int  # how many vectors a loop may work on side by side
    tile_bytes: int  # how much the stages touch before they move on to the next rows
    vector_bytes: int  # 1 for no vectors

    def __str__(self) -> str:
        width = f"vectors of {self.vector_bytes} bytes" if self.vector_bytes > 1 else "no vectors"
        return f"rows, {width}, unroll {self.unroll}, tiles of {self.tile_bytes >> 10} KiB"


def rows_configs(kernel: Kernel, machine: Machine) -> list[RowsConfig]:
    target = machine.target
    # The taller a tile, the smaller the share of rows that are made twice.
    best = RowsConfig(
        4, target.l2_bytes // 2 if kernel.halos[0] else target.l1_bytes // 2, target.vector_bytes
    )
    others = [replace(best, unroll=unroll) for unroll in (8, 2, 1)]
    if len(kernel.stages) > 1:
        others.append(replace(best, tile_bytes=target.l2_bytes // 4))
    # These are there for when the instructions of the full width are miscompiled.
    narrow = [width for width in (32, 16) if width < best.vector_bytes]
    return [
        best,
        *others,
        *(replace(best, vector_bytes=width) for width in narrow),
        replace(best, unroll=1, vector_bytes=1),
    ]


def schedule_rows(kernel: Kernel, machine: Machine, config: RowsConfig) -> list[Phase]:
    machine = replace(machine, vector_bytes=config.vector_bytes)
    plans = [plan_stage(with_reduction(s), machine, config.unroll) for s in kernel.stages]
    tiling = choose_tiling(kernel, plans, machine.hints, config.tile_bytes)
    if tiling.depth == 0:
        return [_one_task(kernel, machine, config)]
    tiles = _Tiles(kernel, machine, tiling)
    phases = [tiles.phase(plans, config.unroll)]
    for stage in tiles.totals:
        is_minor = _MINOR * stage.work(machine.hints) <= max(s.work(machine.hints) for s in kernel.stages)
        total = Kernel((stage,), len(stage.axes) - len(stage.reduced))
        phases += schedule_rows(total, machine, replace(config, unroll=1) if is_minor else config)
    return phases


def stage_phases(stages: Iterable[Stage], machine: Machine) -> list[Phase]:
    """The default code for the maps and reductions that another schedule needs."""
    kernels = (Kernel((stage,), len(stage.axes)) for stage in stages)
    return [phase for k in kernels for phase in schedule_rows(k, machine, rows_configs(k, machine)[0])]


def emit_subroutine(
    phase: PhaseBuilder,
    stage: Stage,
    symbols: Sequence[Symbol],
    machine: Machine,
    unroll: int,
    prefetches: Sequence[Prefetch] = (),
) -> Scope:
    """A stage as a function of its own, within which all that it only reads is fixed."""
    scope = phase.subroutine("stage", symbols)
    stage = with_reduction(merge_axes(stage))
    emit_stage(scope, stage, plan_stage(stage, machine, unroll), prefetches)
    return scope


def _local_buffers(kernel: Kernel) -> dict[Buffer, Stage]:
    """With a stage that writes each, in an order that is the same in every process."""
    return {stage.target.buffer: stage for stage in kernel.stages if stage.target.buffer in kernel.local}


def _is_close(a: Dim | None, b: Dim, hints: Hints) -> bool:
    return a is not None and 16 * estimate(a - b, hints) <= estimate(b, hints)


def _one_task(kernel: Kernel, machine: Machine, config: RowsConfig) -> Phase:
    builder = PhaseBuilder(machine.target)
    for buffer in _local_buffers(kernel):
        builder.add_local(buffer)
    for stage in kernel.stages:
        unroll = config.unroll if stage.work(machine.hints) >= _LEAST_WORK_TO_UNROLL else 1
        builder.main.call(emit_subroutine(builder, stage, (), machine, unroll))
    return builder.finish(1)


class _Tiles:
    def __init__(self, kernel: Kernel, machine: Machine, tiling: Tiling) -> None:
        self.kernel, self.depth, self.tiling = kernel, tiling.depth, tiling
        *outer, self.rows = kernel.rows[: self.depth]
        self.grid = (*outer, (self.rows + tiling.task - 1) // tiling.task)
        self.task = tuple(Symbol(f"_task{level}") for level in range(self.depth))
        self.count: Dim = _COUNT.dim
        most = tiling.tile
        if isinstance(self.rows, int) and isinstance(most, int):
            most = min(self.rows, most)
            if self.rows % most == 0 and (most == 1 or not is_short(most)):  # a short loop is written out
                self.count = most
        typical = min(estimate(most, machine.hints), estimate(self.rows, machine.hints))
        self.machine = replace(machine, hints={**machine.hints, _COUNT: typical})
        self.builder = PhaseBuilder(machine.target)
        self.builder.largest[_COUNT] = most
        self.halos = dict(zip(kernel.stages, kernel.halos, strict=True))
        self.scratch: dict[Buffer, Buffer] = {}
        for buffer, stage in _local_buffers(kernel).items():
            count = (most + self.halos[stage]) * (self.row_step(stage, stage.target) or 0)
            self.scratch[buffer] = self.builder.add_local(Buffer(buffer.dtype, count))
        self.resets: list[Stage] = []  # run at the start of each task
        self.totals: list[Stage] = []  # run after all tasks

    def phase(self, plans: Sequence[Plan], unroll: int) -> Phase:
        builder, main, b, size = self.builder, self.builder.main, self.builder.main.b, self.builder.main.size
        symbols = (*self.task, _FIRST, _COUNT)
        most = max(plan.cost for plan in plans)
        unrolls = [1 if _MINOR * plan.cost <= most else unroll for plan in plans]
        routines = [
            emit_subroutine(builder, self.tiled(stage), symbols, self.machine, copies, prefetches)
            for stage, copies, prefetches in zip(
                self.kernel.stages, unrolls, self.prefetches(plans), strict=True
            )
        ]
        main.values.update(zip(self.task, main.unflatten(builder.task, self.grid), strict=True))
        for stage in self.resets:
            main.call(emit_subroutine(builder, stage, self.task, self.machine, 1))
        start = main.values[self.task[-1]] * size(self.tiling.task)
        stop = b.minimum(start + size(self.tiling.task), size(self.rows))
        with b.loop(start, stop, size(self.tiling.tile)) as first:
            for routine in routines:
                main.call(routine, {_FIRST: first, _COUNT: b.minimum(stop - first, size(self.tiling.tile))})
        return builder.finish(product(self.grid))

    def row_step(self, stage: Stage, element: Element) -> Dim | None:
        return coefficient(element.offset, stage.axes[self.depth - 1])

    def in_tile(self, stage: Stage, step: Dim, local: bool = False) -> dict[Symbol, Dim]:
        """The values of a stage's row axes, `step` rows into the tile."""
        first = (0,) * self.depth if local else (*(task.dim for task in self.task[:-1]), _FIRST.dim)
        return dict(zip(stage.axes, (*first[:-1], first[-1] + step), strict=False))

    def moved(self, stage: Stage, element: Element, step: Dim) -> Element:
        offset = substitute(element.offset, self.in_tile(stage, step, element.buffer in self.scratch))
        return Element(self.scratch.get(element.buffer, element.buffer), offset)

    def tiled(self, stage: Stage) -> Stage:
        inner = new_axis(self.count + self.halos[stage])
        step = 0 if inner.extent == 1 else inner.dim

        def leaf(node: Element | Index) -> Expr:
            return self.moved(stage, node, step) if isinstance(node, Element) else node

        rows = stage.axes[: self.depth]
        across_rows = not stage.reduced.isdisjoint(rows)
        tiled = (replace(stage, target=self.partial(stage)) if across_rows else stage).with_leaves(leaf)
        tiled = tiled.with_axes(self.in_tile(stage, step), {rows[-1]: (inner,)} if step else {})
        if not across_rows or stage.combine is None:
            return tiled
        tiled = with_reduction(merge_axes(tiled))
        combine = Elementwise(FUNCTION_OF[stage.combine])
        return replace(tiled, value=Apply(combine, tiled.target.dtype, tiled.target, tiled.value))

    def partial(self, stage: Stage) -> Element:
        """Where a stage that reduces across rows keeps each task's result."""
        assert stage.combine is not None
        dtype = stage.target.dtype
        levels = list(zip(stage.axes, self.grid, self.task, strict=False))
        parts = {new_axis(count): task.dim for axis, count, task in levels if axis in stage.reduced}
        kept = tuple(axis for axis in stage.axes if axis not in stage.reduced)
        every = dense_element(dtype, (*parts, *kept))
        self.totals.append(Stage((*kept, *parts), stage.target, every, stage.combine, frozenset(parts)))

        own = Element(every.buffer, substitute(every.offset, parts))
        start = Literal(np.array(identity(stage.combine, dtype)).astype(dtype.numpy), dtype)
        fixed = {axis: task.dim for axis, _, task in levels if axis in kept}
        self.resets.append(Stage(kept, own, start).with_axes(fixed, {}))
        return own

    def prefetches(self, plans: Sequence[Plan]) -> list[list[Prefetch]]:
        """Memory would stand idle while a stage works in cache, so it fetches what the others need."""
        stages, hints = self.kernel.stages, self.machine.hints
        first_uses: dict[Buffer, tuple[int, Element]] = {}
        for number, stage in enumerate(stages):
            for element in (*stage.reads, stage.target):
                first_uses.setdefault(element.buffer, (number, element))
        loads = [plan.cost for plan in plans]
        result: list[list[Prefetch]] = [[] for _ in stages]
        for buffer, (user, element) in first_uses.items():
            step = self.row_step(stages[user], element)
            size = points(element.axes, hints) * buffer.dtype.size
            if buffer in self.scratch or not step or size < self.machine.target.l2_bytes:
                continue
            carriers = [
                (number, other)
                for number, stage in enumerate(stages)
                for other in (*stage.reads, stage.target)
                if number != user and _is_close(self.row_step(stage, other), step, hints)
            ]
            if not set(plans[user].packs.values()).isdisjoint(plans[user].loops):
                # A transpose goes down a strip of rows, so it fetches each row's part of the next strip.
                ahead = plans[user].lanes * max(plans[user].copies.values(), default=1)
                result[user].append(Prefetch(buffer, buffer, ahead))
            elif sum(bool(self.row_step(stages[user], read)) for read in stages[user].reads) >= _MANY_STREAMS:
                result[user].append(Prefetch(buffer, buffer, _BYTES_AHEAD // buffer.dtype.size, 1))
            elif carriers:
                number, carrier = max(carriers, key=lambda pair: loads[pair[0]])
                loads[number] /= 2  # so that the next goes elsewhere, unless this stage is much the longest
                wanted = self.moved(stages[user], element, 0 if number < user else self.tiling.tile)
                beside = self.moved(stages[number], carrier, 0)
                result[number].append(Prefetch(beside.buffer, buffer, wanted.start - beside.start))
        return result
