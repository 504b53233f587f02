"""Special functions, by series and iterations in float64 that are exact enough for a float32 result."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy

from assay.lowering.formulas import apply
from assay.lowering.special import BERNOULLI, SHIFT, log_gamma, polynomial, rising
from assay.torch.ops.common import Lowering, aten, np
from assay.torch.ops.promotion import cast
from assay.torch.ops.table import lowers
from assay.tracing.arrays.state import NoLowering

_ROOT_PI = math.sqrt(math.pi)


def _in_float64(*ops: Any) -> Callable[[Callable[[Any], Any]], Any]:
    def register(formula: Callable[[Any], Any]) -> Any:
        @lowers(*ops)
        def lowering(node: Lowering, x: Any) -> Any:
            if node.dtype == numpy.float64:
                raise NoLowering("its formula is not exact enough for float64")
            return cast(formula(cast(cast(x, node.dtype), numpy.float64)), node.dtype)

        return formula

    return register


_in_float64(aten.lgamma)(log_gamma)


@_in_float64(aten.digamma)
def _digamma(x: Any) -> Any:
    size, fraction = np.where(x < 0, 1 - x, x), x - np.rint(x)
    far, (product, slope) = size + SHIFT, rising(size)
    terms = [0, *(b / (2 * k) for k, b in enumerate(BERNOULLI, 1))]
    result = np.log(far) - 0.5 / far - polynomial(1 / (far * far), terms) - slope / product
    reflected = np.where(fraction == 0, math.nan, result - math.pi / np.tan(math.pi * fraction))
    return np.where(x == math.inf, x, np.where(x < 0, reflected, result))


def _inverse_error(tail: Any, excess: Callable[[Any], Any], steps: int) -> Any:
    """The y >= 0 with `erfc(y) == tail`, by Halley's method. `excess(y)` is how far `erf(y)` is too high."""
    logarithm, shape = np.log(tail * (2 - tail)), 0.147
    middle = 2 / (math.pi * shape) + logarithm / 2
    y = np.sqrt(np.maximum(np.sqrt(middle * middle - logarithm / shape) - middle, 0))  # within 1 in 200
    for _ in range(steps):
        newton = excess(y) * np.exp(y * y) * (_ROOT_PI / 2)
        y = y - newton / (1 + y * newton)
    return np.where(tail == 0, math.inf, y)


@_in_float64(aten.erfinv)
def _inverse_erf(x: Any) -> Any:
    size = np.abs(x)
    return np.copysign(_inverse_error(1 - size, lambda y: apply("erf", y) - size, 2), x)


@_in_float64(aten.special_ndtri)
def _normal_quantile(p: Any) -> Any:
    tail = 2 * np.minimum(p, 1 - p)
    return np.copysign(math.sqrt(2) * _inverse_error(tail, lambda y: tail - apply("erfc", y), 3), p - 0.5)


@_in_float64(aten.special_erfcx)
def _scaled_erfc(x: Any) -> Any:
    far = polynomial(1 / (x * x), (1, -1 / 2, 3 / 4, -15 / 8)) / (x * _ROOT_PI)
    return np.where(x > 25, far, np.exp(x * x) * apply("erfc", x))


@_in_float64(aten.special_log_ndtr)
def _log_normal_share(x: Any) -> Any:
    t = x * math.sqrt(0.5)
    return np.where(x < -1, np.log(_scaled_erfc(-t) / 2) - t * t, np.log1p(-apply("erfc", t) / 2))


def _bessel(x: Any, order: int, is_scaled: bool) -> Any:
    """The modified function of the first kind: its power series up to 12, and then its asymptotic one."""
    size = np.abs(x)
    near = polynomial(x * x / 4, [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(22)])
    near = near * size / 2 if order else near
    terms = [math.prod(((2 * j + 1) ** 2 - 4 * order) / (8 * j + 8) for j in range(k)) for k in range(14)]
    far = polynomial(1 / size, terms) / np.sqrt(2 * math.pi * size)
    near, far = (near * np.exp(-size), far) if is_scaled else (near, far * np.exp(size))
    result = np.where(size < 12, near, far)
    return np.copysign(result, x) if order else result


_in_float64(aten.i0, aten.special_modified_bessel_i0)(lambda x: _bessel(x, 0, False))
_in_float64(aten.special_i1, aten.special_modified_bessel_i1)(lambda x: _bessel(x, 1, False))
_in_float64(aten.special_i0e)(lambda x: _bessel(x, 0, True))
_in_float64(aten.special_i1e)(lambda x: _bessel(x, 1, True))
