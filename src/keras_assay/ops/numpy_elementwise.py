"""Arithmetic, comparisons and the elementary functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from keras.src.backend.common.backend_utils import vectorize_impl

from assay.errors import error
from assay.tracing.arrays import is_traced
from keras_assay.ops.common import array, floating, is_number, np, promoted, widened
from keras_assay.ops.options import plain
from keras_assay.ops.table import CORE, NUMPY, provides


def numeric(*operands: Any) -> list[Any]:
    """Promoted, and with bools as integers."""
    arrays = promoted(*operands)
    return [x.astype("int32") for x in arrays] if arrays[0].dtype.kind == "b" else arrays


def _floats(*operands: Any) -> list[Any]:
    return promoted(*operands, to_float=True)


def _float_tensors(*operands: Any) -> list[Any]:
    """Here a Python float counts as a tensor of `floatx`."""
    return _floats(*map(array, operands))


def _truths(*operands: Any) -> list[Any]:
    return [array(x, "bool") for x in operands]


def _as_in_numpy(name: str, convert: Callable[..., list[Any]]) -> Callable[..., Any]:
    function = getattr(np, name)
    return lambda *operands: function(*convert(*operands))


# NumPy's functions of these names, by what is done to their operands first.
_FAMILIES: dict[Callable[..., list[Any]], str] = {
    promoted: """
        add subtract multiply negative maximum minimum sign equal not_equal greater greater_equal less
        less_equal bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_invert isfinite isinf isnan
        real imag
    """,
    numeric: "mod floor_divide square gcd lcm left_shift right_shift bitwise_left_shift bitwise_right_shift",
    _floats: """
        divide true_divide reciprocal sqrt exp expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan
        sinh cosh tanh arcsinh arccosh arctanh ceil floor signbit
    """,
    _float_tensors: "arctan2 heaviside logaddexp logaddexp2 nextafter",
    _truths: "logical_and logical_or logical_xor logical_not",
}
for _convert, _names in _FAMILIES.items():
    for _name in _names.split():
        provides(NUMPY, _name)(_as_in_numpy(_name, _convert))


def is_exact(x: Any) -> bool:
    """Whether it holds integers or bools."""
    return x.dtype.kind in "biu"


@provides(NUMPY, "absolute", "abs")
def absolute(x: Any) -> Any:
    x = array(x)
    if not is_traced(x) or x.dtype.kind in "biuc":
        return np.absolute(x)
    return np.where(x < 0, -x, x + 0)  # the slope at 0 is 1, as on JAX; the sum turns -0 into 0


@provides(NUMPY)
def power(x1: Any, x2: Any) -> Any:
    return np.power(*numeric(x1, x2))


@provides(NUMPY)
def conjugate(x: Any) -> Any:
    x = array(x)
    return np.conjugate(x) if x.dtype.kind == "c" else x


@provides(NUMPY)
def isreal(x: Any) -> Any:
    return np.imag(array(x)) == 0


@provides(NUMPY)
def isposinf(x: Any) -> Any:
    return floating(x) == math.inf


@provides(NUMPY)
def isneginf(x: Any) -> Any:
    return floating(x) == -math.inf


@provides(NUMPY)
def isclose(x1: Any, x2: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x1, x2 = map(widened, _floats(x1, x2))
    is_near = np.absolute(x1 - x2) <= array(atol) + array(rtol) * np.absolute(x2)
    is_close = (x1 == x2) | (is_near & np.isfinite(x1) & np.isfinite(x2))
    return is_close | (np.isnan(x1) & np.isnan(x2)) if equal_nan else is_close


@provides(NUMPY)
def clip(x: Any, x_min: Any, x_max: Any) -> Any:
    x = x if is_number(x) else numeric(x)[0]
    x = x if x_min is None else np.maximum(*promoted(x, x_min))
    return array(x) if x_max is None else np.minimum(*promoted(x, x_max))


@provides(NUMPY)
def trunc(x: Any) -> Any:
    x = array(x)
    return x if is_exact(x) else np.trunc(x)


@provides(NUMPY)
def round_(x: Any, decimals: Any = 0) -> Any:
    x, decimals = array(x), plain(decimals)
    if not is_exact(x):
        return np.round(widened(x), decimals).astype(x.dtype) if decimals else np.rint(x)
    return x if decimals >= 0 else np.round(x, decimals)


@provides(NUMPY)
def ldexp(x1: Any, x2: Any) -> Any:
    x1, x2 = floating(x1), array(x2)
    if x2.dtype.kind not in "iu":
        raise error(TypeError, f"ldexp: the exponent must be an integer, and not {x2.dtype}")
    return np.ldexp(widened(x1), x2).astype(x1.dtype)


@provides(NUMPY)
def sinc(x: Any) -> Any:
    x = floating(x)
    return np.sinc(widened(x)).astype(x.dtype)


@provides(NUMPY)
def i0(x: Any) -> Any:
    """The power series up to 20 and the asymptotic one beyond, each with the terms that float64 needs."""
    x = floating(x)
    size = np.absolute(widened(x))
    near, far = np.minimum(size, 21), np.clip(size, 19, 1000)
    series = tail = 1
    for k in range(38, 0, -1):
        series = 1 + series * (near * near) * (0.25 / k**2)
    for k in range(24, 0, -1):
        tail = 1 + tail * (1 / far) * ((2 * k - 1) ** 2 / (8 * k))
    root = np.exp(far / 2)  # the whole power overflows before the result does
    return np.where(size < 20, series, root * (tail / np.sqrt(math.tau * far)) * root).astype(x.dtype)


@provides(NUMPY)
def nan_to_num(x: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = array(x)
    if is_exact(x):
        return x
    if x.dtype.kind == "c":
        return np.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)
    greatest = np.nextafter(array(math.inf, x.dtype), array(0, x.dtype))
    result = np.where(np.isnan(x), array(nan, x.dtype), x)
    result = np.where(x == math.inf, greatest if posinf is None else array(posinf, x.dtype), result)
    return np.where(x == -math.inf, -greatest if neginf is None else array(neginf, x.dtype), result)


@provides(NUMPY)
def where(condition: Any, x1: Any = None, x2: Any = None) -> Any:
    if x1 is None and x2 is None:
        return nonzero(condition)
    return np.where(array(condition, "bool"), *promoted(x1, x2))


@provides(NUMPY)
def nonzero(x: Any) -> Any:
    return tuple(index.astype("int32") for index in np.nonzero(array(x)))


@provides(NUMPY)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if not len(condlist) or len(condlist) != len(choicelist):
        counts = f"{len(condlist)} conditions and {len(choicelist)} choices"
        raise error(
            ValueError, f"select: it needs a choice for each condition, and at least one; got {counts}"
        )
    result, *choices = promoted(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = np.where(array(condition, "bool"), choice, result)
    return result


@provides(NUMPY)
def divide_no_nan(x1: Any, x2: Any) -> Any:
    x1, x2 = _float_tensors(x1, x2)
    return np.where(x2 == 0, array(0, x1.dtype), x1 / x2)


@provides(NUMPY, calls_back=True)
def vectorize(pyfunc: Callable[..., Any], *, excluded: Any = None, signature: Any = None) -> Any:
    def mapped(function: Callable[..., Any], in_axes: Any = 0) -> Callable[..., Any]:
        def call(*xs: Any) -> Any:
            places = [place for place in range(len(xs)) if in_axes == 0 or in_axes[place] is not None]

            def of_rows(rows: Any) -> Any:
                given = dict(zip(places, rows, strict=True))
                return function(*(given.get(place, x) for place, x in enumerate(xs)))

            return CORE.vectorized_map(of_rows, [xs[place] for place in places])

        return call

    return vectorize_impl(pyfunc, mapped, excluded=excluded, signature=signature)
