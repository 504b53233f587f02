"""The operands that the self-test gives a maths function. They are the same in every run."""

from __future__ import annotations

import functools
import math

import numpy as np

from assay.ir.dtypes import DType
from assay.ir.graph import Array
from assay.ops import FUNCTIONS

# Where some function changes its method, crosses zero, levels off, overflows or underflows.
_TURNING_POINTS = (
    *(2.0**-28, 2.0**-13, 0.5, 0.5625, 0.625, math.sqrt(0.5), 1, math.sqrt(2), 2, 4, 6, 10, 26.6, 87.3),
    *(88.72, 89.4, 103.9, 128, 149, 708.4, 709.78, 710.47, 745, 1024, 1074, 2.0**13, 1e5, 2.0**28, 1e12),
    # Floats lie so near some of these multiples that the last bits of pi decide the result.
    *(math.pi / 4 * n for n in (1, 2, 4, 6, 8, 58, 116, 322, 644, 200_002)),
    16367173 * 2.0**72,
)


def operands(function: str, dtype: DType) -> tuple[Array, ...]:
    """An array for each operand. For a 16-bit float, each holds all of its values."""
    x = _values(dtype)
    if FUNCTIONS[function].arity == 1:
        return (x,)
    others = x[np.argsort(_spread(0, 1, len(x)))]
    if dtype.is_half:
        return x, others
    info = np.finfo(dtype.numpy)
    with np.errstate(all="ignore"):
        if function == "power":  # results all over the range, where an error in the logarithm shows most
            related = _spread(info.minexp - info.nmant - 2, info.maxexp + 1, len(x)) / np.log2(abs(x))
            related = np.where(x < 0, np.rint(related), related)
        else:
            related = x * _spread(-2, 2, len(x))
        y = np.where(np.arange(len(x)) // 2 % 5 == 4, others, related.astype(dtype.numpy))
    edges = _edges(dtype)
    return np.append(x, np.repeat(edges, len(edges))), np.append(y, np.tile(edges, len(edges)))


def _spread(low: float, high: float, count: int) -> Array:
    """Evenly spread, with neighbours far apart. It spares a first compile the import of `numpy.random`."""
    return low + (high - low) * (np.arange(1, count + 1) * ((math.sqrt(5) - 1) / 2) % 1)


def _edges(dtype: DType) -> Array:
    info = np.finfo(dtype.numpy)
    sizes = [1, 2, 0.5, 3, 0, info.smallest_subnormal, info.smallest_normal, info.max, np.inf, np.nan]
    return np.outer(sizes, [1, -1]).ravel().astype(dtype.numpy)


@functools.cache
def _values(dtype: DType) -> Array:
    if dtype.is_half:
        everything = np.arange(1 << 16, dtype=np.uint16).view(dtype.numpy)
        with np.errstate(invalid="ignore"):  # C99 has no rule for a signalling NaN
            return np.where(everything != everything, dtype.numpy.type(np.nan), everything)
    info, points = np.finfo(dtype.numpy), np.array(_TURNING_POINTS, dtype.numpy)
    # Like values stay together, so that some vectors skip the rare paths and others have a few rare lanes.
    sizes = np.concatenate(
        [
            _spread(0, 1, 96),
            _spread(1, 4, 128),
            _spread(4, 10, 64),
            2 ** _spread(-12, 5, 128),
            _spread(10, info.maxexp + info.nmant, 48),
            2 ** _spread(info.minexp, info.maxexp - 1, 96),
            2 ** _spread(info.minexp - info.nmant, info.minexp, 8),
            *(points, np.nextafter(points, 0), np.nextafter(points, np.inf)),
        ]
    )
    return np.concatenate([_edges(dtype), sizes, -sizes]).astype(dtype.numpy)
