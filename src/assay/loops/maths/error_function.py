"""erf and erfc."""

from __future__ import annotations

from collections.abc import Callable

from assay.ir.dtypes import F32
from assay.loops.code import Value
from assay.loops.maths import piecewise
from assay.loops.maths.exponential import exp_pair, reduce
from assay.loops.maths.floats import copysign, numbers, polynomial
from assay.loops.maths.pairs import exact_product, exact_sum, ordered_sum, quotient, times


def erf(x: Value) -> Value:
    if piecewise.available(x):
        return piecewise.evaluate("erf", x)
    b = x.builder
    size = b.minimum(4.0 if x.dtype is F32 else 6.0, abs(x))  # from there on the result is 1
    inner = b.fma(size, polynomial(size * size, numbers("erf", x)), size)
    n, r = reduce(polynomial(size - 1.0, numbers("log erfc", x)))
    outer = b.fma(-n.power(), polynomial(r, (1.0, 1.0, *numbers("exp", x))), 1.0)
    return copysign(b.select(size < 1, inner, outer), x)


def erfc(x: Value) -> Value:
    """`exp(-x**2) (1 + p(t)) / (1 + 2 x)` for x >= 0, where p is small and `t = (x - 3) / (x + 3)`."""
    b = x.builder
    size = b.minimum(10.5 if x.dtype is F32 else 27.5, abs(x))  # from there on the result is 0
    square = exact_product(size, size)
    n, gaussian = exp_pair(-square.high, -square.low)
    t = quotient(*exact_sum(size, -3.0), exact_sum(size, 3.0)).rounded()
    # p has the factor (1 + t) / 2. Computed from x instead, that keeps its digits near 0.
    correction = size / (size + 3.0) * polynomial(t, numbers("erfc", x), 3)
    scaled = quotient(*ordered_sum(1.0, correction), exact_sum(size + size, 1.0))
    result = n.scale(times(gaussian, *scaled).rounded())
    return b.select(x < 0, 2.0 - result, result)


FUNCTIONS: dict[str, Callable[..., Value]] = {"erf": erf, "erfc": erfc}
