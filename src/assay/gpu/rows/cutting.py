"""Cuts a kernel into jobs. Fusion joined its stages for their rows alone, but a team suits only some."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from assay.gpu.launch import largest
from assay.gpu.rows.job import Job
from assay.gpu.rows.layout import ENOUGH_THREADS, LARGEST_TEAM, MOST_HELD, RowsConfig
from assay.gpu.rows.transpose import find_transpose
from assay.gpu.stages import find_aliases, with_node, with_workspace
from assay.ir.size import Symbol, product
from assay.kernels.expr import Buffer, Element, Hints, Reduction, dense_element, extent, points, postorder
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage, stride, with_reduction
from assay.loops.phase import Machine

_SMALL_WORK = 1 << 14  # a second launch takes longer than this does in one block
_SHORTEST_OWN_ROW = 32  # a thread reads a shorter one from the cache lines that it has


def cut(kernel: Kernel, machine: Machine, config: RowsConfig) -> Iterator[Job]:
    hints, depth, aliases = machine.hints, kernel.depth, find_aliases(kernel, machine.fixed)
    stages = with_workspace(kernel, kernel.local)
    local = {
        new.target.buffer
        for new, old in zip(stages, kernel.stages, strict=True)
        if old.target.buffer in kernel.local
    }
    made = [piece for stage in stages for piece in _peeled(stage, hints)]
    local |= {x.target.buffer for x in made} - {x.target.buffer for x in stages}
    row_axes = [stage.axes[:depth] for stage in stages]
    rows = row_axes[-1]
    may_fuse = config.fused and len(kernel.stages) > 1 and not kernel.halos[0]

    runs: list[list[Stage]] = []
    waiting, is_open = [], False
    for number, stage in enumerate(made):
        if may_fuse and stage.axes[:depth] in row_axes and _suits_team(stage, rows, machine):
            runs[-1:] = [[*runs[-1], stage]] if is_open else [*runs[-1:], [stage]]
            is_open = True
        elif may_fuse and all(_are_independent(stage, later, aliases) for later in made[number + 1 :]):
            waiting.append([stage])  # as a sum over all rows can, which then parts no others
        else:
            runs.append([stage])
            is_open = False
    runs = [part for run in runs for part in ([run] if _fills_card(run, rows, hints) else [[x] for x in run])]
    runs += waiting
    users = Counter(buffer for run in runs for buffer in {x for stage in run for x in _buffers(stage)})
    for run in runs:
        if len(run) == 1:
            yield Job.single(run[0], hints=hints)
        else:
            own = frozenset(x for stage in run for x in _buffers(stage) if x in local and users[x] == 1)
            yield Job(rows, tuple(_on_rows(stage, rows) for stage in run), own, aliases, hints=hints)


def _buffers(stage: Stage) -> set[Buffer]:
    return {x.buffer for x in (stage.target, *stage.reads)}


def _are_independent(a: Stage, b: Stage, aliases: Mapping[Buffer, Collection[Buffer]]) -> bool:
    return all(
        _buffers(other).isdisjoint({writer.target.buffer, *aliases.get(writer.target.buffer, ())})
        for writer, other in ((a, b), (b, a))
    )


def _on_rows(stage: Stage, rows: Sequence[Symbol]) -> Stage:
    names = {axis: row for axis, row in zip(stage.axes, rows, strict=False) if axis != row}
    old, new = {axis: row.dim for axis, row in names.items()}, {axis: (row,) for axis, row in names.items()}
    return with_reduction(stage.with_axes(old, new))


def _suits_team(stage: Stage, rows: Sequence[Symbol], machine: Machine) -> bool:
    own = stage.axes[: len(rows)]
    if stage.scanned or not stage.reduced.isdisjoint(own):
        return False
    if not rows:
        return largest(product(map(extent, stage.all_axes)), machine.fixed) <= _SMALL_WORK
    loops = (x for x in with_reduction(stage).reductions if not x.is_short and not x.axes.issubset(own))
    is_small = stage.work(machine.hints) <= _SMALL_WORK
    return is_small or not (any(loops) or find_transpose(stage, machine.hints))


def _fills_card(run: Sequence[Stage], rows: Sequence[Symbol], hints: Hints) -> bool:
    """A few long rows are better shared among all blocks, a stage at a time."""
    count = points(rows, hints)
    length = max(stage.work(hints) for stage in run) // max(count, 1)
    return length <= LARGEST_TEAM * MOST_HELD or 2 * count * LARGEST_TEAM >= ENOUGH_THREADS


def _peeled(stage: Stage, hints: Hints) -> list[Stage]:
    """A reduction along rows gets a stage of its own, if each thread would otherwise read a row alone."""
    for node in reversed(stage.reductions):
        if node.axes.issubset(stage.axes) and _needs_stage(stage, node, hints):
            axes = tuple(axis for axis in stage.axes if axis in node.axes)
            result = dense_element(node.dtype, axes)
            rest = replace(stage, value=with_node(stage.value, node, result))
            return [*_peeled(Stage(axes, result, node), hints), *_peeled(rest, hints)]
    return [stage]


def _needs_stage(stage: Stage, node: Reduction, hints: Hints) -> bool:
    if node.is_short or stage.attention:
        return False
    if stage.scanned or node.axes.isdisjoint(stage.reduced):
        return stage.scanned is not None
    every = node.axes.union(node.over)
    streamed = [x for x in postorder(node.body) if isinstance(x, Element) and x.axes >= every]
    along = any(stride(x.offset, axis, hints) == 1 for x in streamed for axis in node.over)
    return along and points(node.over, hints) >= _SHORTEST_OWN_ROW
