"""The running softmax of a panel of queries. Each query has a lane, so no step crosses lanes."""

from __future__ import annotations

import functools
import math

import numpy as np

from assay.cpu.task import INDEX
from assay.cpu.tile import lanes_of
from assay.ir.dtypes import BOOL, DType
from assay.loops.builder import Builder
from assay.loops.code import POINTER, Function, Type, Value
from assay.loops.elementwise import apply
from assay.loops.maths import exponential
from assay.loops.maths.floats import layout, numbers, polynomial
from assay.target import Target

# A panel's state is rows of one element for each query: the maximum so far, the sum of the weights, the
# maximum of the current block, and then a result for each column.
MAXIMUM, TOTAL, PEAK, RESULTS = range(4)
_SIDE_BY_SIDE = 8  # vectors, so that long chains of arithmetic overlap


def _exp(x: Value) -> Value:
    return apply(x.builder, "exp", x.dtype, x)


def _exp_to_one(x: Value) -> Value:
    """`exp` of at most 0, with no care for subnormal results. That saves a clamp and half the scaling."""
    n, r = exponential.reduce(x.builder.maximum(-layout(x).bias * exponential.LN2, x))
    return n.power() * polynomial(r, (1.0, 1.0, *numbers("exp", x)))


def _normal_exp(x: Value) -> Value:
    """0 in place of a subnormal result, which on Intel's CPUs would stall each product that it enters."""
    floor = math.log(np.finfo(x.dtype.numpy).smallest_normal)
    return _exp(x.builder.select(x < floor, -math.inf, x))


def _gains_from_short_exp(target: Target, dtype: DType) -> bool:
    """AVX-512 scales in one instruction anyway."""
    return target.has_fma and target.vector_bytes < 64 and target.most_lanes("exp", dtype.name) is None


class _Panel:
    def __init__(self, b: Builder, dtype: DType, vectors: int) -> None:
        self.b, self.dtype, self.lanes = b, dtype, lanes_of(b.target, dtype)
        self.starts = range(0, vectors * self.lanes, self.lanes)

    def row(self, rows: Value, row: Value | int) -> Value:
        return self.b.offset(rows, row * self.starts.stop, self.dtype)

    def load(self, rows: Value, row: Value | int) -> list[Value]:
        return [self.b.load(self.row(rows, row), start, self.dtype, self.lanes) for start in self.starts]

    def store(self, rows: Value, row: Value | int, vectors: list[Value]) -> None:
        for start, vector in zip(self.starts, vectors, strict=True):
            self.b.store(self.row(rows, row), start, vector)

    def filled(self, number: float) -> list[Value]:
        return [self.b.constant(number, self.dtype, self.lanes)] * len(self.starts)


@functools.lru_cache(maxsize=64)
def start(target: Target, dtype: DType, vectors: int) -> Function:
    """`f(state)`. The maximum is finite, so that scores of -inf have the weight 0."""
    b = Builder(target, "start", (POINTER,))
    panel, (state,) = _Panel(b, dtype, vectors), b.arguments
    panel.store(state, MAXIMUM, panel.filled(float(np.finfo(dtype.numpy).min)))
    panel.store(state, TOTAL, panel.filled(0))
    return b.function


@functools.lru_cache(maxsize=64)
def find_peaks(target: Target, dtype: DType, vectors: int) -> Function:
    """`f(scores, keys, state)`. It passes over a NaN, whose weight will be one."""
    b = Builder(target, "find_peaks", (POINTER, INDEX, POINTER))
    panel, (scores, keys, state) = _Panel(b, dtype, vectors), b.arguments
    peaks = [b.variable(x) for x in panel.filled(-math.inf)]
    with b.loop(0, keys) as key:
        for peak, x in zip(peaks, panel.load(scores, key), strict=True):
            peak.set(b.maximum(x, peak.get()))
    panel.store(state, PEAK, [peak.get() for peak in peaks])
    return b.function


@functools.lru_cache(maxsize=64)
def weigh(target: Target, dtype: DType, vectors: int, is_plain: bool) -> Function:
    """`f(scores, keys, state, columns)` turns scores into weights, and rescales `columns` rows of results.

    The scores need room for a few more keys.
    """
    b = Builder(target, "weigh", (POINTER, INDEX, POINTER, INDEX))
    panel, (scores, keys, state, columns) = _Panel(b, dtype, vectors), b.arguments
    is_short, width = not is_plain and _gains_from_short_exp(target, dtype), vectors * panel.lanes
    exp = _exp_to_one if is_short else _exp if is_plain else _normal_exp
    together = max(_SIDE_BY_SIDE // vectors, 1)
    for extra in range(together - 1):
        panel.store(scores, keys + extra, panel.filled(-math.inf))
    old = panel.load(state, MAXIMUM)
    new = list(map(b.maximum, panel.load(state, PEAK), old))
    panel.store(state, MAXIMUM, new)

    totals = [b.variable(zero) for zero in panel.filled(0)]
    # LLVM splits one long vector step by step, which interleaves the chains. Separate ones it keeps apart.
    span, maxima = together * width if is_short else panel.lanes, b.load(state, MAXIMUM * width, dtype, width)
    with b.loop(0, keys, together) as key:
        first = panel.row(scores, key)
        for at in range(0, together * width, span):
            most = b.shuffle(maxima, maxima, [lane % width for lane in range(at, at + span)])
            weights = exp(b.load(first, at, dtype, span) - most)
            b.store(first, at, weights)
            for lane in range(0, span, panel.lanes):
                total = totals[(at + lane) % width // panel.lanes]
                total.set(total.get() + b.shuffle(weights, weights, range(lane, lane + panel.lanes)))

    factors = [exp(before - after) for before, after in zip(old, new, strict=True)]
    parts = zip(panel.load(state, TOTAL), factors, totals, strict=True)
    panel.store(state, TOTAL, [b.fma(before, factor, total.get()) for before, factor, total in parts])
    with b.loop(RESULTS, columns + RESULTS) as column:
        panel.store(state, column, [x * f for x, f in zip(panel.load(state, column), factors, strict=True)])
    return b.function


@functools.lru_cache(maxsize=64)
def weigh_again(target: Target, dtype: DType, vectors: int, zeroes_nan: bool) -> Function:
    """`f(scores, keys, state)` turns scores into probabilities, once the maximum and the total are final."""
    b = Builder(target, "weigh_again", (POINTER, INDEX, POINTER))
    (scores, keys, state), lanes = b.arguments, lanes_of(target, dtype)
    width = vectors * lanes
    with b.loop(0, width, lanes) as lane:
        most, total = (b.load(state, lane + row * width, dtype, lanes) for row in (MAXIMUM, TOTAL))
        with b.loop(lane, keys * width, width) as at:
            weight = _exp(b.load(scores, at, dtype, lanes) - most) / total
            b.store(scores, at, b.select(total > 0, weight, 0.0) if zeroes_nan else weight)
    return b.function


@functools.lru_cache(maxsize=64)
def normalise(target: Target, dtype: DType, vectors: int, zeroes_nan: bool) -> Function:
    """`f(state, columns, queries)` divides the results. True if one is not finite, though its weights are.

    With `zeroes_nan`, all weights are.
    """
    b = Builder(target, "normalise", (POINTER, INDEX, INDEX), Type(BOOL))
    panel, (state, columns, queries) = _Panel(b, dtype, vectors), b.arguments
    totals = panel.load(state, TOTAL)
    inverses, probes = [1.0 / total for total in totals], [b.variable(zero) for zero in panel.filled(0)]
    with b.loop(RESULTS, columns + RESULTS) as column:
        results = [x * inverse for x, inverse in zip(panel.load(state, column), inverses, strict=True)]
        panel.store(state, column, results)
        for probe, result in zip(probes, results, strict=True):
            probe.set(probe.get() + result * 0.0)
    found = b.constant(False, BOOL, panel.lanes)
    for first, probe, total in zip(panel.starts, probes, totals, strict=True):
        exists = b.first_lanes(b.maximum(b.minimum(queries - first, panel.lanes), 0), panel.lanes)
        found |= probe.get().ne(0) & (exists if zeroes_nan else exists & (total > 0))
    b.ret(b.any(found))
    return b.function
