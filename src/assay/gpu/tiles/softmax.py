"""The running softmax of a thread's queries. The threads that share a query are every other one in a warp."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from assay.gpu.conditions import all_of
from assay.gpu.tiles.tile import Sums
from assay.ir.dtypes import BOOL
from assay.loops.builder import Variable
from assay.loops.code import Value
from assay.loops.elementwise import apply

ABREAST = 16  # threads that share a query


class Softmax:
    """A first pass over the keys weighs them by the maximum so far, and divides at the end.

    If a result is then not finite there is a repeat with the true probabilities. Only those tell an infinity
    from a NaN, or from an early overflow.
    """

    def __init__(self, results: Sums, zeroes_nan: bool) -> None:
        self.b, self.dtype, self.results, self.zeroes_nan = results.b, results.dtype, results, zeroes_nan
        b, rows = self.b, range(results.rows.count)
        # The maximum is finite, so that scores of -inf have the weight 0.
        lowest = b.constant(float(np.finfo(self.dtype.numpy).min), self.dtype)
        self.maxima = [b.variable(lowest) for _ in rows]
        # Of this thread's own weights. In a repeat, one over that of all.
        self.totals = [b.variable(b.constant(0, self.dtype)) for _ in rows]
        self.is_repeat = b.variable(b.constant(False, BOOL))

    @property
    def state(self) -> list[Variable]:
        return [*self.maxima, *self.totals, *(x for row in self.results.variables for x in row)]

    def _exp(self, x: Value) -> Value:
        return apply(self.b, "exp", self.dtype, x)

    def _across(self, combine: Callable[[Value, Value], Value], x: Value) -> Value:
        lane, distance = self.b.thread() & (self.b.target.warp - 1), 2
        while distance <= ABREAST:
            x, distance = combine(self.b.from_lane(x, lane ^ distance), x), 2 * distance
        return x

    def weigh(self, scores: Sequence[Sequence[Value]]) -> list[list[Value]]:
        """The weights of a block of keys. It rescales what came before them."""
        b, weights, factors = self.b, [], []
        for row, maximum in zip(scores, self.maxima, strict=True):
            peak = old = maximum.get()
            for score in row:
                peak = b.maximum(score, peak)  # it passes over a NaN, whose weight will be one
            maximum.set(peak := self._across(b.maximum, peak))
            weights.append([b.variable(self._exp(score - peak)) for score in row])
            factors.append(self._exp(old - peak))
        with b.when(self.is_repeat.get(), rare=True):
            for own, total in zip(weights, self.totals, strict=True):
                for weight in own:
                    share = weight.get() * total.get()
                    weight.set(b.select(total.get() > 0, share, 0.0) if self.zeroes_nan else share)
        with b.otherwise():
            for (first, *others), total, factor in zip(weights, self.totals, factors, strict=True):
                total.set(b.fma(total.get(), factor, sum((x.get() for x in others), first.get())))
            self.results.set(
                [[x * f for x in row] for row, f in zip(self.results.get(), factors, strict=True)]
            )
        return [[weight.get() for weight in own] for own in weights]

    def merge(self, state: Sequence[Value]) -> None:
        """Takes in the `state` that a first pass over other keys has left."""
        b, rows, columns = self.b, self.results.rows.count, self.results.columns.count
        for row, (maximum, total) in enumerate(zip(self.maxima, self.totals, strict=True)):
            old, first = maximum.get(), 2 * rows + row * columns
            maximum.set(peak := b.maximum(old, state[row]))
            ours, theirs = self._exp(old - peak), self._exp(state[row] - peak)
            others = state[rows + row], *state[first : first + columns]
            for variable, other in zip((total, *self.results.variables[row]), others, strict=True):
                variable.set(b.fma(other, theirs, variable.get() * ours))

    def normalise(self, has_keys: Value) -> Value:
        """Ends the first pass. Gives whether this thread needs a repeat."""
        b, settled = self.b, []
        for variables, own in zip(self.results.variables, self.totals, strict=True):
            total = self._across(Value.__add__, own.get())
            inverse = b.select(total > 0 if self.zeroes_nan else has_keys, 1.0 / total, 0.0)
            own.set(inverse)
            probe = b.constant(0, self.dtype)
            for variable in variables:
                variable.set(result := variable.get() * inverse)
                probe = b.fma(result, 0.0, probe)
            settled.append(probe.eq(0) if self.zeroes_nan else probe.eq(0) | ~(total > 0))
        return ~all_of(b, settled)

    def start_repeat(self) -> None:
        self.is_repeat.set(True)
        for variable in (x for row in self.results.variables for x in row):
            variable.set(0)

    def least_maximum(self) -> Value:
        least = self.b.constant(math.inf, self.dtype)
        for maximum in self.maxima:
            least = self.b.minimum(maximum.get(), least)
        return least
