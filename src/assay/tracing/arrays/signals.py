"""Functions of sampled values: interpolation, derivatives, integrals, polynomials, windows and filters."""

from __future__ import annotations

from typing import Any

import numpy as np

from assay.ir.dtypes import F64
from assay.ops import SearchSorted
from assay.tracing.arrays.arguments import (
    as_axes,
    as_axis,
    comparable,
    counts_of,
    integers,
    is_sequence,
    of_rank,
    require_all,
    require_elements,
)
from assay.tracing.arrays.axes import iota, size_scalar
from assay.tracing.arrays.compositions import diff
from assay.tracing.arrays.creation import full
from assay.tracing.arrays.found_sizes import is_found, require_equal
from assay.tracing.arrays.indexing import along
from assay.tracing.arrays.matrices import restrided_view
from assay.tracing.arrays.operands import as_array, common_type, operand
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.taking import taken
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import from_dim

_MOST_COEFFICIENTS = 256  # Horner's rule is unrolled
_MANY_TAPS = 128  # with fewer, the ends of a filter's output are not worth a second form


def _doubles(a: Any, rank: int | None = None) -> Any:
    x = comparable(a)
    if rank not in (None, x.ndim):
        raise NoLowering(UNSUPPORTED)
    return new_array(active().convert(x.read(), F64))


def _at(line: TracedArray, places: Any) -> Any:
    return new_array(taken(line.read(), places.read(), 0))


def _wrapped(knots: Any, values: Any, period: Any) -> tuple[Any, Any]:
    """The knots of one period in order, with one more at each end."""
    order = np.argsort(knots % period)
    ring = _at(as_array(order), (iota(knots.dims[0] + 2) - 1) % size_scalar(knots.dims[0]))
    knots = _at(knots % period, ring)
    knots[:1] -= period
    knots[-1:] += period
    return knots, _at(values, ring)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> TracedArray:
    trace, points, knots, values = active(), _doubles(x), _doubles(xp, 1), _doubles(fp, 1)
    require_equal(knots.dims[0], values.dims[0], (ValueError, "fp and xp are not of the same length."))
    require_elements(knots.dims[0], ValueError, "array of sample points is empty")
    values = new_array(trace.reshape(values.read(), knots.dims))
    if period is not None:
        period, left, right = abs(_doubles(period, 0)), None, None
        require_all(period != 0, ValueError, "period must be a non-zero value")
        points, (knots, values) = points % period, _wrapped(knots, values, period)
    count = size_scalar(knots.dims[0])
    after: Any = new_array(trace.add(SearchSorted("right"), knots.read(), points.read()))
    (x0, y0), (x1, y1) = ((_at(knots, place), _at(values, place)) for place in (after - 1, after))
    slope = (y1 - y0) / (x1 - x0)
    # An infinite end may give NaN when measured from one side only.
    result, other = slope * (points - x0) + y0, slope * (points - x1) + y1
    result = np.where(np.isnan(result), np.where(np.isnan(other) & (y0 == y1), y0, other), result)
    # Where a knot is hit the line gives its value, and also the gradient, unless the slope is not finite.
    is_level = (after == 0) | (after == count) | ((points == x0) & (result != y0))
    result = np.where(is_level, y0, result)
    if left is not None:
        result = np.where(after == 0, _doubles(left, 0), result)
    if right is not None:
        result = np.where((after == count) & (points > x0), _doubles(right, 0), result)
    result = np.where(np.isnan(points) & (count > 1), points, result)
    return new_array(as_array(result).read(), is_scalar=True)


def _edge_slope(f: Any, near: Any, far: Any, order: int) -> Any:
    """At the start of the last axis, where the first two steps are `near` and `far`."""
    if order == 1:
        return (f[..., 1] - f[..., 0]) / near
    share = near / (near + far)
    return -(1 + share) / near * f[..., 0] + (1 / near + 1 / far) * f[..., 1] - share / far * f[..., 2]


def _slopes(f: Any, spacing: Any, order: int, out: Any) -> None:
    """Along the last axis. The spacing is one step, or the coordinates."""
    if is_sequence(spacing):
        line = comparable(spacing)
        if line.ndim != 1 or not active().sizes.equal(line.dims[0], f.dims[-1]):
            raise NoLowering(UNSUPPORTED)
        steps = diff(line.astype(float) if line.element.is_integer else line)
        back, ahead, ends = steps[:-1], steps[1:], [steps[i] for i in (0, order - 1, -1, -order)]
        span = back + ahead
        uneven = -ahead / (back * span) * f[..., :-2] + (ahead - back) / (back * ahead) * f[..., 1:-1]
        uneven += back / (ahead * span) * f[..., 2:]
        out[..., 1:-1] = np.where(np.all(steps == steps[0]), (f[..., 2:] - f[..., :-2]) / span, uneven)
    else:
        ends = [operand(spacing)] * 4
        out[..., 1:-1] = (f[..., 2:] - f[..., :-2]) / (2.0 * ends[0])
    out[..., 0] = _edge_slope(f, ends[0], ends[1], order)
    if order == 1:
        out[..., -1] = _edge_slope(f[..., -2:], ends[2], ends[3], order)
    else:
        out[..., -1] = 0 - _edge_slope(f[..., ::-1], ends[2], ends[3], order)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    x = of_rank(comparable(f))
    axes = tuple(range(x.ndim)) if axis is None else as_axes(axis, x.ndim)
    spacings = varargs or (1.0,)
    spacings *= len(axes) if len(spacings) == 1 and not is_sequence(spacings[0]) else 1
    if len(spacings) != len(axes) or edge_order not in (1, 2) or x.dtype.kind not in "iuf":
        raise NoLowering(UNSUPPORTED)
    x, order, results = x.astype(float) if x.element.is_integer else x, int(edge_order), []
    for place, spacing in zip(axes, spacings, strict=True):
        if not active().sizes.at_least(x.dims[place], order + 1):
            raise NoLowering("the array is too short")
        results.append(np.empty_like(x))
        _slopes(np.moveaxis(x, place, -1), spacing, order, np.moveaxis(results[-1], place, -1))
    return results[0] if len(axes) == 1 else tuple(results)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights = of_rank(y)
    place, widths = as_axis(axis, heights.ndim), operand(dx)
    if x is not None and of_rank(x).ndim == 1:
        widths = diff(x)[(..., *[None] * (heights.ndim - 1 - place))]
    elif x is not None:
        widths = diff(x, axis=axis)
    sides: list[Any] = [along(heights, place, 1, None), along(heights, place, None, -1)]
    return (widths * (sides[0] + sides[1]) / 2.0).sum(axis)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    coefficients, points = of_rank(p), of_rank(x, 0)
    if active().sizes.pin(coefficients.dims[0]) > _MOST_COEFFICIENTS:
        raise NoLowering("the polynomial is too long")
    total = np.zeros_like(points)
    for coefficient in coefficients:
        total = total * points + coefficient
    return total


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    array, widths = of_rank(x), counts_of(window_shape)
    axes = range(array.ndim) if axis is None else [as_axis(place, array.ndim) for place in integers(axis)]
    if len(axes) != len(widths):
        raise NoLowering(UNSUPPORTED)
    dims, sums = list(array.dims), [[place] for place in range(array.ndim)]
    for new, (place, width) in enumerate(zip(axes, widths, strict=True), array.ndim):
        problem = "window shape cannot be larger than input array shape"
        active().require_size(dims[place], width, ValueError, problem)
        dims[place] -= width - 1
        sums[place].append(new)
    return restrided_view(array, active().sizes.resolve_all((*dims, *widths)), tuple(map(tuple, sums)))


def _overhanging(part: Any, taps: Any, before: Any, after: Any) -> Any:
    """The outputs for which some taps lie outside. They add nothing, even if they are infinite."""
    from assay.tracing.control.branches import cond  # which builds on traced arrays

    padded = np.concatenate([full(before, 0, part.dtype), part, full(after, 0, part.dtype)])
    width = taps.shape[0]

    def times_zeros() -> Any:
        return sliding_window_view(padded, width) @ taps

    def masked() -> Any:  # takes over twice as long
        places = iota(as_array(padded).dims[0]) - before
        is_inside = sliding_window_view((places >= 0) & (places < part.shape[0]), width)
        return np.vecdot(sliding_window_view(padded, width), np.where(is_inside, taps, taps.dtype.type(0)))

    if not taps.element.is_float:
        return times_zeros()
    if active().is_eager or not active().sizes.holds(taps.dims[0], _MANY_TAPS):
        return masked()
    return cond(np.isfinite(taps).all(), times_zeros, masked)


def _filtered(signal: Any, taps: Any, mode: str) -> Any:
    """The correlation of a signal with no more taps than it has elements."""
    width, parts = taps.shape[0], []
    middle = sliding_window_view(signal, width) @ taps
    if mode == "valid":
        return middle
    before, after = (width - 1, width - 1) if mode == "full" else (width // 2, (width - 1) // 2)
    if before > 0:
        parts.append(_overhanging(signal[: width - 1], taps, before, 0))
    parts.append(middle)
    if after > 0:
        parts.append(_overhanging(signal[from_dim(active(), middle.dims[0]) :], taps, 0, after))
    return np.concatenate(parts)


def _longer_first(a: Any, v: Any, mode: Any) -> tuple[Any, Any, bool]:
    sizes, pair = active().sizes, [comparable(a), comparable(v)]
    if mode not in ("full", "same", "valid") or any(x.ndim != 1 or is_found(*x.dims) for x in pair):
        raise NoLowering(UNSUPPORTED)
    if any(x.element.name == "bf16" for x in pair):
        raise NoLowering("it has no lowering for bfloat16")
    first, second = (x.astype(common_type(pair).numpy) for x in pair)
    is_swapped = not sizes.at_least(first.dims[0], second.dims[0])
    longer, shorter = (second, first) if is_swapped else (first, second)
    if not sizes.at_least(shorter.dims[0], 1):
        raise NoLowering("the array is empty")
    return longer, shorter, is_swapped


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    signal, taps, _ = _longer_first(a, v, mode)
    return _filtered(signal, taps[::-1], mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    signal, taps, is_swapped = _longer_first(a, v, mode)
    result = _filtered(signal, taps, mode)
    return result[::-1].copy() if is_swapped else result
