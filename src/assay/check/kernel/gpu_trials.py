"""The trials that a GPU's kernels need besides the others, which have odd lengths and at most 3 parts.

Wide loads need aligned rows, and the launch that adds up the parts of a sum has loops of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from assay.ir.size import Symbol, estimate
from assay.kernels.expr import Hints
from assay.kernels.kernel import Kernel
from assay.kernels.reference_work import CHECKED_WORK, reference_work
from assay.loops.phase import Phase

UNIT = 16  # elements; no thread loads more at once
_LENGTHS = (2064, 144, UNIT)


def aligned_sizes(
    kernel: Kernel,
    phases: Sequence[Phase],
    hints: Hints,
    lengths: Sequence[Symbol],
    complete: Callable[[Mapping[Symbol, int], int], dict[Symbol, int]],
) -> Iterator[dict[Symbol, int]]:
    """Small ones and, if the real sizes or choices are larger, as much of those as the budget allows."""
    even = (complete(dict.fromkeys(lengths, length), UNIT) for length in _LENGTHS)
    small = next((sizes for sizes in even if reference_work(kernel, sizes) <= CHECKED_WORK / 4), None)
    if small and lengths:
        yield small

    # The reference of a product is a BLAS, so its work understates the kernel's.
    budget = CHECKED_WORK / 4 if kernel.stages[0].contraction else 2 * CHECKED_WORK
    real = {symbol: _rounded(estimate(symbol.dim, hints)) for symbol in lengths}
    while reference_work(kernel, sizes := complete(real, UNIT)) > budget:
        if max(real.values(), default=0) <= UNIT:
            return
        longest = max(real, key=real.__getitem__)
        real[longest] = _rounded(real[longest] // 2)
    choices = {s: estimate(rule, {**hints, **sizes}) for phase in phases for s, rule in phase.choices.items()}
    has_more_parts = any(count > sizes[symbol] for symbol, count in choices.items())
    if has_more_parts or (lengths and reference_work(kernel, sizes) > CHECKED_WORK / 4):
        yield sizes | {symbol: max(count, 1) for symbol, count in choices.items()}


def _rounded(length: int) -> int:
    return length + -length % UNIT
