"""A stage's expression at one point, in one thread. Its reductions are loops of that thread alone."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from assay.gpu.launch import LaunchBuilder, largest
from assay.gpu.running import Running
from assay.ir.dtypes import BOOL, F32, I32, I64, U64
from assay.ir.size import Symbol, coefficient, product, stays_within
from assay.kernels.expr import (
    Apply,
    Attended,
    Buffer,
    Element,
    Expr,
    Index,
    Literal,
    Nested,
    Padded,
    Pick,
    Reduction,
    Search,
    extent,
    op_cost,
    postorder,
)
from assay.loops.code import Value
from assay.loops.combine import LONGEST_RUN, is_before
from assay.loops.conversion import register_dtype
from assay.loops.elementwise import compute, literal
from assay.ops import Convert, Elementwise

# A value for each axis, i32 or i64. Nothing here tests them: memory is touched only for a point in range.
Point: TypeAlias = Mapping[Symbol, Value]

_MULTIPLY = Elementwise("multiply")
_MOST_WRITTEN_OUT_COST = 256
_LARGEST_IMMEDIATE = 1 << 20  # of the constant part of an address, in elements


class Expressions:
    """`written` are the buffers that may change while the launch runs. Loads from others are shared.

    Cheap reductions are written out while their loads fit in the `spare` registers. Those loads can then
    leave the loops around them.
    """

    def __init__(self, launch: LaunchBuilder, written: Collection[Buffer] = (), spare: int = 0) -> None:
        self.launch, self.b, self.written, self.spare = launch, launch.b, written, spare
        self.pointers: dict[Buffer, Value] = {}  # of buffers that are no operands, as in shared memory

    # Memory. A value has the `register_dtype` of its element.

    def pointer(self, buffer: Buffer) -> Value:
        return self.pointers[buffer] if buffer in self.pointers else self.launch.operand(buffer)

    def address(self, element: Element, point: Point) -> Value:
        """Constants that were added to an axis come last, where the instruction takes them for nothing."""
        b, launch = self.b, self.launch
        bases, distance = dict(point), 0
        for axis in element.axes:
            step, value = coefficient(element.offset, axis), point[axis]
            if isinstance(step, int):
                base, added = _without_constant(value)
                if abs(added * step) < _LARGEST_IMMEDIATE:
                    bases[axis], distance = base, distance + added * step
        pointer = b.offset(
            self.pointer(element.buffer), launch.index(element.offset, bases).to(I64), element.dtype
        )
        return b.offset(pointer, distance, element.dtype)

    def load(self, element: Element, point: Point) -> Value:
        dtype, fixed = register_dtype(element.dtype), element.buffer not in self.written
        return self.b.load(self.address(element, point), 0, dtype, fixed=fixed)

    def load_if(self, condition: Value, element: Element, point: Point) -> Value:
        """0, without touching memory, where the condition is false."""
        if condition.constant:
            return self.load(element, point)
        address, dtype = self.address(element, point), register_dtype(element.dtype)
        value = self.b.variable(self.b.constant(0, dtype))
        with self.b.when(condition):
            value.set(self.b.load(address, 0, dtype, fixed=element.buffer not in self.written))
        return value.get()

    def store(self, element: Element, point: Point, value: Value) -> None:
        self.b.store(self.address(element, point), 0, value)

    # Expressions

    def evaluate(self, root: Expr, point: Point, known: Mapping[Expr, Value] | None = None) -> Value:
        """`known` has the values of some nodes at this point. What lies under those is never looked at."""
        return self.evaluate_all([root], point, known)[0]

    def evaluate_all(
        self, roots: Sequence[Expr], point: Point, known: Mapping[Expr, Value] | None = None
    ) -> list[Value]:
        values = dict(known or {})
        self._fill(roots, point, values)
        return [values[root] for root in roots]

    def index(self, node: Expr, point: Point, known: Mapping[Expr, Value] | None = None) -> Value:
        """Like `evaluate` for an i64 that is a position, but as an i32 where that is known to hold it."""
        if isinstance(node, Index):
            return self.launch.index(node.offset, point)
        return self.evaluate(node, point, known)

    def _fill(self, roots: Sequence[Expr], point: Point, values: dict[Expr, Value]) -> None:
        pending = list(reversed(roots))
        while pending:
            node = pending.pop()
            if node in values:
                continue
            if missing := [x for x in _needed_first(node) if x not in values]:
                pending += (node, *reversed(missing))
            else:
                values[node] = self._compute(node, point, values)

    def _compute(self, node: Expr, point: Point, values: dict[Expr, Value]) -> Value:
        if isinstance(node, Apply):
            return compute(self.b, node, [values[arg] for arg in node.args])
        if isinstance(node, Element):
            return self.load(node, point)
        if isinstance(node, Literal):
            return literal(self.b, node)
        if isinstance(node, Index):
            return self.launch.index(node.offset, point).to(I64)
        if isinstance(node, Padded):
            return self._padded(node, point, values)
        if isinstance(node, Pick):
            return self.load_if(
                self.has_entries(node), node.body, {**point, **self.picked(node, point, values)}
            )
        if isinstance(node, Search):
            return self._search(node, point, values[node.operands[0]])
        if isinstance(node, Attended):
            return self.evaluate(_as_reductions(node), point, values)
        assert isinstance(node, Reduction), node
        return self._reduce(node, point, values)

    # Lookups

    def picked(self, node: Pick, point: Point, known: Mapping[Expr, Value]) -> dict[Symbol, Value]:
        """Where a pick reads along its own axes."""
        b, steps = self.b, {}
        for axis, operand in zip(node.over, node.operands, strict=True):
            index = self.index(operand, point, known)
            index = index if self.launch.index_dtype(extent(axis)) is I32 else index.to(I64)
            steps[axis] = b.maximum(b.minimum(index, self.launch.size(extent(axis) - 1, {}, index.dtype)), 0)
        return steps

    def has_entries(self, node: Pick) -> Value:
        """A gather runs before its indices are tested, so its table may be empty."""
        if self.launch.machine.may_be_empty(node.over):
            return self.launch.size(product(map(extent, node.over))) > 0
        return self.b.constant(True, BOOL)

    def _padded(self, node: Padded, point: Point, values: Mapping[Expr, Value]) -> Value:
        steps, tests = {}, []
        for axis, operand in zip(node.over, node.operands, strict=True):
            steps[axis] = index = self.index(operand, point, values)
            offset = operand.offset if isinstance(operand, Index) else -1
            if not stays_within(offset, extent(axis)):
                size = self.launch.index(extent(axis))
                wide = index.dtype is I64 or size.dtype is I64
                tests.append(index.to(U64) < size.to(U64) if wide else (index >= 0) & (index < size))
        inside = functools.reduce(operator.and_, tests) if tests else self.b.constant(True, BOOL)
        return self.load_if(inside, node.body, {**point, **steps})

    def _search(self, node: Search, point: Point, value: Value) -> Value:
        """All threads take the same number of steps, so a warp stays together."""
        b, (axis,) = self.b, node.over
        count = self.launch.index(extent(axis))
        place, length = b.variable(b.constant(0, count.dtype)), b.variable(count)
        with b.repeat():
            left = length.get()
            b.break_if(left <= 0)
            step, found = b.maximum(left >> 1, 1), place.get()
            entry = self.load(node.body, {**point, axis: found + (step - 1)})
            if node.kind == "left":
                moves = is_before(b, node.body.dtype, entry, value)
            else:
                moves = ~is_before(b, node.body.dtype, value, entry)
            place.set(b.select(moves, found + step, found))
            length.set(left - step)
        return place.get().to(I64)

    # Reductions

    def running(self, node: Reduction, additions: int) -> Running:
        """For a reduction that takes at most so many additions in a row."""
        index_dtype = self.launch.index_dtype(extent(node.over[0])) if node.kind.startswith("arg") else None
        return Running(self.b, node.kind, node.body.dtype, index_dtype, exact=additions > LONGEST_RUN)

    def term(self, node: Reduction, point: Point, known: Mapping[Expr, Value]) -> tuple[Value, ...]:
        """What `Running.add` takes for the body at one point."""
        body = node.body
        if node.kind.startswith("arg"):
            return self.evaluate(body, point, known), point[node.over[0]]
        is_product = isinstance(body, Apply) and body.op == _MULTIPLY and body.dtype.is_float
        fuses = is_product and node.kind == "sum" and not body.dtype.is_half and body not in known
        return tuple(self.evaluate_all(body.args if fuses else [body], point, known))

    def _reduce(self, node: Reduction, point: Point, values: Mapping[Expr, Value]) -> Value:
        launch = self.launch
        known = {x: value for x, value in values.items() if x.axes.isdisjoint(node.over)}
        running = self.running(node, largest(product(map(extent, node.over)), launch.bounds))
        if node.is_short or self._takes_spare(node):
            every = itertools.product(*(range(largest(extent(axis), {})) for axis in node.over))
            for number, steps in enumerate(every):
                if number and number % LONGEST_RUN == 0:
                    running.end_run()
                inner = {axis: self.b.constant(at, I32) for axis, at in zip(node.over, steps, strict=True)}
                running.add(self.term(node, {**point, **inner}, known))
            running.end_run()
            return running.result(node.dtype)
        *outer, axis = node.over
        for inner in self.points(outer, point):
            count = launch.index(extent(axis))
            step = LONGEST_RUN if running.exact else self.b.maximum(count, 1)
            with launch.loop(0, count, step) as first:
                with launch.loop(first, self.b.minimum(first + step, count)) as index:
                    running.add(self.term(node, {**inner, axis: index}, known))
                running.end_run()
        return running.result(node.dtype)

    def _takes_spare(self, node: Reduction) -> bool:
        count = product(map(extent, node.over))
        inside = [x for x in postorder(node.body) if not x.axes.isdisjoint(node.over)]
        if not isinstance(count, int) or any(isinstance(x, Nested) for x in inside):
            return False
        words = count * sum(max(x.dtype.size // 4, 1) for x in inside if isinstance(x, Element))
        cost = count * (1 + sum(op_cost(x.op) for x in inside if isinstance(x, Apply)))
        fits = words <= self.spare and cost <= _MOST_WRITTEN_OUT_COST
        self.spare -= words * fits
        return fits

    def points(self, axes: Sequence[Symbol], point: Point) -> Iterator[dict[Symbol, Value]]:
        """Opens a loop over each axis, and gives the one point inside them all."""
        if not axes:
            yield dict(point)
            return
        with self.launch.loop(0, self.launch.index(extent(axes[0]))) as index:
            yield from self.points(axes[1:], {**point, axes[0]: index})


def invariants(roots: Sequence[Expr], axes: Collection[Symbol]) -> list[Expr]:
    """The largest parts of expressions that do not depend on some loops, and so come before those."""
    found, seen = [], set()
    pending = [(root, frozenset(axes)) for root in reversed(roots)]
    while pending:
        node, inside = pending.pop()
        if (node, inside) in seen:
            continue
        seen.add((node, inside))
        if node.axes.isdisjoint(inside):
            found.append(node)
        elif isinstance(node, Reduction):
            pending.append((node.body, inside.union(node.over)))
        else:
            pending += ((arg, inside) for arg in reversed(node.operands))
    return list(dict.fromkeys(found))


def _needed_first(node: Expr) -> Sequence[Expr]:
    if isinstance(node, Reduction):
        return invariants([node.body], node.over)
    if isinstance(node, Pick):
        return [operand for operand in node.operands if not isinstance(operand, Index)]
    return node.operands


def _without_constant(value: Value) -> tuple[Value, int]:
    if value.constant is not None:
        return value.builder.constant(0, value.dtype), value.constant
    added = 0
    while value.op == "add" and value.dtype.kind == "i" and value.args[1].constant is not None:
        value, added = value.args[0], added + value.args[1].constant
    return value, added


def _as_reductions(node: Attended) -> Expr:
    """Attention by its definition: a pass over the keys for the maximum, the total and the result."""
    dtype = F32 if node.dtype.is_half else node.dtype

    def call(function: str, *args: Expr) -> Expr:
        return Apply(Elementwise(function), BOOL if function == "equal" else dtype, *args)

    scores, values = (Apply(Convert(dtype), dtype, part) for part in node.args)
    weights = call("exp", call("subtract", scores, Reduction("max", node.over, scores)))
    weights = call("divide", weights, Reduction("sum", node.over, weights))
    if node.kind == "zeroed_softmax":
        zero = Literal(np.zeros((), dtype.numpy), dtype)
        weights = call("where", call("equal", weights, weights), weights, zero)
    total = Reduction("sum", node.over, call("multiply", weights, values))
    return Apply(Convert(node.dtype), node.dtype, total)
