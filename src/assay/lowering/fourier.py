"""Fourier transforms as products of real matrices. A last axis holds the parts of complex numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy

from assay.tracing.arrays import numpy_proxy
from assay.tracing.arrays.state import NoLowering

np: Any = numpy_proxy

# A transform is a product with a matrix. A longer one is two shorter ones, if its length has factors.
_DIRECT, _LONGEST_PRIME, LONGEST = 256, 1024, 2**20


def _turns(rows: int, columns: int, length: int) -> Any:
    """exp(-2 pi i * row * column / length), with exact zeros at the quarter turns."""
    steps = numpy.outer(numpy.arange(rows), numpy.arange(columns)) % length
    roots = numpy.exp(-2j * math.pi / length * numpy.arange(length))
    return numpy.where(numpy.arange(length) * 4 % length == 0, roots.round(), roots)[steps]


def _factors(turns: Any, parts: int, dtype: Any) -> Any:
    """Complex numbers as real matrices on two new last axes, from 1 or 2 parts to 2."""
    matrices = numpy.stack([turns.real, turns.imag, -turns.imag, turns.real], -1)
    return matrices.reshape(*turns.shape, 2, 2)[..., :parts, :].astype(dtype)


def transform(x: Any, wanted: int) -> Any:
    """The first `wanted` frequencies along the axis before the last, which has the 1 or 2 parts."""
    *batch, length, parts = x.shape
    short = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if length <= _DIRECT or short == 1:
        if length > _LONGEST_PRIME:
            raise NoLowering(f"its length has the large prime factor {length}")
        matrix = _factors(_turns(length, wanted, length), parts, x.dtype).transpose(0, 2, 1, 3)
        result = x.reshape(*batch, length * parts) @ matrix.reshape(length * parts, wanted * 2)
        return result.reshape(*batch, wanted, 2)
    long = length // short
    columns = transform(np.swapaxes(x.reshape(*batch, short, long, parts), -2, -3), short)
    twists = _factors(_turns(long, short, length), 2, x.dtype)
    twisted = columns[..., :1] * twists[..., 0, :] + columns[..., 1:] * twists[..., 1, :]
    rows = transform(np.swapaxes(twisted, -2, -3), kept := -(-wanted // short))
    return np.swapaxes(rows, -2, -3).reshape(*batch, kept * short, 2)[..., :wanted, :]


def fitted(x: Any, length: int) -> Any:
    """Cut or padded with zeros, along the axis before the last."""
    if x.shape[-2] >= length:
        return x[..., :length, :]
    return np.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, length - x.shape[-2]), (0, 0)])


def conjugate(x: Any) -> Any:
    return x * numpy.array([1, -1], x.dtype) if x.shape[-1] == 2 else x


def whole_spectrum(x: Any, length: int) -> Any:
    """From the lower half of a real signal's spectrum, what has that signal for its transform's real part.

    That part is `length` times too great.
    """
    half = length // 2 + 1
    # The frequencies that are left out add as much to the real part as their mirror images.
    counts = np.where(np.arange(half) * 2 % length == 0, 1, 2).astype(x.dtype)[:, None]
    return fitted(conjugate(fitted(x, half)) * counts, length)
