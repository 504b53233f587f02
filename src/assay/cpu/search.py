"""Searches of a sorted table. Even in one that is not sorted, each way gives the place of `bisect`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence

from assay.cpu.access import Memory, Point
from assay.cpu.sweep import sweep
from assay.ir.dtypes import BOOL, I64, DType
from assay.kernels.expr import Search, extent
from assay.loops.builder import Builder, Variable
from assay.loops.code import Value
from assay.loops.combine import is_before
from assay.loops.elementwise import apply
from assay.ops.reduction import identity

_LONGEST_STRETCH = 512  # entries
_MOST_ENTRIES_A_VALUE = 8  # past it, a walk costs more than a search
_ENTRIES_A_TURN = 4


def _any(b: Builder, masks: Iterable[Value]) -> Value:
    return b.any(functools.reduce(operator.or_, masks))


def _extremes(b: Builder, dtype: DType, vectors: Sequence[Value]) -> list[Value]:
    """The first and the last of all lanes, in sorted order."""

    def end(is_first: bool) -> Value:
        def outer(x: Value, y: Value) -> Value:
            return b.select(is_before(b, dtype, x, y), *((x, y) if is_first else (y, x)))

        found = functools.reduce(outer, vectors)
        while (lanes := found.lanes) > 1:
            halves = range(lanes // 2), range(lanes // 2, lanes)
            found = outer(*(b.shuffle(found, found, half) for half in halves))
        return found

    return [end(True), end(False)]


class Searcher:
    """Writes the searches of one node. It is made before the stage's loops, through which it keeps a state.

    Where each value lies near the one before, as in a grid, it walks on from that one's `place`. A search
    would lead all values between `floor` and `ceiling` into the *stretch* of entries from `start` to `stop`.
    If the stretch is sorted, it is enough to count the entries in it that a value passes.
    """

    def __init__(self, memory: Memory, node: Search) -> None:
        self.memory, self.node, self.dtype = memory, node, node.body.dtype
        self.b = b = memory.b
        (self.axis,) = node.over
        self.may_walk = self.dtype.size >= 4 and node.body.buffer is not memory.written
        if self.may_walk:
            self.place, self.start, self.stop = (b.variable(0) for _ in range(3))
            self.floor, self.ceiling = (b.variable(b.constant(0, self.dtype)) for _ in range(2))
            self.is_sorted, self.was_near = (b.variable(b.constant(False, BOOL)) for _ in range(2))

    def places(self, wanted: Sequence[tuple[Point, Value]]) -> list[Value]:
        b, node, values = self.b, self.node, [value for _, value in wanted]
        widths = [max((point[a].lanes for a in node.axes), default=1) for point, _ in wanted]
        places = [b.variable(b.constant(0, I64, lanes)) for lanes in widths]
        is_shared = {x.lanes for x in values} == {max(widths)} != {1} and node.body.axes <= {self.axis}
        is_tail = any(point[axis].valid is not None for point, _ in wanted for axis in node.axes)
        if is_shared and self.may_walk and not is_tail:
            self._walk_or_search(wanted, places)
        else:
            self._search(wanted, places, _extremes(b, self.dtype, values) if is_shared else ())
        return [place.get() for place in places]

    def _entry(self, point: Point, at: Value) -> Value:
        return self.memory.load_at(self.node.body, point, {self.axis: at})

    def _length(self) -> Value:
        return self.memory.scope.size(extent(self.axis))

    def _passes(self, value: Value, entry: Value) -> Value:
        if self.node.kind == "left":
            return is_before(self.b, self.dtype, entry, value)
        return ~is_before(self.b, self.dtype, value, entry)

    def _number_passes(self, value: Value, entry: Value) -> Value:
        """The same for a value that is no NaN. A NaN passes nothing."""
        return apply(self.b, "less" if self.node.kind == "left" else "less_equal", self.dtype, entry, value)

    def _search(
        self, wanted: Sequence[tuple[Point, Value]], places: Sequence[Variable], extremes: Sequence[Value]
    ) -> None:
        """The searches share one loop without branches, so that their loads overlap."""
        b = self.b
        start, length = b.variable(0), b.variable(self._length())
        if extremes:  # values that are close take their first steps alike, and with no gather
            least, greatest = extremes
            with b.repeat():
                b.break_if(length.get() <= 0)
                step = b.maximum(length.get() >> 1, 1)
                entry = self._entry(wanted[0][0], start.get() + (step - 1))
                with b.when(self._passes(greatest, entry)):
                    b.break_if(~self._passes(least, entry))
                    start.set(start.get() + step)
                length.set(length.get() - step)
        for place in places:
            place.set(start.get())
        with b.repeat():
            b.break_if(length.get() <= 0)
            step = b.maximum(length.get() >> 1, 1)
            for place, (point, value) in zip(places, wanted, strict=True):
                found = place.get()
                passes = self._passes(value, self._entry(point, found + (step - 1)))
                place.set(found + (step & (0 - passes.to(I64))))  # LLVM would make a branch of a select
            length.set(length.get() - step)

    def _walk_or_search(self, wanted: Sequence[tuple[Point, Value]], places: Sequence[Variable]) -> None:
        b, point, values = self.b, wanted[0][0], [value for _, value in wanted]
        lanes, walks = values[0].lanes, b.variable(self.was_near.get() & self.is_sorted.get())
        with b.when(walks.get()):
            floor, ceiling = self.floor.get(), self.ceiling.get()
            outside = (~self._number_passes(x, floor) | self._number_passes(x, ceiling) for x in values)
            walks.set(~_any(b, outside))
        with b.when(walks.get()):
            self._walk(point, values, places)
        with b.otherwise():
            self._search(wanted, places, _extremes(b, self.dtype, values))
        # Scattered values must not pass for near ones just because the table is short.
        reach = b.minimum((self._length() >> 3) + 1, _MOST_ENTRIES_A_VALUE * lanes * len(values))
        low, high = self.place.get() - reach, self.place.get() + reach
        is_near = ~_any(b, ((x < low) | (x > high) for x in (place.get() for place in places)))
        self.place.set(b.lane(places[-1].get(), lanes - 1))
        with b.when(is_near & self.was_near.get() & ~walks.get()):  # a short run would not repay it
            self._find_stretch(point, b.lane(values[-1], lanes - 1), lanes)
        self.was_near.set(is_near)

    def _walk(self, point: Point, values: Sequence[Value], places: Sequence[Variable]) -> None:
        b, start, stop = self.b, self.start.get(), self.stop.get()
        at = b.variable(b.maximum(b.minimum(self.place.get(), stop), start))
        with b.repeat():  # back to where every value has passed all earlier entries
            b.break_if(at.get() <= start)
            entry = self._entry(point, at.get() - 1)
            b.break_if(~_any(b, (~self._number_passes(value, entry) for value in values)))
            at.set(b.maximum(at.get() - _ENTRIES_A_TURN, start))
        for place in places:
            place.set(at.get())
        with b.repeat():
            for ahead in range(_ENTRIES_A_TURN):  # the stretch's last entry stands in for any after it
                entry = self._entry(point, b.minimum(at.get() + ahead, stop - 1))
                passes = [self._number_passes(value, entry) for value in values]
                for place, mask in zip(places, passes, strict=True):
                    place.set(place.get() + mask.to(I64))
            at.set(at.get() + _ENTRIES_A_TURN)
            b.break_if((at.get() >= stop) | ~_any(b, passes))
        for place in places:
            place.set(b.minimum(place.get(), stop))

    def _find_stretch(self, point: Point, value: Value, lanes: int) -> None:
        """Takes the first steps of the value's search again, and tests the entries that are left."""
        b, floor, ceiling = self.b, self.floor, self.ceiling
        start, length = b.variable(0), b.variable(self._length())
        floor.set(identity("max", self.dtype))
        ceiling.set(identity("min", self.dtype))
        with b.repeat():
            b.break_if(length.get() <= _LONGEST_STRETCH)
            step = length.get() >> 1
            entry = self._entry(point, start.get() + (step - 1))
            with b.when(self._number_passes(value, entry)):
                start.set(start.get() + step)
                floor.set(b.select(entry > floor.get(), entry, floor.get()))
            with b.otherwise():
                ceiling.set(b.select(entry < ceiling.get(), entry, ceiling.get()))
            length.set(length.get() - step)
        stop = start.get() + length.get()
        with b.when(stop.ne(self.stop.get())):  # all stretches have one length; an empty table has none
            self.start.set(start.get())
            self.stop.set(stop)
            self.is_sorted.set(True)
            for (position,) in sweep(b, start.get(), length.get() - 1, lanes, 1, False):
                pair = position._replace(delta=position.delta + 1), position
                later, earlier = (self.memory.load(self.node.body, {self.axis: at}) for at in pair)
                self.is_sorted.set(self.is_sorted.get() & ~b.any(is_before(b, self.dtype, later, earlier)))
