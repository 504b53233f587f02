"""The boxes of cells that one read has to compute, in their order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from assay.check.program.boxes import Box, contains, hull, volume
from assay.check.program.cells import Cell, Request
from assay.check.program.layers import Layers
from assay.ops import Broadcast, Transpose, Update

STEP_WORK = 20_000  # Python's own time for one op on one box
MOST_BOXES = 24  # of one cell


class Step(NamedTuple):
    cell: Cell
    box: Box
    needed: list[Box | None]


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)  # inputs first
    known: dict[Request, Layers] = field(default_factory=dict)
    folds: list[Request] = field(default_factory=list)  # to be computed in chunks beforehand
    boxes: dict[Cell, list[Box]] = field(default_factory=dict)
    element_work: float = 0.0

    @property
    def work(self) -> float:
        return self.element_work + STEP_WORK * len(self.steps)

    def holder(self, cell: Cell, box: Box) -> Request:
        boxes = self.boxes[cell]
        return cell, boxes[0] if len(boxes) == 1 else next(b for b in boxes if contains(b, box))

    def holders(self, requests: Sequence[Request]) -> list[Request]:
        return [self.holder(cell, box) for cell, box in requests if cell in self.boxes and volume(box)]

    def reads(self, step: Step) -> list[Request]:
        pairs = zip(step.cell.inputs, step.needed, strict=True)
        return [self.holder(cell, box) for cell, box in pairs if box is not None and cell in self.boxes]

    def owners(self) -> dict[Request, Request]:
        """For each view that takes no memory of its own, what it keeps alive."""
        found: dict[Request, Request] = {}
        for step in self.steps:
            if isinstance(step.cell.op, Transpose | Broadcast) and (reads := self.reads(step)):
                owner = found.get(reads[0], reads[0])
                if not isinstance(owner[0].op, Update):  # what is updated in place is copied for a view
                    found[step.cell, step.box] = owner
        return found


def add_box(boxes: list[Box], box: Box, spare: float) -> None:
    """Adds a box, joined with those near it: a chain of stencils must not multiply the boxes."""
    for position in reversed(range(len(boxes))):
        if boxes[position] == box:
            return
        both = hull(boxes[position], box)
        if volume(both) <= volume(boxes[position]) + volume(box) + spare:
            del boxes[position]
            box = both
    if len(boxes) >= MOST_BOXES:
        nearest = min(boxes, key=lambda other: volume(hull(other, box)) - volume(other))
        boxes.remove(nearest)
        box = hull(nearest, box)
    boxes.append(box)
