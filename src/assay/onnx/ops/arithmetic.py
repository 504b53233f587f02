"""Ops on each element."""

from __future__ import annotations

from typing import Any

from assay.onnx.ops.common import Lowering, dtype_of, np
from assay.onnx.ops.table import lowers
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array

for _op, _name in {
    **{"Add": "add", "Sub": "subtract", "Mul": "multiply", "Neg": "negative", "Sqrt": "sqrt", "Tanh": "tanh"},
    **{"Equal": "equal", "Less": "less", "LessOrEqual": "less_equal", "GreaterOrEqual": "greater_equal"},
    **{"And": "logical_and", "Not": "logical_not", "IsNaN": "isnan", "Where": "where", "Exp": "exp"},
}.items():
    lowers(_op)(lambda node, *operands, _name=_name: getattr(np, _name)(*operands))


@lowers("Div")
def divide(node: Lowering, a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b if a.element.is_integer else a / b


@lowers("Pow")
def power(node: Lowering, a: Any, b: Any) -> Any:
    fixed = node.constant(b)
    if fixed is not None and fixed.shape == () and fixed.item() in (2, 3):
        return a * a if fixed.item() == 2 else a * a * a
    return np.power(a, b).astype(a.dtype)


@lowers("Erf")
def erf(node: Lowering, x: Any) -> Any:
    return new_array(active().apply("erf", x.read()))


@lowers("Relu")
def relu(node: Lowering, x: Any) -> Any:
    return np.maximum(x, 0)


@lowers("Clip")
def clip(node: Lowering, x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@lowers("Cast")
def cast(node: Lowering, x: Any, *, to: int) -> Any:
    return x.astype(dtype_of(to))
