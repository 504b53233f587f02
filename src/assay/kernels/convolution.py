"""The parts of a stage that holds a convolution, as its schedules and the tuner see them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from assay.ir.size import Dim, Symbol, coefficient, stays_within, substitute
from assay.kernels.expr import Convolution, Element, Hints, Index, Padded, axes_in, extent, points
from assay.kernels.stage import Stage


class Direction(NamedTuple):
    """One spatial axis. The input's `source` is read at `position * stride + tap * dilation - before`."""

    source: Symbol
    position: Symbol | None  # an axis of the stage; None if the result has one element along it
    tap: Symbol
    stride: int
    dilation: int
    before: Dim

    @property
    def read(self) -> Dim:
        position = self.position.dim if self.position else 0
        return position * self.stride + self.tap.dim * self.dilation - self.before

    @property
    def stays_inside(self) -> bool:
        """Whether it can be proven that no tap reads padding."""
        return stays_within(self.read, extent(self.source))


@dataclass(frozen=True, eq=False)
class Geometry:
    """`x` and `w` have a fixed step along each axis. An axis of the result with one element has no loop."""

    stage: Stage
    x: Element  # along batch, groups, each direction's source, and channel
    w: Element  # along groups, outputs, each direction's tap, and channel
    directions: tuple[Direction, ...]
    channel: Symbol
    batch: tuple[Symbol, ...]
    groups: tuple[Symbol, ...]
    outputs: tuple[Symbol, ...]  # the channels of the result within one group

    def is_weight_gradient(self, hints: Hints) -> bool:
        """Whether it has the shape of one: a window that varies, and is larger than the result."""
        taps = points((way.tap for way in self.directions), hints)
        positions = points((way.position for way in self.directions if way.position), hints)
        return taps > positions and not self.w.buffer.frozen


def geometry(stage: Stage) -> Geometry | None:
    """None unless the stage holds a convolution whose loops are still its own, as nearly all are."""
    node = stage.contraction
    if not isinstance(node, Convolution):
        return None
    padded, w = node.body.args
    assert isinstance(padded, Padded) and isinstance(w, Element)
    x, directions = padded.body, []
    for source, tap, index in zip(padded.over, node.over, padded.operands, strict=False):
        assert isinstance(index, Index)
        position, *others = [*(axes_in(index.offset) - {tap}), None]
        stride, dilation = (
            coefficient(index.offset, position) if position else 1,
            coefficient(index.offset, tap),
        )
        if any(others) or not isinstance(stride, int) or not isinstance(dilation, int):
            return None
        before = -substitute(index.offset, dict.fromkeys(index.axes, 0))
        directions.append(Direction(source, position, tap, stride, dilation, before))
    if any(coefficient(element.offset, axis) is None for element in (x, w) for axis in element.axes):
        return None
    rest = [axis for axis in stage.axes if all(axis != direction.position for direction in directions)]
    return Geometry(
        stage,
        x,
        w,
        tuple(directions),
        node.over[-1],
        tuple(axis for axis in rest if axis not in w.axes),
        tuple(axis for axis in rest if axis in w.axes and axis in x.axes),
        tuple(axis for axis in rest if axis in w.axes and axis not in x.axes),
    )
