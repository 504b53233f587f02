"""The hyperbolic functions and their inverses, from exp and log at extra precision."""

from __future__ import annotations

import math
from collections.abc import Callable

from assay.loops.code import Value
from assay.loops.maths import piecewise
from assay.loops.maths.exponential import LN2, Exponent, exp_pair, reach, unclamped_expit
from assay.loops.maths.floats import copysign, layout, numbers, polynomial
from assay.loops.maths.logarithm import log_of_sum
from assay.loops.maths.pairs import Pair, exact_product, exact_sum, ordered_sum, quotient, square_root


def _mean_of_exponentials(size: Value, sign: float) -> Value:
    """`(exp(size) + sign * exp(-size)) / 2`, scaled last so that it overflows no sooner than it must."""
    b = size.builder
    n, rising = exp_pair(b.minimum(reach(size), size))
    weight = Exponent.nearest(b.minimum(n.value, layout(size).fraction_bits), -2.0).power()
    falling = quotient(weight * sign, None, rising)
    head = ordered_sum(rising.high, falling.high)
    return n.scale((head.high + (head.low + (rising.low + falling.low))) * 0.5)


def _odd(x: Value, of_size: Value) -> Value:
    """An odd function with slope 1 at 0, from its value at `abs(x)` where that is not tiny."""
    return x.builder.select(abs(x) < layout(x).negligible, x, copysign(of_size, x))


def sinh(x: Value) -> Value:
    return _odd(x, _mean_of_exponentials(abs(x), -1.0))


def cosh(x: Value) -> Value:
    return _mean_of_exponentials(abs(x), 1.0)


def tanh(x: Value) -> Value:
    if piecewise.available(x):
        return piecewise.evaluate("tanh", x)
    b = x.builder
    size = b.minimum((layout(x).fraction_bits + 4) * LN2 / 2, abs(x))
    square = size * size
    inner = b.fma(size * square, polynomial(square, numbers("tanh", x)), size)
    outer = b.fma(unclamped_expit(size * -2.0), -2.0, 1.0)
    return copysign(b.select(size < 0.625, inner, outer), x)


def _log_with_root(x: Value, addend: float) -> Value:
    """`log(x + sqrt(x**2 + addend))`."""
    b = x.builder
    square = exact_product(x, x)
    radicand = exact_sum(square.high, addend)
    root = square_root(ordered_sum(radicand.high, radicand.low + square.low))
    total = ordered_sum(root.high, x) if addend > 0 else ordered_sum(x, root.high)
    large = x > 1 / layout(x).negligible  # the sum is then 2 x, and the square may overflow
    return log_of_sum(Pair(b.select(large, x, total.high), b.select(large, 0.0, total.low + root.low)), large)


def arcsinh(x: Value) -> Value:
    return _odd(x, _log_with_root(abs(x), 1.0))


def arccosh(x: Value) -> Value:
    return x.builder.select(x < 1, math.nan, _log_with_root(x, -1.0))


def arctanh(x: Value) -> Value:
    b, size = x.builder, abs(x)
    ratio = quotient(*ordered_sum(1.0, size), ordered_sum(1.0, -size))
    return _odd(x, b.select(size > 1, math.nan, log_of_sum(ratio) * 0.5))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "arcsinh": arcsinh,
    "arccosh": arccosh,
    "arctanh": arctanh,
}
