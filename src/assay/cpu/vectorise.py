"""Chooses, by cost, which of a stage's loops fills the vector lanes, and the order of the others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from assay.cpu.access import is_spaced
from assay.ir.size import Symbol, coefficient, estimate
from assay.kernels.expr import (
    SHORT,
    Apply,
    Element,
    Expr,
    Hints,
    Index,
    Lookup,
    Pick,
    Reduction,
    Search,
    extent,
    is_short,
    op_cost,
    points,
    postorder,
)
from assay.kernels.stage import Stage, may_reorder
from assay.loops.phase import Machine

# Costs are in instructions.
_TRANSPOSE_COST = 7  # for each vector that passes through it
_LOOP_COST = 4
_LOOKUP_COST = 4  # besides the load
_MOST_UNROLLED_COST = 160  # of all the copies of a loop's body together
_MOST_WRITTEN_OUT = 16


@dataclass(frozen=True)
class Plan:
    lanes: int
    masked: bool  # whether a tail is one masked vector, or a scalar loop
    vectors: frozenset[Symbol]  # at most one of them in any nest of loops
    written_out: tuple[Symbol, ...]
    loops: tuple[Symbol, ...]  # outermost first; the scanned axis is inside them all
    copies: dict[Symbol, int]  # how many steps, or vectors, of a loop go side by side
    packs: dict[Element, Symbol]  # strided reads that are transposed first, and the axis that has no gaps
    cost: float
    unroll: int
    unsure: frozenset[Symbol]  # the axes that a gather picks from, if they may be empty


@dataclass
class _Estimate:
    cost: float = 0
    vectors: frozenset[Symbol] = frozenset()
    packs: dict[Element, Symbol] = field(default_factory=dict)

    def add(self, other: _Estimate) -> None:
        self.cost += other.cost
        self.vectors |= other.vectors
        self.packs |= other.packs


def body_cost(root: Expr) -> int:
    """About how many instructions one copy of an expression has."""
    total = 0
    for node in postorder(root, into_bodies=False):
        if isinstance(node, Reduction):
            total += (points(node.over, {}) if node.is_short else 1) * (body_cost(node.body) + 1)
        elif isinstance(node, Lookup):
            total += _LOOKUP_COST
        elif node.axes:
            total += op_cost(node.op) if isinstance(node, Apply) else 1
    return max(total, 1)


def copies_that_fit(cost: int, most: int) -> int:
    """The power of two, up to `most`, of copies of a body that are worth their compile time."""
    return 1 << (max(min(most, _MOST_UNROLLED_COST // cost), 1).bit_length() - 1)


def plan_stage(stage: Stage, machine: Machine, unroll: int) -> Plan:
    """For a stage whose reductions are all expressions."""
    planner = _Planner(stage, machine, unroll)
    in_order = stage.combine is not None and not may_reorder(stage.combine, stage.value.dtype)
    axes = [axis for axis in reversed(stage.axes) if not (in_order and axis == stage.scanned)]
    axes = axes if planner.lanes > 1 else []
    return min((planner.plan(vector) for vector in (*axes, None)), key=lambda plan: plan.cost)


def _row_numbers(stage: Stage, hints: Hints) -> set[Expr]:
    """What only tells which long rows are gathered, and so needs no lanes."""
    found: set[Expr] = set()
    for node in stage.expressions:
        if isinstance(node, Pick) and points(node.axes - _steering(node), hints) > SHORT:
            found.update(part for operand in node.operands for part in postorder(operand))
    return found


def _steering(node: Lookup) -> frozenset[Symbol]:
    return frozenset().union(*(operand.axes for operand in node.operands))


class _Planner:
    def __init__(self, stage: Stage, machine: Machine, unroll: int) -> None:
        self.stage, self.hints, self.target = stage, machine.hints, machine.target
        self.unroll = unroll
        varying = [stage.target, *(node for node in stage.expressions if node.axes)]
        main = [node for node in varying[1:] if isinstance(node, Element) or node.dtype.is_float]
        numbers = _row_numbers(stage, self.hints)
        main = [node for node in main if node not in numbers] or varying
        # Indices and other integers that are only made on the way may take two registers for each vector.
        widest = max(*(node.dtype.size for node in main), *(node.dtype.size // 2 for node in varying))
        widest = max(widest, 4 if any(node.dtype.is_half for node in varying) else 1)
        self.lanes = max((machine.vector_bytes or self.target.vector_bytes) // widest, 1)
        # A whole narrow vector beats half a wide one: a load must wait long for a masked store before it.
        lengths = [extent(axis) for axis in stage.all_axes]
        while self.lanes * widest > 16 and all(isinstance(n, int) and 2 * n <= self.lanes for n in lengths):
            self.lanes //= 2
        self.masked = self.target.can_mask(
            min(node.dtype.size for node in varying if isinstance(node, Element))
        )
        self.cost_of_body = body_cost(stage.value)
        picks = (node for node in stage.expressions if isinstance(node, Pick))
        self.unsure = frozenset(axis for node in picks for axis in node.over if machine.may_be_empty([axis]))

    def plan(self, vector: Symbol | None) -> Plan:
        stage = self.stage
        free = [axis for axis in stage.axes if axis != stage.scanned]
        written_out: list[Symbol] = []
        for axis in reversed(free):
            count = points([axis, *written_out], self.hints)
            affordable = count <= _MOST_WRITTEN_OUT and count * self.cost_of_body <= 8 * _MOST_UNROLLED_COST
            if axis != vector and is_short(extent(axis)) and affordable:
                written_out.insert(0, axis)
        loops = sorted((axis for axis in free if axis not in written_out), key=lambda axis: axis == vector)
        packs = self.packs(stage.value, vector, [*loops, *filter(None, [stage.scanned])])
        if packs and vector in loops:
            # A transposed strip is made once, and serves all the loops that it does not depend on.
            needed = {axis for element, along in packs.items() for axis in element.axes - {along}}
            loops.sort(key=lambda axis: (axis not in needed, axis in packs.values()))
        nest = [*loops, *filter(None, [stage.scanned])]
        total = self.estimate(stage.value, nest, vector, packs)
        total.cost += self.turns(frozenset(stage.axes), nest, vector) * self.store_cost(vector, written_out)
        total.cost += _LOOP_COST * self.turns(frozenset(nest[:-1]), nest, vector)
        vectors = total.vectors | {vector} if vector else total.vectors
        copies = self.copies(vector, loops, points(written_out, self.hints), vectors)
        return Plan(
            self.lanes,
            self.masked,
            vectors,
            tuple(written_out),
            tuple(loops),
            copies,
            total.packs | packs,
            total.cost,
            self.unroll,
            self.unsure,
        )

    def copies(
        self, vector: Symbol | None, loops: list[Symbol], written_out: int, vectors: frozenset[Symbol]
    ) -> dict[Symbol, int]:
        count = copies_that_fit(self.cost_of_body * written_out, max(self.unroll // written_out, 1))
        if vector in loops:
            return {vector: count} if vector else {}
        # Rows that are reduced side by side share the reads that do not depend on the row.
        shares = any(read.axes & vectors and loops[-1] not in read.axes for read in self.stage.reads if loops)
        return {loops[-1]: count} if shares and self.stage.reductions else {}

    def packs(self, root: Expr, vector: Symbol | None, loops: Sequence[Symbol]) -> dict[Element, Symbol]:
        found = {}
        inner = [
            axis
            for node in postorder(root)
            if isinstance(node, Reduction) and not node.is_short
            for axis in node.over
        ]
        looked_up = {node.body for node in postorder(root) if isinstance(node, Lookup)}
        for node in postorder(root):
            if isinstance(node, Element) and vector in node.axes and vector and node not in looked_up:
                step = coefficient(node.offset, vector)
                if step is not None and step not in (1, -1) and not is_spaced(step):
                    for axis in (*loops, *inner):
                        if axis != vector and coefficient(node.offset, axis) == 1:
                            found[node] = axis
        return found

    def turns(self, axes: frozenset[Symbol], loops: Sequence[Symbol], vector: Symbol | None) -> float:
        """How often something that depends on `axes` runs, once it is hoisted out of the inner loops."""
        depth = max((depth for depth, axis in enumerate(loops, 1) if axis in axes), default=0)
        total = 1.0
        for axis in {*loops[:depth], *axes}:
            count = estimate(extent(axis), self.hints)
            if axis == vector:
                whole, rest = divmod(count, self.lanes)
                count = whole + (min(rest, 1) if self.masked else rest)
            total *= count
        return total

    def estimate(
        self, root: Expr, loops: list[Symbol], vector: Symbol | None, packs: dict[Element, Symbol]
    ) -> _Estimate:
        total = _Estimate()
        for node in postorder(root, into_bodies=False):
            turns = self.turns(node.axes, loops, vector)
            if isinstance(node, Reduction):
                total.add(self.reduction(node, loops, vector, packs))
            elif isinstance(node, Element) and node in packs:
                length = estimate(extent(packs[node]), self.hints)
                strips = self.turns(node.axes - {packs[node]}, loops, vector)
                total.cost += turns + strips * _TRANSPOSE_COST * self.lanes * math.ceil(length / self.lanes)
            elif isinstance(node, Element | Index):
                total.cost += turns * self.access_cost(node, vector)
            elif isinstance(node, Apply):
                total.cost += turns * op_cost(node.op)
            elif isinstance(node, Lookup):
                total.cost += self.lookup_cost(node, loops, vector)
        return total

    def lookup_cost(self, node: Lookup, loops: list[Symbol], vector: Symbol | None) -> float:
        turns, steering = self.turns(node.axes, loops, vector), node.axes
        if isinstance(node, Search):
            turns *= math.log2(points(node.over, self.hints) + 1)
        else:
            steering = _steering(node)
        load = 2 * self.lanes if vector in steering else self.access_cost(node.body, vector)
        return turns * load + _LOOKUP_COST * (
            turns if node.axes == steering else self.turns(steering, loops, vector)
        )

    def reduction(
        self, node: Reduction, loops: list[Symbol], vector: Symbol | None, packs: dict[Element, Symbol]
    ) -> _Estimate:
        if node.is_short:
            total = self.estimate(node.body, loops, vector, packs)
            total.cost += self.turns(node.axes | set(node.over), loops, vector)
            return total
        options = []
        own = (
            node.over if vector is None and self.lanes > 1 and may_reorder(node.kind, node.body.dtype) else ()
        )
        for lanes_along in (*reversed(own), vector):
            nest = loops + sorted(node.over, key=lambda axis: axis == lanes_along)
            inner = self.packs(node.body, lanes_along, ()) if lanes_along in own else packs
            option = self.estimate(node.body, nest, lanes_along, inner)
            step = 4 if node.kind.startswith("arg") else 1
            option.cost += step * self.turns(node.axes | set(node.over), nest, lanes_along)
            ending = _LOOP_COST + (3 * step * math.log2(self.lanes) if lanes_along in own else 0)
            option.cost += ending * self.turns(node.axes, loops, vector)
            if lanes_along in own and lanes_along is not None:
                option.add(_Estimate(0, frozenset([lanes_along]), inner))
            options.append(option)
        return min(options, key=lambda option: option.cost)

    def access_cost(self, leaf: Element | Index, vector: Symbol | None) -> float:
        step = 0 if vector is None else coefficient(leaf.offset, vector)
        if step is None:
            return 6 * self.lanes
        if step in (0, 1) or isinstance(leaf, Index):
            return 1
        return (
            2 if step == -1 else 2 * step - 1 if isinstance(step, int) and is_spaced(step) else 2 * self.lanes
        )

    def store_cost(self, vector: Symbol | None, written_out: Sequence[Symbol]) -> float:
        stage = self.stage
        scan = (
            0.0 if stage.scanned is None else 2 * math.log2(self.lanes) + 2 if vector == stage.scanned else 1
        )
        step = 0 if vector is None else coefficient(stage.target.offset, vector)
        interleaves = any(a.extent == step and coefficient(stage.target.offset, a) == 1 for a in written_out)
        is_masked = is_spaced(step) and self.target.can_mask(stage.target.dtype.size)
        shuffles = step in (0, 1, -1) or interleaves or is_masked
        return scan + (self.access_cost(stage.target, vector) if shuffles else 3 * self.lanes)
