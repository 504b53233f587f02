"""Seeded noise of the size of rounding errors."""

from __future__ import annotations

from typing import Any

import numpy as np

from assay.check.floats import format_of
from assay.check.program.ties import computable
from assay.ir.graph import Array


class Shaker:
    """Real errors may be independent, the same for equal values, or all one way. Runs take these in turn."""

    def __init__(self, run: int) -> None:
        self._run = run
        self._style = ("independent", "independent", "by value", "one way")[run % 4]
        self._number = self._draws = 0  # of the op in hand, and so far

    def _maybe_zero(self, x: Array, precise: Array, error: Array) -> Array:
        """A sum that cancels within its noise may be exactly 0, which noise of either sign would miss."""
        return np.where(np.abs(precise) < error, np.zeros_like(x), x) if self._run % 4 == 1 else x

    def _shake(self, result: Array, x: Array, scale: Any, units: Any, underflows: Any) -> Array:
        """`x`, moved by up to `units` roundings of `scale`, in the dtype of `result`."""
        limits, x = format_of(result.dtype), computable(np.asarray(x))
        if np.any(scale < limits.least_normal):  # below it, errors no longer shrink
            scale = np.where(underflows, np.maximum(scale, limits.least_normal), scale)
        noise = self._draw(result)
        if x.dtype.kind == "c":
            noise = noise + 1j * self._draw(result, 1) * (x.imag != 0)
        step = scale * (noise * (units * limits.roundoff))
        return np.where(np.isfinite(step) & (step != 0), x + step, x).astype(result.dtype)

    def _either_zero(self, x: Array, free: Any) -> Array:
        zero = (x == 0) & free
        return np.where(zero & (self._draw(x, 2) > 0), -x, x) if np.any(zero) else x

    def _draw(self, like: Array, salt: int = 0) -> Array:
        if self._style == "independent":
            self._draws += 1
            bits = np.arange(like.size, dtype=np.uint32).reshape(like.shape)
        elif self._style == "by value":
            wide = np.real(like).astype(np.float64).reshape(-1).view(np.uint64)
            bits = (wide ^ (wide >> 32)).astype(np.uint32).reshape(like.shape)
        else:
            bits = np.zeros((), np.uint32)
        return draws(bits, hash((self._run, self._number, self._draws, salt)))


def draws(bits: Array, seed: int) -> Array:
    """For each 32-bit word, a number of either sign whose magnitude lies between 0.5 and 1."""
    mixed = np.array(bits, ndmin=1)
    mixed += np.uint32(seed >> 16 & 0xFFFFFFFF)
    for factor in (0x85EBCA6B, 0xC2B2AE35):  # MurmurHash3's finaliser
        mixed ^= mixed >> 15
        mixed *= np.uint32(factor)
    # The bits of a float32 with a random sign and mantissa, and the exponent of 0.5.
    return ((mixed & 0x807FFFFF) | 0x3F000000).view(np.float32).reshape(bits.shape)
