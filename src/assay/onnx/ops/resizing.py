"""Resize and Upsample: the sizes that their operands ask for."""

from __future__ import annotations

import math
from typing import Any

import numpy

from assay.onnx.ops.common import Lowering, axis_of, np, widened
from assay.onnx.ops.interpolation import Axis, Filter, coordinates, interpolated, nearest
from assay.onnx.ops.moving import sizes_of, with_room
from assay.onnx.ops.table import lowers
from assay.tracing.arrays import is_traced
from assay.tracing.arrays.traced_scalar import compute

_FINEST = 64  # a scale with this denominator gives a size that can be written with the input's
_TABLE_BYTES = 128  # while the tables are made, for each element of an axis


@lowers("Upsample")
def upsample(node: Lowering, x: Any, given: Any = None, *, mode: str = "nearest", scales: Any = None) -> Any:
    """Also Resize in opset 10."""
    factors = numpy.array(scales, numpy.float32) if given is None else node.value(given)
    axes = _by_scales(x, range(x.ndim), factors.ravel().tolist())
    if mode != "nearest":
        return _resized(node, x, axes, "asymmetric", Filter("linear" if mode == "bilinear" else mode))
    for axis in axes:
        x = x if axis.is_unchanged else nearest(x, axis, "asymmetric", "ceil" if axis.scale < 1 else "floor")
    return x


@lowers("Resize")
def resize(
    node: Lowering,
    x: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Any:
    if node.version < 11:
        return upsample(node, x, roi, mode=mode)
    places = [axis_of(axis, x.ndim) for axis in axes or range(x.ndim)]
    if len(set(places)) != len(places):
        raise ValueError("axes must not repeat an axis")
    has_scales, has_sizes = (item is not None and item.size != 0 for item in (scales, sizes))
    if has_scales == has_sizes:
        raise ValueError("it needs either scales or sizes")
    if has_scales:
        found = _by_scales(x, places, node.value(scales).ravel().tolist())
    else:
        found = _by_sizes(x, places, node.ints(sizes), keep_aspect_ratio_policy)
    transform = coordinate_transformation_mode
    if transform == "tf_crop_and_resize":
        ends = [] if roi is None else node.value(roi).ravel().tolist()
        if len(ends) != 2 * len(found):
            raise ValueError(f"roi must have a start and an end for each of {len(found)} axes")
        found = [axis._replace(start=ends[i], end=ends[len(found) + i]) for i, axis in enumerate(found)]
    found = [axis for axis in found if not axis.is_unchanged]
    if mode == "nearest":
        for axis in found:
            x = nearest(x, axis, transform, nearest_mode)
    else:
        x = _resized(
            node, x, found, transform, Filter(mode, cubic_coeff_a, bool(antialias), bool(exclude_outside))
        )
    for axis in found if transform == "tf_crop_and_resize" else ():
        at = axis.along(coordinates(axis, transform, np.float32), x)
        x = np.where((at < 0) | (at > axis.length - 1), numpy.array(extrapolation_value).astype(x.dtype), x)
    return x


def _resized(node: Lowering, x: Any, axes: list[Axis], transform: str, kernel: Filter) -> Any:
    y = widened(x) if x.element.is_float else x.astype(np.float32 if x.itemsize < 4 else np.float64)
    changed = [axis for axis in axes if not axis.is_unchanged]
    # The last axis is the dearest to read at scattered places, so it goes while there are fewest rows.
    changed.sort(key=lambda axis: -axis.place if axis.grows else axis.place - x.ndim * 2)
    # A model's output is in C order, and it is cheaper to leave a convolution's layout before growing.
    is_output = node.node.outputs[0] in node.scope.plan.outputs
    for axis in changed:
        y = interpolated(y, axis, transform, kernel, is_output and axis.grows and axis is not changed[0])
    if x.element.is_integer:
        y = np.clip(np.rint(y), numpy.iinfo(x.dtype).min, numpy.iinfo(x.dtype).max)
    return y.astype(x.dtype) if changed else x


def _require_one_each(numbers: list[Any], places: Any, name: str) -> None:
    if len(numbers) != len(places):
        raise ValueError(f"{name} must have one number for each of {len(places)} axes, not {len(numbers)}")


def _by_scales(x: Any, places: Any, scales: list[float]) -> list[Axis]:
    _require_one_each(scales, places, "scales")
    axes = []
    for place, scale in zip(places, scales, strict=True):
        if not 0 < scale < 2**31:
            raise ValueError(f"a scale can't be {scale}")
        length, (above, below) = x.shape[place], scale.as_integer_ratio()
        count = length * above // below if below <= _FINEST else compute(_scaled, length, scale)
        axes.append(Axis(place, length, count, scale))
    return _with_room(x, axes)


def _with_room(x: Any, axes: list[Axis]) -> list[Axis]:
    """Before any table is made for them."""
    sizes = dict(enumerate(x.shape)) | {axis.place: axis.size for axis in axes}
    for shape, itemsize in [
        (list(sizes.values()), x.itemsize),
        *(([axis.size], _TABLE_BYTES) for axis in axes),
    ]:
        with_room(sizes_of(shape), itemsize)
    return axes


def _scaled(length: int, scale: float) -> int:
    """In float32, as ONNX Runtime has it, so that 10 times 0.7 is 7."""
    return int(numpy.float32(length) * numpy.float32(scale))


def _by_sizes(x: Any, places: list[int], sizes: list[Any], policy: str) -> list[Axis]:
    _require_one_each(sizes, places, "sizes")
    lengths = [x.shape[place] for place in places]
    for length, size in zip(lengths, sizes, strict=True):
        if size < 0 or (length == 0 and size != 0):
            raise ValueError(f"an axis of {length} elements can't be resized to {size}")
    scales = list(map(_ratio, sizes, lengths))
    if policy != "stretch":
        if policy not in ("not_larger", "not_smaller"):
            raise ValueError(f"keep_aspect_ratio_policy can't be {policy!r}")
        scale = compute(min if policy == "not_larger" else max, *scales, scales[0])
        scales, sizes = [scale] * len(places), [math.floor(scale * length + 0.5) for length in lengths]
    return _with_room(x, list(map(Axis, places, lengths, sizes, scales)))


def _ratio(size: Any, length: Any) -> Any:
    """A plain float if it is sure to be the same whole number in every run."""
    if length == 0:
        return 1.0
    whole = getattr(size, "example", size) // getattr(length, "example", length)
    rest = size - whole * length
    return float(whole) if whole and not is_traced(rest) and rest == 0 else size / length
