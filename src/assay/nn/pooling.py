"""Pools. Windows are views or clipped reads, and few need a padded image. Their gradients only gather."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from assay.ir.dtypes import I32
from assay.ir.graph import Array, TensorType, Value
from assay.ir.size import Dim, Shape, ceil_divide
from assay.nn.calls import Call, flag, float_type, named, new_call, promoted
from assay.nn.options import Padding, PerAxis, Windows, image_array, per_axis, place_windows
from assay.ops import CustomGradient, Restride, Slice, Update
from assay.ops.emitter import Emitter
from assay.ops.reduction import identity
from assay.tracing.arrays import traceable

Axes: TypeAlias = Sequence[Windows]

_NO_TAP = 2**29  # above the number of any tap, yet three of it fit an int32


@traceable
def max_pool(
    x: Any,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Array:
    """The greatest element of each window of `x[N, C, *space]`. Its gradient goes to the first such element.

    `stride` is `window` unless given. `padding` is as for `conv`, but takes no part in a maximum.
    `ceil_mode` adds a last window that is cut short, if it starts inside `x`.
    """
    with named("max_pool"):
        b, x = new_call(), image_array(x)
        image = b.move_axis(b.value(x, promoted(x)), 1, -1)
        axes = _place(b, image, window, stride, padding, dilation, ceil_mode)
        if b.is_differentiated and image.dtype.is_float:
            return b.image(_with_gradient(b, image, axes, maxima_and_taps), x)
        return b.image(window_maxima(b, image, axes), x)


@traceable
def avg_pool(
    x: Any,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window of `x[N, C, *space]`. The options are those of `max_pool`.

    The padding is zeros, which count towards the divisor if `count_include_pad` is set.
    """
    with named("avg_pool"):
        b, x = new_call(), image_array(x)
        dtype, with_padding = float_type(promoted(x)), flag(count_include_pad, "count_include_pad")
        image = b.move_axis(b.widen(b.value(x, dtype)), 1, -1)
        axes = _place(b, image, window, stride, padding, dilation, ceil_mode)
        sums = (
            _with_gradient(b, image, axes, window_sums)
            if b.is_differentiated
            else window_sums(b, image, axes)[0]
        )
        return b.image(b.convert(b.apply("divide", sums, divisors(b, sums, axes, with_padding)), dtype), x)


def _place(
    b: Call, image: Value, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> Axes:
    space = image.shape[1:-1]
    taps = per_axis(window, "window", len(space))
    stride = taps if stride is None else stride
    axes = place_windows(b, space, taps, stride, padding, dilation, flag(ceil_mode, "ceil_mode"))
    require_poolable(b, axes)
    return axes


def require_poolable(b: Call, axes: Axes) -> None:
    for axis in axes:
        if (most := max(map(b.example, (axis.before, axis.after)))) >= axis.span:
            raise ValueError(f"a padding of {most} would fill a window of {axis.span}; use less padding")
    if math.prod(taps := tuple(axis.taps for axis in axes)) >= _NO_TAP:
        raise ValueError(f"a window of {taps} is too large")


def window_maxima(b: Emitter, image: Value, axes: Axes) -> Value:
    if _overlap_widely(axes):
        return _by_axes(b, "max", image, axes)
    # A clipped read repeats an element of its own window, unless the window has gaps.
    masked = [axis.dilation > 1 for axis in axes]
    return over_taps(b, "max", image_windows(b, image, axes, masked, identity("max", image.dtype)))


def maxima_and_taps(b: Emitter, image: Value, axes: Axes) -> list[Value]:
    """Also the number of the first tap that holds each maximum."""
    maxima, windows = window_maxima(b, image, axes), image_windows(b, image, axes, [False] * len(axes), 0)
    taps = [(b.positions((axis.count, axis.taps), 1), taps_inside(b, axis)) for axis in axes]
    numbers = _tap_numbers(b, taps, axes, windows.shape)
    # A window whose taps all miss the image gets a number that no tap has.
    attains = b.attains(windows, b.stretch(maxima, windows.shape, tap_axes(windows)))
    return [maxima, over_taps(b, "min", b.apply("where", attains, numbers, _NO_TAP - 1))]


def window_sums(b: Emitter, image: Value, axes: Axes) -> list[Value]:
    if _overlap_widely(axes):
        return [_by_axes(b, "sum", image, axes)]
    return [over_taps(b, "sum", image_windows(b, image, axes, [True] * len(axes), 0))]


def _overlap_widely(axes: Axes) -> bool:
    return sum(axis.taps > 2 * axis.stride for axis in axes) > 1


def _by_axes(b: Emitter, kind: str, image: Value, axes: Axes) -> Value:
    """One axis after another, so that windows share their work. That pays for a padded image."""
    for place, axis in enumerate(axes, 1):
        if not axis.is_inside:
            length = axis.before + axis.length + axis.after + (axis.stride - 1) * axis.may_overhang
            padded = TensorType(image.dtype, (*image.shape[:place], length, *image.shape[place + 1 :]))
            starts = tuple(axis.before if other == place else 0 for other in range(padded.rank))
            image = b.add(
                Update(starts, (1,) * padded.rank), b.full(identity(kind, image.dtype), padded), image
            )
            axis = replace(axis, length=length, before=0, after=0, may_overhang=False)
        alone = [Windows(length, 1, 1, 1, 0, 0, length, False) for length in image.shape[1:-1]]
        alone[place - 1] = axis
        image = over_taps(b, kind, image_windows(b, image, alone, [False] * len(axes), 0))
    return image


def divisors(b: Emitter, sums: Value, axes: Axes, with_padding: bool) -> Value:
    counts, fixed = [], 1
    for place, axis in enumerate(axes, 1):
        if axis.is_inside or (with_padding and not axis.may_overhang):
            fixed *= axis.taps
            continue
        low, high = (-axis.before, axis.length + axis.after) if with_padding else (0, axis.length)
        counted = b.convert(_between(b, tap_places(b, axis), low, high), sums.dtype)
        others = [other for other in range(sums.type.rank) if other != place]
        counts.append(b.stretch(b.reduce("sum", counted, [1]), sums.shape, others))
    return functools.reduce(functools.partial(b.apply, "multiply"), counts, b.number(fixed, sums.dtype))


def _with_gradient(
    b: Emitter, image: Value, axes: Axes, pool: Callable[[Emitter, Value, Axes], list[Value]]
) -> Value:
    """`pool` gives its result and, if only one tap of each window has a part in that, the tap's number."""
    forward = b.region([image.type], lambda inner, x: pool(inner, x, axes))
    result, *chosen = (value.type for value in forward.outputs)
    backward = b.region([*chosen, result], lambda inner, *xs: [gathered(inner, axes, xs[-1], *xs[:-1])])
    return b.add_node(CustomGradient(forward, backward, 1), image)[0]


def gathered(b: Emitter, axes: Axes, g: Value, chosen: Value | None = None) -> Value:
    """For each element of the image, the sum of `g` over the windows in which it has a part."""
    windows, taps, exist = zip(*(covering(b, axis) for axis in axes), strict=True)
    terms = b.widen(read_windows(b, g, windows))
    numbers = _tap_numbers(b, list(zip(taps, exist, strict=True)), axes, terms.shape)
    if chosen is None:
        is_due = b.apply("less", numbers, _NO_TAP)
    else:
        is_due = b.apply("equal", numbers, read_windows(b, chosen, windows))
    return b.convert(over_taps(b, "sum", b.apply("where", is_due, terms, 0)), g.dtype)


def covering(b: Emitter, axis: Windows) -> tuple[Value, Value, Value]:
    """A row for each element: the windows that may hold it, as which tap, and whether each does."""
    nearby = ceil_divide(axis.span, axis.stride)
    assert isinstance(nearby, int)
    shape = axis.length, min(nearby, axis.taps)
    place, turn = b.apply("add", b.positions(shape, 0), b.size_value(axis.before)), b.positions(shape, 1)
    if nearby <= axis.taps:
        window = b.apply("subtract", b.apply("floor_divide", place, axis.stride), turn)
    else:
        window = b.apply(
            "floor_divide", b.apply("subtract", place, b.apply("multiply", turn, axis.dilation)), axis.stride
        )
    offset = b.apply("subtract", place, b.apply("multiply", window, axis.stride))
    tap = b.apply("floor_divide", offset, axis.dilation) if nearby <= axis.taps else turn
    is_tap = b.apply(
        "equal", b.apply("multiply", b.apply("minimum", tap, axis.taps - 1), axis.dilation), offset
    )
    return window, tap, b.apply("bitwise_and", is_tap, _between(b, window, 0, axis.count))


def image_windows(b: Emitter, image: Value, axes: Axes, masked: Sequence[bool], fill: float) -> Value:
    """[batch, *windows, *taps, channels]. Outside lies `fill` on a masked axis, else the edge."""
    if all(axis.is_inside for axis in axes):
        batch, *_, channels = image.shape
        rank = len(axes)
        every = (batch, *(a.length - a.span + 1 for a in axes), *(a.span for a in axes), channels)
        sums = ((0,), *((a, a + rank) for a in range(1, rank + 1)), (2 * rank + 1,))
        shape = (batch, *(a.count for a in axes), *(a.taps for a in axes), channels)
        steps = (1, *(a.stride for a in axes), *(a.dilation for a in axes), 1)
        return b.add(Slice((0,) * len(shape), shape, steps), b.add(Restride(every, sums), image))
    windows = read_windows(b, image, [tap_places(b, axis) for axis in axes])
    for place, axis in enumerate(axes):
        if masked[place] and not axis.is_inside:
            windows = b.apply(
                "where", spread_table(b, taps_inside(b, axis), place, windows.shape), windows, fill
            )
    return windows


def tap_places(b: Emitter, axis: Windows) -> Value:
    """Where each tap of each window lies."""
    shape = axis.count, axis.taps
    starts = b.apply("multiply", b.positions(shape, 0), axis.stride)
    offsets = b.apply("multiply", b.positions(shape, 1), axis.dilation)
    return b.apply("subtract", b.apply("add", starts, offsets), b.size_value(axis.before))


def taps_inside(b: Emitter, axis: Windows) -> Value:
    return _between(b, tap_places(b, axis), 0, axis.length)


def _between(b: Emitter, x: Value, low: Dim, high: Dim) -> Value:
    above, below = b.apply("greater_equal", x, b.size_value(low)), b.apply("less", x, b.size_value(high))
    return b.apply("bitwise_and", above, below)


def read_windows(b: Emitter, image: Value, tables: Sequence[Value]) -> Value:
    """[batch, *rows, *columns, channels], from a table of indices for each spatial axis."""
    grid = (*(table.shape[0] for table in tables), *(table.shape[1] for table in tables))
    rank = len(tables)
    indices = [
        b.stretch(table, grid, [a for a in range(2 * rank) if a % rank != place])
        for place, table in enumerate(tables)
    ]
    return b.move_axis(b.gather(b.move_axis(image, 0, -2), *indices), -2, 0)


def spread_table(b: Emitter, table: Value, place: int, shape: Shape) -> Value:
    """The table of one spatial axis, repeated along the other axes of what `read_windows` gives."""
    own = 1 + place, len(shape) // 2 + place
    return b.stretch(table, shape, [axis for axis in range(len(shape)) if axis not in own])


def _tap_numbers(b: Emitter, taps: Sequence[tuple[Value, Value]], axes: Axes, shape: Shape) -> Value:
    """In C order, from a table of taps for each axis and whether they exist. Else at least `_NO_TAP`."""
    parts = []
    for place, (tap, exists) in enumerate(taps):
        share = b.apply("multiply", tap, math.prod(axis.taps for axis in axes[place + 1 :]))
        parts.append(spread_table(b, b.convert(b.apply("where", exists, share, _NO_TAP), I32), place, shape))
    return functools.reduce(functools.partial(b.apply, "add"), parts)


def tap_axes(windows: Value) -> range:
    return range(windows.type.rank // 2, windows.type.rank - 1)


def over_taps(b: Emitter, kind: str, windows: Value) -> Value:
    return b.reduce(kind, windows, tap_axes(windows))
