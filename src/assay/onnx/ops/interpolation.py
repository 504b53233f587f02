"""Resamples one axis of an array."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from assay.lowering.sampling import cubic_weights, made_now
from assay.onnx.ops.common import np
from assay.tracing.arrays import is_traced
from assay.tracing.arrays.taking import taken
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.arrays.traced_scalar import compute

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


class Axis(NamedTuple):
    """The sizes and the scale are traced numbers if they differ between runs."""

    place: int
    length: Any
    size: Any  # of the result
    scale: Any
    start: float = 0.0  # of the part that is cropped, as a share of the axis
    end: float = 1.0

    @property
    def whole_scale(self) -> int:
        """0 if it is not sure to be a whole number."""
        return int(self.scale) if not is_traced(self.scale) and self.scale.is_integer() else 0

    @property
    def is_unchanged(self) -> bool:
        return self.whole_scale == 1 and (self.start, self.end) == (0, 1)

    @property
    def grows(self) -> bool:
        """In this run. It only steers the order of the work."""
        return bool(getattr(self.scale, "example", self.scale) > 1)

    def along(self, table: Any, x: Any) -> Any:
        """A table, shaped to go along this axis of `x`."""
        return table.reshape(*table.shape, *[1] * (x.ndim - self.place - 1))


class Filter(NamedTuple):
    mode: str
    a: float = -0.75
    antialias: bool = False
    excludes_outside: bool = False


def coordinates(axis: Axis, transform: str, dtype: Any) -> Any:
    """Where in the input each element of the result lies."""
    index = np.arange(axis.size).astype(dtype)
    length, size, scale = (np.asarray(n).astype(dtype) for n in (axis.length, axis.size, axis.scale))
    match transform:
        case "asymmetric":
            return index / scale
        case "half_pixel":
            return (index + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return np.where(size > 1, (index + 0.5) / scale - 0.5, 0)
        case "half_pixel_symmetric":
            return length / 2 * (1 - size / (scale * length)) + (index + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            return (index + 0.5) / scale
        case "align_corners":
            return index * (length - 1) / np.maximum(size - 1, 1)
        case "tf_crop_and_resize":
            start, end = (np.asarray(share, dtype) for share in (axis.start, axis.end))
            spread = start * (length - 1) + index * (end - start) * (length - 1) / np.maximum(size - 1, 1)
            return np.where(size > 1, spread, (start + end) / 2 * (length - 1))
    raise ValueError(f"coordinate_transformation_mode can't be {transform!r}")


def _taken(x: Any, positions: Any, axis: Axis, in_c_order: bool = False) -> Any:
    """The positions are clipped. A read along merged axes makes the compiler store `x` in C order."""
    positions, place = np.clip(positions, 0, axis.length - 1).astype(np.int64), axis.place
    if not in_c_order:
        return new_array(taken(x.read(), made_now(positions).read(), place))
    before, after, count = x.shape[:place], x.shape[place + 1 :], math.prod(x.shape[:place])
    rows = np.arange(count).reshape(*before, *[1] * positions.ndim) * axis.length + made_now(positions)
    return new_array(taken(x.reshape(count * axis.length, *after).read(), rows.read(), 0))


def nearest(x: Any, axis: Axis, transform: str, rounding: str) -> Any:
    is_floor = rounding == "floor" and transform in ("asymmetric", "tf_half_pixel_for_nn")
    is_round = rounding in ("round_prefer_floor", "round_prefer_ceil") and transform in _CENTRED
    is_half_down = rounding == "round_prefer_floor" and transform == "asymmetric" and axis.whole_scale == 2
    if axis.whole_scale and (is_floor or is_round or is_half_down):
        return np.repeat(x, axis.whole_scale, axis.place)
    # In float32, so that a tie falls as it does in ONNX Runtime.
    at = coordinates(axis, transform, np.float32)
    below = np.floor(at)
    match rounding:
        case "floor":
            positions = below
        case "ceil":
            positions = np.ceil(at)
        case "round_prefer_floor":
            positions = below + (at - below > 0.5)
        case "round_prefer_ceil":
            positions = below + (at - below >= 0.5)
        case _:
            raise ValueError(f"nearest_mode can't be {rounding!r}")
    return _taken(x, positions, axis)


def interpolated(x: Any, axis: Axis, transform: str, kernel: Filter, in_c_order: bool) -> Any:
    if kernel.mode not in ("linear", "cubic"):
        raise ValueError(f"mode can't be {kernel.mode!r}")
    squeeze = compute(min, axis.scale, 1.0) if kernel.antialias and axis.size != 0 else 1.0
    reach = math.ceil((1 if kernel.mode == "linear" else 2) / squeeze)
    at = coordinates(axis, transform, np.float64)[:, None]
    positions = np.floor(at) + (np.arange(2 * reach) + (1 - reach))
    distance = abs(positions - at) * squeeze
    weights = np.maximum(1 - distance, 0) if kernel.mode == "linear" else cubic_weights(distance, kernel.a)
    if kernel.excludes_outside:
        weights = np.where((positions >= 0) & (positions < axis.length), weights, 0)
    if kernel.excludes_outside or kernel.antialias:
        weights = weights / weights.sum(axis=1, keepdims=True)
    weights = made_now(weights.astype(x.dtype))
    if is_traced(reach) or reach > 2:
        return (_taken(x, positions, axis, in_c_order) * axis.along(weights, x)).sum(axis=axis.place + 1)
    first, *others = (
        _taken(x, positions[:, tap], axis, in_c_order) * axis.along(weights[:, tap], x)
        for tap in range(2 * reach)
    )
    return sum(others, first)
