"""The running state of a reduction or a scan."""

from __future__ import annotations

import math
from collections.abc import Sequence

from assay.ir.dtypes import DType
from assay.loops.builder import Builder
from assay.loops.code import Value
from assay.loops.elementwise import apply
from assay.ops.reduction import identity, neutral

FUNCTION_OF = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
# NumPy's pairwise sum adds this many terms one after another. So do we, and then add the runs exactly.
LONGEST_RUN = 16

# The value so far and, for argmax and argmin, where it was found.
State = tuple[Value, ...]


def is_before(b: Builder, dtype: DType, first: Value, second: Value) -> Value:
    """In sorted order, where NaN comes last."""
    less = apply(b, "less", dtype, first, second)
    return less | (second.ne(second) & first.eq(first)) if dtype.is_float else less


class Combiner:
    """`index_dtype` holds the positions of argmax and argmin."""

    def __init__(self, b: Builder, kind: str, dtype: DType, index_dtype: DType | None = None) -> None:
        self.b, self.kind, self.dtype, self.index_dtype = b, kind, dtype, index_dtype

    def start(self, lanes: int) -> State:
        value = self.b.constant(identity(self.kind, self.dtype), self.dtype, lanes)
        return (value, self.b.constant(0, self.index_dtype, lanes)) if self.index_dtype else (value,)

    def combine(self, a: Value, b: Value) -> Value:
        return apply(self.b, FUNCTION_OF[self.kind], self.dtype, a, b)

    def step(self, state: State, later: State) -> State:
        """Combine with what comes later."""
        if not self.index_dtype:
            return (self.combine(state[0], later[0]),)
        return self.choose(self._beats(later[0], state[0]), later, state)

    def merge(self, a: State, b: State) -> State:
        """Combine two states whose elements were interleaved."""
        if not self.index_dtype:
            return self.step(a, b)
        wins = self._beats(b[0], a[0]) | (~self._beats(a[0], b[0]) & (b[1] < a[1]))
        return self.choose(wins, b, a)

    def merge_all(self, states: Sequence[State]) -> State:
        half = len(states) // 2
        return self.merge(self.merge_all(states[:half]), self.merge_all(states[half:])) if half else states[0]

    def merge_lanes(self, state: State) -> State:
        while (half := state[0].lanes // 2) > 0:
            low, high = (tuple(self.b.shuffle(x, x, range(at, at + half)) for x in state) for at in (0, half))
            state = self.merge(low, high)
        return state

    def choose(self, condition: Value, a: State, b: State) -> State:
        return tuple(self.b.select(condition, x, y) for x, y in zip(a, b, strict=True))

    def _beats(self, new: Value, old: Value) -> Value:
        """NaN beats every number, and nothing beats its equal."""
        no_better = apply(
            self.b, "less_equal" if self.kind == "argmax" else "greater_equal", self.dtype, new, old
        )
        return ~no_better & old.eq(old) if self.dtype.is_float else ~no_better

    def prefixes(self, x: Value) -> Value:
        """The running result along the lanes."""
        neutral = self.neutral(x.lanes)
        distance = 1
        while distance < x.lanes:
            earlier = self.b.shuffle(neutral, x, range(x.lanes - distance, 2 * x.lanes - distance))
            x = self.combine(earlier, x)
            distance *= 2
        return x

    def neutral(self, lanes: int) -> Value:
        """Where a scan starts. A sum starts from 0.0, as NumPy's does, but a scan must keep a first -0.0."""
        return self.b.constant(neutral(self.kind, self.dtype), self.dtype, lanes)


class ExactTotal:
    """A sum of floats that also keeps the rounding error of each addition."""

    def __init__(self, b: Builder, dtype: DType, lanes: int) -> None:
        self.b = b
        self.total, self.error = (b.variable(b.constant(0, dtype, lanes)) for _ in range(2))

    def add(self, x: Value) -> None:
        old = self.total.get()
        new = old + x
        taken = new - old
        self.error.set(self.error.get() + ((old - (new - taken)) + (x - taken)))
        self.total.set(new)

    def result(self) -> Value:
        total, error = self.total.get(), self.error.get()
        return self.b.select(abs(error) < math.inf, total + error, total)  # an infinity makes the error NaN
