"""The points that a thread works on at once, with their loads and stores.

A *unit* is a few neighbours along the last axis. It moves in one wide access if it is whole and aligned,
which is tested at run time, and otherwise element by element. All loads are under way before any is used.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from assay.gpu.conditions import both, only_if
from assay.gpu.expressions import Expressions, Point
from assay.gpu.launch import LaunchBuilder
from assay.ir.dtypes import BOOL, U8, U32, U64, DType
from assay.ir.size import Dim, Symbol, ceil_divide, coefficient, divide_exactly, product, terms
from assay.kernels.expr import Element, Hints, extent
from assay.kernels.stage import stride
from assay.loops.builder import Builder, Variable
from assay.loops.code import Value
from assay.loops.conversion import register_dtype


def units(axes: Sequence[Symbol], lanes: int) -> Dim:
    return product(_unit_shape(axes, lanes))


def _unit_shape(axes: Sequence[Symbol], lanes: int) -> list[Dim]:
    return [*map(extent, axes[:-1]), *(ceil_divide(extent(axis), lanes) for axis in axes[-1:])]


def is_wide(element: Element, along: Symbol | None, lanes: int, hints: Hints) -> bool:
    """Whether units are aligned, given an aligned buffer and sizes that are like the hints."""
    if along is None or lanes == 1 or lanes & (lanes - 1) or coefficient(element.offset, along) != 1:
        return False
    steps = [stride(element.offset, axis, hints) for axis in element.axes if axis != along]
    return all(step % lanes == 0 for step in (*steps, terms(element.offset).get((), 0)))


def guarded(condition: Value, dtypes: Sequence[DType], compute: Callable[[], list[Value]]) -> list[Value]:
    """What `compute` gives, or zeros in a thread for which the condition is false."""
    if condition.constant or not dtypes:
        return compute()
    b = condition.builder
    variables = [blank(b, dtype) for dtype in dtypes]
    with b.when(condition):
        for variable, value in zip(variables, compute(), strict=True):
            variable.set(value)
    return [variable.get() for variable in variables]


def blank(b: Builder, dtype: DType) -> Variable:
    return b.variable(b.constant(0, register_dtype(dtype)))


@dataclass(frozen=True)
class Batch:
    """Each run of `lanes` points is a unit. No point is `valid` unless the first of its unit is."""

    points: Sequence[Point]
    valid: Sequence[Value]
    along: Symbol | None = None
    lanes: int = 1

    @staticmethod
    def of_units(
        launch: LaunchBuilder,
        axes: Sequence[Symbol],
        lanes: int,
        first: Value,
        step: int,
        exist: Sequence[Value],
    ) -> Batch:
        """The units `first`, `first + step` and so on of a grid. `exist` tells which are in range."""
        if not axes:
            return Batch([{}], exist[:1])
        *outer, along = axes
        is_whole, points, valid = divide_exactly(extent(along), lanes) is not None, [], []
        for copy, exists in enumerate(exist):
            number = first + copy * step if outer else first
            *indices, last = launch.unflatten(number, _unit_shape(axes, lanes))
            for lane in range(lanes):
                position = last * lanes + (lane if outer else lane + copy * step * lanes)
                points.append({**dict(zip(outer, indices, strict=True)), along: position})
                fits = is_whole or not lane
                valid.append(
                    exists if fits else both(exists, position < launch.size(extent(along), {}, first.dtype))
                )
        return Batch(points, valid, along, lanes)

    def within(self, rows: Batch) -> Batch:
        """Each of these points in each of the rows, which change fastest. Only one of the two has lanes."""
        points = [{**row, **point} for point in self.points for row in rows.points]
        valid = [both(here, row) for here in self.valid for row in rows.valid]
        wider = rows if rows.lanes > 1 else self
        return Batch(points, valid, wider.along, wider.lanes)

    def assuming(self, condition: Value) -> Batch:
        true = condition.builder.constant(True, BOOL)
        return replace(self, valid=[true if valid is condition else valid for valid in self.valid])

    def with_axes(self, values: Sequence[Mapping[Symbol, Value]]) -> Batch:
        return replace(
            self, points=[{**point, **more} for point, more in zip(self.points, values, strict=True)]
        )

    def safe_points(self) -> list[Point]:
        """The first point, which must be valid, stands in for those that are not."""
        first = self.points[0]
        return [
            {
                axis: x if x is first[axis] else x.builder.select(valid, x, first[axis])
                for axis, x in point.items()
            }
            for point, valid in zip(self.points, self.valid, strict=True)
        ]

    def load(self, code: Expressions, elements: Sequence[Element]) -> dict[Element, list[Value]]:
        """For each element, its value at each point: 0 or any other where that is not valid."""
        b = code.b
        places: dict[Hashable, tuple[Element, int]] = {}
        keys = {element: [_place(element, point) for point in self.points] for element in elements}
        for element in elements:
            for number, key in enumerate(keys[element]):
                places.setdefault(key, (element, number))
        wide = {element for element in elements if self._is_wide(code, element)}
        values = {
            key: code.load(element, self.points[number])
            for key, (element, number) in places.items()
            if element not in wide and self.valid[number].constant
        }
        variables = {
            key: blank(b, element.dtype) for key, (element, _) in places.items() if key not in values
        }
        open_places = [places[key] for key in variables]

        def single(element: Element, number: int) -> None:
            variables[keys[element][number]].set(code.load(element, self.points[number]))

        def whole(element: Element, number: int) -> None:
            dtype = U8 if element.dtype is BOOL else register_dtype(element.dtype)
            address, fixed = code.address(element, self.points[number]), element.buffer not in code.written
            vector = b.load(address, 0, dtype, self.lanes, fixed=fixed)
            for lane in range(self.lanes):
                variables[keys[element][number + lane]].set(
                    b.lane(vector, lane).to(register_dtype(element.dtype))
                )

        self._each([place for place in open_places if place[0] not in wide], single)
        self._wide_or_single(code, [place for place in open_places if place[0] in wide], whole, single)
        values |= {key: variable.get() for key, variable in variables.items()}
        return {element: [values[key] for key in keys[element]] for element in elements}

    def store(self, code: Expressions, element: Element, values: Sequence[Value]) -> None:
        def single(element: Element, number: int) -> None:
            code.store(element, self.points[number], values[number])

        def whole(element: Element, number: int) -> None:
            lanes = [x.to(U8) if x.dtype is BOOL else x for x in values[number : number + self.lanes]]
            code.store(element, self.points[number], code.b.pack(lanes))

        places = [(element, number) for number in range(len(self.points))]
        if self._is_wide(code, element):
            self._wide_or_single(code, places, whole, single)
        else:
            self._each(places, single)

    def _is_wide(self, code: Expressions, element: Element) -> bool:
        fits = self.lanes * element.dtype.size <= code.launch.target.vector_bytes
        return fits and is_wide(element, self.along, self.lanes, code.launch.machine.hints)

    def _each(self, places: Sequence[tuple[Element, int]], access: Callable[[Element, int], None]) -> None:
        groups: dict[Value, list[tuple[Element, int]]] = {}
        for place in sorted(places, key=lambda place: place[1]):
            groups.setdefault(self.valid[place[1]], []).append(place)
        for valid, group in groups.items():
            with only_if(valid):
                for place in group:
                    access(*place)

    def _wide_or_single(
        self,
        code: Expressions,
        places: Sequence[tuple[Element, int]],
        whole: Callable[[Element, int], None],
        single: Callable[[Element, int], None],
    ) -> None:
        if not places:
            return
        assert self.along is not None
        firsts = [place for place in places if place[1] % self.lanes == 0]
        low_bits = {}
        for element, number in firsts:
            is_regular = divide_exactly(element.offset - self.along.dim, self.lanes) is not None
            pointer = (
                code.pointer(element.buffer) if is_regular else code.address(element, self.points[number])
            )
            low_bits[pointer] = pointer.to(U64).to(U32) & (self.lanes * element.dtype.size - 1)
        is_quick = functools.reduce(operator.or_, low_bits.values()).eq(0)
        for number in sorted({number for _, number in firsts}):
            first, last = self.valid[number], self.valid[number + self.lanes - 1]
            if first is not last:
                is_quick = is_quick & (last if first.constant else last | ~first)
        with code.b.when(is_quick):
            self._each(firsts, whole)
        with code.b.otherwise():
            self._each(places, single)


def _place(element: Element, point: Point) -> Hashable:
    return element.buffer, element.offset, *(value for axis, value in point.items() if axis in element.axes)
