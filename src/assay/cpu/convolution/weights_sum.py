"""What the algorithms for weight gradients share: one long sum over the pixels, for a block of the result.

In such a convolution the taps are the pixels of the result's gradient, and the positions are a layer's taps.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from assay.cpu.convolution.cycles import (
    LEAST_SHARED_CYCLES,
    in_tasks,
)
from assay.cpu.convolution.table import COUNT, FIRST
from assay.cpu.cutting import even_share
from assay.cpu.finish import with_product
from assay.cpu.rows import emit_subroutine, stage_phases
from assay.cpu.task import CACHE_LINE, PhaseBuilder, Scope
from assay.cpu.tile import lanes_of
from assay.ir.dtypes import BOOL, U64
from assay.ir.size import Dim, Symbol, ceil_divide, estimate, product, substitute
from assay.kernels.convolution import Geometry
from assay.kernels.expr import Buffer, Element, Reduction, dense_element, extent, new_axis, points, step_of
from assay.kernels.stage import Stage
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

Box = dict[Symbol, int]  # how far a block reaches along some axes, outermost first

_PART, _PARTS = Symbol("_part"), Symbol("_parts")
_ENOUGH_TASKS, _SHORTEST_PART = 32, 384
_PART_OF_ANY_SUM = 4096  # so long that the partial results need less memory than the operands
_MOST_PREFETCHES = 4  # in one turn of a loop


def refusal(geometry: Geometry, machine: Machine) -> str | None:
    if geometry.x.dtype is BOOL:
        return "it does not multiply booleans"
    taps = points([direction.tap for direction in geometry.directions], machine.hints)
    positions = points([d.position for d in geometry.directions if d.position], machine.hints)
    if taps < positions or (taps == 1 and step_of(geometry.x, geometry.channel) == 1):
        return "it is for a window that is larger than the result, as in the gradient of weights"
    if any(d.stride < 1 or (d.dilation < 1 and d.tap.extent != 1) for d in geometry.directions):
        return "it needs strides and dilations of at least 1"
    return None


class Terms:
    """The terms of the sum, numbered in the order of memory. They are visited in runs `along` one axis."""

    def __init__(self, geometry: Geometry, machine: Machine) -> None:
        self.geometry, self.machine, self.dtype = geometry, machine, geometry.x.dtype
        self.lanes = lanes_of(machine.target, self.dtype)
        self.positions = [direction.position for direction in geometry.directions if direction.position]
        summed = (geometry.channel, *(direction.tap for direction in geometry.directions))
        long = [axis for axis in summed if axis.extent != 1] or [geometry.channel]
        self.axes = tuple(sorted(long, key=lambda axis: -self.distance(geometry.w, axis)))
        self.along = self.axes[-1]
        self.across = next((d for d in geometry.directions if d.tap == self.along), None)
        self.count = product(map(extent, self.axes))
        self.depth = self.typical(self.count)
        self.is_fixed = isinstance(substitute(self.count, machine.fixed), int)

    def typical(self, dim: Dim) -> int:
        return max(estimate(dim, self.machine.hints), 1)

    def length(self, axis: Symbol) -> int:
        return self.typical(extent(axis))

    def distance(self, element: Element, axis: Symbol) -> int:
        return estimate(step_of(element, axis), self.machine.hints)

    def parts(self, blocks: float) -> Dim:
        """How many pieces the sum is cut into, if the result is worth so many `blocks` of its own."""
        wanted = min(_ENOUGH_TASKS / blocks, _ENOUGH_TASKS)
        if not self.is_fixed and wanted >= 2:
            return 1 + self.count // max(int(self.depth / wanted), _PART_OF_ANY_SUM)
        return 1 << int(math.log2(max(min(wanted, self.depth / _SHORTEST_PART), 1)))

    def fill(self, axes: Sequence[Symbol], room: int) -> Box:
        """The largest even box of up to `room` points, whose inner axes are whole first."""
        box = {}
        for axis in reversed(axes):
            box[axis] = even_share(self.length(axis), max(room, 1))
            room //= box[axis]
        return {axis: box[axis] for axis in axes}

    def blocks(self, box: Box) -> int:
        return math.prod(math.ceil(self.length(axis) / box.get(axis, 1)) for axis in self.geometry.stage.axes)

    def shared(self, tasks: int, each: float) -> float:
        """The cycles of some tasks, on as many threads as they are worth."""
        threads = self.machine.threads if tasks * each > LEAST_SHARED_CYCLES else 1
        return in_tasks(tasks, each, threads)

    def image(self, scope: Scope, indices: Mapping[Symbol, Value]) -> tuple[Value, Value, Value]:
        """For the first term of a run: its address in x, which need not exist; whether the run's row does;
        and its place in that row.
        """
        b, geometry = scope.b, self.geometry
        reads = {direction.source: scope.size(direction.read, indices) for direction in geometry.directions}
        exists = b.constant(True, BOOL)
        for direction in geometry.directions:
            if direction is not self.across:
                exists &= reads[direction.source].to(U64) < scope.size(extent(direction.source)).to(U64)
        place = reads[self.across.source] if self.across else b.constant(0)
        return address(scope, geometry.x, {**indices, **reads}), exists, place


def address(scope: Scope, element: Element, indices: Mapping[Symbol, Value]) -> Value:
    return scope.b.offset(scope.pointer(element.buffer), scope.size(element.offset, indices), element.dtype)


class Block:
    """One task: a part of the sum, for a `box` of the result. Along other axes it covers one point."""

    def __init__(self, terms: Terms, box: Box, parts: Dim) -> None:
        self.terms, self.parts, self.builder = terms, parts, PhaseBuilder(terms.machine.target)
        self.scope = scope = self.builder.main
        self.box = {axis: 1 for axis in terms.geometry.stage.axes if axis not in box} | box
        self.corner = {axis: Symbol(f"_corner{level}") for level, axis in enumerate(self.box)}
        self.sizes: dict[Symbol, Dim] = {}
        self.part_count: Dim = _PARTS.dim if parts != 1 else 1
        self.grid = (self.part_count, *(ceil_divide(extent(axis), size) for axis, size in self.box.items()))
        scope.values[_PART], *numbers = scope.unflatten(self.builder.task, self.grid)
        for level, (axis, size) in enumerate(self.box.items()):
            scope.values[self.corner[axis]] = first = numbers[level] * size
            self.sizes[axis] = size
            if size > 1 and extent(axis) % size != 0:
                symbol = Symbol(f"_size{level}")
                self.sizes[axis], self.builder.largest[symbol] = symbol.dim, size
                scope.values[symbol] = scope.b.minimum(scope.size(extent(axis)) - first, size)
        self.symbols = tuple(scope.values)
        self.first = {axis: scope.values[symbol] for axis, symbol in self.corner.items()}

    @contextmanager
    def passes(self, most: int, total: Dim | None = None) -> Iterator[Value]:
        """A loop over the task's terms, `COUNT` from `FIRST` on. Gives whether an earlier pass has run.

        With a `total`, the sum is one of so many larger terms.
        """
        scope, b = self.scope, self.scope.b
        count, parts = scope.size(self.terms.count if total is None else total), scope.size(self.part_count)
        start, stop = (count * (scope.values[_PART] + end) // parts for end in (0, 1))
        # An empty sum still takes one pass, which writes the zeros.
        with b.loop(start, b.maximum(stop, start + 1), most) as first:
            scope.values |= {FIRST: first, COUNT: b.minimum(stop - first, most)}
            yield first > start

    @contextmanager
    def points(self, scope: Scope, steps: Box) -> Iterator[tuple[dict[Symbol, Value], Value]]:
        """Loops over some axes of the box. Gives the index on every axis, and the place that `steps` make."""
        indices = {axis: scope.values[symbol] for axis, symbol in self.corner.items()}
        place = scope.b.constant(0)
        with ExitStack() as loops:
            for axis, step in steps.items():
                inside = loops.enter_context(scope.b.loop(0, scope.size(self.sizes[axis])))
                indices[axis], place = indices[axis] + inside, place + inside * step
            yield indices, place

    def later(self, element: Element, term: Value) -> Value:
        """The address of a term's element in the block. For x, in the first row that is new to it."""
        terms, scope = self.terms, self.scope
        indices = dict(self.first)
        for axis in reversed(terms.axes):
            length = scope.b.maximum(scope.size(extent(axis)), 1)  # an empty sum has a pass too
            term, indices[axis] = term // length, term % length
        if element is terms.geometry.w:
            return address(scope, element, indices)
        for way in terms.geometry.directions:
            if way.position and way is not terms.across:
                indices[way.position] += max(self.box[way.position] - way.dilation, 0)
        return terms.image(scope, indices)[0]

    def finish(self, sums: Buffer, steps: Box) -> list[Phase]:
        """Takes the task's sums to the result or, with parts, to where a second phase adds them up."""
        machine, stage = self.terms.machine, self.terms.geometry.stage
        assert stage.contraction is not None
        part = new_axis(self.part_count)
        partial = dense_element(sums.dtype, (part, *(axis for axis in self.box if axis in stage.axes)))
        inside = {axis: new_axis(size) for axis, size in self.sizes.items() if size != 1}
        own = Element(sums, sum(steps[axis] * index.dim for axis, index in inside.items()))
        moves = {
            axis: at.dim + (inside[axis].dim if axis in inside else 0) for axis, at in self.corner.items()
        }
        store = Stage((), partial, own) if self.parts != 1 else with_product(stage, own)
        store = replace(store.with_axes({**moves, part: _PART.dim}, {}), axes=tuple(inside.values()))
        hints = {**machine.hints, _PARTS: self.terms.typical(self.parts)}
        hints |= {symbol: estimate(size, {}) for symbol, size in self.builder.largest.items()}
        machine = replace(machine, hints=hints)
        self.scope.call(emit_subroutine(self.builder, store, self.symbols, machine, 4))
        phases = [self.builder.finish(product(self.grid))]
        if self.parts == 1:
            return phases
        phases += stage_phases([with_product(stage, Reduction("sum", (part,), partial))], machine)
        return [replace(phase, choices={_PARTS: self.parts}) for phase in phases]


class Ahead:
    """Prefetches a matrix, given as a step and a count for each axis, in the course of so many `turns`."""

    def __init__(self, block: Block, start: Value, axes: Sequence[tuple[Dim, int]], turns: int) -> None:
        terms, size, self.scope = block.terms, block.terms.dtype.size, block.scope
        (step, count), (outer, pieces) = sorted(axes, key=lambda axis: terms.typical(axis[0]) * (axis[1] > 1))
        self.piece = count * min(terms.typical(step) * size, CACHE_LINE)
        self.gap = outer * size - self.piece
        share = self.piece * pieces / turns
        self.lines = min(math.ceil(share / CACHE_LINE), _MOST_PREFETCHES)
        self.stride = min(math.ceil(share / self.lines), CACHE_LINE)
        self.place, self.left = self.scope.b.variable(start), self.scope.b.variable(self.piece)

    def fetch_some(self) -> None:
        b = self.scope.b
        for _ in range(self.lines):
            b.prefetch(self.place.get(), 2)
            step = b.constant(self.stride)
            if self.gap != 0:
                rest = self.left.get() - self.stride
                self.left.set(b.select(rest > 0, rest, rest + self.piece))
                step = b.select(rest > 0, step, step + self.scope.size(self.gap))
            self.place.set(b.offset(self.place.get(), step))


def steps_in(box: Box, innermost: int = 1) -> Box:
    """The steps of a box's axes, if its points are numbered in C order."""
    sizes = list(box.values())
    return {axis: innermost * math.prod(sizes[level + 1 :]) for level, axis in enumerate(box)}
