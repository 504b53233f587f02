"""Sorts and their kin: the reference, and the trials that reach each path of their schedules."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from assay.check.kernel.bounds import Bounded
from assay.ir.dtypes import BOOL, F64, DType
from assay.ir.graph import Array
from assay.ir.size import Dim, Symbol, evaluate, product, symbols
from assay.kernels.expr import Buffer, Lookup, extent
from assay.kernels.ordering import OrderedRows, step
from assay.kernels.stage import Stage
from assay.ops import Argsort, Nonzero, Sort, TopK

Sizes = dict[Symbol, int]
Pattern = Callable[[DType, str, int], Array]

# Between them these end in a network of each size, whatever the width of a vector.
_SHORT_ROWS = (0, 1, 3, 7, 13, 29, 61, 125, 253)
_LONG_ROW = 3133  # a third of it is still partitioned
_MANY = 85  # steps of an axis that leave a whole vector and a tail
_PATTERNED = ("rising", "falling", "equal", "mostly least")
_ELEMENTS_IN_TRIAL = 9000  # where the number of rows is free: more than one task takes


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
    pattern: Pattern,
) -> Iterator[tuple[Sizes, str, dict[Buffer, Array]]]:
    """Sizes, a kind of data, and what the source holds in its place.

    `complete` adds the other sizes to those of the `free` symbols. `settings` are for the phases' choices.
    """
    job = OrderedRows.of(stage)
    least = job.count if job.kind == "top_k" and isinstance(job.count, int) else 0
    long = 5 * least + _LONG_ROW
    wanted: list[tuple[int, str, Sizes, Symbol | None]] = [
        *(
            (least + n, "crowded", setting, None)
            for n, setting in zip(_SHORT_ROWS, itertools.cycle(settings))
        ),
        *((long, "crowded", setting, None) for setting in settings),
        *((long, data, settings[0], None) for data in ("whole", "signed", "edges", "sprinkled", *_PATTERNED)),
        *((least + _MANY, "signed", settings[0], axis) for axis in job.row_axes),
    ]
    seen = []
    for length, data, setting, long_axis in wanted:
        chosen: Sizes = {}
        _reach(job.length, length, free, chosen)
        # A nonzero runs out of room with some data, and has room to spare with the rest.
        _reach(job.count, -(-length // (20 if job.kind == "top_k" and length == long else 3)), free, chosen)
        if long_axis:
            _reach(extent(long_axis), _MANY, free, chosen)
        elements = evaluate(job.length + job.count, complete(dict.fromkeys(free, 1) | chosen))
        _reach(job.rows, 1 if long_axis else _ELEMENTS_IN_TRIAL // (elements + 16) + 1, free, chosen)
        sizes = complete(chosen) | setting
        if (sizes, data) in seen:
            continue
        seen.append((sizes, data))
        if data in ("crowded", *_PATTERNED):
            content = _content(data, job.source.dtype, evaluate(step(job.source, job.along), sizes), pattern)
            yield sizes, "extreme", {job.source.buffer: content}
        else:
            yield sizes, data, {}


def _reach(dim: Dim, wanted: int, free: Sequence[Symbol], chosen: Sizes) -> None:
    """Gives the free symbols that have no value yet the least at which `dim` is as wanted."""
    own = [symbol for symbol in free if symbol in symbols(dim) and symbol not in chosen]

    def at(value: int) -> int:
        return evaluate(dim, dict.fromkeys(symbols(dim), 1) | chosen | dict.fromkeys(own, value))

    if own:
        chosen |= dict.fromkeys(own, bisect.bisect_left(range(1 << 20), wanted, key=at))


def _content(data: str, dtype: DType, gap: int, pattern: Pattern) -> Array:
    """What a source repeats, whose elements lie `gap` apart."""
    noise, bits = pattern(F64, "positive", 1), f"u{dtype.size}"
    if dtype is BOOL:
        crowded = noise < 0.09
    else:  # half are a few numbers that differ in their last bits
        close = np.ones(1, dtype.numpy).view(bits) + (noise * 40).astype(bits)
        extreme = pattern(dtype, "extreme", 0)
        extreme = np.where(noise * 100 % 1 < 0.5, extreme, -extreme)  # a NaN has a sign too
        crowded = np.where(noise * 1000 % 1 < 0.5, extreme, close.view(dtype.numpy))
    if data in ("rising", "falling"):
        ordered = np.sort(pattern(dtype, "signed", 0))
        crowded[np.arange(len(ordered)) * gap % len(ordered)] = ordered if data == "rising" else ordered[::-1]
    share = {"mostly least": 0.7, "equal": 1}.get(data, 0)
    return np.where(noise < share, np.fmin.reduce(crowded), crowded)
