"""Max pools that tell where each maximum lies, as a position in C order among an image's spatial axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from assay.ir.dtypes import I32, I64, DType
from assay.ir.graph import Value
from assay.ir.size import Shape, dense_strides
from assay.nn.pooling import (
    Axes,
    covering,
    image_windows,
    over_taps,
    read_windows,
    spread_table,
    tap_axes,
    tap_places,
    taps_inside,
)
from assay.ops.emitter import Emitter
from assay.ops.reduction import identity


def flat_places(b: Emitter, tables: Sequence[Value], space: Shape, shape: Shape, dtype: DType) -> Value:
    """Where the elements lie that `read_windows` gives for these tables."""
    parts = []
    for axis, (table, stride) in enumerate(zip(tables, dense_strides(space), strict=True)):
        clipped = b.apply("minimum", b.apply("maximum", table, 0), b.size_value(space[axis] - 1))
        share = b.convert(b.apply("multiply", clipped, b.size_value(stride)), dtype)
        parts.append(spread_table(b, share, axis, shape))
    return functools.reduce(functools.partial(b.apply, "add"), parts)


def place_of_maxima(b: Emitter, windows: Value, maxima: Value, places: Value) -> Value:
    """As PyTorch chooses: the last NaN of a window, or else its first maximum."""
    attains = b.apply("equal", windows, b.stretch(maxima, windows.shape, tap_axes(windows)))
    keys = b.apply("where", attains, places, identity("min", places.dtype))
    if not windows.dtype.is_float:
        return b.convert(over_taps(b, "min", keys), I64)
    least = over_taps(b, "min", b.apply("where", b.apply("isnan", windows), b.apply("invert", places), keys))
    return b.convert(b.apply("maximum", least, b.apply("invert", least)), I64)


def maxima_places(b: Emitter, image: Value, maxima: Value, axes: Axes, dtype: DType = I32) -> Value:
    """`dtype` must hold every position."""
    # A clipped read repeats an element of its own window, unless the window has gaps.
    masked = [axis.dilation > 1 for axis in axes]
    windows = image_windows(b, image, axes, masked, identity("max", image.dtype))
    tables = [tap_places(b, axis) for axis in axes]
    places = flat_places(b, tables, image.shape[1:-1], windows.shape, dtype)
    for place, axis in enumerate(axes):
        if masked[place]:
            is_inside = spread_table(b, taps_inside(b, axis), place, windows.shape)
            places = b.apply("where", is_inside, places, identity("min", dtype))
    return place_of_maxima(b, windows, maxima, places)


def gathered_at(b: Emitter, g: Value, places: Value, axes: Axes, dtype: DType = I32) -> Value:
    """For each element of the image, the sum of `g` over the windows that chose it."""
    windows, _, exist = zip(*(covering(b, axis) for axis in axes), strict=True)
    terms = read_windows(b, g, windows)
    own = [b.positions(table.shape, 0) for table in windows]
    own_places = flat_places(b, own, tuple(axis.length for axis in axes), terms.shape, dtype)
    for place, exists in enumerate(exist):
        own_places = b.apply("where", spread_table(b, exists, place, terms.shape), own_places, -1)
    is_due = b.apply("equal", read_windows(b, b.convert(places, dtype), windows), own_places)
    return over_taps(b, "sum", b.apply("where", is_due, terms, 0))
