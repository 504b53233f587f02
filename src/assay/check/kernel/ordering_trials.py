"""The trials that reach each path in the schedules of sorts and their kin."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from assay.check.kernel.data import Sizes, Trial, pattern
from assay.ir.dtypes import BOOL, F64, DType
from assay.ir.graph import Array
from assay.ir.size import Dim, Symbol, evaluate, symbols
from assay.kernels.expr import extent
from assay.kernels.ordering import OrderedRows, step
from assay.kernels.stage import Stage

# Between them these end in a network of each size, whatever the width of a vector.
_SHORT_ROWS = (0, 1, 3, 7, 13, 29, 61, 125, 253)
_LONG_ROW = 3133  # a third of it is still partitioned
_MANY = 85  # steps of an axis that leave a whole vector and a tail
_PATTERNED = ("rising", "falling", "equal", "mostly least")
_ELEMENTS_IN_TRIAL = 9000  # where the number of rows is free: more than one task takes


def ordering_trials(
    stage: Stage,
    free: Sequence[Symbol],
    complete: Callable[[Sizes], Sizes],
    settings: Sequence[Sizes],
) -> Iterator[Trial]:
    """`complete` adds the other sizes to those of the `free` symbols. `settings` are for phases' choices."""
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
            content = _content(data, job.source.dtype, evaluate(step(job.source, job.along), sizes))
            yield Trial(sizes, "extreme", contents={job.source.buffer: content})
        else:
            yield Trial(sizes, data)


def _reach(dim: Dim, wanted: int, free: Sequence[Symbol], chosen: Sizes) -> None:
    """Gives the free symbols that have no value yet the least at which `dim` is as wanted."""
    own = [symbol for symbol in free if symbol in symbols(dim) and symbol not in chosen]

    def at(value: int) -> int:
        return evaluate(dim, dict.fromkeys(symbols(dim), 1) | chosen | dict.fromkeys(own, value))

    if own:
        chosen |= dict.fromkeys(own, bisect.bisect_left(range(1 << 20), wanted, key=at))


def _content(data: str, dtype: DType, gap: int) -> Array:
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
