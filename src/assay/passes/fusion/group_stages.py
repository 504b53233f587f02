"""The last part of fusion: stages that work on the same rows become one kernel.

The passes of a softmax or a norm then meet each row while it is in cache, and what only they read never
needs more room than a few rows. Chained stencils join too: each earlier stage makes a few rows more.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from assay.ir.size import Dim, coefficient, divide_exactly, estimate, never_negative, substitute
from assay.kernels.expr import Buffer, Element, Hints, Scattered, extent, points
from assay.kernels.kernel import Kernel, most_rows
from assay.kernels.stage import Stage
from assay.kernels.steps import Program, Step, buffers_used, map_blocks
from assay.locks import cached_property
from assay.passes.fusion import refusals
from assay.passes.fusion.users import count_users

_MOST_STAGES = 20
# Below this much work everything is in cache anyway, and separate kernels are more often equal to others.
_LEAST_WORK = 4096
# With fewer rows than this, threads would go idle.
_FEWEST_ROWS = 8
# Making rows twice pays when the array is out of cache, and a tile much taller than the halo is in it.
_LEAST_BYTES_FOR_HALO, _MOST_HALO_BYTES = 1 << 20, 128 << 10


def group_stages(
    program: Program, hints: Hints, *, with_halos: bool = True, refused: refusals.Refusals | None = None
) -> Program:
    """`refused` learns why each kernel did not join the one before it."""
    users = count_users(program)

    def finish(group: _Group) -> Kernel:
        inside = Counter(buffer for stage in group.stages for buffer in set(buffers_used(stage)))
        local = frozenset(b for b in group.written if inside[b] == users[b] > 1)
        return Kernel(tuple(group.stages), group.depth, local)

    def close(group: _Group) -> Kernel:
        if refused is not None and group.apart:
            refused[group.stages[0]] = group.apart
        return finish(group)

    def join(group: _Group, stage: Stage, following: Step | None) -> _Group | str:
        """The longer group, or why there is none."""
        if _follows_scatter(group, stage):
            return _Group([*group.stages, stage], 0)
        if reason := _reason_not_to_join(group, stage, following, hints):
            return reason
        longer = _Group([*group.stages, stage], 1)
        if not finish(group).halos[0] and (joined := _join(group, stage, hints)):
            return joined
        may_have_halos = with_halos and group.depth and most_rows(stage)
        return longer if may_have_halos and _works_with_halos(finish(longer), hints) else refusals.ROWS_DEPEND

    def group_block(steps: Sequence[Step]) -> list[Step]:
        done: list[Step] = []
        group: _Group | None = None
        ahead: list[Step] = []
        for step, following in zip_longest(steps, steps[1:]):
            alone = _Group([step], most_rows(step)) if isinstance(step, Stage) else None
            joined = join(group, step, following) if group and alone else None
            if group and isinstance(joined, _Group):
                group, joined.apart = joined, group.apart
            elif group and alone and _may_go_first(step, group, hints):
                ahead.append(step)
            else:
                done += [*group_block(ahead), close(group)] if group else []
                done += [] if alone else [step]
                group, ahead = alone, []
                if group and isinstance(joined, str):
                    group.apart = joined
        return [*done, *group_block(ahead), close(group)] if group else done

    return replace(program, steps=map_blocks(program.steps, group_block))


@dataclass
class _Group:
    stages: list[Stage]
    depth: int
    apart: str | None = None  # why it did not join the group before it

    @cached_property
    def written(self) -> set[Buffer]:
        return {stage.target.buffer for stage in self.stages}

    @cached_property
    def used(self) -> set[Buffer]:
        return {buffer for stage in self.stages for buffer in buffers_used(stage)}


def _may_go_first(stage: Stage, group: _Group, hints: Hints) -> bool:
    """A small, independent stage, such as one on weights or scalars, should not end a group."""
    independent = group.written.isdisjoint(buffers_used(stage)) and stage.target.buffer not in group.used
    return independent and 4 * stage.work(hints) <= max(other.work(hints) for other in group.stages)


def _follows_scatter(group: _Group, stage: Stage) -> bool:
    """Whether a stage reduces what a scatter reads, as a test of its indices does, and can share its pass."""
    first = group.stages[0]
    if not isinstance(first.value, Scattered) or len(group.stages) >= _MOST_STAGES:
        return False
    if len(first.axes) != 1 or first.axes[0] in first.target.axes or stage.reduced != set(stage.axes):
        return False
    if stage.combine == "sum" and stage.target.dtype.is_float:  # adding tile after tile is less accurate
        return False
    independent = group.written.isdisjoint(buffers_used(stage)) and stage.target.buffer not in group.used
    same_length = [*map(extent, stage.axes)] == [extent(first.axes[0])]
    return (
        independent and same_length and any(read.axes and read.buffer in group.used for read in stage.reads)
    )


def _shares_rows(stage: Stage, buffers: set[Buffer]) -> bool:
    return any(
        e.buffer in buffers and not e.axes.isdisjoint(stage.axes[:1]) for e in (*stage.reads, stage.target)
    )


def _only_shares_small_reads(group: _Group, stage: Stage, hints: Hints) -> bool:
    """Whether rows would have to be split to match, for the sake of arrays that are in cache anyway."""
    if not group.depth or extent(stage.axes[0]) == extent(group.stages[0].axes[0]):
        return False
    shared = [element for element in (*stage.reads, stage.target) if element.buffer in group.used]
    return bool(shared) and all(
        element.buffer not in group.written and _FEWEST_ROWS * points(element.axes, hints) < stage.work(hints)
        for element in shared
    )


def _reason_not_to_join(group: _Group, stage: Stage, following: Step | None, hints: Hints) -> str | None:
    stages, used = [*group.stages, stage], group.used
    if len(stages) > _MOST_STAGES:
        return refusals.TOO_MANY_STAGES
    if not stage.axes:
        return refusals.NO_ROWS
    if any(other.has_own_schedule for other in stages):
        return refusals.OWN_SCHEDULE
    if _only_shares_small_reads(group, stage, hints):
        return refusals.IN_CACHE
    # A stage that has nothing to do with the group yet must not part it from the next, which needs both.
    if isinstance(following, Stage) and not following.has_own_schedule and _shares_rows(following, used):
        used = used | set(buffers_used(following))
    if not _shares_rows(stage, used):
        return refusals.OTHER_ROWS
    return None if any(other.work(hints) >= _LEAST_WORK for other in stages) else refusals.IN_CACHE


def _join(group: _Group, stage: Stage, hints: Hints) -> _Group | None:
    """The group with as many row axes as the stage can share, after splitting axes to match."""
    stages = [*group.stages, stage]
    best = None
    depth, limit = 0, group.depth
    while depth < min(limit, most_rows(stages[-1])):
        ours, theirs = (extent(other.axes[depth]) for other in (stages[0], stages[-1]))
        if ours != theirs:
            if _is_count(inner := divide_exactly(theirs, ours)):
                stages = [*stages[:-1], stages[-1].split(stages[-1].axes[depth], ours, inner or 0)]
            elif _is_count(inner := divide_exactly(ours, theirs)):
                stages = [*(s.split(s.axes[depth], theirs, inner or 0) for s in stages[:-1]), stages[-1]]
                limit += 1
            else:
                break
        depth += 1
        if not _rows_are_independent(stages, depth):
            break
        best = _Group(stages, depth)
    return best if best and points(best.stages[0].axes[: best.depth], hints) >= _FEWEST_ROWS else None


def _is_count(quotient: Dim | None) -> bool:
    return quotient is not None and never_negative(quotient)


def _shared_accesses(stages: Sequence[Stage]) -> list[list[tuple[Stage, Element]]]:
    """The accesses of each buffer that one stage writes and another uses."""
    accesses: dict[Buffer, list[tuple[Stage, Element]]] = {stage.target.buffer: [] for stage in stages}
    for stage in stages:
        for element in (stage.target, *stage.reads):
            accesses.get(element.buffer, []).append((stage, element))
    return [shared for shared in accesses.values() if len({stage for stage, _ in shared}) > 1]


def _rows_are_independent(stages: Sequence[Stage], depth: int) -> bool:
    """Whether each row has a part of its own of every shared buffer."""
    steps = (
        {_row_steps(stage, element, depth) for stage, element in shared}
        for shared in _shared_accesses(stages)
    )
    return all(len(found) == 1 and None not in found for found in steps)


def _works_with_halos(kernel: Kernel, hints: Hints) -> bool:
    """Whether a tile finds all that it reads, if each stage makes its extra rows for every tile."""
    halos = {
        stage: halo for stage, halo in zip(kernel.stages, kernel.halos, strict=True) if isinstance(halo, int)
    }
    if len(halos) < len(kernel.stages) or min(halos.values()) < 0 or not kernel.halos[0]:
        return False
    for stage, halo in halos.items():
        if halo:
            size, rows = estimate(stage.target.buffer.size, hints), points(stage.axes[:1], hints)
            pays = size >= _LEAST_BYTES_FOR_HALO and halo * size <= min(_MOST_HALO_BYTES, size // 16) * rows
            if not pays or stage.target.buffer not in kernel.local:  # two tasks would write the same rows
                return False
    for shared in _shared_accesses(kernel.stages):
        made = {halos[stage] for stage, element in shared if element is stage.target}
        steps = {_row_steps(stage, element, 1, min(made) - halos[stage]) for stage, element in shared}
        if len(made) > 1 or len(steps) > 1 or None in steps:
            return False
    return True


def _row_steps(stage: Stage, element: Element, depth: int, reach: int = 0) -> tuple[Dim, ...] | None:
    """The distances between rows, if every row stays within itself and the `reach` rows after it."""
    steps = []
    inside = element.offset
    for axis in stage.axes[:depth]:
        step = coefficient(inside, axis)
        inside = substitute(inside, {axis: 0})
        if not step or not all(
            never_negative(x, stage.axes) for x in (inside, (reach + 1) * step - 1 - inside)
        ):
            return None
        steps.append(step)
    return tuple(steps)
