"""A noisy run that costs little more than the reference, for networks.

It holds one layer, and tracks no ties. Its noise has the size of likely errors, not of the worst.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from assay.check.floats import format_of
from assay.check.program.convolutions import magnitudes, tiled_axes
from assay.check.program.layers import Layers, reference
from assay.check.program.noise import DEEPEST_CHAIN, all_whole
from assay.check.program.shaking import draws
from assay.check.program.slack import ROUNDED, slack_of
from assay.check.program.ties import computable, is_inexact
from assay.ir.dtypes import from_numpy
from assay.ir.graph import Array, Op
from assay.ops import FUNCTIONS, Conv, Convert, Elementwise, Matmul, Reduce, Scan

_PERIOD = 65521  # a prime, so that the noise falls differently on every row
_TILE_UNITS = 2  # more roundings, for each axis that Winograd's method may take
_LOUDEST_HALF = 2  # 16-bit floats have no digits to spare


class RoughRun:
    """Runs with one seed and opposite `loudness` move each value in opposite ways.

    At a loudness of 1, arithmetic gets no noise: the noise of its operands makes it round differently anyway.
    """

    def __init__(self, seed: int, loudness: float) -> None:
        self._seed, self._loudness = seed, loudness
        self.is_telling = True  # False once it has met errors that its noise doesn't stand for

    def __call__(self, op: Op, values: Sequence[Layers], number: int) -> Layers:
        (result,), inputs = reference(op, values, number), [value[0] for value in values]
        if not inputs or not is_inexact(result) or not result.size:
            return (result,)
        source, made = from_numpy(inputs[-1].dtype), from_numpy(result.dtype)
        assert source and made
        if slack_of(op, source, made) != ROUNDED:
            return (result,)
        x, is_real = computable(result), result.dtype.kind != "c"
        scale: Array | float | Callable[[Array], Array]
        if is_real and isinstance(op, Matmul | Conv):
            a, b = inputs
            scale = _contraction_scale(op, a, b, x)
        elif is_real and isinstance(op, Reduce | Scan) and op.kind == "sum":
            # NumPy sums down a column in sequence, so the reference may be the less accurate side.
            x = _wide_sum(op, inputs[0])
            units = math.sqrt(inputs[0].shape[op.axis]) if isinstance(op, Scan) else 2
            scale = 0.0 if all_whole(inputs[0]) else units * op.reference(np.abs(computable(inputs[0])))
        elif is_real and isinstance(op, Elementwise | Convert):
            is_elementary = isinstance(op, Elementwise) and FUNCTIONS[op.function].is_elementary
            narrows = isinstance(op, Convert) and result.itemsize == 2
            if self._loudness == 1 and not is_elementary and not narrows:
                return (result,)
            scale = functools.partial(_own_scale, units=2 if is_elementary else 1)
        else:
            self.is_telling = False
            return (result,)
        return (self._shaken(x, scale, result.dtype, number),)

    def _shaken(self, x: Array, scale: Any, dtype: np.dtype[Any], number: int) -> Array:
        """`scale` is given for each element, or by a function of some elements."""
        limits, loudness = format_of(dtype), self._loudness
        if dtype.itemsize == 2:
            loudness = max(min(loudness, _LOUDEST_HALF), -_LOUDEST_HALF)
        start = hash((self._seed, number)) % _PERIOD
        noise = _table()[start : start + _PERIOD]
        flat, scales = x.reshape(-1), None if callable(scale) else np.broadcast_to(scale, x.shape).reshape(-1)
        shaken = np.empty(x.size, dtype)
        for first in range(0, x.size, _PERIOD):  # a period stays in cache
            part = slice(first, first + _PERIOD)
            size = scale(flat[part]) if scales is None else scales[part]
            if not size.max() < limits.largest / 16:  # whether a partial sum overflows depends on the order
                self.is_telling = False
                size = np.where(size < limits.largest / 16, size, 0)
            if (is_tiny := (size < limits.least_normal) & (size > 0)).any():  # errors no longer shrink there
                size = np.where(is_tiny, limits.least_normal, size)
            shaken[part] = flat[part] + noise[: x.size - first] * (size * (loudness * limits.roundoff))
        return shaken.reshape(x.shape)


def _own_scale(x: Array, units: int) -> Array:
    """Counts, positions and masks are whole and exact. The lowest float is whole too."""
    scale: Array = np.abs(x)
    if not scale.max() < np.inf:
        scale[~np.isfinite(x)] = 0
    scale *= x != np.rint(x)  # `where` is slow on a mask that has no pattern
    scale *= units
    return scale


@functools.cache
def _table() -> Array:
    return np.tile(draws(np.arange(_PERIOD, dtype=np.uint32), 0), 2)


def _wide_sum(op: Reduce | Scan, x: Array) -> Array:
    if isinstance(op, Scan):
        return np.asarray(op.reference(x.astype(np.float64)))
    return np.asarray(np.add.reduce(computable(x), op.axes, np.float64))


def _contraction_scale(op: Matmul | Conv, a: Array, b: Array, result: Array) -> Array:
    """Partial sums that cancel wander in proportion to the operands' norms. Others grow to the result."""
    a, b = computable(a), computable(b)
    if isinstance(op, Matmul):
        depth, units = a.shape[-1], 1
        rows, columns = (
            _norms("...ik,...ik->...i", a)[..., None],
            _norms("...kj,...kj->...j", b)[..., None, :],
        )
    else:
        depth, units = math.prod(b.shape[:-1]), 1 + _TILE_UNITS * len(tiled_axes(op, b.shape))
        pixels = _norms("...k,...k->...", a.reshape(*a.shape[:-1], op.groups, b.shape[-2]))
        window = np.ones((*b.shape[:-2], 1, op.groups))
        squares = magnitudes(op, np.square(pixels, dtype=np.float64), window)
        rows = np.sqrt(squares).astype(a.dtype)
        rows = rows if op.groups == 1 else rows.repeat(b.shape[-1] // op.groups, -1)
        columns = _norms("kj,kj->j", b.reshape(depth, b.shape[-1]))
    scale: Array = np.abs(result)
    scale *= math.sqrt(min(depth, DEEPEST_CHAIN)) / 4
    scale += rows * (units * columns)
    return scale


def _norms(subscripts: str, x: Array) -> Array:
    squares, limits = np.einsum(subscripts, x, x), format_of(x.dtype)
    if not ((squares > limits.least_normal / limits.roundoff) & (squares < np.inf)).all():
        squares = np.einsum(subscripts, x, x, dtype=np.float64)  # slower, but they stay in range
    return np.asarray(np.sqrt(squares), x.dtype)
