"""Writes one stage as vector loops, following a plan.

Expressions are evaluated at a list of points at once. That is how loops are unrolled, and how several
results share one pass of a reduction.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence

from assay.cpu.access import Memory, Point, Position, Prefetch, key
from assay.cpu.lookup import pick
from assay.cpu.search import Searcher
from assay.cpu.sweep import sweep, sweep_tail, sweep_whole
from assay.cpu.task import Scope
from assay.cpu.vectorise import Plan, body_cost, copies_that_fit
from assay.ir.dtypes import I32, I64
from assay.ir.size import Dim, Symbol, product, substitute
from assay.kernels.expr import (
    Apply,
    Element,
    Expr,
    Index,
    Literal,
    Pick,
    Reduction,
    Search,
    extent,
    postorder,
)
from assay.kernels.stage import Stage, may_reorder
from assay.loops.code import Value
from assay.loops.combine import LONGEST_RUN, Combiner, ExactTotal, State
from assay.loops.elementwise import compute_side_by_side, literal
from assay.ops import Elementwise

# How many steps of an outer loop are transposed at once.
STRIP = 64
_MULTIPLY = Elementwise("multiply")


def emit_stage(scope: Scope, stage: Stage, plan: Plan, prefetches: Sequence[Prefetch] = ()) -> None:
    _Nest(scope, stage, plan, prefetches).emit()


def emit_value(scope: Scope, stage: Stage, plan: Plan) -> Value:
    """The value of a stage that has no axes. Nothing is stored."""
    return _Nest(scope, stage, plan, ()).evaluate(stage.value, [{}])[0]


class _Nest:
    def __init__(self, scope: Scope, stage: Stage, plan: Plan, prefetches: Sequence[Prefetch]) -> None:
        self.scope, self.b, self.stage, self.plan = scope, scope.b, stage, plan
        self.memory = Memory(scope, stage.target.buffer, prefetches, plan.unsure)
        self.strips: dict[Symbol, tuple[Value, Value]] = {}
        searches = (node for node in stage.expressions if isinstance(node, Search))
        self.searchers = {node: Searcher(self.memory, node) for node in searches}

    def emit(self) -> None:
        self.emit_strips([axis for axis in self.plan.loops if axis in self.plan.packs.values()])

    # Loops

    def emit_strips(self, axes: Sequence[Symbol]) -> None:
        if not axes:
            self.emit_loops(self.plan.loops, self.written_out([{}], self.plan.written_out))
            return
        size = self.scope.size(extent(axes[0]))
        with self.b.loop(0, size, STRIP) as start:
            self.strips[axes[0]] = start, self.b.minimum(size - start, STRIP)
            self.emit_strips(axes[1:])

    def emit_loops(self, axes: Sequence[Symbol], points: list[Point]) -> None:
        self.pack(points)
        if axes:
            for positions in self.sweep(axes[0], self.plan.copies.get(axes[0], 1)):
                self.emit_loops(axes[1:], _at(points, axes[0], positions))
        elif self.stage.scanned:
            self.scan(self.stage.scanned, points)
        else:
            self.memory.store(self.stage.target, points, self.evaluate(self.stage.value, points))

    def written_out(self, points: list[Point], axes: Sequence[Symbol]) -> list[Point]:
        for axis in axes:
            assert isinstance(axis.extent, int)
            points = _at(points, axis, [Position(self.b.constant(0), step) for step in range(axis.extent)])
        return points

    def range_of(self, axis: Symbol) -> tuple[Value, Value]:
        """The first step, and how many there are."""
        return self.strips.get(axis) or (self.b.constant(0), self.scope.size(extent(axis)))

    def sweep(self, axis: Symbol, copies: int) -> Iterator[list[Position]]:
        lanes = self.plan.lanes if axis in self.plan.vectors else 1
        return sweep(self.b, *self.range_of(axis), lanes, copies, self.plan.masked)

    def pack(self, points: list[Point]) -> None:
        """Transpose each strided read as soon as all of its other loops are open."""
        for element, along in self.plan.packs.items():
            if along not in points[0] and all(axis in points[0] for axis in element.axes - {along}):
                most: Dim = STRIP if along in self.strips else extent(along)
                for point in points:
                    self.memory.pack(element, along, point, *self.range_of(along), most)

    # Expressions

    def evaluate(self, root: Expr, points: list[Point]) -> list[Value]:
        return self.evaluate_all([root], points)[0]

    def evaluate_all(self, roots: Sequence[Expr], points: list[Point]) -> list[list[Value]]:
        values: dict[Expr, list[Value]] = {}
        for node in (node for root in roots for node in postorder(root, into_bodies=False)):
            if node in values:
                continue
            keys = [key(node, point) for point in points]
            firsts: dict[Hashable, int] = {}
            for number, point_key in enumerate(keys):
                firsts.setdefault(point_key, number)
            if isinstance(node, Reduction):
                results = self.reduce(node, [points[number] for number in firsts.values()])
            elif isinstance(node, Search):
                wanted = [(points[i], values[node.operands[0]][i]) for i in firsts.values()]
                results = self.searchers[node].places(wanted)
            elif isinstance(node, Apply):
                copies = [[values[arg][i] for arg in node.operands] for i in firsts.values()]
                results = compute_side_by_side(self.b, node, copies)
            else:
                results = [
                    self.compute(node, points[i], [values[arg][i] for arg in node.operands])
                    for i in firsts.values()
                ]
            known = dict(zip(firsts, results, strict=True))
            values[node] = [known[point_key] for point_key in keys]
        return [values[root] for root in roots]

    def compute(self, node: Expr, point: Point, operands: list[Value]) -> Value:
        if isinstance(node, Element):
            return self.memory.load(node, point)
        if isinstance(node, Index):
            return self.memory.index(node, point)
        if isinstance(node, Pick):
            return pick(self.memory, node, point, operands)
        assert isinstance(node, Literal)
        return literal(self.b, node)

    # Reductions and scans

    def combiner(self, node: Reduction) -> Combiner:
        count = product(map(extent, node.over))
        index_dtype = I32 if isinstance(count, int) and count < 2**30 else I64
        return Combiner(
            self.b, node.kind, node.body.dtype, index_dtype if node.kind.startswith("arg") else None
        )

    def steps(
        self, node: Reduction, combiner: Combiner, states: Sequence[State], points: list[Point]
    ) -> list[State]:
        """Each state, combined with the body at its point."""
        body, b = node.body, self.b
        if node.kind == "sum" and body.dtype.is_float and isinstance(body, Apply) and body.op == _MULTIPLY:
            factors = zip(*self.evaluate_all(body.args, points), states, strict=True)
            return [(b.fma(left, right, state[0]),) for left, right, state in factors]
        found: list[State] = [(value,) for value in self.evaluate(body, points)]
        if combiner.index_dtype:
            places = (self.memory.positions(point[node.over[0]], combiner.index_dtype) for point in points)
            found = [(*state, place) for state, place in zip(found, places, strict=True)]
        return [combiner.step(state, later) for state, later in zip(states, found, strict=True)]

    def reduce(self, node: Reduction, points: list[Point]) -> list[Value]:
        combiner = self.combiner(node)
        if node.is_short:
            states = [combiner.start(1)] * len(points)
            for inner in self.written_out([{}], node.over):
                states = self.steps(node, combiner, states, [{**point, **inner} for point in points])
        else:
            states = _LongReduction(self, node, combiner, points).emit()
        return [state[-1].to(node.dtype) for state in states]

    def scan(self, axis: Symbol, points: list[Point]) -> None:
        stage, b = self.stage, self.b
        assert stage.combine is not None
        combiner = Combiner(b, stage.combine, stage.value.dtype)
        # Along the lanes, a carry holds the total so far in every lane.
        along_lanes = axis in self.plan.vectors
        widths = (self.plan.lanes if along_lanes else _lanes(point, point) for point in points)
        carries = [b.variable(combiner.neutral(width)) for width in widths]
        for (position,) in self.sweep(axis, 1):
            inner = _at(points, axis, [position])
            results = []
            for carry, value in zip(carries, self.evaluate(stage.value, inner), strict=True):
                before = carry.get()
                running = combiner.prefixes(b.splat(value, position.lanes)) if along_lanes else value
                total = b.lane(running, position.lanes - 1) if along_lanes else value
                carry.set(combiner.combine(before, total))
                is_scalar_tail = along_lanes and position.lanes == 1
                results.append(combiner.combine(b.lane(before, 0) if is_scalar_tail else before, running))
            self.memory.store(stage.target, inner, results)


class _LongReduction:
    """The loops of one reduction, with a few accumulators for each point so that steps overlap."""

    def __init__(self, nest: _Nest, node: Reduction, combiner: Combiner, points: list[Point]) -> None:
        self.nest, self.b, self.node, self.combiner, self.points = nest, nest.b, node, combiner, points
        plan = nest.plan
        *self.outer, self.axis = sorted(node.over, key=lambda axis: axis in plan.vectors)
        self.own_lanes = plan.lanes if self.axis in plan.vectors else 1
        most = plan.unroll // len(points) if may_reorder(node.kind, node.body.dtype) else 1
        if isinstance(self.axis.extent, int):
            most = min(most, self.axis.extent // (2 * self.own_lanes))
        self.copies = copies_that_fit(body_cost(node.body) * len(points), most)
        self.widths = [max(self.own_lanes, _lanes(point, node.axes)) for point in points]
        self.accumulators = [
            [[self.b.variable(part) for part in combiner.start(width)] for _ in range(self.copies)]
            for width in self.widths
        ]
        self.run = LONGEST_RUN * self.copies * self.own_lanes
        terms = product(map(extent, self.outer)) * -(-extent(self.axis) // (self.copies * self.own_lanes))
        terms = substitute(terms, nest.scope.phase.largest)
        is_long = not isinstance(terms, int) or terms > LONGEST_RUN
        exact = node.kind == "sum" and node.dtype.is_float and is_long
        self.totals = [ExactTotal(self.b, node.dtype, width) for width in self.widths] if exact else []

    def emit(self) -> list[State]:
        self.emit_outer(self.outer, self.points)
        states: list[State] = [(total.result(),) for total in self.totals] or self.merged()
        return [self.combiner.merge_lanes(state) for state in states] if self.own_lanes > 1 else states

    def emit_outer(self, axes: Sequence[Symbol], points: list[Point]) -> None:
        nest, b = self.nest, self.b
        nest.pack(points)
        if axes:
            with b.loop(*nest.range_of(axes[0])) as index:
                self.emit_outer(axes[1:], _at(points, axes[0], [Position(index)]))
            return
        start, count = nest.range_of(self.axis)
        shape = self.own_lanes, self.copies
        if not self.totals or (count.constant is not None and count.constant <= self.run):
            self.accumulate(points, nest.sweep(self.axis, self.copies))
            return
        rest = count % (self.copies * self.own_lanes)
        with b.loop(start, count - rest, self.run) as first:
            self.accumulate(points, sweep_whole(b, first, b.minimum(count - rest - first, self.run), *shape))
        if rest.constant != 0:
            self.accumulate(points, sweep_tail(b, count - rest, rest, *shape, nest.plan.masked))

    def accumulate(self, points: list[Point], turns: Iterator[list[Position]]) -> None:
        for positions in turns:
            variables = [row[copy] for row in self.accumulators for copy in range(len(positions))]
            old = [tuple(variable.get() for variable in state) for state in variables]
            new = self.nest.steps(self.node, self.combiner, old, _at(points, self.axis, positions))
            for state, before, after, position in zip(variables, old, new, itertools.cycle(positions)):
                if position.valid is not None or position.lanes < self.own_lanes:
                    mask = self.b.first_lanes(1 if position.valid is None else position.valid, self.own_lanes)
                    after = self.combiner.choose(mask, after, before)
                for variable, value in zip(state, after, strict=True):
                    variable.set(value)
        if self.totals:
            for total, (value,), row in zip(self.totals, self.merged(), self.accumulators, strict=True):
                total.add(value)
                for (variable,) in row:
                    variable.set(0)

    def merged(self) -> list[State]:
        return [
            self.combiner.merge_all([tuple(variable.get() for variable in state) for state in row])
            for row in self.accumulators
        ]


def _lanes(point: Point, axes: Iterable[Symbol]) -> int:
    return max((point[axis].lanes for axis in axes), default=1)


def _at(points: list[Point], axis: Symbol, positions: Sequence[Position]) -> list[Point]:
    return [{**point, axis: position} for point in points for position in positions]
