"""Each function of `assay.ops.FUNCTIONS` in loop IR."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from assay.errors import InternalError
from assay.ir.dtypes import BF16, BOOL, F16, F32, F64, U16, DType
from assay.loops.conversion import convert, register_dtype
from assay.loops.maths import (
    error_function,
    exact,
    exponential,
    hyperbolic,
    integer,
    inverse_trigonometric,
    logarithm,
    power,
    remainder,
    step_down,
    trigonometric,
)
from assay.ops import FUNCTIONS, Bitcast, Convert, Elementwise

if TYPE_CHECKING:
    from assay.kernels.expr import Apply, Literal
    from assay.loops.builder import Builder
    from assay.loops.code import Value

    Functions = dict[str, Callable[..., Value]]

_ANY_KIND: Functions = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "equal": lambda x, y: x.eq(y),
    "not_equal": lambda x, y: x.ne(y),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_BOOL: Functions = {
    **_ANY_KIND,
    **dict.fromkeys(("add", "maximum"), operator.or_),
    **dict.fromkeys(("multiply", "minimum"), operator.and_),
}
_INTEGER: Functions = _ANY_KIND | integer.FUNCTIONS
_FLOAT: Functions = {
    **_ANY_KIND,
    **exact.FUNCTIONS,
    **remainder.FUNCTIONS,
    **exponential.FUNCTIONS,
    **logarithm.FUNCTIONS,
    **power.FUNCTIONS,
    **trigonometric.FUNCTIONS,
    **inverse_trigonometric.FUNCTIONS,
    **hyperbolic.FUNCTIONS,
    **error_function.FUNCTIONS,
}
_BY_KIND = {"b": _BOOL, "i": _INTEGER, "u": _INTEGER, "f": _FLOAT}
_ON_HALF_BITS: Functions = {
    "negative": lambda x: x ^ 0x8000,
    "absolute": lambda x: x & 0x7FFF,
    "copysign": lambda x, y: (x & 0x7FFF) | (y & 0x8000),
    "signbit": lambda x: x >= 0x8000,
}


def literal(b: Builder, node: Literal) -> Value:
    bits = node.value.view(U16.numpy) if node.dtype.is_half else node.value
    return b.constant(bits.item(), register_dtype(node.dtype))


def compute(b: Builder, node: Apply, operands: Sequence[Value]) -> Value:
    if isinstance(node.op, Convert):
        return convert(b, operands[0], node.args[0].dtype, node.dtype)
    if isinstance(node.op, Bitcast):
        return operands[0].view(register_dtype(node.dtype))
    return apply(b, node.op.function, node.args[-1].dtype, *operands)


def compute_side_by_side(b: Builder, node: Apply, copies: Sequence[Sequence[Value]]) -> list[Value]:
    """`compute` for each list of operands. Copies of an elementary function run as one long vector.

    LLVM splits that step by step, which interleaves the copies. Separate ones it leaves one after another,
    and the CPU doesn't look far enough ahead to overlap chains of arithmetic as long as these.
    """
    lanes = max(x.lanes for x in copies[0])
    is_long = isinstance(node.op, Elementwise) and FUNCTIONS[node.op.function].is_elementary
    are_alike = lanes > 1 and all(max(x.lanes for x in copy) == lanes for copy in copies)
    most = 2 if node.dtype is F64 else 4  # more would not fit in the registers
    count = min(1 << len(copies).bit_length() - 1, most) if is_long and are_alike else 1
    results = []
    whole = len(copies) - len(copies) % count if count > 1 else 0
    for first in range(0, whole, count):
        operands = [_joined(b, parts, lanes) for parts in zip(*copies[first : first + count], strict=True)]
        result = compute(b, node, operands)
        results += [b.shuffle(result, result, range(at, at + lanes)) for at in range(0, result.lanes, lanes)]
    return [*results, *(compute(b, node, copy) for copy in copies[whole:])]


def _joined(b: Builder, parts: Sequence[Value], lanes: int) -> Value:
    """A scalar that all share stays one, so that a constant is still known."""
    if len(parts) == 1:
        return b.splat(parts[0], lanes)
    if all(part is parts[0] and part.lanes == 1 for part in parts):
        return b.splat(parts[0], lanes * len(parts))
    low, high = _joined(b, parts[: len(parts) // 2], lanes), _joined(b, parts[len(parts) // 2 :], lanes)
    return b.shuffle(low, high, range(2 * low.lanes))


def apply(b: Builder, function: str, dtype: DType, *operands: Value) -> Value:
    """`function` of scalars and vectors that hold the graph dtype `dtype` (for "where", in the branches).

    A lane's result depends on that lane alone, and no value in a lane can trap or loop for ever.
    """
    lanes = max(x.lanes for x in operands)
    values = [b.splat(x, lanes) for x in operands]
    if function == "where":
        return b.select(*values)
    if function not in _BY_KIND.get(dtype.kind, ()):
        raise InternalError(f"`{function}` has no loop IR for {dtype}")
    if dtype.is_half:
        return _apply_to_halves(b, function, dtype, values)
    if dtype.is_float:
        return _apply_to_floats(b, function, values)
    return _BY_KIND[dtype.kind][function](*values)


def _apply_to_floats(b: Builder, function: str, operands: list[Value]) -> Value:
    most_lanes = b.target.most_lanes(function, operands[0].dtype.name)
    if most_lanes is None:
        return _FLOAT[function](*operands)
    if most_lanes == 0:
        return step_down.from_library(function, operands)
    return step_down.in_parts(_FLOAT[function], most_lanes, operands)


def _apply_to_halves(b: Builder, function: str, dtype: DType, operands: list[Value]) -> Value:
    if function in _ON_HALF_BITS:
        return _ON_HALF_BITS[function](*operands)
    wide = [convert(b, x, dtype, F32) for x in operands]
    # With zeros, NumPy's float16 and ml_dtypes' bfloat16 each differ a little from the wider floats.
    if function == "nextafter":
        result = exact.next_bits(wide[0], wide[1], operands[0], operands[1])
        return b.select(wide[0].eq(wide[1]), operands[0], result) if dtype is F16 else result
    if dtype is F16 and function in ("maximum", "minimum", "fmax", "fmin"):
        wide.reverse()
    if dtype is BF16 and function == "sign":
        return convert(b, exact.sign(*wide), F32, dtype) | (operands[0] & 0x8000)
    result = _apply_to_floats(b, function, wide)
    return result if result.dtype is BOOL else convert(b, result, F32, dtype)
