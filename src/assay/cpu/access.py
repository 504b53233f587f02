"""Vector loads and stores for every way that an element can depend on the vector axis."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from assay.cpu.task import CACHE_LINE, Scope
from assay.cpu.transpose import WIDEST, transposer
from assay.ir.dtypes import BOOL, I64, DType
from assay.ir.size import Dim, Symbol, ceil_divide, coefficient, product, substitute
from assay.kernels.expr import SHORT, Buffer, Element, Expr, Index, extent
from assay.loops.code import Value
from assay.loops.conversion import register_dtype

MOST_SINGLE_LOADS = 4  # wider vectors have a gather instruction that is worth using


class Position(NamedTuple):
    """`lanes` steps of one loop, from `base + delta` on. In a tail only the first `valid` exist."""

    base: Value
    delta: int = 0
    lanes: int = 1
    valid: Value | None = None

    def mask(self) -> Value | None:
        return None if self.valid is None else self.base.builder.first_lanes(self.valid, self.lanes)


Point: TypeAlias = dict[Symbol, Position]


class Prefetch(NamedTuple):
    """With each vector of `beside` that is used, fetch the elements of `buffer` that are `distance` on."""

    beside: Buffer
    buffer: Buffer
    distance: Dim
    level: int = 2  # of the cache


def key(node: Expr, point: Point, without: Symbol | None = None) -> Hashable:
    """Equal for the points at which an expression has one value."""
    return node, *(position for axis, position in point.items() if axis in node.axes and axis != without)


def is_spaced(step: Dim | None) -> bool:
    """Whether elements lie so close that whole vectors and shuffles beat a gather."""
    return isinstance(step, int) and 1 < step <= SHORT


def _spaced_starts(step: int, lanes: int) -> list[int]:
    """Vectors that cover spaced elements. The last ends on the last element, so none leaves the array."""
    return [min(part * lanes, (lanes - 1) * (step - 1)) for part in range(step)]


class Memory:
    """The accesses of one stage. Only the buffer `written` changes while they run. See `Plan.unsure`."""

    def __init__(
        self, scope: Scope, written: Buffer, prefetches: Sequence[Prefetch], unsure: Collection[Symbol] = ()
    ) -> None:
        self.scope, self.b, self.written = scope, scope.b, written
        self.prefetches, self.unsure = prefetches, unsure
        self.carriers: dict[Buffer, Element] = {}
        self.forms: dict[Expr, tuple[dict[Symbol, Dim], Dim]] = {}
        self.packed: dict[Hashable, tuple[Value, Value]] = {}
        self.packed_along: dict[Element, Symbol] = {}

    def form(self, leaf: Element | Index) -> tuple[dict[Symbol, Dim], Dim]:
        """The step for each axis that has a fixed one, and the rest of the offset."""
        if leaf not in self.forms:
            steps = {a: step for a in leaf.axes if (step := coefficient(leaf.offset, a)) is not None}
            self.forms[leaf] = steps, substitute(leaf.offset, dict.fromkeys(steps, 0))
        return self.forms[leaf]

    def positions(self, position: Position, dtype: DType = I64) -> Value:
        lanes = self.b.vector(range(position.delta, position.delta + position.lanes), dtype)
        return position.base.to(dtype) + lanes

    def index(self, leaf: Element | Index, point: Point) -> Value:
        """The offset in each lane."""
        return self.scope.size(leaf.offset, {axis: self.positions(point[axis]) for axis in leaf.axes})

    def address(self, element: Element, point: Point) -> Value:
        """Where the first lane lies, summed from the outer loops in, so that each part is hoisted."""
        steps, rest = self.form(element)
        b, size = self.b, self.scope.size
        others = {axis: point[axis].base + point[axis].delta for axis in element.axes if axis not in steps}
        parts = [
            size(rest, others),
            *(point[axis].base * size(steps[axis]) for axis in point if axis in steps),
        ]
        pointer = self.scope.pointer(element.buffer)
        for part in sorted(parts, key=lambda value: value.block.depth):
            pointer = b.offset(pointer, part, element.dtype)
        return b.offset(pointer, size(sum(point[a].delta * step for a, step in steps.items())), element.dtype)

    def _lanes_of(self, element: Element, point: Point) -> tuple[Position | None, Dim | None]:
        for axis, position in point.items():
            if position.lanes > 1 and axis in element.axes:
                return position, self.form(element)[0].get(axis)
        return None, 0

    def _pointers(
        self, element: Element, point: Point, position: Position, step: Dim | None
    ) -> tuple[Value, Value]:
        if step is None:
            return self.scope.pointer(element.buffer), self.index(element, point)
        return self.address(element, point), self.b.vector(range(position.lanes), I64) * self.scope.size(step)

    def _prefetch(self, element: Element, point: Point, position: Position) -> None:
        if self.carriers.setdefault(element.buffer, element) is not element:
            return
        for beside, buffer, distance, level in self.prefetches:
            if beside is element.buffer and position.delta * buffer.dtype.size % CACHE_LINE == 0:
                self.b.prefetch(self.address(Element(buffer, element.offset + distance), point), level)

    def load(self, element: Element, point: Point) -> Value:
        b, dtype, fixed = self.b, register_dtype(element.dtype), element.buffer is not self.written
        position, step = self._lanes_of(element, point)
        if position is None:
            return b.load(self.address(element, point), 0, dtype, fixed=fixed)
        lanes, mask = position.lanes, position.mask()
        along = self.packed_along.get(element)
        if along is not None and (packed := self.packed.get(key(element, point, along))):
            strip, start = packed
            row = b.offset(strip, (point[along].base - start) * lanes, dtype)
            return b.load(row, point[along].delta * lanes, dtype, lanes)
        if step == 1:
            self._prefetch(element, point, position)
            return b.load(self.address(element, point), 0, dtype, lanes, mask, fixed=fixed)
        if step == -1:
            mask = None if mask is None else b.reverse(mask)
            return b.reverse(b.load(self.address(element, point), 1 - lanes, dtype, lanes, mask, fixed=fixed))
        if mask is not None or not isinstance(step, int) or not is_spaced(step) or step > lanes:
            return b.load(*self._pointers(element, point, position, step), dtype, mask=mask, fixed=fixed)
        between = self._axis_between(element, step)
        if between and point[between].base.constant == 0:  # all steps of that axis share the same vectors
            first, starts = point[between].delta, list(range(0, step * lanes, lanes))
            point = {**point, between: point[between]._replace(delta=0)}
        else:
            first, starts = 0, _spaced_starts(step, lanes)
        vectors = [b.load(self.address(element, point), at, dtype, lanes, fixed=fixed) for at in starts]
        places = range(first, step * lanes, step)
        return self._collect(vectors, [(at // lanes, at - starts[at // lanes]) for at in places])

    def load_at(self, element: Element, point: Point, steps: Mapping[Symbol, Value]) -> Value:
        """Loads an element of which some axes take the `steps` that are given, perhaps one for each lane."""
        unsure = [extent(axis) for axis in steps if axis in self.unsure]
        if not unsure:
            return self._load_at(element, point, steps)
        # A gather runs before its indices are tested, and no clipping finds an entry in an empty table.
        b, own = self.b, [position.lanes for axis, position in point.items() if axis in element.axes]
        lanes = max([*own, *(step.lanes for step in steps.values())])
        result = b.variable(b.constant(0, register_dtype(element.dtype), lanes))
        # Nothing is hoisted out of a branch, so the address is worked out before it.
        firsts = {axis: Position(step if step.lanes == 1 else b.constant(0)) for axis, step in steps.items()}
        self.address(element, {**point, **firsts})
        with b.when(self.scope.size(product(unsure)) > 0):
            result.set(self._load_at(element, point, steps))
        return result.get()

    def _load_at(self, element: Element, point: Point, steps: Mapping[Symbol, Value]) -> Value:
        if all(step.lanes == 1 for step in steps.values()):
            return self.load(element, {**point, **{axis: Position(step) for axis, step in steps.items()}})
        b, point = self.b, {**point, **dict.fromkeys(steps, Position(self.b.constant(0)))}
        position, step = self._lanes_of(element, point)
        if position is None:
            pointer, offsets, mask = self.address(element, point), b.constant(0), None
        else:
            (pointer, offsets), mask = self._pointers(element, point, position, step), position.mask()
        for axis, value in steps.items():
            offsets = value * self.scope.size(self.form(element)[0].get(axis, 0)) + offsets
        dtype, fixed = register_dtype(element.dtype), element.buffer is not self.written
        if mask is None and offsets.lanes <= MOST_SINGLE_LOADS:
            # A gather would take each address out of a vector. Offsets are shared by tables that lie alike.
            singles = (b.lane(offsets, lane) for lane in range(offsets.lanes))
            return b.pack([b.load(pointer, offset, dtype, fixed=fixed) for offset in singles])
        return b.load(pointer, offsets, dtype, mask=mask, fixed=fixed)

    def _collect(self, vectors: Sequence[Value], sources: Sequence[tuple[int, int]]) -> Value:
        """A vector from (which vector, which lane) pairs."""
        lanes, result = len(sources), vectors[0]
        picks = [lane if part == 0 else -1 for part, lane in sources]
        for current, vector in enumerate(vectors[1:], 1):
            picks = [
                lanes + lane if part == current else p for (part, lane), p in zip(sources, picks, strict=True)
            ]
            result = self.b.shuffle(result, vector, picks)
            picks = [lane if pick >= 0 else -1 for lane, pick in enumerate(picks)]
        return result

    def store(self, element: Element, points: Sequence[Point], values: Sequence[Value]) -> None:
        b = self.b
        groups: dict[Hashable, list[Value]] = {}
        for point, value in zip(points, values, strict=True):
            position, step = self._lanes_of(element, point)
            if position is None:
                b.store(self.address(element, point), 0, value)
                continue
            lanes, mask, value = position.lanes, position.mask(), b.splat(value, position.lanes)
            between = self._axis_between(element, step)
            if step == 1:
                self._prefetch(element, point, position)
                b.store(self.address(element, point), 0, value, mask)
            elif step == -1:
                mask = None if mask is None else b.reverse(mask)
                b.store(self.address(element, point), 1 - lanes, b.reverse(value), mask)
            elif mask is None and between and len({p[between] for p in points}) == between.extent:
                group = groups.setdefault(key(element, point, between), [])
                group.append(value)
                if len(group) == step:
                    self._store_interleaved(self.address(element, point), group)
            elif (
                mask is None
                and isinstance(step, int)
                and is_spaced(step)
                and b.target.can_mask(element.dtype.size)
            ):
                self._store_spaced(self.address(element, point), value, step)
            else:
                b.store(*self._pointers(element, point, position, step), value, mask)

    def _axis_between(self, element: Element, step: Dim | None) -> Symbol | None:
        """A short axis that fills the gaps between the lanes."""
        steps = self.form(element)[0]
        return next((a for a in steps if is_spaced(step) and steps[a] == 1 and a.extent == step), None)

    def _store_spaced(self, first: Value, value: Value, step: int) -> None:
        lanes = value.lanes
        for start in _spaced_starts(step, lanes):
            picks = [-1 if at % step else at // step for at in range(start, start + lanes)]
            mask = self.b.vector([pick >= 0 for pick in picks], BOOL)
            self.b.store(first, start, self.b.shuffle(value, value, picks), mask)

    def _store_interleaved(self, last: Value, vectors: Sequence[Value]) -> None:
        count, lanes = len(vectors), vectors[0].lanes
        for start in range(0, count * lanes, lanes):
            sources = [(at % count, at // count) for at in range(start, start + lanes)]
            self.b.store(last, start + 1 - count, self._collect(vectors, sources))

    def pack(
        self, element: Element, along: Symbol, point: Point, start: Value, count: Value, most: Dim
    ) -> None:
        """Transpose `count` steps `along` an axis into scratch memory, from which `load` then reads."""
        position, step = self._lanes_of(element, point)
        if position is None or step is None or key(element, point, along) in self.packed:
            return
        b, dtype, lanes = self.b, element.dtype, position.lanes
        width = min(lanes, WIDEST)
        strip = self.scope.scratch_at(
            self.scope.phase.reserve(width * ceil_divide(most, width) * lanes * dtype.size)
        )
        source, distance = self.address(element, {**point, along: Position(start)}), self.scope.size(step)
        rows = b.constant(lanes) if position.valid is None else position.valid
        function = transposer(b.target, dtype.size, width)
        with b.loop(0, rows, width) as row:
            part = b.offset(source, row * distance, dtype)
            b.call(function, part, distance, rows - row, count, b.offset(strip, row, dtype), lanes)
        self.packed_along[element] = along
        self.packed[key(element, point, along)] = strip, start
