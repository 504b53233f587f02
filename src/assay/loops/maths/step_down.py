"""The forms that a function takes once its usual one has failed the self-test."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from assay.ir.dtypes import F64
from assay.loops.code import Function, Type, Value
from assay.loops.maths.exponential import LN2
from assay.loops.maths.logarithm import log_of_added_powers

C_NAMES = {
    **{name: name for name in ("sqrt", "cbrt", "hypot", "exp", "exp2", "expm1", "erf", "erfc")},
    **{name: name for name in ("log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}


def _call(name: str, *operands: Value) -> Value:
    return operands[0].builder.call(Function(name, (Type(F64),) * len(operands), Type(F64)), *operands)


def _expit(x: Value) -> Value:
    small = _call("exp", -abs(x))
    return x.builder.select(x < 0, small, 1.0) / (small + 1.0)


def _log_of_added_powers(power: str, ln_base: float, x: Value, y: Value) -> Value:
    return log_of_added_powers(x, y, lambda gap: _call("log1p", _call(power, gap)), ln_base)


# Each takes float64 scalars. The library's float32 functions are often less accurate than Assay promises.
LIBRARY_FORMS: dict[str, Callable[..., Value]] = {
    **{name: partial(_call, c_name) for name, c_name in C_NAMES.items()},
    "expit": _expit,
    "logaddexp": partial(_log_of_added_powers, "exp", 1),
    "logaddexp2": partial(_log_of_added_powers, "exp2", LN2),
}


def from_library(function: str, operands: Sequence[Value]) -> Value:
    def compute(*scalars: Value) -> Value:
        return LIBRARY_FORMS[function](*(x.to(F64) for x in scalars)).to(scalars[0].dtype)

    return in_parts(compute, 1, operands)


def in_parts(compute: Callable[..., Value], most_lanes: int, operands: Sequence[Value]) -> Value:
    """`compute(*operands)`, on at most so many lanes at a time.

    The parts pass through memory in a loop. Were they shuffled apart, LLVM could join them up again.
    """
    b, (dtype, lanes, _) = operands[0].builder, operands[0].type
    if lanes <= most_lanes:
        return compute(*operands)
    width, result = math.gcd(lanes, most_lanes), b.local_array(lanes * dtype.size)
    copies = {x: b.local_array(lanes * dtype.size) for x in operands if x.constant is None}
    for x, copy in copies.items():
        b.store(copy, 0, x)
    with b.loop(0, lanes, width) as first:
        parts = [
            b.load(copies[x], first, dtype, width) if x in copies else b.constant(x.constant, dtype, width)
            for x in operands
        ]
        b.store(result, first, compute(*parts))
    return b.load(result, 0, dtype, lanes)
