"""What each ufunc computes, on operands that already have the dtype and shape of its loop."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, F32, F64, DType
from assay.ir.graph import Value
from assay.ir.size import Shape, product
from assay.ops import FUNCTIONS, Constant, Reduce
from assay.tracing.arrays import bit_formulas
from assay.tracing.arrays.broadcasting import spread
from assay.tracing.arrays.state import active


def _apply(function: str, *operands: Value | float) -> Value:
    return active().apply(function, *operands)


def _same(x: Value) -> Value:
    return x


def _named(function: str) -> Callable[..., Value]:
    return lambda *operands: _apply(function, *operands)


def _logical(function: str) -> Callable[..., Value]:
    return lambda *operands: _apply(function, *(active().convert(x, BOOL) for x in operands))


def _always(answer: bool) -> Callable[[Value], Value]:
    return lambda x: active().literal(answer, BOOL)


def _widened(formula: Callable[[Value], Value], x: Value) -> Value:
    """A formula of several steps, which for 16-bit floats rounds only once."""
    trace = active()
    return trace.convert(formula(trace.convert(x, F32)), x.dtype) if x.dtype.is_half else formula(x)


def _scaled(numerator: float, denominator: float) -> Callable[[Value], Value]:
    def multiply(x: Value) -> Value:
        number = x.dtype.numpy.type
        return _apply("multiply", x, number(numerator) / number(denominator))

    return lambda x: _widened(multiply, x)


def _modf(x: Value) -> tuple[Value, Value]:
    whole = _apply("trunc", x)
    fraction = _apply("where", _apply("isinf", x), 0, _apply("subtract", x, whole))
    return _apply("copysign", fraction, x), whole


def _clip(x: Value, low: Value, high: Value) -> Value:
    if x.dtype.is_float and not low.shape and not high.shape:
        # With scalar bounds NumPy keeps x at a tie, so that -0.0 stays -0.0. A NaN bound wins.
        for outside, bound in (("less", low), ("greater", high)):
            x = _apply(
                "where", _apply("bitwise_or", _apply(outside, x, bound), _apply("isnan", bound)), bound, x
            )
        return x
    return _apply("minimum", _apply("maximum", x, low), high)


def platform_answer(function: Callable[[Any], Any], number: int, dtype: DType) -> Value | None:
    """What NumPy gives where C leaves a cast undefined, or None if its vector and scalar loops disagree."""
    with np.errstate(all="ignore"):
        answers = {int(n) for count in (1, 255) for n in function(np.full(count, number, dtype.numpy))}
    return active().literal(answers.pop(), dtype) if len(answers) == 1 else None


def _integer_reciprocal(x: Value) -> Value | None:
    of_zero = platform_answer(np.reciprocal, 0, x.dtype)
    if of_zero is None:
        return None
    truncated = _apply("where", _apply("equal", _apply("absolute", x), 1), x, 0)
    return _apply("where", _apply("equal", x, 0), of_zero, truncated)


# For what is no elementwise op of the same name: the ufunc, the dtype kinds, and the formula.
_FORMULAS: list[tuple[str, str, Callable[..., Any]]] = [
    ("positive", "iufc", _same),
    ("conjugate", "iuf", _same),
    ("absolute", "b", _same),
    ("floor ceil trunc", "biu", _same),
    ("fabs", "f", _named("absolute")),
    ("fmax", "biu", _named("maximum")),
    ("fmin", "biu", _named("minimum")),
    ("float_power", "fc", _named("power")),
    ("square", "iufc", lambda x: _apply("multiply", x, x)),
    ("reciprocal", "f", lambda x: _apply("divide", 1, x)),
    ("reciprocal", "iu", _integer_reciprocal),
    ("ldexp", "f", bit_formulas.ldexp),
    ("frexp", "f", bit_formulas.frexp),
    ("spacing", "f", bit_formulas.spacing),
    ("bitwise_count", "iu", bit_formulas.bitwise_count),
    ("deg2rad radians", "f", _scaled(np.pi, 180)),
    ("rad2deg degrees", "f", _scaled(180, np.pi)),
    ("logical_and", "biufc", _logical("bitwise_and")),
    ("logical_or", "biufc", _logical("bitwise_or")),
    ("logical_xor", "biufc", _logical("bitwise_xor")),
    ("logical_not", "biufc", _logical("invert")),
    ("isnan isinf", "biu", _always(False)),
    ("isfinite", "biu", _always(True)),
    ("divmod", "iuf", lambda x, y: (_apply("floor_divide", x, y), _apply("remainder", x, y))),
    ("modf", "f", _modf),
    ("clip", "biuf", _clip),
]
_BY_NAME = {
    (name, k): formula for names, kinds, formula in _FORMULAS for name in names.split() for k in kinds
}
_NAMES = {*FUNCTIONS, *(name for name, _ in _BY_NAME)}


def has_formula(ufunc: np.ufunc) -> bool:
    """For some dtype."""
    name = ufunc.__name__
    special = sys.modules.get("scipy.special") if name in ("erf", "erfc", "expit") else None
    # SciPy has a `log1p` of its own, and anybody may make a ufunc called `add`.
    return name in _NAMES and getattr(special or np._core.umath, name, None) is ufunc  # type: ignore[attr-defined]


def lower(ufunc: np.ufunc, values: list[Value]) -> Sequence[Value] | None:
    """The results, or None if there is no formula."""
    name, dtype = ufunc.__name__, values[0].dtype
    if not has_formula(ufunc):
        return None
    if name != "ldexp" and any(value.dtype is not dtype for value in values):
        return None
    if formula := _BY_NAME.get((name, dtype.kind)):
        results = formula(*values)
        return results if results is None or isinstance(results, tuple) else [results]
    if name in FUNCTIONS and dtype.kind in FUNCTIONS[name].kinds:
        return [_apply(name, *values)]
    return None


def _square(x: Value) -> Value:
    return _apply("multiply", x, x)


# Each stays within 2 ULP, and overflows only where the true result does. `1 / (x * x)` would not.
_SMALL_POWERS: dict[float, Callable[[Value], Value]] = {
    0: lambda x: active().literal(1, x.dtype),
    1: _same,
    2: _square,
    3: lambda x: _apply("multiply", _square(x), x),
    4: lambda x: _square(_square(x)),
    -1: lambda x: _apply("divide", 1, x),
    -2: lambda x: _square(_apply("divide", 1, x)),
}


def _literal(value: Value) -> Any:
    op = value.node.op if value.node else None
    return op.value.item() if isinstance(op, Constant) and not value.shape else None


def power(base: Value, exponent: Value, dims: Shape, half_is_root: bool = True) -> Value:
    """NumPy's float32 and float64 loops take the root for a scalar 0.5, which differs at -0.0 and -inf."""
    trace = active()
    dtype, number = base.dtype, _literal(exponent)
    base = spread(base, dims)
    if dtype.kind == "i" and (number is None or number < 0):
        allowed = _apply("greater_equal", exponent, 0)
        if allowed.shape:
            allowed = trace.add(Reduce("min", tuple(range(len(allowed.shape)))), allowed)
        if dims:  # with no element to compute, NumPy does not look
            allowed = _apply("bitwise_or", allowed, _apply("equal", trace.size_value(product(dims)), 0))
        trace.require(allowed, ValueError, "Integers to negative integer powers are not allowed.")
    elif dtype.kind != "c" and number in _SMALL_POWERS:
        return _widened(_SMALL_POWERS[number], base)
    half_is_root &= dtype in (F32, F64) and not exponent.shape
    if half_is_root and number == 0.5:
        return _apply("sqrt", base)
    result = _apply("power", base, spread(exponent, dims))
    if half_is_root and number is None:
        return _apply("where", _apply("equal", exponent, 0.5), _apply("sqrt", base), result)
    return result
