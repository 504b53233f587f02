"""Writes one rank's side of a move: a slice, a mask, or a collective with the packing round it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from assay.ir.graph import GraphBuilder, TensorType, Value
from assay.ir.layouts import FIRST, SUM, Layout, Mesh, Partial, Split, bounds, coordinates, group
from assay.ir.size import Shape
from assay.ops import Collective, Concatenate, Slice
from assay.ops.emitter import Emitter
from assay.transforms.shard.routes import Move

_Box: TypeAlias = Sequence[slice]


class Mover(Emitter):
    def __init__(self, builder: GraphBuilder, mesh: Mesh, rank: int) -> None:
        super().__init__(builder)
        self._mesh = mesh
        self._rank = rank

    def move(self, x: Value, shape: Shape, move: Move) -> Value:
        """`x` is this rank's part of an array of this shape."""
        dimension = move.dimension
        old, new = move.before[dimension], move.after[dimension]
        position = coordinates(self._mesh, self._rank)[dimension]

        def boxes(layout: Layout) -> list[_Box]:
            return [bounds(shape, layout, self._mesh, x) for x in group(self._mesh, self._rank, dimension)]

        def exchange(y: Value, sent: Sequence[int] = (), received: Sequence[int] = ()) -> Value:
            return self.add(Collective(move.kind, dimension, position, tuple(sent), tuple(received)), y)

        if move.kind == "mask":
            return self.full(0, x.type) if position and new == SUM else x
        if move.kind == "all_reduce":
            return exchange(x)
        if isinstance(old, Partial) and old != SUM:
            counts = [int(old != FIRST or member == 0) for member in range(self._mesh[dimension])]
            rows = exchange(self.broadcast(x, (counts[position], *x.shape)), received=counts)
            return self.reshape(rows, x.shape) if old == FIRST else self.reduce(old.kind, rows, [0])
        before, after = boxes(move.before), boxes(move.after)
        if move.kind == "slice":
            return self._part(x, before[position], after[position])
        if move.kind == "reduce_scatter":
            assert isinstance(new, Split)
            counts = [_shape(box)[new.axis] for box in after]
            return self.move_axis(exchange(self.move_axis(x, new.axis, 0), sent=counts), 0, new.axis)
        assert isinstance(old, Split)
        if move.kind == "all_gather":
            counts = [_shape(box)[old.axis] for box in before]
            return self.move_axis(exchange(self.move_axis(x, old.axis, 0), received=counts), 0, old.axis)
        going = [_overlap(before[position], box) for box in after]
        coming = [_overlap(box, after[position]) for box in before]
        sent, received = ([math.prod(_shape(box)) for box in each] for each in (going, coming))
        pieces = [
            self.reshape(self._part(x, before[position], box), (n,))
            for box, n in zip(going, sent, strict=True)
            if n
        ]
        flat = exchange(self._joined(pieces, 0, TensorType(x.dtype, (0,))), sent, received)
        pieces = [
            self.reshape(self.cut(flat, 0, sum(received[:member]), received[member]), _shape(box))
            for member, box in enumerate(coming)
            if received[member]
        ]
        return self._joined(pieces, old.axis, TensorType(x.dtype, _shape(after[position])))

    def _part(self, x: Value, held: _Box, wanted: _Box) -> Value:
        starts = tuple(new.start - old.start for old, new in zip(held, wanted, strict=True))
        return self.add(Slice(starts, _shape(wanted), (1,) * len(starts)), x)

    def _joined(self, pieces: Sequence[Value], axis: int, empty: TensorType) -> Value:
        return self.add(Concatenate(axis), *pieces) if pieces else self.full(0, empty)


def _shape(box: _Box) -> tuple[int, ...]:
    return tuple(max(run.stop - run.start, 0) for run in box)


def _overlap(first: _Box, second: _Box) -> _Box:
    return [slice(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(first, second, strict=True)]
