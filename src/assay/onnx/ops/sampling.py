"""Ops that read an image between its pixels, at places that come from data."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from assay.lowering.sampling import arange_along, taps_at, weighted_pixels
from assay.onnx.ops.common import Lowering, np, widened
from assay.onnx.ops.convolution import conv_geometry
from assay.onnx.ops.normalisation import per_channel
from assay.onnx.ops.table import lowers
from assay.onnx.ops.windows import with_fixed_channels
from assay.tracing.arrays.arguments import require_all
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_scalar import from_dim
from assay.tracing.control.loops import scan, while_loop

_MODES = {"bilinear": "linear", "bicubic": "cubic"}  # their names before opset 20
_MOST_TAPS = 64  # each is written out


def _reflected(at: Any, low: Any, high: Any) -> Any:
    width = high - low
    folded = np.fmod(abs(at - low), 2 * width)
    mirrored = np.where(width > 0, low + np.minimum(folded, 2 * width - folded), low)
    return np.where((at < low) | (at > high), mirrored, at)


@lowers("GridSample")
def grid_sample(
    node: Lowering,
    x: Any,
    grid: Any,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Any:
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"padding_mode can't be {padding_mode!r}")
    if (
        x.ndim < 3
        or grid.ndim != x.ndim
        or grid.shape[-1] != x.ndim - 2
        or grid.shape[0] != x.shape[0]
        or 0 in x.shape[2:]
    ):
        raise ValueError(f"a grid of the shape {grid.shape} does not fit an input of the shape {x.shape}")
    mode, grid, axes = _MODES.get(mode, mode), widened(grid), []
    for place, size in enumerate(x.shape[2:]):
        share, length = grid[..., -1 - place] + 1, np.asarray(size).astype(grid.dtype)
        at = share / 2 * (length - 1) if align_corners else (share * length - 1) / 2
        at = np.rint(at) if mode == "nearest" else at
        margin = 0.0 if align_corners else 0.5
        low, high = -margin, length - 1 + margin
        if padding_mode == "border" and mode != "cubic":
            at = np.clip(at, 0, length - 1)
        taps = taps_at(at, mode)
        axes.append(
            [(_reflected(at, low, high), weight) for at, weight in taps]
            if padding_mode == "reflection"
            else taps
        )
    if math.prod(map(len, axes)) > _MOST_TAPS:
        raise NoLowering("it has no lowering for so many spatial axes")
    image = x if mode == "nearest" else widened(x) if x.element.is_float else x.astype(np.float64)
    terms = weighted_pixels(
        np.moveaxis(image, 1, -1), [arange_along(x.shape[0], x.ndim - 1)], axes, padding_mode == "zeros"
    )
    return np.moveaxis(functools.reduce(operator.add, terms), -1, 1).astype(x.dtype)


@lowers("AffineGrid")
def affine_grid(node: Lowering, theta: Any, size: Any, *, align_corners: int = 0) -> Any:
    batch, _, *space = node.ints(size)
    rank, matrix = len(space), widened(theta)
    if theta.shape != (batch, rank, rank + 1):
        raise ValueError(f"theta must have the shape {(batch, rank, rank + 1)}, not {theta.shape}")
    matrix = matrix.reshape(batch, *[1] * rank, rank, rank + 1)
    grid = matrix[..., rank]
    for place, length in enumerate(space):
        index = arange_along(length, rank + 1, place)
        at = 2 * index / np.maximum(length - 1, 1) - 1 if align_corners else (2 * index + 1) / length - 1
        grid = grid + matrix[..., rank - 1 - place] * at.astype(matrix.dtype)
    return grid.astype(theta.dtype)


@lowers("DeformConv")
def deform_conv(
    node: Lowering,
    x: Any,
    w: Any,
    offset: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    offset_group: int = 1,
    **attributes: Any,
) -> Any:
    x, w = with_fixed_channels(x, w)
    image = np.moveaxis(widened(x), 1, -1)
    op = conv_geometry(image.dims, w.dims, **attributes)
    (batch, channels, *space), (outputs, _, *window) = x.shape, w.shape
    shape, rank, taps = [from_dim(active(), dim) for dim in op.shape], len(space), math.prod(window)
    if (
        offset_group < 1
        or channels % offset_group != 0
        or offset.shape != (batch, offset_group * taps * rank, *shape)
    ):
        raise ValueError(
            f"offsets of the shape {offset.shape} don't fit the input, the weights and offset_group"
        )
    offset, axes = widened(offset).reshape(batch, offset_group, *window, rank, *shape), []
    for place in range(rank):
        starts = arange_along(shape[place], rank, place) * op.strides[place] - op.before[place]
        regular = starts + arange_along(window[place], 2 * rank, place) * op.dilations[place]
        axes.append(
            taps_at(regular.astype(offset.dtype) + offset[(slice(None),) * (2 + rank) + (place,)], "linear")
        )
    groups = np.moveaxis(image.reshape(batch, *space, offset_group, channels // offset_group), -2, 1)
    leading = arange_along(batch, 2 * rank + 2), arange_along(offset_group, 2 * rank + 1)
    read = functools.reduce(operator.add, weighted_pixels(groups, leading, axes, True))
    if mask is not None:
        read = read * widened(mask).reshape(batch, offset_group, *window, *shape, 1)
    pixels, share = math.prod(shape), channels // op.groups
    rows = read.reshape(batch, offset_group, taps, pixels, channels // offset_group).transpose(0, 3, 2, 1, 4)
    rows = rows.reshape(batch, pixels, taps, op.groups, share).transpose(3, 0, 1, 2, 4)
    filters = widened(w).reshape(op.groups, outputs // op.groups, share, taps).transpose(0, 3, 2, 1)
    y = rows.reshape(op.groups, batch * pixels, taps * share) @ filters.reshape(op.groups, taps * share, -1)
    y = np.moveaxis(y.swapaxes(0, 1).reshape(batch, *shape, outputs), -1, 1)
    return (y if bias is None else y + per_channel(widened(bias), y)).astype(x.dtype)


@lowers("RoiAlign")
def roi_align(
    node: Lowering,
    x: Any,
    rois: Any,
    items: Any,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Any:
    if x.ndim != 4 or items.ndim != 1 or rois.shape != (items.shape[0], 4) or 0 in x.shape[2:]:
        raise ValueError("X must be a batch of images, and each region needs 4 coordinates and a batch index")
    if mode not in ("avg", "max") or sampling_ratio < 0 or min(output_height, output_width) < 1:
        raise ValueError(
            "mode must be 'avg' or 'max', the output's sizes positive, and sampling_ratio not negative"
        )
    require_all(
        (items >= 0) & (items < x.shape[0]), ValueError, "RoiAlign: one of the batch_indices is out of range"
    )
    is_centred = node.version >= 16 and coordinate_transformation_mode == "half_pixel"
    image, bins = np.moveaxis(widened(x), 1, -1).copy(), (output_height, output_width)
    corners = widened(rois) * spatial_scale - 0.5 * is_centred
    starts, extents = corners[:, 1::-1], corners[:, :1:-1] - corners[:, 1::-1]  # rows first
    steps = (extents if is_centred else np.maximum(extents, 1)) / np.asarray(bins, corners.dtype)
    counts = (
        np.full(steps.shape, sampling_ratio, steps.dtype) if sampling_ratio else np.maximum(np.ceil(steps), 0)
    )
    require_all(counts.prod(axis=1) < 2**31, ValueError, "RoiAlign: a region is too large, or not a number")

    def region(_: None, row: tuple[Any, ...]) -> tuple[None, Any]:
        """Each has its own number of samples in a bin."""
        item, start, step, count = row
        across = count[1].astype(np.int64)
        samples = count[0].astype(np.int64) * across

        def add_sample(state: tuple[Any, Any]) -> tuple[Any, Any]:
            number, total = state
            axes, is_inside = [], True
            for place, part in enumerate((number // across, number % across)):
                at = start[place] + arange_along(bins[place], 2, place).astype(step.dtype) * step[place]
                at = at + (part.astype(step.dtype) + 0.5) * step[place] / count[place]
                length = image.shape[1 + place]
                is_inside = is_inside & (at >= -1) & (at <= length)
                axes.append(taps_at(np.clip(at, 0, length - 1), "linear"))
            value = functools.reduce(
                np.add if mode == "avg" else np.maximum, weighted_pixels(image, [item], axes, False)
            )
            value = np.where(np.asarray(is_inside)[..., None], value, 0)
            if mode == "avg":
                return number + 1, total + value
            return number + 1, np.where(number == 0, value, np.maximum(total, value))

        first = np.zeros((), np.int64), np.zeros((*bins, image.shape[-1]), image.dtype)
        total = while_loop(lambda state: state[0] < samples, add_sample, first)[1]
        return None, total / np.maximum(samples, 1).astype(total.dtype) if mode == "avg" else total

    return np.moveaxis(scan(region, None, (items, starts, steps, counts))[1], -1, 1).astype(x.dtype)
