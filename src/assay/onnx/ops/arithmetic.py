"""Arithmetic, logic and comparisons on each element."""

from __future__ import annotations

import functools
import math
from typing import Any

from assay.lowering.formulas import apply
from assay.onnx.ops.common import Lowering, np, widened
from assay.onnx.ops.gelu_forms import as_gelu
from assay.onnx.ops.narrow import decode
from assay.onnx.ops.numbers import alike, fixed_number, literal, truncated_quotient
from assay.onnx.ops.softmax_forms import log_of_total
from assay.onnx.ops.table import lowers
from assay.tracing.arrays.broadcasting import broadcastable
from assay.tracing.arrays.state import active

_UFUNCS = {
    **{"Add": "add", "Sub": "subtract", "Neg": "negative", "Abs": "absolute"},
    **{"Sign": "sign", "Reciprocal": "reciprocal", "Sqrt": "sqrt"},
    **{"Floor": "floor", "Ceil": "ceil", "Round": "rint"},
    **{"Exp": "exp", "Expm1": "expm1", "Log1p": "log1p"},
    **{"Sin": "sin", "Cos": "cos", "Tan": "tan", "Asin": "arcsin", "Acos": "arccos", "Atan": "arctan"},
    **{"Sinh": "sinh", "Cosh": "cosh", "Tanh": "tanh"},
    **{"Asinh": "arcsinh", "Acosh": "arccosh", "Atanh": "arctanh"},
    **{"Equal": "equal", "Less": "less", "LessOrEqual": "less_equal"},
    **{"Greater": "greater", "GreaterOrEqual": "greater_equal"},
    **{"And": "logical_and", "Or": "logical_or", "Xor": "logical_xor", "Not": "logical_not"},
    **{"BitwiseAnd": "bitwise_and", "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor"},
    **{"BitwiseNot": "invert"},
}


@lowers(*_UFUNCS)
def ufunc(node: Lowering, *operands: Any) -> Any:
    function = getattr(np, _UFUNCS[node.node.op])
    if len(operands) != function.nin:  # NumPy would write into a further one
        raise ValueError(f"it takes {function.nin} inputs, not {len(operands)}")
    return function(*alike(*operands))


@lowers("Where")
def where(node: Lowering, condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, *alike(a, b))


@lowers("Mul")
def multiply(node: Lowering, a: Any, b: Any) -> Any:
    gelu = as_gelu(*(x.read() for x in alike(a, b)))
    return a * b if gelu is None else gelu


def _require_divisor(node: Lowering, b: Any) -> None:
    """NumPy would give 0, where ONNX Runtime raises."""
    if b.element.is_integer and not ((fixed := node.constant(b)) is not None and fixed.all()):
        active().require(np.all(b != 0).read(), ValueError, f"{node.node.op}: an integer is divided by zero")


@lowers("Div")
def divide(node: Lowering, a: Any, b: Any) -> Any:
    _require_divisor(node, b)
    return truncated_quotient(*alike(a, b)) if a.element.is_integer else np.divide(*alike(a, b))


@lowers("Mod")
def modulo(node: Lowering, a: Any, b: Any, *, fmod: int = 0) -> Any:
    _require_divisor(node, b)
    return (np.fmod if fmod else np.remainder)(*alike(a, b))


@lowers("Pow")
def power(node: Lowering, a: Any, b: Any) -> Any:
    """The result has the type of `a`, whatever that of `b`."""
    number = fixed_number(node, b)
    if number is not None and (result := _fixed_power(widened(a), number)) is not None:
        return result.astype(a.dtype).reshape((1,) * (b.ndim - a.ndim) + a.shape)
    if a.element.is_integer and b.element.is_integer:
        whole, exponent = a.astype(np.int64), b.astype(np.int64)
        is_negative = exponent < 0  # then the quotient is cut to 0, except for the bases 1 and -1
        result = _power(whole, np.where(is_negative, exponent & 1, exponent))
        return np.where(is_negative & (np.abs(whole) != 1), 0, result).astype(a.dtype)
    # float32 would lose the last bit of a large integer, and with it the sign.
    is_small = isinstance(number, int) and abs(number) <= 2**24
    common = np.float32 if _is_single(a) and (is_small or _is_single(b)) else np.float64
    return _power(a.astype(common), b.astype(common)).astype(a.dtype)


def _is_single(x: Any) -> bool:
    return bool(x.element.is_float and x.element.size <= 4)


def _power(a: Any, b: Any) -> Any:
    """C's, where NumPy takes a root for 0.5 and refuses negative integers."""
    return apply("power", *broadcastable([a, b]))


def _fixed_power(a: Any, number: float) -> Any:
    if number in (0, 1, 2, 3, 4):
        return np.power(a, int(number))
    if not a.element.is_float:
        return None
    if number in (-1, -2):
        return np.power(a, number)
    if number in (0.5, -0.5):
        root = np.where(a == -math.inf, math.inf, np.abs(np.sqrt(a)))  # as pow at -inf and -0.0
        return root if number > 0 else 1 / root
    return None


@lowers("Log")
def log(node: Lowering, x: Any) -> Any:
    result = log_of_total(x)
    return np.log(x) if result is None else result


@lowers("Erf")
def erf(node: Lowering, x: Any) -> Any:
    return apply("erf", x if x.element.is_float else x.astype(np.float64)).astype(x.dtype)


@lowers("IsNaN", narrow=True)
def is_nan(node: Lowering, x: Any) -> Any:
    return np.isnan(decode(x))


@lowers("IsInf", narrow=True)
def is_infinite(node: Lowering, x: Any, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    x = decode(x)
    if detect_negative and detect_positive:
        return np.isinf(x)
    if detect_negative or detect_positive:
        return x == literal(math.inf if detect_positive else -math.inf, x)
    return np.zeros(x.shape, bool)


@lowers("BitShift")
def shift(node: Lowering, x: Any, places: Any, *, direction: str) -> Any:
    if direction not in ("LEFT", "RIGHT"):
        raise ValueError(f"direction must be LEFT or RIGHT, not {direction!r}")
    return (np.left_shift if direction == "LEFT" else np.right_shift)(*alike(x, places))


@lowers("Max", "Min")
def extreme(node: Lowering, *operands: Any) -> Any:
    return functools.reduce(np.maximum if node.node.op == "Max" else np.minimum, alike(*operands))


@lowers("Sum", "Mean")
def total(node: Lowering, *operands: Any) -> Any:
    result = functools.reduce(np.add, map(widened, alike(*operands)))
    return (result / len(operands) if node.node.op == "Mean" else result).astype(operands[0].dtype)


@lowers("Clip")
def clip(
    node: Lowering, x: Any, low: Any = None, high: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    """The bounds are attributes before opset 11. Where they cross, the upper one wins."""
    for bound, number, limit in ((low, min, np.maximum), (high, max, np.minimum)):
        if bound is not None:
            x = limit(*alike(x, bound.reshape(())))
        elif number is not None:
            x = limit(x, literal(number, x))
    return x
