"""What the depthwise loops share: tasks of rows, and the taps of all directions but the last."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from assay.cpu.task import TASK_COST, PhaseBuilder
from assay.ir.size import Dim, Symbol, ceil_divide, product
from assay.kernels.convolution import Geometry
from assay.kernels.expr import Element, Hints, extent, points, step_of
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

_TASK_COST = TASK_COST // 4  # they wait for memory, and so take longer than their instructions would
_MOST_TAPS_TOGETHER = 7  # of the last direction, in one turn of a loop


def taps_together(geometry: Geometry) -> int:
    taps = extent(geometry.directions[-1].tap)
    return taps if isinstance(taps, int) and 0 < taps <= _MOST_TAPS_TOGETHER else 1


def image_bytes(geometry: Geometry, hints: Hints) -> int:
    """Of the input and the result together."""
    return sum(points(y.axes, hints) * y.dtype.size for y in (geometry.x, geometry.stage.target))


class RowLoops:
    """Each point of `rows` has a row of results along `column`."""

    def __init__(
        self, geometry: Geometry, machine: Machine, rows: tuple[Symbol, ...], column: Symbol
    ) -> None:
        self.geometry, self.machine, self.dtype, self.column = geometry, machine, geometry.x.dtype, column
        self.builder = PhaseBuilder(machine.target)
        self.scope, self.b = self.builder.main, self.builder.main.b
        self.indices = {axis: Symbol(f"_row{level}") for level, axis in enumerate(rows)}
        self.moves: dict[Symbol, Dim] = {axis: index.dim for axis, index in self.indices.items()}

    def row(self, start: Value, stop: Value) -> None:
        """Computes these columns of the row that `indices` name."""
        raise NotImplementedError

    def tasks(self, vectors_in_column: float, block: int) -> Phase:
        """A task has some rows or, if those are long, some whole blocks of one."""
        b, scope, hints = self.b, self.scope, self.machine.hints
        taps = points((self.geometry.channel, *(way.tap for way in self.geometry.directions)), hints)
        columns = block * math.ceil(_TASK_COST / (max(vectors_in_column * (taps + 2), 1) * block))
        typical = max(points([self.column], hints), 1)
        columns = max(columns, typical) if typical < 4 * columns else columns
        rows, shape, width = max(columns // typical, 1), tuple(map(extent, self.indices)), extent(self.column)
        grid = ceil_divide(product(shape), rows), ceil_divide(width, columns)
        down, across = scope.unflatten(self.builder.task, grid)
        start = b.constant(0) if grid[1] == 1 else across * columns
        with b.loop(down * rows, b.minimum(down * rows + rows, scope.size(product(shape)))) as row:
            scope.values.update(zip(self.indices.values(), scope.unflatten(row, shape), strict=True))
            self.row(start, b.minimum(start + columns, scope.size(width)))
        return self.builder.finish(product(grid))

    @contextmanager
    def outer_taps(
        self, x: Element, inputs: Value, w: Element, weights: Value
    ) -> Iterator[tuple[Value, Value]]:
        """Loops over the taps that do not fall in the padding, and moves both pointers to each."""
        b, size = self.b, self.scope.size
        with ExitStack() as loops:
            for way in self.geometry.directions[:-1]:
                origin = size((self.moves[way.position] if way.position else 0) * way.stride - way.before)
                gap = max(way.dilation, 1)
                # Where a quotient is negative, and so rounds up, the range is the same.
                first = b.maximum((gap - 1 - origin) // gap, 0)
                stop = b.minimum(
                    (size(extent(way.source)) + (gap - 1) - origin) // gap, size(extent(way.tap))
                )
                tap = loops.enter_context(b.loop(first, stop))
                inputs = b.offset(inputs, (origin + tap * gap) * size(step_of(x, way.source)), self.dtype)
                weights = b.offset(weights, tap * size(step_of(w, way.tap)), self.dtype)
            yield inputs, weights
