"""Takes a tile's sums through the rest of their stage, straight from the registers to the result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from assay.gpu.conditions import all_of, only_if
from assay.gpu.expressions import Expressions
from assay.gpu.launch import LaunchBuilder
from assay.gpu.tiles.factors import WIDEST, Group, longest_run
from assay.gpu.tiles.places import are_aligned, nearest_point, point_at
from assay.gpu.tiles.tile import Sums
from assay.ir.dtypes import BOOL, U8
from assay.ir.size import Symbol
from assay.kernels.expr import Element, Expr, extent, postorder
from assay.kernels.stage import Stage
from assay.loops.code import Value
from assay.loops.conversion import register_dtype


class _Place(NamedTuple):
    point: dict[Symbol, Value]  # the nearest that exists
    exists: Value


def _place(launch: LaunchBuilder, group: Group, flat: Value, tile: int) -> _Place:
    if group.size % tile == 0 and not group.is_padded:
        return _Place(point_at(launch, group, flat), launch.b.constant(True, BOOL))
    tests = [flat < launch.size(group.size, dtype=flat.dtype)]
    if group.is_padded:
        index = point_at(launch, group, flat)[group.axes[-1]]
        tests.append(index < launch.size(extent(group.axes[-1]), dtype=index.dtype))
    return _Place(nearest_point(launch, group, flat), all_of(launch.b, tests))


class Epilogue:
    """The stage, given the values of `node`. `groups` are the rows and the columns of its tiles."""

    def __init__(
        self, launch: LaunchBuilder, stage: Stage, node: Expr, groups: tuple[Group, Group], sums: Sums
    ) -> None:
        self.launch, self.b, self.stage, self.node = launch, launch.b, stage, node
        self.groups, self.sums = groups, sums
        self.expressions = Expressions(launch, {stage.target.buffer})
        reads = (x for x in postorder(stage.value, into_bodies=False) if isinstance(x, Element))
        self.reads = [read for read in reads if read.dtype is not BOOL]
        self.lanes = dict.fromkeys((*self.reads, stage.target), 1)
        columns, run = groups[1], sums.columns.run
        for element in self.lanes if columns.run >= run > 1 else ():
            most = min(run, WIDEST // element.dtype.size)
            self.lanes[element] = longest_run(element.offset, columns.axes[-1], most, launch.machine.hints)

    def finish(
        self,
        batch: Mapping[Symbol, Value],
        corner: tuple[Value, Value],
        rows: Iterator[tuple[Value, list[Value]]],
    ) -> None:
        """`rows` is as `Sums.take_rows` gives them."""
        shares, run = (self.sums.rows, self.sums.columns), self.sums.columns.run

        def place(side: int, position: Value) -> _Place:
            flat = corner[side] + position.to(corner[side].dtype)
            return _place(self.launch, self.groups[side], flat, shares[side].runs.stop)

        columns = [place(1, position) for position in shares[1].positions]
        for number, values in rows:
            row = place(0, shares[0].position(number))
            for first in range(0, len(columns), run):
                places = [
                    _Place({**batch, **row.point, **x.point}, x.exists) for x in columns[first : first + run]
                ]
                # The rest of a run then repeats its own elements, never one that another thread updates.
                with only_if(all_of(self.b, [row.exists, places[0].exists])):
                    self._apply(places, values[first : first + run])

    def _apply(self, places: Sequence[_Place], sums: Sequence[Value]) -> None:
        known = {self.node: sums} | {x: self._load(x, places) for x in self.reads if self.lanes[x] > 1}
        results = [
            self.expressions.evaluate(self.stage.value, place.point, {x: known[x][lane] for x in known})
            for lane, place in enumerate(places)
        ]
        self._store(places, [result.to(U8) if result.dtype is BOOL else result for result in results])

    def _wide(self, element: Element, places: Sequence[_Place]) -> tuple[Value, Value]:
        """The address of a run, and whether wide accesses can take it."""
        address = self.expressions.address(element, places[0].point)
        is_aligned = are_aligned([address], self.lanes[element] * element.dtype.size)
        return address, all_of(self.b, [places[-1].exists, is_aligned])

    def _load(self, element: Element, places: Sequence[_Place]) -> Sequence[Value]:
        b, lanes, dtype = self.b, self.lanes[element], register_dtype(element.dtype)
        address, is_wide = self._wide(element, places)
        values = [b.variable(b.constant(0, dtype)) for _ in places]
        with b.when(is_wide):
            for first in range(0, len(places), lanes):
                vector = b.load(
                    address, first, dtype, lanes, fixed=element.buffer is not self.stage.target.buffer
                )
                for lane in range(lanes):
                    values[first + lane].set(b.lane(vector, lane))
        with b.otherwise():
            for value, place in zip(values, places, strict=True):
                value.set(self.expressions.load(element, place.point))
        return [value.get() for value in values]

    def _store(self, places: Sequence[_Place], values: Sequence[Value]) -> None:
        b, target = self.b, self.stage.target

        def one_by_one() -> None:
            for place, value in zip(places, values, strict=True):
                with only_if(all_of(b, [] if place is places[0] else [place.exists])):
                    self.expressions.store(target, place.point, value)

        if (lanes := self.lanes[target]) == 1:
            one_by_one()
            return
        address, is_wide = self._wide(target, places)
        with b.when(is_wide):
            for first in range(0, len(places), lanes):
                b.store(address, first, b.pack(values[first : first + lanes]))
        with b.otherwise():
            one_by_one()
