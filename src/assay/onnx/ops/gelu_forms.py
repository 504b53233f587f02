"""Finds Gelu where an exporter has spelt it out. `nn.gelu` is quicker, and keeps its digits below zero."""

from __future__ import annotations

import math
from typing import Any

import numpy

from assay import nn
from assay.ir.graph import Value
from assay.onnx.ops.numbers import made_by
from assay.ops import Convert, View
from assay.tracing.arrays.examples import NOTHING
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array

_SLOPE = math.sqrt(2 / math.pi)
# Gelu is x / 2 * (1 + f(p(x))). Here is p for each f, highest power first.
_ARGUMENTS = {"erf": (math.sqrt(0.5), 0), "tanh": (0.044715 * _SLOPE, 0, _SLOPE, 0)}
_DEEPEST = 8  # ops that are followed back


def _number(value: Value) -> float | None:
    """That which fills a constant."""
    while value.node and isinstance(value.node.op, View):
        value = value.node.inputs[0]
    examples = active().values
    if any(dim != 1 for dim in value.shape) or examples.dependence(value) != NOTHING:
        return None
    return float(examples.evaluate([value])[0].item())


def _polynomial(value: Value, x: Value, depth: int = _DEEPEST) -> Any:
    """The coefficients, if the value is a polynomial in `x`."""
    if value is x:
        return numpy.array([1.0, 0.0])
    if (number := _number(value)) is not None:
        return numpy.array([number])
    if value.node and isinstance(value.node.op, Convert):  # `Pow` widens 16-bit floats
        inner = value.node.inputs[0]
        return (
            _polynomial(inner, x, depth - 1)
            if depth and inner.dtype.is_float and value.dtype.is_float
            else None
        )
    function, operands = made_by(value)
    if not depth or function not in ("add", "multiply", "divide"):
        return None
    a, b = (_polynomial(operand, x, depth - 1) for operand in operands)
    if a is None or b is None:
        return None
    if function == "divide":
        return a / b[0] if len(b) == 1 and b[0] else None
    return numpy.polyadd(a, b) if function == "add" else numpy.convolve(a, b)


def _factors(value: Value) -> tuple[Value, ...]:
    function, operands = made_by(value)
    return operands if function == "multiply" else ()


def _gate(value: Value, x: Value) -> str | None:
    """The name of f, if the value is 1 + f(p(x))."""
    function, terms = made_by(value)
    for one, other in (terms, terms[::-1]) if function == "add" else ():
        name, operands = made_by(other)
        if name in _ARGUMENTS and _number(one) == 1:
            found, wanted = _polynomial(operands[0], x), _ARGUMENTS[name]
            # The model's constants are rounded to its dtype.
            rounding = 2.0 ** -{"f64": 51, "f32": 22, "f16": 9, "bf16": 6}[x.dtype.name]
            if found is not None and len(found) == len(wanted) and numpy.allclose(found, wanted, rounding, 0):
                return name
    return None


def as_gelu(a: Value, b: Value) -> Any:
    """The product of the two, if it is Gelu with its three factors in any order. Otherwise None."""
    for factors in ((*_factors(a), b), (a, *_factors(b))) if a.dtype.is_float else ():
        rest = [factor for factor in factors if _number(factor) != 0.5]
        for x, gate in (rest, rest[::-1]) if (len(factors), len(rest)) == (3, 2) else ():
            if all(factor.shape in ((), x.shape) for factor in factors) and (name := _gate(gate, x)):
                return nn.gelu(new_array(x), approximate=name == "tanh")
    return None
