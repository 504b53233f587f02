"""Colour spaces and filters. All image ops work on a batch whose channels are last."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import ml_dtypes
from keras.src.backend.config import standardize_data_format

from assay import nn
from assay.errors import error
from keras_assay.ops.common import array, floating, np, widened
from keras_assay.ops.table import IMAGE, provides


def as_batch(images: Any, data_format: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The images as N, H, W, C, and a function that gives a result their own form."""
    x, is_first = array(images), standardize_data_format(data_format) == "channels_first"
    if x.ndim not in (3, 4):
        raise error(ValueError, f"images must have rank 3, or 4 for a batch, not the shape {x.shape}")

    def restored(result: Any) -> Any:
        result = np.moveaxis(result, 3, 1) if is_first else result
        return result[0] if x.ndim == 3 else result

    batch = x[None] if x.ndim == 3 else x
    return np.moveaxis(batch, 1, 3) if is_first else batch, restored


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise error(ValueError, f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _planes(x: Any) -> list[Any]:
    if x.shape[-1] != 3 or "float" not in x.dtype.name:
        raise error(
            ValueError, f"colour images must have 3 channels of floats, not {x.shape[-1]} of {x.dtype}"
        )
    return [widened(x[..., channel]) for channel in range(3)]


@provides(IMAGE)
def rgb_to_grayscale(images: Any, data_format: Any = None) -> Any:
    x, restored = as_batch(images, data_format)
    if x.shape[-1] == 1:
        return restored(x)
    red, green, blue = _planes(floating(x))
    return restored((0.2989 * red + 0.587 * green + 0.114 * blue).astype(x.dtype)[..., None])


@provides(IMAGE)
def rgb_to_hsv(images: Any, data_format: Any = None) -> Any:
    x, restored = as_batch(images, data_format)
    red, green, blue = (np.where(np.abs(c) < float(ml_dtypes.finfo(x.dtype).eps), 0, c) for c in _planes(x))
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    saturation = np.where(value > 0, chroma / np.where(value > 0, value, 1), 0)
    width = np.where(chroma > 0, chroma, 1)
    sixths = np.where(value == green, (blue - red) / width + 2, (red - green) / width + 4)
    sixths = np.where(value == red, (green - blue) / width, sixths)
    hue = np.where(chroma > 0, np.where(sixths < 0, sixths + 6, sixths) / 6, 0)
    return restored(np.stack([hue, saturation, value], -1).astype(x.dtype))


@provides(IMAGE)
def hsv_to_rgb(images: Any, data_format: Any = None) -> Any:
    x, restored = as_batch(images, data_format)
    hue, saturation, value = _planes(x)
    sixths = (hue - np.floor(hue)) * 6
    ramps = np.abs(sixths - 3) - 1, 2 - np.abs(sixths - 2), 2 - np.abs(sixths - 4)
    planes = [value * (1 - saturation + saturation * np.minimum(np.maximum(ramp, 0), 1)) for ramp in ramps]
    return restored(np.stack(planes, -1).astype(x.dtype))


def _filtered(x: Any, down: Any, across: Any) -> Any:
    """Each channel by itself, with zeros outside."""
    x, channels = np.moveaxis(x, 3, 1), x.shape[3]
    for taps in (down[:, None], across[None, :]):
        weights = np.broadcast_to(taps.astype(x.dtype), (channels, 1, *taps.shape))
        x = nn.conv(x, weights, padding="same", groups=channels)
    return np.moveaxis(x, 1, 3)


def _bell(size: int, sigma: Any) -> Any:
    distances = (np.arange(size, dtype=sigma.dtype) - (size - 1) / 2) / sigma
    weights = np.exp(-0.5 * distances * distances)
    return weights / weights.sum()


@provides(IMAGE)
def gaussian_blur(
    images: Any, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0), data_format: Any = None
) -> Any:
    x, restored = as_batch(images, data_format)
    wide = widened(floating(x))
    sigma = array(sigma, wide.dtype)
    return restored(_filtered(wide, *(_bell(kernel_size[n], sigma[n]) for n in range(2))).astype(x.dtype))


@provides(IMAGE)
def sobel_edges(images: Any, data_format: Any = None) -> Any:
    x, restored = as_batch(images, data_format)
    slope, smooth = np.array([-1, 0, 1]), np.array([1, 2, 1])
    edges = [_filtered(widened(x), *taps) for taps in ((slope, smooth), (smooth, slope))]
    return restored(np.stack(edges, -1).astype(x.dtype))
