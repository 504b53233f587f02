"""Lays a loop out as cells.

The first turn becomes cells like any other code, so that a finding can name a line in the body. So do the
others if the body is large or calls the host. A small body is cut into segments of many turns.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from assay.check.program import ties
from assay.check.program.bundles import Bundle, picks_of
from assay.check.program.cells import TOO_MANY_TURNS, Cell, OverBudget, Unfollowed
from assay.check.program.layers import Apply, Layers, doubted, joined, reference, three_layers
from assay.check.program.replay import calls_host, may_raise
from assay.check.program.rough import RoughRun
from assay.check.program.slack import ROUNDED
from assay.check.program.turns import JUMPY, Run, Traits, Turns, is_small, shape_of
from assay.ir.dtypes import I64
from assay.ir.graph import Array, Node
from assay.ir.size import evaluate
from assay.ops import Concatenate, Loop, Reshape, Slice, While

if TYPE_CHECKING:
    from assay.check.program.unrolling import Unrolling, Walk

_MOST_CELLS = 2000  # in the loops of one call
_MOST_WORK = 1.5e9  # in the segments of one call
_PREFIX_WORK = 30e6  # for the first turns of a loop that is too long
_SEGMENT_BYTES = 1 << 20  # of rows
_SEGMENT_WORK = 30e6
# Noise takes some thirty times the reference's work. A short loop gets it, and so do the ends of a long one.
_SHORT_WORK, _END_WORK = 3e6, 600e3
_MOST_NOISY_OPS = 20_000  # in a loop with jumps, where each turn needs noise after a gross difference


@dataclass(frozen=True, eq=False)
class Segment(Bundle):
    """Up to `count` turns. Gives the state, the stacks, and the number of turns that were taken."""

    turns: Turns
    count: int
    noise: str  # "each turn", "the ends" or "none"

    @property
    def layers(self) -> int:
        return self.count * self.turns.layers

    def run(self, apply: Apply, inputs: Sequence[Layers], number: int) -> list[Layers]:
        if isinstance(apply, RoughRun):
            return self._roughly(apply, inputs, number)
        if apply is not reference and self.is_long and any(map(_has_diverged, inputs[: self.turns.carried])):
            return list(map(doubted, self.run(reference, [x[:1] for x in inputs], 0)))
        if apply is not reference and self.noise == "none":
            raise OverBudget(TOO_MANY_TURNS)
        run = Run(apply, number, 20 * self.work + _PREFIX_WORK)
        if apply is not reference and self.noise == "the ends":
            return self._with_noise_at_the_ends(run, [three_layers(x) for x in inputs])
        state, stacks, taken = self.turns.run(run, inputs, self.count)
        return [*state, *stacks, doubted((np.array(taken),)) if run.may_fail else (np.array(taken),)]

    def _roughly(self, rough: RoughRun, inputs: Sequence[Layers], number: int) -> list[Layers]:
        """That is cheap enough for every turn. Each gets other noise, as the same would add up too fast."""
        numbers = itertools.count(number << 32)
        run = Run(lambda op, values, _: rough(op, values, next(numbers)), 0, 2 * self.work + _PREFIX_WORK)
        state, stacks, taken = self.turns.run(run, inputs, self.count)
        return [*(x[:1] for x in (*state, *stacks)), (np.array(taken),)]

    def _with_noise_at_the_ends(self, run: Run, inputs: list[Layers]) -> list[Layers]:
        """For a body without jumps: the first and last turns each get the noise of all turns."""
        turns, count, plain = self.turns, self.count, Run(reference, 0, 2 * run.allowance)
        end = turns.carried + turns.scanned
        results = self.run(reference, [x[:1] for x in inputs], 0)
        if any(map(ties.is_lost, inputs)):
            return list(map(doubted, results))

        def part(state: Sequence[Array], start: int, stop: int) -> list[Layers]:
            rows = [x[1][start:stop] for x in inputs[turns.carried : end]]
            return [(x,) for x in (*state, *rows, *(x[1] for x in inputs[end:]))]

        state, first, _ = turns.run(run, part([x[1] for x in inputs[: turns.carried]], 0, 1), 1)
        probes = state + first
        pushed = [ties.stretched(three_layers(x), count) for x in state]
        state, middle, _ = turns.run(plain, part(pushed, 1, count - 1), count - 2)
        state, last, _ = turns.run(run, part([x[0] for x in state], count - 1, count), 1)
        noisy = [ties.stretched(three_layers(x), count) for x in state]
        for before, between, after in zip(first, middle, last, strict=True):
            (stack,) = joined(0, before[:1], between, after[:1])
            if ties.is_inexact(stack):
                spread = count * (ties.distance(*before[:2]) + ties.distance(*after[:2]))
                stack = (ties.computable(stack) + spread).astype(stack.dtype)
            noisy.append(stack)
        is_lost = any(three_layers(x)[2].any() for x in (*probes, *state, *last))
        layers = [
            (x, other, np.isinf(ties.distance(x, other)) | is_lost)
            for (x,), other in zip(results, noisy, strict=False)
        ]
        return [*layers, doubted(results[-1])]  # it can't tell whether an error was near


def _has_diverged(state: Layers) -> bool:
    """Whether noise has grown as large as the values, so that more of it would tell nothing."""
    x, noisy, doubt = three_layers(state)
    if not ties.is_inexact(x) or not x.size:
        return False
    return bool(doubt.all() or ties.reach((x, noisy)).max() > np.abs(ties.computable(x)).max())


def _end_of(turns: Turns) -> int:
    """How many turns are cheap to run with noise."""
    return max(int(_END_WORK / turns.work), min(int(_SHORT_WORK / turns.work), 4), 1)


class Loops:
    """Holds the budget that the loops of one call share."""

    def __init__(self, unrolling: Unrolling) -> None:
        self._unrolling = unrolling
        self._cells_left, self._work_left = _MOST_CELLS, _MOST_WORK

    def while_loop(self, node: Node, op: While, operands: list[Cell]) -> Walk:
        unrolling, is_direct = self._unrolling, is_small(op, self._unrolling.sizes)
        state, fixed = operands[: len(node.outputs)], operands[len(node.outputs) :]
        while True:
            before = len(unrolling.cells), self._cells_left
            (goes_on,) = yield from unrolling.region(op.test, state + fixed)
            unrolling.settle()
            if not unrolling.choose(goes_on, state):
                return state
            state = yield from unrolling.region(op.body, state + fixed)
            if is_direct:
                return self._rest_of_while(node, Turns(op, unrolling.sizes), state, fixed)
            if not self._may_go_on(*before):
                raise OverBudget(TOO_MANY_TURNS)

    def _may_go_on(self, cells: int, cells_left: int) -> bool:
        self._cells_left = cells_left - (len(self._unrolling.cells) - cells + 1)
        return self._cells_left >= 0

    def _rest_of_while(self, node: Node, turns: Turns, state: list[Cell], fixed: list[Cell]) -> list[Cell]:
        unrolling, done = self._unrolling, 0
        count = tail = _end_of(turns)
        while self._work_left >= count * turns.work:
            ops, is_long = (done + count) * turns.ops, (done + count) * turns.work > _SHORT_WORK
            *after, taken = self._segment(node, turns, state + fixed, count, is_long, ops)
            if (found := int(unrolling.force(taken))) == count:
                state, done = after, done + count
                unrolling.requirements.append(taken)
                count = min(3 * done, max(int(_SEGMENT_WORK / turns.work), 1))
                continue
            if is_long:  # cut anew, so that the last turns are cheap to run with noise
                if found > tail:
                    *state, taken = self._segment(node, turns, state + fixed, found - tail, True, ops)
                    unrolling.requirements.append(taken)
                *after, taken = self._segment(node, turns, state + fixed, tail + 1, False, ops)
            unrolling.requirements.append(taken)
            return after
        raise OverBudget(TOO_MANY_TURNS)

    def counted_loop(self, node: Node, op: Loop, operands: list[Cell]) -> Walk:
        unrolling, end = self._unrolling, op.carried + op.scanned
        length, is_direct = evaluate(op.length, unrolling.sizes), is_small(op, unrolling.sizes)
        state, scanned, fixed = operands[: op.carried], operands[op.carried : end], operands[end:]
        scanned = [self._rows(x, length - 1, length, -1) for x in scanned] if op.reverse else scanned
        pieces: list[list[Cell]] = []  # of the stacks
        done = 0
        while done < length:
            before = len(unrolling.cells), self._cells_left
            rows = [self._reshaped(self._rows(x, done, 1), x.shape[1:]) for x in scanned]
            results = yield from unrolling.region(op.body, state + rows + fixed)
            state, done = results[: op.carried], done + 1
            pieces.append([self._reshaped(x, (1, *x.shape)) for x in results[op.carried :]])
            if is_direct or not self._may_go_on(*before):
                break
        if is_direct and done < length:
            turns = Turns(op, unrolling.sizes)
            for count, is_long in self._cuts(turns, length - done, scanned):
                inputs = state + [self._rows(x, done, count) for x in scanned] + fixed
                *results, taken = self._segment(node, turns, inputs, count, is_long, length * turns.ops)
                if may_raise(op):
                    unrolling.force(taken)
                    unrolling.requirements.append(taken)
                state, done = results[: op.carried], done + count
                pieces.append(results[op.carried :])
        shapes = [shape_of(value, unrolling.sizes) for value in node.outputs]
        if done < length:
            if calls_host(op):
                raise OverBudget(TOO_MANY_TURNS)
            unrolling.may_miss_errors |= may_raise(op)
            rest = shapes[: op.carried] + [(length - done, *shape[1:]) for shape in shapes[op.carried :]]
            results = [
                unrolling.computed(Unfollowed(), [], value.dtype, shape, node.location)
                for value, shape in zip(node.outputs, rest, strict=True)
            ]
            state = results[: op.carried]
            pieces.append(results[op.carried :])
        stacks = [
            unrolling.computed(
                Concatenate(0), [piece[n] for piece in pieces], value.dtype, shape, node.location
            )
            for n, (value, shape) in enumerate(
                zip(node.outputs[op.carried :], shapes[op.carried :], strict=True)
            )
        ]
        return state + ([self._rows(x, length - 1, length, -1) for x in stacks] if op.reverse else stacks)

    def _cuts(self, turns: Turns, length: int, scanned: Sequence[Cell]) -> list[tuple[int, bool]]:
        """The number of turns in each segment, and whether it is long. They may stop short of `length`."""
        is_short, head = length * turns.work <= _SHORT_WORK, _end_of(turns)
        tail = head
        if length * turns.work > self._work_left:
            length, tail = min(int(min(_PREFIX_WORK, self._work_left) / turns.work), length - 1), 0
        rows = [*turns.types[turns.carried :], *((x.dtype, x.shape[1:]) for x in scanned)]
        row_bytes = sum(dtype.size * math.prod(shape) for dtype, shape in rows)
        most = max(min(int(_SEGMENT_WORK / turns.work), _SEGMENT_BYTES // max(row_bytes, 1)), 1)
        cuts, done = [], 0
        while done < length:
            is_last = length - done <= tail
            count = min(max(3 * done, head), most, length - done - tail * (not is_last))
            done += count
            cuts.append((count, not (is_short or is_last or done <= head)))
        return cuts[: _MOST_CELLS // 4]

    def _segment(
        self, node: Node, turns: Turns, inputs: list[Cell], count: int, is_long: bool, ops: int
    ) -> list[Cell]:
        """`ops` is the length of the loop, as far as that is known."""
        traits = Traits()
        slacks = turns.slacks([x.slack for x in inputs], traits)
        stacks = [(dtype, (count, *shape)) for dtype, shape in turns.types[turns.carried :]]
        picks = picks_of([*turns.types[: turns.carried], *stacks, (I64, ())])
        is_long, noise = is_long or count * turns.ops > _MOST_NOISY_OPS / 20, "each turn"
        if is_long and JUMPY not in slacks:
            noise = "the ends" if count > 2 and ops > _MOST_NOISY_OPS / 10 else noise
        elif is_long and ops > _MOST_NOISY_OPS:
            noise = "none"
        self._work_left -= count * turns.work
        segment = Segment(picks, count * turns.work, is_long, turns, count, noise)
        return self._unrolling.bundle(
            segment, inputs, [min(slack, ROUNDED) for slack in (*slacks, traits.steering)], node.location
        )

    def _rows(self, x: Cell, start: int, count: int, step: int = 1) -> Cell:
        rest = len(x.shape) - 1
        op = Slice((start, *[0] * rest), (count, *x.shape[1:]), (step, *[1] * rest))
        return self._unrolling.computed(op, [x], x.dtype, (count, *x.shape[1:]), None)

    def _reshaped(self, x: Cell, shape: tuple[int, ...]) -> Cell:
        return self._unrolling.computed(Reshape(shape), [x], x.dtype, shape, None)
