"""Contractions too thin to share a tile: depthwise and small groups, their gradients, and tiny matrices.

Each thread holds a few neighbouring results and writes out a few steps of the depth. Windows that overlap
then have loads in common, and each of those is made once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from assay.gpu.conditions import all_of, only_if
from assay.gpu.expressions import Expressions
from assay.gpu.launch import LaunchBuilder, largest
from assay.gpu.tiles.factors import Factor, Group, Problem, problem_of
from assay.gpu.tiles.parts import PARTS, Cut, count_parts, cut
from assay.gpu.tiles.places import Odometer, is_within, load_if, point_at
from assay.gpu.tiles.tile import LONGEST_CHAIN
from assay.ir.dtypes import I64
from assay.ir.size import Dim, Symbol, ceil_divide, substitute
from assay.kernels.convolution import geometry
from assay.kernels.expr import Hints, axes_in, extent, new_axis, points
from assay.kernels.kernel import Kernel
from assay.loops.builder import Variable
from assay.loops.code import Value
from assay.loops.conversion import convert, register_dtype
from assay.loops.phase import Machine, Phase

_THREADS = 128
_WANTED_THREADS, _SHORTEST_PART = 1 << 18, 32
_LARGEST_WINDOW = 27  # that is written out whole, or held whole by its gradient
_DEPTH_STEPS = 4  # of a long loop that are written out


@dataclass(frozen=True)
class DirectConfig:
    algorithm = "direct"
    strip: int  # neighbouring places of a window, or rows of a matrix, that one thread takes together

    def __str__(self) -> str:
        return f"direct, strips of {self.strip}"


def direct_configs(problem: Problem, machine: Machine) -> list[DirectConfig]:
    """Long strips save loads, but leave fewer threads."""
    is_large = points(problem.stage.axes, machine.hints) >= 4 * _WANTED_THREADS
    strips = (8, 4, 2) if is_large and problem.node.dtype.size == 4 else (4, 2, 8)
    plans = {tuple(_lengths(problem, strip, machine.hints).items()): strip for strip in reversed(strips)}
    return [DirectConfig(strip) for strip in strips if strip in plans.values()]


def _fastest(problem: Problem, hints: Hints) -> Symbol | None:
    """The loop along which neighbouring threads go: that of the result, unless that is the smaller array."""
    factor = max(problem.left, problem.right, key=lambda x: points(x.axes, hints))
    if points(problem.depth.axes, hints) > points(problem.stage.axes, hints):
        # Where a window's place and its tap have one stride, the tap is the longer loop.
        return factor.in_memory_order((*problem.stage.axes, *problem.depth.axes), hints)[-1]
    return problem.stage.axes[-1] if problem.stage.axes else None


def _lengths(problem: Problem, strip: int, hints: Hints) -> dict[Symbol, int]:
    """How many steps of some loops a thread takes together."""
    fastest, lengths = _fastest(problem, hints), {}

    def take(axis: Symbol, most: int) -> None:
        size = extent(axis)
        lengths[axis] = math.ceil(size / math.ceil(size / most)) if isinstance(size, int) and size else most

    if (parts := geometry(problem.stage)) is None:
        own = [axis for axis in (*problem.rows.axes, *problem.columns.axes) if axis != fastest]
        own.sort(key=lambda axis: -points([axis], hints))
        for axis in own[: 2 if fastest in problem.depth.axes else 1]:
            take(axis, min(strip, _DEPTH_STEPS) if lengths else strip)
        for axis in problem.depth.axes[-1:]:
            take(axis, 1 if axis == fastest else _DEPTH_STEPS)
        return lengths
    # A weight's gradient has its window in the result and its pixels in the depth.
    pairs = [(way.position, way.tap if extent(way.tap) != 1 else None) for way in reversed(parts.directions)]
    pairs = [pair[::-1] for pair in pairs] if parts.is_weight_gradient(hints) else pairs
    pairs.sort(key=lambda pair: pair[0] is None or pair[0] == fastest)
    room = _LARGEST_WINDOW * 4 // problem.node.dtype.size
    for number, (pixel, tap) in enumerate(pairs):
        if pixel and pixel != fastest and not number:
            take(pixel, strip)
        if tap and isinstance(extent(tap), int) and (not number or points([tap], hints) <= room):
            take(tap, min(room, _LARGEST_WINDOW // 2))
            room //= lengths[tap]
    if parts.channel in problem.depth.axes and parts.channel != fastest and not lengths:
        take(parts.channel, _DEPTH_STEPS)
    return lengths


@dataclass(frozen=True)
class _Step:
    """One of the steps that are taken together: what it puts for each loop, and the loops it may overrun."""

    values: dict[Symbol, Dim]
    limits: dict[Symbol, tuple[Dim, Dim]]


def _in_steps(
    axes: Sequence[Symbol], lengths: Mapping[Symbol, int]
) -> tuple[tuple[Symbol, ...], list[_Step]]:
    """The loops that remain, and the steps of each turn."""
    counts = {axis: lengths.get(axis, 1) for axis in axes}
    outer = {axis: new_axis(ceil_divide(extent(axis), count)) for axis, count in counts.items()}
    firsts = {axis: 0 if extent(new) == 1 else new.dim * counts[axis] for axis, new in outer.items()}
    steps = []
    for ahead in itertools.product(*map(range, counts.values())):
        values = {axis: firsts[axis] + number for axis, number in zip(axes, ahead, strict=True)}
        ragged = (a for a, number in zip(axes, ahead, strict=True) if number and extent(a) % counts[a] != 0)
        steps.append(_Step(values, {axis: (values[axis], extent(axis)) for axis in ragged}))
    return tuple(new for new in outer.values() if extent(new) != 1), steps


def schedule_direct(kernel: Kernel, machine: Machine, config: DirectConfig) -> list[Phase]:
    hints = machine.hints
    problem = problem_of(kernel.stages[0], hints)
    lengths, fastest = _lengths(problem, config.strip, hints), _fastest(problem, hints)
    order = sorted(problem.stage.axes, key=lambda axis: axis == fastest)
    (places, held), (turns, steps) = (_in_steps(axes, lengths) for axes in (order, problem.depth.axes))
    shortest = math.ceil(_SHORTEST_PART / len(steps))
    count = count_parts(Group(turns).size, shortest, Group(places).size, _WANTED_THREADS, machine)
    parts_last = fastest in problem.depth.axes
    pieces = cut(problem.stage, problem.node, count, parts_last=parts_last)
    if pieces.part:  # they take turns, so they can be the neighbours that a dense depth needs
        places = (*places, pieces.part) if parts_last else (pieces.part, *places)
    launch, group = LaunchBuilder(machine, _THREADS, pieces.choices), Group(places)
    b, total = launch.b, launch.index(group.size)
    b.function.resident_blocks = 1  # loads under way count for more than blocks do, and nothing may spill
    flat = launch.thread_number(total.dtype)
    with b.when(flat < total):
        point, expressions = point_at(launch, group, flat), Expressions(launch, {pieces.stage.target.buffer})
        sums = _Thread(launch, problem, point, held, steps).sums(Group(turns), pieces)
        for step, value in zip(held, sums, strict=True):
            at = point | {axis: launch.index(dim, point) for axis, dim in step.values.items()}
            with only_if(all_of(b, [is_within(launch, at[axis], extent(axis)) for axis in step.limits])):
                result = expressions.evaluate(pieces.stage.value, at, {problem.node: value})
                expressions.store(pieces.stage.target, at, result)
    return [launch.finish(ceil_divide(group.size, _THREADS)), *pieces.last_phases(machine)]


@dataclass(frozen=True)
class _Thread:
    launch: LaunchBuilder
    problem: Problem
    point: dict[Symbol, Value]
    held: Sequence[_Step]
    steps: Sequence[_Step]

    def sums(self, turns: Group, pieces: Cut) -> list[Value]:
        launch, b, dtype = self.launch, self.launch.b, self.problem.node.dtype
        sums = [b.variable(b.constant(0, dtype)) for _ in self.held]
        count, stride = launch.index(turns.size), PARTS.dim if pieces.part else 1
        first = self.point[pieces.part].to(count.dtype) if pieces.part else b.constant(0, count.dtype)
        odometer, step = Odometer(launch, turns, first, stride), launch.size(stride, dtype=count.dtype)

        def add_turns(start: Value, stop: Value) -> None:
            with launch.loop(start, stop, step):
                self._add_turn(self.point | odometer.read()[0], sums)
                odometer.advance()

        chain = max(LONGEST_CHAIN // len(self.steps), 1)
        parts = pieces.count if isinstance(pieces.count, int) else 1
        if not dtype.is_float or largest(turns.size, launch.bounds) <= chain * parts:
            add_turns(first, count)
            return [x.get() for x in sums]
        totals = [b.variable(b.constant(0, dtype)) for _ in sums]
        with launch.loop(first, count, step * chain) as start:
            add_turns(start, b.minimum(start + step * chain, count))
            for total, part in zip(totals, sums, strict=True):
                total.set(total.get() + part.get())
                part.set(0)
        return [x.get() for x in totals]

    def _add_turn(self, point: Mapping[Symbol, Value], sums: Sequence[Variable]) -> None:
        """All loads come first, so that they are under way together."""
        launch, b = self.launch, self.launch.b
        left, right = (self._load(factor, point) for factor in (self.problem.left, self.problem.right))
        for step, xs, ys in zip(self.steps, left, right, strict=True):
            with only_if(
                all_of(b, [is_within(launch, launch.index(i, point), n) for i, n in step.limits.values()])
            ):
                for total, x, y in zip(sums, xs, ys, strict=True):
                    total.set(b.fma(x, y, total.get()))

    def _load(self, factor: Factor, point: Mapping[Symbol, Value]) -> list[list[Value]]:
        """For each step of the depth, and each result that is held."""
        launch, b, dtype = self.launch, self.launch.b, register_dtype(factor.dtype)
        origin = substitute(factor.offset, self.held[0].values | self.steps[0].values)
        pointer = b.offset(launch.operand(factor.memory), launch.index(origin, point).to(I64), dtype)
        outside_windows = factor.axes.difference(*(axes_in(index) for index, _ in factor.windows))
        loaded: dict[object, Value] = {}

        def load(values: Mapping[Symbol, Dim], overruns: Mapping[Symbol, tuple[Dim, Dim]]) -> Value:
            # A test of the pixel that is read, in place of its window and its tap, is the same for all.
            bounds = [x for x in factor.windows if x in factor.limits or axes_in(x[0]) & overruns.keys()]
            limits = [(substitute(index, values), size) for index, size in bounds]
            limits += [limit for axis, limit in overruns.items() if axis in outside_windows]
            key = distance, _ = substitute(factor.offset, values) - origin, tuple(limits)
            if key not in loaded:
                tests = [is_within(launch, launch.index(index, point), size) for index, size in limits]
                address = b.offset(pointer, launch.size(distance, point), dtype)
                value = load_if(b, tests, address, dtype)
                loaded[key] = convert(b, value, factor.dtype, self.problem.node.dtype)
            return loaded[key]

        return [
            [load(x.values | step.values, x.limits | step.limits) for x in self.held] for step in self.steps
        ]
