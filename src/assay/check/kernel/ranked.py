"""Sorts and their kin: the reference, and the trials that reach each path of their schedules."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from assay.check.kernel.bounds import Bounded
from assay.cpu.order.job import Job
from assay.ir.dtypes import F64, DType
from assay.ir.graph import Array
from assay.ir.size import Dim, Symbol, evaluate, product, symbols
from assay.kernels.expr import Buffer, Lookup, extent
from assay.kernels.stage import Stage
from assay.ops import Argsort, Nonzero, Sort, TopK

Sizes = dict[Symbol, int]

# Between them these end in a network of each size, whatever the width of a vector.
_SHORT_ROWS = (0, 1, 3, 7, 13, 29, 61, 125, 253)
_LONG_ROW = 3133  # a third of it is still partitioned
_ELEMENTS_IN_TRIAL = 5000  # where the number of rows is free: more than one task takes


def is_defined(node: Lookup, sizes: Mapping[Symbol, int]) -> bool:
    """Whether a row has as many elements as the op needs for its results."""
    results, length = (
        evaluate(product(map(extent, axes)), sizes) for axes in (node.operands[0].axes, node.over)
    )
    return node.kind == "nonzero" or (results <= length if node.kind == "top_k" else results == length)


def rank(node: Lookup, body: Bounded, ranks: Array, shape: tuple[int, ...]) -> Bounded:
    """`shape` is that of the node's own axis, which leads the body's, and then of the stage's loops."""
    rows = np.moveaxis(np.broadcast_to(body.value, shape[:1] + body.value.shape[1:]), 0, -1)
    count = int(ranks.max()) + 1
    op = {"sort": Sort(), "argsort": Argsort(), "top_k": TopK(count), "nonzero": Nonzero(count)}[node.kind]
    return Bounded(np.take_along_axis(op.reference(rows), ranks[..., None], -1)[..., 0])


def ordering_trials(
    stage: Stage,
    free: Sequence[Symbol],
    complete: Callable[[Sizes], Sizes],
    settings: Sequence[Sizes],
    pattern: Callable[[DType, str, int], Array],
) -> Iterator[tuple[Sizes, str, dict[Buffer, Array]]]:
    """Sizes, a kind of data, and what the source holds in its place.

    `complete` adds the other sizes to those of the `free` symbols. `settings` are for the phases' choices.
    """
    job = Job.of(stage)
    least = job.count if job.kind == "top_k" and isinstance(job.count, int) else 0
    wanted = [(length, "crowded", settings[length % len(settings)]) for length in _SHORT_ROWS]
    wanted += [(_LONG_ROW, "crowded", setting) for setting in settings]
    wanted += [(_LONG_ROW, data, settings[0]) for data in ("whole", "signed", "sprinkled")]
    crowded = _crowded(pattern(job.source.dtype, "extreme", 0), pattern(F64, "positive", 1))
    seen = []
    for length, data, setting in wanted:
        chosen: Sizes = {}
        length = _reach(job.length, least + length, free, chosen)
        # A nonzero runs out of room with some data, and has room to spare with the rest.
        share = 3 if job.kind == "nonzero" or length < _LONG_ROW else 20
        _reach(job.count, -(-length // share), free, chosen)
        _reach(job.rows, 1 if data == "whole" else _ELEMENTS_IN_TRIAL // (length + 8) + 2, free, chosen)
        sizes = complete(chosen) | setting
        if (sizes, data) not in seen:
            seen.append((sizes, data))
            yield (sizes, "extreme", {job.source.buffer: crowded}) if data == "crowded" else (sizes, data, {})


def _reach(dim: Dim, wanted: int, free: Sequence[Symbol], chosen: Sizes) -> int:
    """Gives the free symbols that have no value yet the least at which `dim` is as wanted. Returns `dim`."""
    own = [symbol for symbol in free if symbol in symbols(dim) and symbol not in chosen]

    def at(value: int) -> int:
        return evaluate(dim, dict.fromkeys(symbols(dim), 1) | chosen | dict.fromkeys(own, value))

    value = bisect.bisect_left(range(1 << 40), wanted, key=at) if own else 0
    chosen |= dict.fromkeys(own, value)
    return at(value)


def _crowded(extreme: Array, noise: Array) -> Array:
    """Half are `extreme`. The rest are a few numbers that differ in their last bits. Few bools are true."""
    if extreme.dtype.kind == "b":
        return noise < 0.09
    bits = f"u{extreme.itemsize}"
    close = np.ones(1, extreme.dtype).view(bits) + (noise * 40).astype(bits)
    return np.where(noise * 1000 % 1 < 0.5, extreme, close.view(extreme.dtype))
