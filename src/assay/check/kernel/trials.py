"""The sizes and the seeded data that a kernel is tried on."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from assay.check.floats import ELEMENTARY, format_of
from assay.check.kernel.attention_trials import attention_trials
from assay.check.kernel.convolution_trials import chain_trials, convolution_trials
from assay.check.kernel.gpu_trials import UNIT, aligned_sizes
from assay.check.kernel.ranked import is_defined, ordering_trials
from assay.check.kernel.reference import Grid
from assay.check.kernel.scatter_trials import scatter_trials
from assay.ir.dtypes import BOOL, DType
from assay.ir.graph import Array
from assay.ir.size import Symbol, coefficient, evaluate, symbols, terms
from assay.kernels.chain import links_of
from assay.kernels.convolution import geometry
from assay.kernels.expr import Apply, Buffer, Hints, Ranked, Scattered, extent
from assay.kernels.kernel import Kernel
from assay.kernels.reference_work import CHECKED_WORK, reference_work
from assay.kernels.stage import stride
from assay.loops.phase import Phase
from assay.ops import FUNCTIONS, Elementwise

PERIOD = 4093  # a prime, so that the data falls differently on every row and lane
# Whole numbers make sums exact, which shows one dropped term. Positive ones keep logarithms and roots finite.
# Extreme ones take the rare paths of maths functions; sprinkled ones leave some rows of a sum clean.
DATA_KINDS = ("whole", "signed", "extreme", "positive", "sprinkled")
# For some kernels only. Code is copied for each unrolled vector and for the tail, and a copy may see so few
# elements that it takes a rare path only if all of them do. A lost NaN shows only where it is the only one.
_SPECIAL_KINDS = ("huge", "edges", "missing", "tied")

# With vectors of 4 to 64 lanes, unrolled or not, each of these leaves a whole vector and a tail.
# The longer ones leave several vectors, so that the loop after an unrolled one has to go round.
_LENGTHS = (2, 5, 21, 85, *(64 * 2**power + 61 for power in range(1, 20)))
_PERIODIC = {"sin", "cos", "tan"}  # huge angles have code of their own
_ENOUGH_TASKS = 3
_PAST_BLOCKED_SUMS = 1100
_PAST_A_TURN = 48  # elements of a row for each thread of a GPU's block, so that its loop goes round
_LEAST_WORK = 10_000  # a smaller trial is no quicker, and meets fewer numbers
_MOST_GROWN = 4  # how many sizes get a trial in which they are the long one


class Trial(NamedTuple):
    sizes: dict[Symbol, int]
    data: str
    spacing: int = 0  # for "missing" data: one element in about this many is NaN
    contents: Mapping[Buffer, Array] = {}  # what some buffers repeat in place of that data
    is_aligned: bool | None = None  # whether its buffers on a GPU are; with None, those of every other trial


def trials(
    kernel: Kernel, phases: Sequence[Phase], hints: Hints, fixed: Mapping[Symbol, int]
) -> Iterator[Trial]:
    """`fixed` are the sizes that have one value in the program. The others may take any, so each gets every
    path of its loops tried now: empty, a tail alone, unrolled vectors, blocks and several tasks.
    """
    settings = _settings(phases)
    extents = [extent(axis) for stage in kernel.stages for axis in stage.all_axes]
    factors = [(m[0] if len(m) == 1 else None, f) for dim in extents for m, f in terms(dim).items()]
    shrinking = {symbol for symbol, factor in factors if factor < 0}  # such as the start of a slice
    lengths = [
        s
        for s in dict.fromkeys(s for dim in extents for s in sorted(symbols(dim), key=repr))
        if s not in shrinking
    ]

    def complete(chosen: Mapping[Symbol, int], unit: int = 1) -> dict[Symbol, int]:
        sizes = {symbol: min(size, fixed.get(symbol, size)) for symbol, size in chosen.items()}
        sizes |= {s: 1 for dim in extents for s in symbols(dim) if s not in sizes}
        least = min(*chosen.values(), 1, 1)
        for step in range(12):  # an extent such as n - 8 needs a larger n
            if all(evaluate(dim, sizes) >= least for dim in extents):
                break
            for symbol in (s for dim in extents if evaluate(dim, sizes) < least for s in symbols(dim)):
                sizes[symbol] += 0 if symbol in shrinking else 2**step
        return _with_strides(kernel, sizes, hints, unit) | settings[0]

    def least_trials() -> Iterator[Trial]:
        for length in (1, 0) if any(symbol not in fixed for symbol in lengths) else ():
            sizes = complete(dict.fromkeys(lengths, length))
            yield from (Trial(sizes | setting, "signed") for setting in settings[:2])

    is_gpu = any(phase.function.threads for phase in phases)
    # The extremes of many small whole numbers are always the same.
    long_data = "signed" if _extreme_axes(kernel) else "whole"
    for aligned in aligned_sizes(kernel, phases, hints, lengths, complete) if is_gpu else ():
        yield Trial(aligned, long_data, is_aligned=True)
    if links := links_of(kernel):
        yield from (Trial(*trial) for trial in chain_trials(links, phases, lengths, complete))
        yield from least_trials()
        return
    if parts := geometry(kernel.stages[0]):
        convolved = convolution_trials(kernel, parts, phases, hints, lengths, complete, DATA_KINDS)
        yield from (Trial(sizes, data) for sizes, data in convolved)
        yield from least_trials()
        return
    if kernel.stages[0].attention:
        attended = attention_trials(kernel.stages[0], lengths, complete, settings, pattern)
        yield from (Trial(sizes, data, contents=contents) for sizes, data, contents in attended)
        return
    if isinstance(kernel.stages[0].value, Ranked):
        found = ordering_trials(kernel.stages[0], lengths, complete, settings, pattern)
        yield from (Trial(sizes, data, contents=contents) for sizes, data, contents in found)
        return

    def longest(
        sizes_for: Callable[[int], dict[Symbol, int]],
        budget: float,
        enough: Callable[[int, dict[Symbol, int]], bool],
    ) -> dict[Symbol, int]:
        best = sizes_for(_LENGTHS[0])
        for length in _LENGTHS[1:]:
            sizes = sizes_for(length)
            if sizes == best or reference_work(kernel, sizes) > budget or not can_run(kernel, sizes):
                break
            best = sizes
            if enough(length, sizes):
                break
        return best

    is_rows = not kernel.stages[0].has_own_schedule and any(s.combine or s.reductions for s in kernel.stages)
    past_blocks = max(_PAST_BLOCKED_SUMS, is_rows * _PAST_A_TURN * max(x.function.threads for x in phases))

    def has_all_paths(length: int, sizes: dict[Symbol, int]) -> bool:
        return length > past_blocks and evaluate(phases[0].tasks, sizes) >= _ENOUGH_TASKS

    def has_enough_numbers(length: int, sizes: dict[Symbol, int]) -> bool:
        return length > 256 and reference_work(kernel, sizes) >= _LEAST_WORK

    even = longest(lambda n: complete(dict.fromkeys(lengths, n)), CHECKED_WORK / 4, has_enough_numbers)
    affordable = max(int(len(DATA_KINDS) * CHECKED_WORK / max(reference_work(kernel, even), 1)), 2)
    yield from (Trial(even, data) for data in DATA_KINDS[:affordable])
    if affordable >= len(DATA_KINDS):
        yield from _special_trials(kernel, even)
    seen = [even]
    for symbol in lengths[:_MOST_GROWN]:
        others = dict.fromkeys(lengths, 3)
        budget = 3 * CHECKED_WORK / min(len(lengths), _MOST_GROWN)
        sizes = longest(lambda n: complete(others | {symbol: n}), budget, has_all_paths)  # noqa: B023
        if sizes not in seen:
            seen.append(sizes)
            yield Trial(sizes, long_data, is_aligned=False)
            if is_gpu and is_rows:  # the long loops have a copy with wide loads
                wide = dict.fromkeys(lengths, 4) | {symbol: sizes[symbol] + -sizes[symbol] % UNIT}
                yield Trial(complete(wide, UNIT), long_data, is_aligned=True)
    yield from least_trials()
    if isinstance(kernel.stages[0].value, Scattered):

        def grown(axes: Sequence[Symbol], least: int, others: int) -> dict[Symbol, int]:
            own = [symbol for symbol in lengths if any(symbol in symbols(extent(axis)) for axis in axes)]
            return longest(
                lambda n: complete(dict.fromkeys(lengths, others) | dict.fromkeys(own, n)),
                CHECKED_WORK,
                lambda length, _: length > least,
            )

        cases = scatter_trials(kernel.stages[0], hints, even, grown, settings, lambda seed: _noise(seed)[0])
        yield from (Trial(sizes, data, contents=contents) for sizes, data, contents in cases)


def _settings(phases: Sequence[Phase]) -> list[dict[Symbol, int]]:
    """Values for the phases' choices: all 3, all 1, and each 1 among others that are not."""
    choices = list(dict.fromkeys(symbol for phase in phases for symbol in phase.choices))
    mixed = [dict.fromkeys(choices, 2) | {symbol: 1} for symbol in choices if len(choices) > 1]
    return [dict.fromkeys(choices, 3), dict.fromkeys(choices, 1), *mixed] if choices else [{}]


def _special_trials(kernel: Kernel, sizes: dict[Symbol, int]) -> Iterator[Trial]:
    ops = [node.op for stage in kernel.stages for node in stage.expressions if isinstance(node, Apply)]
    names = {op.function for op in ops if isinstance(op, Elementwise)} & ELEMENTARY
    if names & _PERIODIC:
        yield Trial(sizes, "huge")
    if any(FUNCTIONS[name].arity > 1 for name in names):  # their special cases are pairs
        yield Trial(sizes, "edges")
    if counts := [math.prod(Grid.whole(sizes, axes).shape) for axes in _extreme_axes(kernel)]:
        yield Trial(sizes, "missing", min(max(*counts, 2), PERIOD // 4))
    if any(node.kind.startswith("arg") for stage in kernel.stages for node in stage.reductions):
        yield Trial(sizes, "tied")  # among whole numbers the first extreme is always in the first vector


def _extreme_axes(kernel: Kernel) -> list[Sequence[Symbol]]:
    """The loops of each maximum or minimum, or of the search for its place."""
    found: list[tuple[str | None, Sequence[Symbol]]] = []
    for stage in kernel.stages:
        found.append((stage.combine, [a for a in stage.axes if a in stage.reduced or a == stage.scanned]))
        found += [(node.kind, node.over) for node in stage.reductions]
    return [axes for kind, axes in found if kind not in (None, "sum", "prod")]


def _with_strides(kernel: Kernel, sizes: dict[Symbol, int], hints: Hints, unit: int) -> dict[Symbol, int]:
    """Values for the symbols that are in no extent, such that no two points write to one place."""
    if all(symbol in sizes for symbol in kernel.sizes):
        return sizes
    for stage in kernel.stages:
        reach, offset = 1, stage.target.offset
        for axis in sorted(stage.target.axes, key=lambda axis: (stride(offset, axis, hints), axis.name)):
            step = coefficient(offset, axis) or 0
            sizes |= {symbol: (reach // unit + 1) * unit for symbol in symbols(step) if symbol not in sizes}
            reach += abs(evaluate(step, sizes)) * max(evaluate(extent(axis), sizes), 1)
    others = (symbol for symbol in kernel.sizes if symbol not in sizes)
    return sizes | {symbol: (3 + 2 * number) * unit for number, symbol in enumerate(others)}


def can_run(kernel: Kernel, sizes: Mapping[Symbol, int]) -> bool:
    """False for sizes that no call can have, such as a window wider than its array, whose rows overlap."""
    if any(evaluate(extent(axis), sizes) < 0 for stage in kernel.stages for axis in stage.all_axes):
        return False
    for stage in kernel.stages:
        if isinstance(stage.value, Ranked) and not is_defined(stage.value, sizes):
            return False
        grid = Grid.whole(sizes, stage.written_axes)
        layout = grid.strided(stage.target)
        reach = 0
        for step, count in sorted(zip(map(abs, layout[2]), layout[1], strict=True)) if layout else ():
            if count > 1 and step <= reach and 0 not in grid.shape:
                return False
            reach += step * (count - 1)
    return True


@functools.lru_cache(maxsize=256)
def pattern(dtype: DType, data: str, seed: int, spacing: int = 0) -> Array:
    """`PERIOD` elements, which a buffer repeats."""
    noise = _noise(seed + 1000 * (DATA_KINDS + _SPECIAL_KINDS).index(data))
    with np.errstate(all="ignore"):
        if dtype is BOOL:
            # A long `any` or `all` of even odds has one answer.
            return np.asarray(noise[0] < {"positive": 0.995, "sprinkled": 0.005}.get(data, 0.5))
        small = np.floor(noise[0] * 7) - (0 if dtype.kind == "u" else 3)
        if dtype.is_integer:
            odd = (2 * small + 1).astype(dtype.numpy)  # a long product of even numbers wraps to 0
            plain = {"whole": small.astype(dtype.numpy), "positive": odd}.get(
                data, (noise[0] * 100 - 30).astype(np.int64)
            )
            limits = np.iinfo(dtype.numpy)
            edges = np.array(
                [limits.min, limits.max, limits.min + 1, 0, 1, dtype.bits - 1, dtype.bits], dtype.numpy
            )
            anything = (noise[1] * 2.0**63).astype(np.int64) * 2654435761 >> (noise[3] * 64).astype(np.int64)
        else:
            signed = (2 * noise[0] - 1) * 2.0 ** np.floor(4 * noise[1] - 2)
            plain = {"whole": small, "positive": 0.05 + 0.9 * noise[0]}.get(data, signed)
            _, tiny, largest = format_of(dtype)
            edges = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, tiny, -tiny, largest, -largest])
            if data == "huge":
                plain = signed * largest ** (0.2 + 0.75 * noise[3])
            elif data == "missing":
                plain = np.where(noise[2] * spacing < 1, np.nan, signed)
            # Mostly the sizes at which functions change their method, but some of every size.
            anything = signed
            if data == "extreme":
                spread = np.where(noise[1] * 4 % 1 < 0.5, 1, 7 / np.log2(largest))
                anything = signed * largest ** ((2 * noise[3] - 1) ** 3 * spread)
        plain, edges, anything = (x.astype(dtype.numpy) for x in (plain, edges, anything))
    edge = edges[(noise[3] * len(edges)).astype(int)]
    if data == "tied":
        peaks = np.where(noise[3] < 0.5, 100, 0 if dtype.kind == "u" else -100).astype(dtype.numpy)
        return np.where(noise[2] < 0.04, peaks, plain)
    if data == "edges":
        return np.asarray(edge)
    if data == "extreme":
        return np.where(noise[2] < 0.15, edge, anything)
    return np.where(noise[2] < 0.004, edge, plain) if data == "sprinkled" else plain


def _noise(seed: int) -> Array:
    """Four rows of numbers in [0, 1). A hash, since `numpy.random` is slow to import."""
    x = (np.arange(4 * PERIOD, dtype=np.uint64) + np.uint64((seed + 1) << 20)) * np.uint64(0x9E3779B97F4A7C15)
    for shift in (30, 27, 31):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((x >> np.uint64(11)).reshape(4, PERIOD) * 2.0**-53)
