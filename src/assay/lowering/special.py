"""Special functions that several front ends need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy

from assay.tracing.arrays import numpy_proxy

np: Any = numpy_proxy

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # the even ones, from the second
SHIFT = 8  # from there on Stirling's series is as exact as float64
_ZETA = (math.pi**2 / 6, 1.2020569031595942)  # at 2 and 3

# Giles's fits of `erfinv(x) / x` for float32, in w = -log(1 - x^2) below and above 5.
_CENTRE = (
    *(1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087),
    *(-4.39150654e-06, -3.5233877e-06, 3.43273939e-07, 2.81022636e-08),
)
_TAILS = (
    *(2.83297682, 1.00167406, 0.00943887047, -0.0076224613, 0.00573950773),
    *(-0.00367342844, 0.00134934322, 0.000100950558, -0.000200214257),
)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The constant comes first."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def rising(x: Any) -> tuple[Any, Any]:
    """`x (x + 1) ...` up to the shift, and its derivative."""
    product, slope = x, 1.0
    for step in range(1, SHIFT):
        product, slope = product * (x + step), slope * (x + step) + product
    return product, slope


def log_gamma(x: Any) -> Any:
    """Of a float64, and exact enough for a float32 result."""
    size = np.abs(x)
    far = size + SHIFT
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]
    result = (far - 0.5) * np.log(far) - far + polynomial(1 / (far * far), terms) / far
    result = result - np.log(rising(size)[0] / math.sqrt(2 * math.pi))
    for shift in (0, 1):  # round the roots at 1 and 2, where those terms cancel
        taylor = (0, shift - numpy.euler_gamma, (_ZETA[0] - shift) / 2, (shift - _ZETA[1]) / 3)
        result = np.where(np.abs(gap := size - (1 + shift)) < 1e-3, polynomial(gap, taylor), result)
    reflected = np.log(math.pi / np.abs(x * np.sin(math.pi * (x - np.rint(x))))) - result
    return np.where(np.isinf(x), math.inf, np.where(x < 0, reflected, result))


def inverse_erf(x: Any, limit: float = 1) -> Any:
    """Of a float32 that is nearer to 0 than `limit`."""
    w = -np.log((1 - x) * (1 + x))
    ratio = polynomial(w - 2.5, _CENTRE)
    if 1 - limit * limit < math.exp(-5):
        ratio = np.where(w < 5, ratio, polynomial(np.sqrt(np.abs(w)) - 3, _TAILS))
    return ratio * x
