"""Gelu, in forms that keep their digits for negative numbers, where 1 + erf and 1 + tanh would cancel."""

from __future__ import annotations

import math
from typing import Any

from assay.ir.dtypes import F64
from assay.ir.graph import Array, Value
from assay.nn.calls import flag, float_type, named, new_call, promoted, real_array
from assay.ops import CustomGradient
from assay.ops.emitter import Emitter
from assay.tracing.arrays import traceable

_FLOOR = -40.0  # below it gelu is 0 even in float64, and -inf must not be multiplied by 0

# A minimax fit, for a from 0 to 14.5, of the normal distribution's tail beyond a as `exp(-a*a/2) * t * P(t)`,
# where t is `_PIVOT / (_PIVOT + a)`. Its relative error is 1.3e-7. The highest power comes first.
_PIVOT = 3.25
_TAIL = (
    0.0362699925,
    -0.1469156,
    0.169042542,
    -0.025193444,
    0.114907823,
    0.105852067,
    0.123309742,
    0.122726942,
)


@traceable
def gelu(x: Any, *, approximate: bool = False) -> Array:
    """`x` times the normal distribution function of `x` or, if `approximate`, its usual formula with tanh."""
    with named("gelu"):
        b, x = new_call(), real_array(x, "x")
        dtype = float_type(promoted(x))
        value = b.widen(b.value(x, dtype))
        if flag(approximate, "approximate"):
            result = _by_tanh(b, value)
        elif b.is_differentiated:  # the derivative of a fit would be longer, and less accurate
            forward = b.region([value.type], lambda inner, x: [_exact(inner, x), x])
            backward = b.region([value.type] * 2, lambda inner, x, g: [inner.times(g, _slope(inner, x))])
            result = b.add_node(CustomGradient(forward, backward, 1), value)[0]
        else:
            result = _exact(b, value)
        return b.result(b.convert(result, dtype), x)


def _floored(b: Emitter, x: Value) -> Value:
    return b.apply("where", b.apply("less", x, _FLOOR), _FLOOR, x)


def _by_tanh(b: Emitter, x: Value) -> Value:
    x, slope = _floored(b, x), math.sqrt(8 / math.pi)
    factor = b.apply("add", b.apply("multiply", b.apply("multiply", x, x), 0.044715 * slope), slope)
    return b.apply("multiply", x, b.apply("expit", b.apply("multiply", x, factor)))


def _exact(b: Emitter, x: Value) -> Value:
    return b.apply("multiply", _floored(b, x), normal_distribution(b, x))


def _slope(b: Emitter, x: Value) -> Value:
    density = b.apply("multiply", _bell(b, x), 1 / math.sqrt(2 * math.pi))
    return b.apply("add", normal_distribution(b, x), b.times(x, density))


def _bell(b: Emitter, x: Value) -> Value:
    return b.apply("exp", b.apply("multiply", b.apply("multiply", x, -0.5), x))


def normal_distribution(b: Emitter, x: Value) -> Value:
    if x.dtype is F64:
        return b.apply("multiply", b.apply("erfc", b.apply("multiply", x, -math.sqrt(0.5))), 0.5)
    # erfc takes several times as long, for a precision that the rounding of its argument would waste.
    is_negative = b.apply("less", x, 0)
    distance = b.apply("where", is_negative, b.apply("negative", x), x)  # `absolute` has no slope at 0
    t = b.apply("divide", _PIVOT, b.apply("add", distance, _PIVOT))
    series = b.number(_TAIL[0], x.dtype)
    for coefficient in _TAIL[1:]:
        series = b.apply("add", b.apply("multiply", series, t), coefficient)
    tail = b.apply("multiply", b.apply("multiply", series, t), _bell(b, x))
    return b.apply("where", is_negative, tail, b.apply("subtract", 1, tail))
