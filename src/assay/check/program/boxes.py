"""Boxes of an array's elements."""

from __future__ import annotations

from typing import Any, TypeAlias

Box: TypeAlias = tuple[tuple[int, int], ...]  # a start and a stop for each axis


def extents(box: Box) -> tuple[int, ...]:
    return tuple([stop - start for start, stop in box])


def volume(box: Box) -> int:
    count = 1
    for start, stop in box:
        count *= stop - start
    return count


def contains(outer: Box, inner: Box) -> bool:
    return outer == inner or all(a <= c and d <= b for (a, b), (c, d) in zip(outer, inner, strict=True))


def hull(one: Box, other: Box) -> Box:
    return tuple([(min(a, c), max(b, d)) for (a, b), (c, d) in zip(one, other, strict=True)])


def key_of(box: Box, within: Box | None = None) -> tuple[Any, ...]:
    """The index that picks `box` from an array that holds `within`, or else all."""
    origin = within or ((0, 0),) * len(box)
    return (*[slice(a - low, b - low) for (a, b), (low, _) in zip(box, origin, strict=True)], ...)


def box_of(key: tuple[Any, ...]) -> Box:
    """Undoes `key_of`."""
    return tuple((part.start, part.stop) for part in key[:-1])


def with_range(box: Box, axis: int, start: int, stop: int) -> Box:
    return (*box[:axis], (start, stop), *box[axis + 1 :])


def halves(box: Box, axis: int) -> tuple[Box, Box]:
    start, stop = box[axis]
    middle = (start + stop) // 2
    return with_range(box, axis, start, middle), with_range(box, axis, middle, stop)
