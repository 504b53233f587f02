"""The sizes and the kinds of data that a kernel is tried on."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from assay.check.floats import ELEMENTARY
from assay.check.kernel.attention_trials import attention_trials
from assay.check.kernel.convolution_trials import chain_trials, convolution_trials
from assay.check.kernel.data import DATA_KINDS, PERIOD, Sizes, Trial
from assay.check.kernel.gpu_trials import UNIT, aligned_sizes
from assay.check.kernel.grid import Grid
from assay.check.kernel.ordering_trials import ordering_trials
from assay.check.kernel.ranked import is_defined
from assay.check.kernel.scatter_trials import scatter_trials
from assay.ir.size import Atom, Dim, Symbol, coefficient, evaluate, symbols, terms
from assay.kernels.chain import links_of
from assay.kernels.convolution import geometry
from assay.kernels.expr import Apply, Hints, Ranked, Scattered, Search, extent
from assay.kernels.kernel import Kernel
from assay.kernels.reference_work import CHECKED_WORK, reference_work, work_at
from assay.kernels.stage import stride
from assay.loops.phase import Phase
from assay.ops import FUNCTIONS, Elementwise

# With vectors of 4 to 64 lanes, unrolled or not, each of these leaves a whole vector and a tail.
# The longer ones leave several vectors, so that the loop after an unrolled one has to go round.
_LENGTHS = (2, 5, 21, 85, *(64 * 2**power + 61 for power in range(1, 20)))
_PERIODIC = {"sin", "cos", "tan"}  # huge angles have code of their own
_SCALING = {"log", "log2", "log10", "power", "cbrt"}  # so have subnormal numbers
_ENOUGH_TASKS = 3
_ENOUGH_ROWS = 64
_PAST_BLOCKED_SUMS = 1100
_PAST_A_TURN = 48  # elements of a row for each thread of a GPU's block, so that its loop goes round
_LEAST_WORK = 10_000  # a smaller trial is no quicker, and meets fewer numbers
_MOST_GROWN = 4  # how many sizes get a trial in which they are the long one


def trials(
    kernel: Kernel, phases: Sequence[Phase], hints: Hints, fixed: Mapping[Symbol, int]
) -> Iterator[Trial]:
    """`fixed` are the sizes that have one value in the program. The others may take any, so each gets every
    path of its loops tried now: empty, a tail alone, unrolled vectors, blocks and several tasks.
    """
    sizer, first = _Sizer(kernel, phases, hints, fixed), kernel.stages[0]
    lengths, complete, settings = sizer.lengths, sizer.complete, sizer.settings
    for aligned in aligned_sizes(kernel, phases, hints, lengths, complete) if sizer.block_threads else ():
        yield Trial(aligned, _data_for_long_rows(kernel), is_aligned=True)
    if links := links_of(kernel):
        yield from chain_trials(links, phases, lengths, complete)
        yield from _least_trials(sizer)
    elif parts := geometry(first):
        yield from convolution_trials(kernel, parts, phases, hints, lengths, complete)
        yield from _least_trials(sizer)
    elif first.attention:
        yield from attention_trials(first, lengths, complete, settings)
    elif isinstance(first.value, Ranked):
        yield from ordering_trials(first, lengths, complete, settings)
    else:
        even = sizer.even()
        yield from _even_trials(sizer, even)
        yield from _long_trials(sizer, phases, even)
        yield from _least_trials(sizer)
        if isinstance(first.value, Scattered):
            yield from scatter_trials(first, hints, even, sizer.grown, settings)


def _shrinking(dim: Dim) -> Iterator[Atom]:
    """The symbols that make a length less, such as the start k of a slice in n - k, or in n m - k m."""
    growing = {factor for term, times in terms(dim).items() if times > 0 for factor in term}
    for term, times in terms(dim).items():
        yield from (factor for factor in term if times < 0 and (len(term) == 1 or factor not in growing))


class _Sizer:
    """Finds values for a kernel's symbols. Those in `lengths` are chosen, and the others follow."""

    def __init__(
        self, kernel: Kernel, phases: Sequence[Phase], hints: Hints, fixed: Mapping[Symbol, int]
    ) -> None:
        self.kernel, self.hints, self.fixed, self.settings = kernel, hints, fixed, _settings(phases)
        self.block_threads = max(phase.function.threads for phase in phases)  # 0 on a CPU
        self._extents = extents = [extent(axis) for stage in kernel.stages for axis in stage.all_axes]
        self._shrinking = {symbol for dim in extents for symbol in _shrinking(dim)}
        in_order = dict.fromkeys(s for dim in extents for s in sorted(symbols(dim), key=repr))
        self.lengths = [symbol for symbol in in_order if symbol not in self._shrinking]

    def complete(self, chosen: Mapping[Symbol, int], unit: int = 1) -> Sizes:
        """All the sizes, given some. Strides are multiples of `unit`."""
        extents = self._extents
        sizes = {symbol: min(size, self.fixed.get(symbol, size)) for symbol, size in chosen.items()}
        sizes |= {s: 1 for dim in extents for s in symbols(dim) if s not in sizes}
        least = min(*chosen.values(), 1, 1)
        for step in range(12):  # an extent such as n - 8 needs a larger n
            if all(evaluate(dim, sizes) >= least for dim in extents):
                break
            for symbol in (s for dim in extents if evaluate(dim, sizes) < least for s in symbols(dim)):
                sizes[symbol] += 0 if symbol in self._shrinking else 2**step
        return _with_strides(self.kernel, sizes, self.hints, unit) | self.settings[0]

    def longest(
        self, growing: Sequence[Symbol], others: int, budget: float, is_enough: Callable[[int, Sizes], bool]
    ) -> Sizes:
        """Gives the `growing` lengths ever larger values, while the rest stay at `others`."""

        def sizes_for(length: int) -> Sizes:
            return self.complete(dict.fromkeys(self.lengths, others) | dict.fromkeys(growing, length))

        best = sizes_for(_LENGTHS[0])
        for length in _LENGTHS[1:]:
            sizes = sizes_for(length)
            if sizes == best or self._work(sizes) > budget or not can_run(self.kernel, sizes):
                break
            best = sizes
            if is_enough(length, sizes):
                break
        return best

    def _work(self, sizes: Sizes) -> float:
        """An empty loop counts as one turn, or the lengths beside it could outgrow all memory."""
        return work_at(self.kernel, lambda axis: max(evaluate(extent(axis), sizes), 1))

    def even(self) -> Sizes:
        """All lengths alike, with enough numbers for each kind of data to show what it can."""

        def is_enough(length: int, sizes: Sizes) -> bool:
            return length > 256 and reference_work(self.kernel, sizes) >= _LEAST_WORK

        return self.longest(self.lengths, 0, CHECKED_WORK / 4, is_enough)

    def grown(self, axes: Sequence[Symbol], least: int, others: int) -> Sizes:
        """These axes pass one length if they can, and the others have a second."""
        own = [symbol for symbol in self.lengths if any(symbol in symbols(extent(axis)) for axis in axes)]
        return self.longest(own, others, CHECKED_WORK, lambda length, _: length > least)


def _even_trials(sizer: _Sizer, even: Sizes) -> Iterator[Trial]:
    kernel = sizer.kernel
    affordable = max(int(len(DATA_KINDS) * CHECKED_WORK / max(reference_work(kernel, even), 1)), 2)
    yield from (Trial(even, data) for data in DATA_KINDS[:affordable])
    if affordable >= len(DATA_KINDS):
        yield from _special_trials(sizer, even)


def _long_trials(sizer: _Sizer, phases: Sequence[Phase], even: Sizes) -> Iterator[Trial]:
    """Each length in turn is the long one, with blocks and several tasks."""
    kernel, lengths, seen = sizer.kernel, sizer.lengths, [even]
    is_rows = not kernel.stages[0].has_own_schedule and any(s.combine or s.reductions for s in kernel.stages)
    past_blocks = max(_PAST_BLOCKED_SUMS, is_rows * _PAST_A_TURN * sizer.block_threads)

    def has_all_paths(length: int, sizes: Sizes) -> bool:
        return length > past_blocks and evaluate(phases[0].tasks, sizes) >= _ENOUGH_TASKS

    for symbol in lengths[:_MOST_GROWN]:
        sizes = sizer.longest([symbol], 3, 3 * CHECKED_WORK / min(len(lengths), _MOST_GROWN), has_all_paths)
        if sizes not in seen:
            seen.append(sizes)
            yield Trial(sizes, data := _data_for_long_rows(kernel), is_aligned=False)
            if sizer.block_threads and is_rows:  # the long loops have a copy with wide loads
                wide = dict.fromkeys(lengths, 4) | {symbol: sizes[symbol] + -sizes[symbol] % UNIT}
                yield Trial(sizer.complete(wide, UNIT), data, is_aligned=True)


def _least_trials(sizer: _Sizer) -> Iterator[Trial]:
    for length in (1, 0) if any(symbol not in sizer.fixed for symbol in sizer.lengths) else ():
        sizes = sizer.complete(dict.fromkeys(sizer.lengths, length))
        yield from (Trial(sizes | setting, "signed") for setting in sizer.settings[:2])


def _data_for_long_rows(kernel: Kernel) -> str:
    """The extremes of many small whole numbers are always the same."""
    return "signed" if _extreme_axes(kernel) else "whole"


def _settings(phases: Sequence[Phase]) -> list[Sizes]:
    """Values for the phases' choices: all 3, all 1, and each 1 among others that are not."""
    choices = list(dict.fromkeys(symbol for phase in phases for symbol in phase.choices))
    mixed = [dict.fromkeys(choices, 2) | {symbol: 1} for symbol in choices if len(choices) > 1]
    return [dict.fromkeys(choices, 3), dict.fromkeys(choices, 1), *mixed] if choices else [{}]


def _special_trials(sizer: _Sizer, sizes: Sizes) -> Iterator[Trial]:
    kernel = sizer.kernel
    ops = [node.op for stage in kernel.stages for node in stage.expressions if isinstance(node, Apply)]
    names = {op.function for op in ops if isinstance(op, Elementwise)} & ELEMENTARY
    if names & _PERIODIC:
        yield Trial(sizes, "huge")
    if names & _SCALING:
        yield Trial(sizes, "faint")
    if any(FUNCTIONS[name].arity > 1 for name in names):  # their special cases are pairs
        yield Trial(sizes, "edges")
    if extremes := _extreme_axes(kernel):
        # A row has about one NaN, so it takes many rows to reach each partial result.
        more = sizer.longest(sizer.lengths, 0, CHECKED_WORK, lambda length, _: length > _ENOUGH_ROWS)
        rows = max(sizes, more, key=lambda tried: reference_work(kernel, tried))
        counts = [math.prod(Grid.whole(rows, axes).shape) for axes in extremes]
        yield Trial(rows, "missing", min(max(*counts, 2), PERIOD // 2))
    if any(node.kind.startswith("arg") for stage in kernel.stages for node in stage.reductions):
        yield Trial(sizes, "tied")  # among whole numbers the first extreme is always in the first vector
    if any(isinstance(node, Search) for stage in kernel.stages for node in stage.expressions):
        yield Trial(sizes, "rising")  # close values walk through a sorted table


def _extreme_axes(kernel: Kernel) -> list[Sequence[Symbol]]:
    """The loops of each maximum or minimum, or of the search for its place."""
    found: list[tuple[str | None, Sequence[Symbol]]] = []
    for stage in kernel.stages:
        found.append((stage.combine, [a for a in stage.axes if a in stage.reduced or a == stage.scanned]))
        found += [(node.kind, node.over) for node in stage.reductions]
    return [axes for kind, axes in found if kind not in (None, "sum", "prod")]


def _with_strides(kernel: Kernel, sizes: Sizes, hints: Hints, unit: int) -> Sizes:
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
