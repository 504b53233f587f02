"""`grid_sample`, which reads an image at places that come from data."""

from __future__ import annotations

import functools
import operator
from typing import Any

from assay.lowering.sampling import Taps, arange_along, cubic_weights, taps_at, weighted_pixels
from assay.torch.ops.activations import on_floats
from assay.torch.ops.common import aten, np
from assay.tracing.transforms import grad

_MODES = "linear", "nearest", "cubic"
_ZEROS, _BORDER, _REFLECTION = range(3)


def _brought_inside(at: Any, length: Any, padding: int, aligns_corners: bool) -> Any:
    if padding == _ZEROS:
        return at
    if padding == _REFLECTION:
        low, width = (0, length - 1) if aligns_corners else (-0.5, length)
        folded = np.fmod(abs(at - low), 2 * width)
        at = np.where(folded < width, folded, 2 * width - folded) + low
    # At the edge itself there is no gradient, and NaN goes to 0.
    return np.where(at > 0, np.where(at < length - 1, at, length - 1), 0)


def _taps(share: Any, place: int, size: Any, mode: str, padding: int, aligns_corners: bool) -> Taps:
    length = np.asarray(size).astype(share.dtype)
    at = (share + 1) * ((length - 1) / 2) if aligns_corners else (share + 1) * (length / 2) - 0.5
    inside = functools.partial(_brought_inside, length=length, padding=padding, aligns_corners=aligns_corners)
    if mode == "cubic":  # on two more axes, as 16 taps written out are slow to compile
        at, offsets = at[..., None, None], (arange_along(4, 2, place) - 1).astype(at.dtype)
        below = np.floor(at)
        return [(np.rint(inside(below + offsets)), cubic_weights(abs(at - below - offsets), -0.75))]
    return taps_at(np.rint(inside(at)) if mode == "nearest" else inside(at), mode)


@on_floats(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def _grid_sample(x: Any, grid: Any, mode: int, padding: int, aligns_corners: bool) -> Any:
    if x.dtype != grid.dtype or 0 in x.shape[2:] or (x.ndim == 5 and _MODES[mode] == "cubic"):
        raise ValueError("the grid or the mode does not suit the input")
    axes = [
        _taps(grid[..., -1 - place], place, size, _MODES[mode], padding, aligns_corners)
        for place, size in enumerate(x.shape[2:])
    ]
    tap_axes = (-3, -2) if _MODES[mode] == "cubic" else ()
    batch = arange_along(x.shape[0], x.ndim - 1 + len(tap_axes))
    terms = functools.reduce(operator.add, weighted_pixels(np.moveaxis(x, 1, -1), [batch], axes, True))
    return np.moveaxis(terms.sum(axis=tap_axes) if tap_axes else terms, -1, 1)


@on_floats(aten.grid_sampler_2d_backward.default, aten.grid_sampler_3d_backward.default)
def _grid_sample_backward(
    g: Any, x: Any, grid: Any, mode: int, padding: int, aligns_corners: bool, wanted: list[bool]
) -> Any:
    def weighted(x: Any, grid: Any) -> Any:
        return (_grid_sample(x, grid, mode, padding, aligns_corners) * g).sum()

    of_x, of_grid = grad(weighted, (0, 1))(x, grid)
    return of_x if wanted[0] else None, of_grid
