"""Images at another scale, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from assay.errors import error
from assay.lowering.sampling import cubic_weights, made_now
from assay.tracing.arrays import is_traced
from keras_assay.ops.common import array, floating, np, widened
from keras_assay.ops.draws import sizes
from keras_assay.ops.image import as_batch, require_choice
from keras_assay.ops.table import IMAGE, provides

_LEAST_TOTAL = 1000 * float(numpy.finfo(numpy.float32).eps)  # of the weights of a pixel that is not left 0


class _Kernel(NamedTuple):
    radius: int
    weights: Callable[[Any], Any]  # of distances that are not negative


def _lanczos(radius: int) -> _Kernel:
    def weights(distance: Any) -> Any:
        angle = math.pi * np.maximum(distance, 1e-4)
        wave = radius * np.sin(angle) * np.sin(angle / radius) / (angle * angle)
        return np.where(distance > radius, 0, np.where(distance > 1e-3, wave, 1))

    return _Kernel(radius, weights)


_KERNELS = {
    **dict.fromkeys(
        ("linear", "bilinear", "trilinear", "triangle"), _Kernel(1, lambda x: np.maximum(1 - x, 0))
    ),
    **dict.fromkeys(("cubic", "bicubic", "tricubic"), _Kernel(2, lambda x: cubic_weights(x, -0.5))),
    **{"lanczos3": _lanczos(3), "lanczos5": _lanczos(5)},
}


def _table(x: Any) -> Any:
    return made_now(x) if is_traced(x) else x


def _weights(kernel: _Kernel, centres: Any, places: Any, length: Any, width: Any) -> Any:
    """For each centre, the shares of the pixels at its places. Those outside the image have none."""
    weights = np.where((places >= 0) & (places < length), kernel.weights(np.abs(places - centres) / width), 0)
    total = weights.sum(1, keepdims=True)
    counts = (np.abs(total) > _LEAST_TOTAL) & (centres >= -0.5) & (centres <= length - 0.5)
    return np.where(counts, weights / np.where(counts, total, 1), 0)


def _resampled(x: Any, axis: int, centres: Any, kernel: _Kernel, width: Any = None) -> Any:
    """The values at these places of an axis. With a `width`, the kernel is stretched by it."""
    length, centres = x.shape[axis], centres[:, None]
    if width is not None:  # the number of taps is not fixed, so all pixels get a weight
        matrix = _table(_weights(kernel, centres, np.arange(length), length, width).astype(x.dtype))
        return np.moveaxis(np.tensordot(x, matrix, (axis, 1)), -1, axis)
    places = np.floor(centres) + np.arange(1 - kernel.radius, 1 + kernel.radius)
    weights = _table(_weights(kernel, centres, places, length, 1).astype(x.dtype))
    places = _table(np.clip(places.astype(numpy.int64), 0, length - 1))
    along = (slice(None), *[None] * (x.ndim - 1 - axis))
    terms = [np.take(x, places[:, n], axis) * weights[:, n][along] for n in range(2 * kernel.radius)]
    return sum(terms[1:], terms[0])


def _in_proportion(x: Any, size: tuple[Any, ...], fill_value: Any) -> Any:
    """With the proportions of `size`: padded, or without a `fill_value` cropped."""
    _, height, width, _ = x.shape
    rows, columns = width * size[0] // size[1], height * size[1] // size[0]
    if fill_value is None:
        rows, columns = max(min(rows, height), 1), max(min(columns, width), 1)
        top, left = (height - rows) // 2, (width - columns) // 2
        return x[:, top : top + rows, left : left + columns]
    for axis, margin in ((1, (rows - height) // 2), (2, (columns - width) // 2)):
        if margin > 0:
            fill = np.broadcast_to(
                array(fill_value, x.dtype), (*x.shape[:axis], margin, *x.shape[axis + 1 :])
            )
            return np.concatenate([fill, x, fill], axis)
    return x


@provides(IMAGE)
def resize(
    images: Any,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: Any = 0.0,
    data_format: Any = None,
) -> Any:
    require_choice("interpolation", interpolation, ("nearest", "bilinear", "bicubic", "lanczos3", "lanczos5"))
    require_choice("fill_mode", fill_mode, ("constant",))
    (x, restored), size = as_batch(images, data_format), sizes(size)
    if len(size) != 2:
        raise error(ValueError, f"size must be a height and a width, not {size}")
    if crop_to_aspect_ratio or pad_to_aspect_ratio:
        x = _in_proportion(x, size, None if crop_to_aspect_ratio else fill_value)
    if interpolation != "nearest":
        dtype, x = floating(x).dtype, widened(floating(x))
    for axis, new in enumerate(size, 1):
        old = x.shape[axis]
        if old == new:
            continue
        if interpolation == "nearest":
            x = np.take(x, _table((2 * np.arange(new) + 1) * old // (2 * new)), axis)
        else:
            centres = (np.arange(new) + 0.5) * old / new - 0.5
            x = _resampled(
                x, axis, centres, _KERNELS[interpolation], old / new if antialias and old > new else None
            )
    return restored(x if interpolation == "nearest" else x.astype(dtype))


@provides(IMAGE)
def scale_and_translate(
    images: Any,
    output_shape: Any,
    scale: Any,
    translation: Any,
    spatial_dims: Any,
    method: str,
    antialias: bool = True,
) -> Any:
    require_choice("method", method, _KERNELS)
    given, shape = floating(images), sizes(output_shape)
    x, scale, translation = widened(given), array(scale, "float64"), array(translation, "float64")
    if len(shape) != x.ndim or not scale.shape == translation.shape == (len(spatial_dims),):
        problem = "a size for each axis, and a scale and a translation for each of spatial_dims"
        raise error(ValueError, f"scale_and_translate needs {problem}")
    for number, axis in enumerate(spatial_dims):
        centres = (np.arange(shape[axis]) + 0.5 - translation[number]) / scale[number] - 0.5
        width = np.maximum(1 / scale[number], 1) if antialias else None
        x = _resampled(x, axis % x.ndim, centres, _KERNELS[method], width)
    return x.astype(given.dtype)
