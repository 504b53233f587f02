"""The reference of a convolution that is computed in Winograd's tiles, with a bound on what that adds.

The results of a tile share their products, so each one's error follows the largest inputs of the whole tile.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from assay.check.floats import format_of
from assay.check.kernel.bounds import SLACK, Arithmetic, Bounded, rounded, wide
from assay.check.kernel.data import Trial, pattern
from assay.check.kernel.grid import Grid
from assay.check.kernel.memory import GUARD
from assay.check.kernel.reference import Memory, run_stages
from assay.cpu.convolution.winograd_transforms import LARGEST_RESULT, TAPS
from assay.cpu.finish import with_product
from assay.ir.graph import Array
from assay.ir.size import Symbol, evaluate
from assay.kernels.convolution import Geometry, geometry
from assay.kernels.expr import Element, dense_element
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage

# For each side of a tile: the roundings of (largest input of the tile) * (sum of the weights' sizes).
_ROUNDINGS = {2: 2, 4: 8}
_CHANNELS_FOR_EACH_ROUNDING = 64  # more, as the sum over the channels grows longer
_PERIODS_FOR_EACH_OUTLIER, _SEED = 256, 99


def with_outlier(kernel: Kernel, size: int, trial: Trial) -> Trial:
    """A large kernel gets only the trial on whole numbers, so there a corner tile must go the direct way."""
    parts = geometry(kernel.stages[0])
    assert parts is not None
    positions = [direction.position for direction in parts.directions if direction.position]
    is_small = max(Grid.whole(trial.sizes, positions).shape) <= size
    if trial.data != "whole" or (is_small and not _is_gradient(parts)):
        return trial
    content = np.tile(pattern(parts.x.dtype, "whole", _SEED), _PERIODS_FOR_EACH_OUTLIER)
    content[GUARD] = np.inf if _is_gradient(parts) else 2**12 * LARGEST_RESULT  # the first element in memory
    return trial._replace(contents={parts.x.buffer: content})


def _is_gradient(parts: Geometry) -> bool:
    """Whether it is that of the filters, whose tiles lie along its taps."""
    return any(direction.tap.extent != TAPS for direction in parts.directions)


def run_in_tiles(
    kernel: Kernel, size: int, sizes: Mapping[Symbol, int], memory: Memory, arithmetic: Arithmetic
) -> None:
    (stage,) = kernel.stages
    parts = geometry(stage)
    assert parts is not None and stage.contraction is not None
    positions = (direction.position for direction in parts.directions if direction.position)
    axes = (*parts.groups, *parts.batch, *positions, *parts.outputs)
    sums = _Sums(memory, dense_element(parts.x.dtype, axes), Grid.whole(sizes, axes))
    if 0 in sums.grid.shape:
        return
    run_stages(Kernel((Stage(axes, sums.element, stage.contraction),), 0), sizes, sums, arithmetic)
    with np.errstate(all="ignore"):
        added_error = _added_to_gradient if _is_gradient(parts) else _added_error
        sums.widen(added_error(parts, size, sizes, memory, sums.value.reshape(sums.grid.shape)))
    run_stages(Kernel((with_product(stage, sums.element),), 0), sizes, sums, arithmetic)


class _Sums:
    """The kernel's memory, and one more buffer for the convolution's sums."""

    def __init__(self, memory: Memory, element: Element, grid: Grid) -> None:
        self.memory, self.element, self.grid = memory, element, grid
        self.value = np.zeros(grid.shape, element.dtype.numpy).ravel()
        self.error = np.zeros(len(self.value))

    def read(self, element: Element, grid: Grid) -> Bounded:
        if element is not self.element:
            return self.memory.read(element, grid)
        places = grid.offsets(element.offset)
        return Bounded(self.value[places], self.error[places])

    def write(self, element: Element, grid: Grid, result: Bounded) -> None:
        if element is not self.element:
            self.memory.write(element, grid, result)
            return
        places = grid.offsets(element.offset)
        self.value[places], self.error[places] = result.value, 0 if result.error is None else result.error

    def widen(self, error: Array) -> None:
        own = np.where(np.isfinite(self.value), error.ravel(), 0.0) + self.error
        self.error = np.asarray(rounded(self.value, self.element.dtype, None, own).error)


def _added_error(
    parts: Geometry, size: int, sizes: Mapping[Symbol, int], memory: Memory, sums: Array
) -> Array:
    """`sums` and the result have the axes (*groups, *batch, row, column, output)."""
    roundoff, tiny, _ = format_of(parts.x.dtype)
    sources, taps = zip(*((each.source, each.tap) for each in parts.directions), strict=True)
    height, width = sums.shape[-3:-1]
    magnitudes, largest = partial(_magnitudes, memory, sizes), partial(_largest, size, (height, width))
    x = magnitudes(parts.x, (*parts.groups, *parts.batch, *sources, parts.channel))
    x = largest(x, [evaluate(each.before, sizes) for each in parts.directions], size + TAPS - 1)
    w = magnitudes(parts.w, (*parts.groups, *taps, parts.channel, *parts.outputs)).sum((-4, -3), np.float64)
    # What underflows in a transform errs as if it were a normal number.
    x, w = (np.where(np.isnan(array), 0, wide(array)) + tiny / roundoff for array in (x, w))
    channels, terms = x.shape[-1], x @ np.expand_dims(w, tuple(range(-3 - len(parts.batch), -2)))
    roundings = _ROUNDINGS[size] * (1 + channels / _CHANNELS_FOR_EACH_ROUNDING) ** 0.5
    error = roundings * (roundoff * terms + (channels + 1) * (size + TAPS - 1) ** 2 * tiny)
    # A tile that surely has too large a result is computed directly, and so has no excuse.
    peak = largest(np.where(np.isfinite(sums), np.abs(wide(sums)), np.inf), [0, 0], size)
    error = np.where((peak == np.inf) | (peak - SLACK * error > 2 * LARGEST_RESULT), 0.0, error)
    return error.repeat(size, -3).repeat(size, -2)[..., :height, :width, :]


def _added_to_gradient(
    parts: Geometry, size: int, sizes: Mapping[Symbol, int], memory: Memory, sums: Array
) -> Array:
    """`sums` and the result have the axes (input, row, column, output). A filter's taps share one bound."""
    roundoff, tiny, _ = format_of(parts.x.dtype)
    sources, taps = zip(*((each.source, each.tap) for each in parts.directions), strict=True)
    x = _magnitudes(memory, sizes, parts.x, (parts.channel, *sources, *parts.batch))
    g = _magnitudes(memory, sizes, parts.w, (parts.channel, *taps, *parts.outputs))
    if not g.size:
        return np.zeros(sums.shape)
    # The sums that meet a NaN or an infinity are computed directly.
    x, g = (np.where(np.isfinite(array), wide(array), 0) + tiny / roundoff for array in (x, g))
    before = [evaluate(each.before, sizes) for each in parts.directions]
    x = _largest(size, g.shape[1:3], x, before, size + TAPS - 1)
    for axis in (1, 2):
        g = np.add.reduceat(g, np.arange(0, g.shape[axis], size), axis)
    terms, tiles = np.tensordot(x, g, ((0, 1, 2), (0, 1, 2))), g[..., 0].size
    error = _ROUNDINGS[size] * (roundoff * terms + tiles * (size + TAPS - 1) ** 2 * tiny)
    return np.broadcast_to(error[:, None, None], sums.shape)


def _magnitudes(
    memory: Memory, sizes: Mapping[Symbol, int], element: Element, axes: tuple[Symbol, ...]
) -> Array:
    grid = Grid.whole(sizes, axes)
    return np.broadcast_to(0.0 if 0 in grid.shape else np.abs(memory.read(element, grid).value), grid.shape)


def _largest(size: int, space: Sequence[int], array: Array, before: list[int], reach: int) -> Array:
    """Of each tile, along the two axes before the last."""
    for axis, start, length in zip((-3, -2), before, space, strict=True):
        places = np.arange(-(-length // size) * size + reach - size) - start
        count = array.shape[axis]
        padded = np.insert(array, count, 0, axis).take(
            np.where(places < 0, count, np.minimum(places, count)), axis
        )
        windows = sliding_window_view(padded, reach, axis)
        array = windows.take(np.arange(0, length, size), axis - 1).max(-1)
    return array
