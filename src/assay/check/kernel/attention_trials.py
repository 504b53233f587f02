"""The trials of an attention kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from assay.check.kernel.data import Sizes, Trial, pattern
from assay.cpu.attention import MOST_KEYS
from assay.ir.graph import Array
from assay.ir.size import Symbol, evaluate, symbols
from assay.kernels.attention import take_apart
from assay.kernels.expr import Buffer, extent
from assay.kernels.stage import Stage
from assay.loops.ranges import has_index_mask

_QUERIES = 85  # more than one panel of the widest vectors, and a tail
_HEAD_SIZE = 21
_TINY = 3  # no product of such lengths is large


def attention_trials(
    stage: Stage,
    lengths: Sequence[Symbol],
    complete: Callable[[Mapping[Symbol, int]], Sizes],
    settings: Sequence[Sizes],
) -> Iterator[Trial]:
    parts = take_apart(stage)
    heads = [parts.column, *([parts.product.depth] if parts.product else [])]
    outer = set(stage.axes) - {parts.query, *heads}
    of_batch = {symbol for axis in outer for symbol in symbols(extent(axis))}

    def sizes(batch: int, queries: int, keys: int, head: int = _HEAD_SIZE) -> Sizes:
        chosen = dict.fromkeys(lengths, batch)
        for axes, length in ((heads, head), ([parts.query], queries), ([parts.key], keys)):
            for axis in axes:
                chosen = lengthened(chosen, axis, length)
        return complete(chosen)

    def lengthened(chosen: Sizes, axis: Symbol, length: int) -> Sizes:
        """Of an extent that multiplies sizes, such as an image's pixels, only one factor grows."""
        own = [s for s in lengths if s in symbols(extent(axis))]
        if length <= _TINY or len(own) < 2:
            return chosen | dict.fromkeys(own, length)

        def excess(option: Sizes) -> int:
            return evaluate(extent(axis), complete(option)) - length

        own = [s for s in own if s not in of_batch] or own
        if excess(together := chosen | dict.fromkeys(own, length)) <= 2 * length:
            return together
        return min((chosen | {s: length} for s in own), key=lambda option: abs(excess(option)))

    def spoiled(buffer: Buffer, *numbers: float) -> dict[Buffer, Array]:
        content = np.tile(pattern(buffer.dtype, "signed", 7), 4)
        content[np.arange(1, len(numbers) + 1) * 2741] = numbers
        return {buffer: content}

    yield Trial(sizes(2, 21, 29), "signed")
    # In about half the rows a later block of keys raises the maximum: a little, and then past exp's range.
    yield Trial(sizes(1, _QUERIES, 2 * MOST_KEYS + 13) | settings[0], "signed")
    if has_index_mask(parts.node.body, parts.key):  # only late queries may see a second block
        yield Trial(sizes(1, MOST_KEYS + 29, MOST_KEYS + 29) | settings[0], "signed")
    several = sizes(1, 37, MOST_KEYS + 37) | settings[-1]
    yield Trial(several, "whole")
    # These must come out even where a mask hides them.
    yield Trial(several, "signed", contents=spoiled(parts.node.values.buffer, np.inf, np.nan, -np.inf))
    if parts.product:
        yield Trial(sizes(1, 21, 61), "signed", contents=spoiled(parts.product.keys.buffer, np.nan))
    for case in ((1, 1, 1, 1), (1, 3, 0), (1, 0, 3), (1, 3, 3, 0), (0, 3, 3)):
        yield Trial(sizes(*case), "signed")
