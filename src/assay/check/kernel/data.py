"""What a trial is, and the seeded numbers that fill its buffers."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from assay.check.floats import format_of
from assay.ir.dtypes import BOOL, DType
from assay.ir.graph import Array
from assay.ir.size import Symbol
from assay.kernels.expr import Buffer

PERIOD = 4093  # a prime, so that the data falls differently on every row and lane
# Whole numbers make sums exact, which shows one dropped term. Positive ones keep logarithms and roots finite.
# Extreme ones take the rare paths of maths functions; sprinkled ones leave some rows of a sum clean.
DATA_KINDS = ("whole", "signed", "extreme", "positive", "sprinkled")
# For some kernels only. Code is copied for each unrolled vector and for the tail, and a copy may see so few
# elements that it takes a rare path only if all of them do. A lost NaN shows only where it is the only one.
_SPECIAL_KINDS = ("huge", "edges", "missing", "tied", "rising", "faint")


Sizes = dict[Symbol, int]


class Trial(NamedTuple):
    sizes: Sizes
    data: str
    spacing: int = 0  # for "missing" data: NaNs lie this far apart, or a little more
    contents: Mapping[Buffer, Array] = {}  # what some buffers repeat in place of that data
    is_aligned: bool | None = None  # whether its buffers on a GPU are; with None, those of every other trial


@functools.lru_cache(maxsize=256)
def pattern(dtype: DType, data: str, seed: int, spacing: int = 0) -> Array:
    """`PERIOD` elements, which a buffer repeats."""
    noise = uniform(seed + 1000 * (DATA_KINDS + _SPECIAL_KINDS).index(data))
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
            roundoff, tiny, largest = format_of(dtype)
            edges = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, tiny, -tiny, largest, -largest])
            if data == "huge":
                plain = signed * largest ** (0.2 + 0.75 * noise[3])
            elif data == "faint":  # subnormal, and with every length of fraction
                plain = np.where(noise[2] < 0.8, signed / 4 * roundoff ** -noise[3] * tiny, signed)
            elif data == "missing":
                places = np.cumsum(spacing * (1 + noise[2] / 3)).astype(int) - spacing
                plain = np.where(np.isin(np.arange(PERIOD), places), np.nan, signed)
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
    if data == "rising":
        return np.sort(plain)
    if data == "edges":
        return np.asarray(edge)
    if data == "extreme":
        return np.where(noise[2] < 0.15, edge, anything)
    return np.where(noise[2] < 0.004, edge, plain) if data == "sprinkled" else plain


def uniform(seed: int) -> Array:
    """Four rows of numbers in [0, 1). A hash, since `numpy.random` is slow to import."""
    x = (np.arange(4 * PERIOD, dtype=np.uint64) + np.uint64((seed + 1) << 20)) * np.uint64(0x9E3779B97F4A7C15)
    for shift in (30, 27, 31):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((x >> np.uint64(11)).reshape(4, PERIOD) * 2.0**-53)
