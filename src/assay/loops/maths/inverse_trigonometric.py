"""arcsin, arccos, arctan and arctan2: a multiple of pi/4 plus an odd polynomial of a small number."""

from __future__ import annotations

import math
from collections.abc import Callable

from assay.loops.code import Value
from assay.loops.maths.exact import signbit, sqrt
from assay.loops.maths.floats import copysign, numbers, polynomial

# Above this ratio the angle is measured from pi/4. It is then at least 1/2, where floats are far enough
# apart to hide the roundings of the extra steps.
_NEAR_DIAGONAL = 0.5625


def _arcsine_parts(size: Value) -> tuple[Value, Value, Value]:
    """For `arccos(size) = 2 arcsin(sqrt(z))` above 1/2: that `2 sqrt(z)`, z or `size**2`, and the series."""
    b = size.builder
    z = b.minimum(size * size, b.fma(size, -0.5, 0.5))
    return sqrt(b.fma(size, -2.0, 2.0)), z, polynomial(z, numbers("arcsin", size))


def arcsin(x: Value) -> Value:
    b, size = x.builder, abs(x)
    root, z, series = _arcsine_parts(size)
    high, low = numbers("pi/2 short", x)  # so short that `head` is exact whenever the result is below 1
    outer = size > 0.5
    head = b.select(outer, high - root, size)
    tail = b.fma(b.select(outer, -root, size) * z, series, b.select(outer, low, b.coerce(0.0, x.type)))
    return copysign(head + tail, x)


def arccos(x: Value) -> Value:
    b, size = x.builder, abs(x)
    root, z, series = _arcsine_parts(size)
    high, low = numbers("pi/2", x)
    outer = size > 0.5
    first = b.select(outer, copysign(root, x), -x)
    quarter_turns = b.select(outer, 1.0 - copysign(1.0, x), 1.0)
    return b.fma(quarter_turns, high, first) + b.fma(first * z, series, quarter_turns * low)


def _angle(rise: Value, run: Value, backward: Value | None) -> Value:
    """The angle of a point with coordinates that are not negative, mirrored where `backward`."""
    b = rise.builder
    steep = rise > run
    smaller, larger = b.select(steep, run, rise), b.select(steep, rise, run)
    diagonal = smaller > larger * _NEAR_DIAGONAL
    t = b.select(diagonal, smaller - larger, smaller) / b.select(diagonal, smaller + larger, larger)
    eighth_turns = b.select(diagonal, 1.0, b.coerce(0.0, t.type))
    for mirrored, mirror in ((steep, 2.0), (backward, 4.0)):
        if mirrored is not None:
            eighth_turns, t = (
                b.select(mirrored, mirror - eighth_turns, eighth_turns),
                b.select(mirrored, -t, t),
            )
    high, low = numbers("pi/4 short", t)
    square = t * t
    tail = b.fma(t * square, polynomial(square, numbers("arctan", t)), eighth_turns * low)
    return b.fma(eighth_turns, high, t) + tail


def arctan(x: Value) -> Value:
    return copysign(_angle(abs(x), x.builder.coerce(1.0, x.type), None), x)


def arctan2(y: Value, x: Value) -> Value:
    b, rise, run = x.builder, abs(y), abs(x)
    # Two zeros or infinities have no ratio, large numbers overflow when added, and subnormals compare badly.
    factor = b.select(rise + run < 1, 2.0**64, b.select((rise > 1) & (run > 1), 0.5, b.coerce(1.0, x.type)))
    both_infinite = rise.eq(math.inf) & run.eq(math.inf)
    run = b.select((rise + run).eq(0), 1.0, run)
    rise, run = (b.select(both_infinite, 1.0, size * factor) for size in (rise, run))
    return copysign(_angle(rise, run, signbit(x)), y)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "arcsin": arcsin,
    "arccos": arccos,
    "arctan": arctan,
    "arctan2": arctan2,
}
