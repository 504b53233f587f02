"""Which elements the program check compares: all, or else a few windows of each array."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

from assay.check.program.boxes import Box
from assay.check.program.cells import Cell, Request
from assay.check.program.evaluator import Evaluator
from assay.check.program.plans import Plan

_MOST_WHOLE = 1 << 20  # elements
_WINDOW_ELEMENTS, _WINDOW_COLUMNS = 1 << 14, 256
_COMPARING_WORK = 5  # for each element


def choose_windows(cells: Sequence[Cell], evaluator: Evaluator, work: float) -> tuple[list[list[Box]], Plan]:
    """For each cell, the boxes to compare: all of it, if that takes no more than about `work`."""

    def planned(boxes: list[list[Box]]) -> tuple[list[list[Box]], Plan]:
        return boxes, evaluator.plan(requests_of(cells, boxes))

    def sampled(elements: int, columns: int) -> tuple[list[list[Box]], Plan]:
        return planned([_windows(cell.shape, elements, columns) for cell in cells])

    counts = [math.prod(cell.shape) for cell in cells]
    may_be_whole = sum(counts) <= _MOST_WHOLE
    whole = planned([[cell.box] * (may_be_whole or len(cells) == 1) for cell in cells])
    if len(cells) == 1 and math.isinf(whole[1].work):  # but the first turns of the loop were followed
        for elements in (_WINDOW_ELEMENTS, 1 << 10, 64, 4, 1):
            boxes = _windows(cells[0].shape, elements, _WINDOW_COLUMNS)
            for corner in (planned([boxes[:1]]), planned([boxes[-1:]])):
                if math.isfinite(corner[1].work):
                    return corner
    if may_be_whole and whole[1].element_work + _COMPARING_WORK * sum(counts) <= work + whole[1].work / 2:
        return whole
    size = max(min(_WINDOW_ELEMENTS, max(counts) // 8, _MOST_WHOLE // (4 * len(cells))), 1), _WINDOW_COLUMNS
    best = sampled(*size)
    while best[1].element_work > work / 2 + best[1].work / 2 and size[0] >= 4:
        options = {(size[0] // 4, columns): None for columns in (size[1], max(size[1] // 4, 1))}
        size, smaller = min(((option, sampled(*option)) for option in options), key=lambda o: o[1][1].work)
        if smaller[1].work > 0.8 * best[1].work:
            break
        best = smaller
    return whole if may_be_whole and whole[1].work <= 1.3 * best[1].work else best


def requests_of(cells: Sequence[Cell], boxes: Sequence[Sequence[Box]]) -> list[Request]:
    return [(cell, box) for cell, its_boxes in zip(cells, boxes, strict=True) for box in its_boxes]


def _windows(shape: tuple[int, ...], elements: int, columns: int) -> list[Box]:
    """The first corner, two seeded boxes and the last corner, without those that overlap."""
    if math.prod(shape) <= max(elements, 4):
        return [tuple((0, length) for length in shape)]
    sizes = [*shape[:-1], min(shape[-1], columns, elements)]
    room = elements // sizes[-1]
    for axis in reversed(range(len(shape) - 1)):
        sizes[axis] = min(shape[axis], room)
        room //= sizes[axis]
    sizes[-1] = min(shape[-1], sizes[-1] * room)
    # Cut from a grid, so that they are either equal or apart. The last one takes in what is left over.
    steps, seeded = [n // size for n, size in zip(shape, sizes, strict=True)], random.Random(0)
    places = {(0,) * len(shape), tuple(n - 1 for n in steps)}
    places |= {tuple(map(seeded.randrange, steps)) for _ in range(2)}
    return [
        tuple(
            (i * size, length if i == n - 1 else (i + 1) * size)
            for i, n, size, length in zip(place, steps, sizes, shape, strict=True)
        )
        for place in sorted(places)
    ]
