"""Cuts a kernel into jobs. Fusion joined its stages for their rows alone, but a team suits only some."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from assay.gpu.launch import largest
from assay.gpu.rows.job import Job, Reads
from assay.gpu.rows.layout import ENOUGH_THREADS, LARGEST_TEAM, LONGEST_HELD_BYTES, RowsConfig
from assay.gpu.rows.transpose import find_transpose
from assay.gpu.stages import find_aliases, with_workspace
from assay.ir.size import Symbol, coefficient, product, substitute
from assay.kernels.expr import (
    Buffer,
    Element,
    Expr,
    Hints,
    Lookup,
    Nested,
    Reduction,
    dense_element,
    extent,
    moved,
    points,
    postorder,
    replace_leaves,
    with_node,
)
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage, stride, with_reduction
from assay.loops.phase import Machine

_Aliases: TypeAlias = Mapping[Buffer, Collection[Buffer]]

_SMALL_WORK = 1 << 14  # a second launch takes longer than this does in one block
_MOST_RECOMPUTED_COST = 48
_SHORTEST_OWN_ROW = 32  # a thread reads a shorter one from the cache lines that it has


def cut(kernel: Kernel, machine: Machine, config: RowsConfig) -> Iterator[Job]:
    hints, depth, aliases = machine.hints, kernel.depth, find_aliases(kernel, machine.fixed)
    stages = with_workspace(kernel)
    local = {
        new.target.buffer
        for new, old in zip(stages, kernel.stages, strict=True)
        if old.target.buffer in kernel.local
    }
    kept = _without_long_locals(stages, local, depth, aliases, hints)
    made = [piece for stage in kept for piece in _peeled(stage, hints)]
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


def _are_independent(a: Stage, b: Stage, aliases: _Aliases) -> bool:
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
    return length <= _SMALL_WORK or 2 * count * LARGEST_TEAM >= ENOUGH_THREADS


def _without_long_locals(
    stages: list[Stage], local: Collection[Buffer], depth: int, aliases: _Aliases, hints: Hints
) -> list[Stage]:
    """A cheap map whose rows are too long for registers is computed again, if that moves fewer bytes."""
    for number, stage in enumerate(stages):
        target, later = stage.target, stages[number + 1 :]
        if (
            target.buffer not in local
            or stage.combine
            or any(isinstance(x, Nested) for x in stage.expressions)
        ):
            continue
        reads = [(other, x) for other in later for x in other.reads if x.buffer is target.buffer]
        streamed = sum(x.dtype.size for x in stage.reads if x.axes.issuperset(stage.axes))
        changed = {x for other in later for x in (other.target.buffer, *aliases.get(other.target.buffer, ()))}
        if (
            points(stage.axes[depth:], hints) * target.dtype.size > LONGEST_HELD_BYTES
            and (len(reads) - 1) * streamed < (len(reads) + 1) * target.dtype.size
            and Reads.of([stage.value], stage.axes, ()).cost <= _MOST_RECOMPUTED_COST
            and changed.isdisjoint(_buffers(stage))
            and all(_value_at(stage, other, x) for other, x in reads)
        ):
            rest = [_with_values(stage, other) for other in later]
            return _without_long_locals([*stages[:number], *rest], local, depth, aliases, hints)
    return stages


def _value_at(maker: Stage, reader: Stage, read: Element) -> Expr | None:
    """What a map stores in an element that a later stage reads, if their loops match one to one."""
    if any(isinstance(x, Lookup) and x.body is read for x in reader.expressions):
        return None
    theirs = {(coefficient(read.offset, axis), extent(axis)): axis.dim for axis in read.axes}
    axes = {
        axis: theirs.get((coefficient(maker.target.offset, axis), extent(axis)), 0) for axis in maker.axes
    }
    if 0 in axes.values() or substitute(maker.target.offset, axes) != read.offset:
        return None
    return replace_leaves(maker.value, lambda leaf: moved(leaf, axes))


def _with_values(maker: Stage, reader: Stage) -> Stage:
    value = reader.value
    for read in reader.reads:
        if read.buffer is maker.target.buffer:
            value = with_node(value, read, _value_at(maker, reader, read) or read)
    return replace(reader, value=value)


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
