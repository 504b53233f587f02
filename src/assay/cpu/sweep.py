"""The loops that cover one axis: unrolled vectors, and then the tail."""

from __future__ import annotations

from collections.abc import Iterator

from assay.cpu.access import Position
from assay.loops.builder import Builder
from assay.loops.code import Value


def sweep(
    b: Builder, start: Value, count: Value, lanes: int, copies: int, masked: bool
) -> Iterator[list[Position]]:
    """Opens each loop in turn, and gives the positions that one turn of it works on."""
    rest = count % (copies * lanes)
    yield from sweep_whole(b, start, count - rest, lanes, copies)
    yield from sweep_tail(b, start + (count - rest), rest, lanes, copies, masked)


def sweep_whole(b: Builder, start: Value, count: Value, lanes: int, copies: int) -> Iterator[list[Position]]:
    """For a count that is a multiple of `copies` vectors."""
    if count.constant != 0:
        with b.loop(start, start + count, copies * lanes) as index:
            yield [Position(index, copy * lanes, lanes) for copy in range(copies)]


def sweep_tail(
    b: Builder, start: Value, count: Value, lanes: int, copies: int, masked: bool
) -> Iterator[list[Position]]:
    """For a count below `copies` vectors. Without masks, it ends in a scalar loop."""
    stop, left = start + count, count % lanes
    if count.constant is not None:
        vectors = count.constant // lanes
        positions = [Position(start, copy * lanes, lanes) for copy in range(vectors)]
        if masked and left.constant:
            positions.append(Position(start, vectors * lanes, lanes, left))
        if positions:
            yield positions
    elif masked and lanes > 1:
        with b.loop(start, stop, lanes) as index:
            yield [Position(index, 0, lanes, b.minimum(stop - index, lanes))]
    elif copies > 1:
        yield from sweep_whole(b, start, count - left, lanes, 1)
    if not masked:
        yield from sweep_whole(b, stop - left, left, 1, 1)
