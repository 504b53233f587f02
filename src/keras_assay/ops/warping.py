"""Images read at coordinates that are computed."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from assay.errors import error
from assay.lowering.sampling import arange_along, picked, taps_at
from assay.tracing.arrays import is_traced
from keras_assay.ops.common import array, floating, np, widened
from keras_assay.ops.image import as_batch, require_choice
from keras_assay.ops.math import erf
from keras_assay.ops.random import normal
from keras_assay.ops.table import IMAGE, provides

_ORDERS = {"nearest": 0, "bilinear": 1}


def _folded(place: Any, period: Any, last: Any) -> Any:
    place = place % period
    return np.minimum(place, last - place)


# From a place on an axis of some length to the pixel that is read there.
_FILLS: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("constant", "nearest"), lambda place, length: np.clip(place, 0, length - 1)),
    "wrap": operator.mod,
    "reflect": lambda place, length: _folded(place, 2 * length, 2 * length - 1),
    "mirror": lambda place, length: _folded(place, max(2 * length - 2, 1), 2 * length - 2),
}


def _rounded(x: Any) -> Any:
    """With halves away from 0."""
    whole = np.trunc(x)
    return whole + np.trunc(2 * (x - whole))


def _sampled(
    x: Any, leading: list[Any], coordinates: Sequence[Any], order: int, fill_mode: str, fill_value: Any
) -> Any:
    """`x[*leading, *coordinates]`, where the coordinates may be between pixels or outside."""
    require_choice("fill_mode", fill_mode, _FILLS)
    fill, rest = array(fill_value, x.dtype), (..., *[None] * (x.ndim - len(leading) - len(coordinates)))
    axes, terms = [], []
    for at, length in zip(coordinates, x.shape[len(leading) :], strict=False):
        taps = taps_at(at, "linear") if order else [(_rounded(at), None)]
        # So that the cast is defined. A float32 this large has no digits left for the place.
        wholes = ((np.fmax(np.fmin(place, 2**30), -(2**30)).astype(numpy.int32), w) for place, w in taps)
        axes.append([(_FILLS[fill_mode](n, length), (n >= 0) & (n < length), w) for n, w in wholes])
    for corner in itertools.product(*axes):
        places, inside, weights = zip(*corner, strict=True)
        pixels = picked(x, [*leading, *places]) if is_traced(x) else x[(*leading, *places)]
        if fill_mode == "constant":
            pixels = np.where(functools.reduce(operator.and_, inside)[rest], pixels, fill)
        if not order:
            return pixels
        terms.append(widened(floating(pixels)) * functools.reduce(operator.mul, weights)[rest])
    total = sum(terms[1:], terms[0])
    return (_rounded(total) if x.dtype.kind in "iu" else total).astype(x.dtype)


@provides(IMAGE)
def map_coordinates(
    inputs: Any, coordinates: Any, order: int, fill_mode: str = "constant", fill_value: Any = 0.0
) -> Any:
    x, at = array(inputs), widened(floating(coordinates))
    require_choice("order", order, (0, 1))
    if at.ndim < 2 or at.shape[0] != x.ndim:
        problem = f"an array of them for each of the {x.ndim} axes of the inputs, not the shape {at.shape}"
        raise error(ValueError, f"coordinates must have {problem}")
    return _sampled(x, [], [at[axis] for axis in range(x.ndim)], order, fill_mode, fill_value)


def _grid(x: Any) -> tuple[Any, Any]:
    """The row and the column of each pixel."""
    return arange_along(x.shape[1], 2).astype(numpy.float32), np.arange(x.shape[2]).astype(numpy.float32)


def _warped(x: Any, rows: Any, columns: Any, interpolation: str, fill_mode: str, fill_value: Any) -> Any:
    require_choice("interpolation", interpolation, _ORDERS)
    return _sampled(
        x, [arange_along(x.shape[0], 3)], [rows, columns], _ORDERS[interpolation], fill_mode, fill_value
    )


def _coefficients(transform: Any, x: Any) -> list[Any]:
    """Each of the 8, in a shape that broadcasts over the pixels."""
    transform = widened(floating(transform))
    transform = transform[None] if transform.ndim == 1 else transform
    if transform.ndim != 2 or transform.shape[1] != 8:
        raise error(ValueError, f"a transform must have the shape (8,) or (batch, 8), not {transform.shape}")
    if transform.shape[0] != x.shape[0] and transform.shape[0] != 1:
        raise error(ValueError, f"there are {transform.shape[0]} transforms for {x.shape[0]} images")
    return [transform[:, number, None, None] for number in range(8)]


@provides(IMAGE)
def affine_transform(
    images: Any,
    transform: Any,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: Any = 0,
    data_format: Any = None,
) -> Any:
    x, restored = as_batch(images, data_format)
    (a0, a1, a2, b0, b1, b2, _, _), (row, column) = _coefficients(transform, x), _grid(x)
    places = b0 * column + b1 * row + b2, a0 * column + a1 * row + a2
    return restored(_warped(x, *places, interpolation, fill_mode, fill_value))


def _basis(points: Any) -> tuple[Any, Any, Any]:
    """The first three of four points, the line that faces each, and the fourth's distances from the lines."""
    points = np.concatenate([points, np.ones_like(points[..., :1])], -1)
    corners = points[..., :3, :]
    lines = np.cross(np.roll(corners, -1, -2), np.roll(corners, -2, -2))
    return corners, lines, (lines * points[..., 3:, :]).sum(-1, keepdims=True)


@provides(IMAGE)
def compute_homography_matrix(start_points: Any, end_points: Any) -> Any:
    """The 8 coefficients of the projection that takes the end points to the start points."""
    start, end = array(start_points, "float64"), array(end_points, "float64")
    if start.shape != end.shape or start.shape[-2:] != (4, 2) or start.ndim > 3:
        problem = f"the shape (4, 2) or (batch, 4, 2), not {start.shape} and {end.shape}"
        raise error(ValueError, f"start_points and end_points must both have {problem}")
    (corners, _, wanted), (_, lines, given) = _basis(start), _basis(end)
    matrix = ((corners * wanted / given).mT @ lines).reshape(*start.shape[:-2], 9)
    return (matrix[..., :8] / matrix[..., 8:]).astype(numpy.float32)


@provides(IMAGE)
def perspective_transform(
    images: Any,
    start_points: Any,
    end_points: Any,
    interpolation: str = "bilinear",
    fill_value: Any = 0,
    data_format: Any = None,
) -> Any:
    x, restored = as_batch(images, data_format)
    a0, a1, a2, b0, b1, b2, c0, c1 = _coefficients(compute_homography_matrix(start_points, end_points), x)
    row, column = _grid(x)
    depth = c0 * column + c1 * row + 1
    places = (b0 * column + b1 * row + b2) / depth, (a0 * column + a1 * row + a2) / depth
    return restored(_warped(x, *places, interpolation, "constant", fill_value))


def _blur_matrix(length: Any, sigma: Any) -> Any:
    """A Gaussian that is cut at 3 sigma. As a matrix, it compiles for a sigma that is drawn in the step."""
    reach, sigma = np.floor(3 * sigma), np.maximum(sigma, 1e-6)

    def bell(distance: Any) -> Any:
        distance = distance.astype(numpy.float32)
        return np.where(np.abs(distance) <= reach, np.exp(-0.5 * np.square(distance / sigma)), 0)

    integral = math.sqrt(2 * math.pi) * sigma * erf((reach + 0.5) / (math.sqrt(2) * sigma))
    total = np.where(reach < length, 2 * bell(np.arange(length)).sum() - 1, integral)
    return bell(arange_along(length, 2) - np.arange(length)) / total


@provides(IMAGE)
def elastic_transform(
    images: Any,
    alpha: Any = 20.0,
    sigma: Any = 5.0,
    interpolation: str = "bilinear",
    fill_mode: str = "reflect",
    fill_value: Any = 0.0,
    seed: Any = None,
    data_format: Any = None,
) -> Any:
    x, restored = as_batch(images, data_format)
    (count, height, width, _), (row, column), sigma = x.shape, _grid(x), array(sigma, "float32")
    noise = normal((count, 2, height, width), 0.0, sigma * array(alpha, "float32"), "float32", seed)
    shifts = _blur_matrix(height, sigma) @ noise @ _blur_matrix(width, sigma)
    return restored(
        _warped(x, row + shifts[:, 0], column + shifts[:, 1], interpolation, fill_mode, fill_value)
    )
