"""The part that each axis of a scatter plays, and the order of its loops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from assay.ir.size import Dim, Symbol, estimate, product
from assay.kernels.expr import Expr, Hints, Scattered, extent, new_axis
from assay.kernels.stage import Stage, stride

_MOST_POINTS_IN_TILE_STEP = 64

# The part of an axis that a piece of code covers: the first step, and how many. None stands for one step.
Ranges = Mapping[Symbol, tuple[Dim, Dim | None]]


@dataclass(frozen=True)
class Layout:
    """Each point of the loops `outer`, `tiled` and `inner`, nested in that order, has its own indices.

    Along `row` the indices stay the same, so those axes are vector loops.
    """

    stage: Stage
    node: Scattered
    outer: tuple[Symbol, ...]
    tiled: Symbol | None
    inner: tuple[Symbol, ...]  # a few points in all
    row: tuple[Symbol, ...]
    colliding: tuple[Symbol, ...]  # the axes along which updates can meet in one element
    apart: tuple[Symbol, ...]  # the axes along which each step has a stretch of the target to itself
    table: tuple[Symbol, ...]  # the target's axes, in the order of its memory

    @property
    def loops(self) -> tuple[Symbol, ...]:
        return (*self.outer, self.tiled, *self.inner) if self.tiled else ()

    @property
    def update(self) -> Expr:
        return self.node.operands[0]

    @property
    def indices(self) -> dict[Symbol, Expr]:
        return dict(zip(self.node.over, self.node.operands[1:], strict=True))

    @property
    def owned(self) -> Symbol | None:
        """The index whose range tasks can share out, each taking only the updates that fall in its part."""
        return next((a for a in self.table if a in self.node.over and self.tiled and not self.inner), None)


def lay_out(stage: Stage, hints: Hints) -> Layout:
    node, target = stage.value, stage.target
    assert isinstance(node, Scattered)

    def step(axis: Symbol) -> int:
        return stride(target.offset, axis, hints)

    own = [axis for axis in stage.axes if axis in target.axes]
    colliding = [axis for axis in stage.axes if axis not in own]
    apart = [axis for axis in own if node.over and step(axis) > min(map(step, node.over))]
    steering = frozenset().union(*(index.axes for index in node.operands[1:]))
    within = sorted((axis for axis in own if axis not in apart), key=step, reverse=True)
    outer = [*apart, *colliding, *(axis for axis in within if axis in steering)]
    inner: list[Symbol] = []
    while len(outer) > 1 and is_at_most(count([outer[-1], *inner]), _MOST_POINTS_IN_TILE_STEP):
        inner.insert(0, outer.pop())
    tiled = outer.pop() if outer else None
    row = tuple(axis for axis in within if axis not in steering)
    table = tuple(sorted((*node.over, *own), key=step, reverse=True))
    return Layout(stage, node, tuple(outer), tiled, tuple(inner), row, tuple(colliding), tuple(apart), table)


def count(axes: Iterable[Symbol]) -> Dim:
    return product(map(extent, axes))


def is_at_most(size: Dim, limit: int) -> bool:
    return isinstance(size, int) and size <= limit


def longest(axes: Iterable[Symbol], hints: Hints) -> Symbol | None:
    return max(axes, key=lambda axis: estimate(extent(axis), hints), default=None)


def restricted(stage: Stage, ranges: Ranges) -> Stage:
    """The stage over a part of some of its axes."""
    new = {axis: new_axis(length) for axis, (_, length) in ranges.items() if length is not None}
    old = {axis: first + (new[axis].dim if axis in new else 0) for axis, (first, _) in ranges.items()}
    return stage.with_axes(old, {axis: (part,) for axis, part in new.items()})
