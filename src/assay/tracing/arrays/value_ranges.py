"""The least and the greatest value that an array of integers can hold, as far as its ops show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from assay.ir.dtypes import BOOL, I64, DType
from assay.ir.graph import Node, Value
from assay.ir.size import Dim
from assay.ops import (
    Argsort,
    Concatenate,
    Constant,
    Convert,
    Elementwise,
    Gather,
    Iota,
    Reduce,
    SearchSorted,
    SizeValue,
    Sort,
    TopK,
    Update,
    View,
)
from assay.tracing.arrays.operands import integer_range
from assay.tracing.arrays.state import active

Bounds: TypeAlias = tuple[Dim, Dim]  # both included

_DEPTH = 24  # ops that are looked through
_LARGEST_SYMBOLIC = 2**40  # far enough from the end of int64 that sizes can't close the gap


def bounds(value: Value, depth: int = _DEPTH) -> Bounds:
    memo = active().memo
    if ("bounds", value) not in memo:
        if value.node is None or not depth:
            return _limits(value.dtype)
        found = _from_op(value.node, depth - 1)
        memo["bounds", value] = found if found and _fits(found, value.dtype) else _limits(value.dtype)
    return memo["bounds", value]


def bounded(value: Value, low: Dim, high: Dim) -> Value:
    """Note what its maker knows of a value."""
    active().memo["bounds", value] = low, high
    return value


def lies_within(value: Value, low: Dim | None, high: Dim | None) -> bool:
    """Whether that is so in every call. It may add a condition on sizes, which the example meets."""
    sizes, (least, greatest) = active().sizes, bounds(value)
    return (high is None or sizes.holds(high, greatest)) and (low is None or sizes.holds(least, low))


def _limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype is BOOL else integer_range(dtype)


def _fits(found: Bounds, dtype: DType) -> bool:
    """Whether nothing can have wrapped round."""
    low, high = _limits(dtype)
    typical = active().sizes.typical
    return all(
        low <= end <= high if isinstance(end, int) else dtype is I64 and abs(typical(end)) < _LARGEST_SYMBOLIC
        for end in found
    )


def _from_op(node: Node, depth: int) -> Bounds | None:
    op, inputs = node.op, node.inputs
    if isinstance(op, Constant):
        return (int(op.value.min()), int(op.value.max())) if op.value.size else (0, -1)
    if isinstance(op, Iota):
        return 0, op.length - 1
    if isinstance(op, SizeValue):
        return op.size, op.size
    if isinstance(op, Reduce) and op.kind.startswith("arg"):
        return 0, inputs[0].shape[op.axes[0]] - 1
    if isinstance(op, Argsort | TopK | SearchSorted):
        return 0, inputs[0].shape[-1] - (not isinstance(op, SearchSorted))
    if isinstance(op, View | Gather | Sort | Convert):
        return bounds(inputs[0], depth) if inputs[0].dtype.kind in "biu" else None
    if isinstance(op, Concatenate | Update):
        return _union([bounds(x, depth) for x in inputs])
    if isinstance(op, Elementwise) and inputs[-1].dtype.is_integer and node.output.dtype.is_integer:
        return _from_function(op.function, [bounds(x, depth) for x in inputs])
    return None


def _from_function(function: str, operands: list[Bounds]) -> Bounds | None:
    if function == "where":
        return _union(operands[1:])
    if function == "negative":
        return -operands[0][1], -operands[0][0]
    if len(operands) != 2:
        return None
    sizes = active().sizes
    (a, b), (c, d) = operands
    if function == "add":
        return a + c, b + d
    if function == "subtract":
        return a - d, b - c
    if function == "remainder":
        return (0, d - 1) if sizes.holds(c, 1) else None
    if function in ("minimum", "maximum"):
        sign = 1 if function == "maximum" else -1
        near, far = ((a, c), (b, d))[::sign]
        # Either near end would do; the far end must be the further one in every call.
        inner = max(near, key=lambda end: sign * sizes.typical(end))
        outer = _outermost(far, sign)
        return None if outer is None else (inner, outer) if sign > 0 else (outer, inner)
    if function == "bitwise_and":
        highs = [high for low, high in operands if sizes.always_at_least(low, 0)]
        return (0, min(highs, key=sizes.typical)) if highs else None
    if function == "multiply" and all(isinstance(end, int) for end in (a, b, c, d)):
        return _union([(x * y, x * y) for x in (a, b) for y in (c, d)])
    if not isinstance(c, int) or c != d or c <= 0:
        return None
    return {"multiply": (a * c, b * c), "floor_divide": (a // c, b // c)}.get(function)


def _outermost(ends: Sequence[Dim], sign: int) -> Dim | None:
    """The greatest of the ends, or the least if `sign` is -1, where that is always the same one."""
    sizes = active().sizes
    best = max(ends, key=lambda end: sign * sizes.typical(end))
    if isinstance(best, int) and sign * best >= 2**63 - 1:
        return best
    # Only the test for an empty axis is worth a condition, as in `clip(i, 0, n - 1)`.
    is_outermost = all(
        sizes.always_at_least(gap := sign * (best - end), 0)
        or (sizes.always_at_least(gap, -1) and sizes.holds(gap, 0))
        for end in ends
    )
    return best if is_outermost else None


def _union(parts: list[Bounds]) -> Bounds | None:
    lows, highs = zip(*parts, strict=True)
    low, high = _outermost(lows, -1), _outermost(highs, 1)
    return None if low is None or high is None else (low, high)
