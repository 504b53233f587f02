"""A depthwise convolution with vectors along the rows, for one channel or for channels that come first."""

from __future__ import annotations

from dataclasses import replace

from assay.cpu.convolution.depthwise_rows import RowLoops, taps_together
from assay.cpu.finish import with_product
from assay.cpu.nest import emit_stage
from assay.cpu.tile import lanes_of
from assay.cpu.vectorise import plan_stage
from assay.ir.dtypes import I32
from assay.ir.size import Symbol, substitute
from assay.kernels.convolution import Geometry
from assay.kernels.expr import Buffer, Element, extent, new_axis, step_of
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

_COLUMN, _COLUMNS = Symbol("_column"), Symbol("_columns")


def has_dense_rows(geometry: Geometry) -> bool:
    last = geometry.directions[-1]
    return last.position is not None and last.stride == 1 and step_of(geometry.x, last.source) == 1


class PlaneLoops(RowLoops):
    """Registers hold a block of one row. Only a block at an edge masks its loads."""

    def __init__(self, geometry: Geometry, machine: Machine, vectors: int) -> None:
        self.last, self.vectors = geometry.directions[-1], vectors
        column = self.last.position
        assert column is not None
        super().__init__(
            geometry, machine, tuple(axis for axis in geometry.stage.axes if axis != column), column
        )
        self.lanes = lanes_of(machine.target, self.dtype)
        self.block = vectors * self.lanes
        self.line = self.builder.add_local(Buffer(self.dtype, self.block))

    def phase(self) -> Phase:
        return self.tasks(1 / self.lanes, self.block)

    def row(self, start: Value, stop: Value) -> None:
        b, size, last = self.b, self.scope.size, self.last
        with b.loop(start, stop, self.block) as column:
            first = column - size(last.before)
            if first.constant is not None and size(extent(last.source)).constant is not None:
                self.sums(first, at_edge=True)
            else:
                end = first + size((extent(last.tap) - 1) * last.dilation + self.block)
                with b.when((first >= 0) & (end <= size(extent(last.source)))):
                    self.sums(first, at_edge=False)
                with b.otherwise():
                    self.sums(first, at_edge=True)
            self.finish(column, b.minimum(stop - column, self.block))

    def sums(self, first: Value, at_edge: bool) -> None:
        """Fills `line`. The block's first window starts at the input's column `first`."""
        b, size, last, dtype, lanes = self.b, self.scope.size, self.last, self.dtype, self.lanes
        x, w, together = self.geometry.x, self.geometry.w, taps_together(self.geometry)
        totals = [b.variable(b.constant(0, dtype, lanes)) for _ in range(self.vectors)]
        with (
            self.outer_taps(x, b.offset(self.start(x), first, dtype), w, self.start(w)) as (inputs, weights),
            b.loop(0, size(extent(last.tap)), together) as first_tap,
        ):
            for tap in (first_tap + ahead for ahead in range(together)):
                factor = b.load(weights, tap * size(step_of(w, last.tap)), dtype)
                shifted = b.offset(inputs, tap * last.dilation, dtype)
                for vector, total in enumerate(totals):
                    mask = self.inside(first + tap * last.dilation, vector * lanes) if at_edge else None
                    total.set(b.fma(b.load(shifted, vector * lanes, dtype, lanes, mask), factor, total.get()))
        for vector, total in enumerate(totals):
            b.store(self.scope.pointer(self.line), vector * lanes, total.get())

    def start(self, element: Element) -> Value:
        offset = self.scope.size(substitute(element.offset, dict.fromkeys(element.axes, 0) | self.moves))
        return self.b.offset(self.scope.pointer(element.buffer), offset, self.dtype)

    def inside(self, first: Value, ahead: int) -> Value | None:
        """Which lanes, from `ahead` columns after the `first` on, are no padding. None if all surely are."""
        b, width = self.b, self.scope.size(extent(self.last.source))
        start, stop = (b.maximum(b.minimum(edge - first, self.block), 0) for edge in (b.constant(0), width))
        if (
            None not in (start.constant, stop.constant)
            and start.constant <= ahead <= stop.constant - self.lanes
        ):
            return None
        places = b.vector(range(ahead, ahead + self.lanes), I32)
        return (places >= start.to(I32)) & (places < stop.to(I32))

    def finish(self, column: Value, count: Value) -> None:
        self.scope.values |= {_COLUMN: column, _COLUMNS: count}
        axis = new_axis(_COLUMNS.dim if count.constant is None else count.constant)
        stage = with_product(self.geometry.stage, Element(self.line, axis.dim))
        stage = replace(stage.with_axes(self.moves | {self.column: _COLUMN.dim + axis.dim}, {}), axes=(axis,))
        machine = replace(self.machine, hints={**self.machine.hints, _COLUMNS: self.block})
        with self.b.when(count > 0):  # the stage takes `line` as fixed, and no load leaves a branch
            emit_stage(self.scope, stage, plan_stage(stage, machine, 4))
