"""The range of the scores in a block, from the ranges of its indices. It shows what a mask hides."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from assay.ir.dtypes import BOOL, I64, DType
from assay.ir.size import Dim, Symbol, coefficient
from assay.kernels.expr import Apply, Buffer, Element, Expr, Index, Literal, postorder
from assay.loops.builder import Builder
from assay.loops.code import Value
from assay.loops.elementwise import apply
from assay.ops import Convert, Elementwise

_ORDERS = {"less", "less_equal", "greater", "greater_equal"}
_TESTS = {"equal", "not_equal", *_ORDERS}
# With all other operands fixed these never change direction, so their extremes lie at the corners.
_MONOTONIC = {
    "b": {"where", "bitwise_and", "bitwise_or", "invert", "add", "multiply"},
    "i": {"where", "add", "subtract", "negative", *_ORDERS},
    "f": {"where", "add", "subtract", "negative", "multiply", "multiply_add"},
}
_LARGEST_NUMBER = 1 << 40  # sums of indices and such numbers don't wrap


class Range(NamedTuple):
    """If a float may be NaN, an end is NaN or the range is infinite both ways."""

    low: Value
    high: Value


class Scope(Protocol):
    """Where the code is written. It has a value for each axis that is given no range."""

    @property
    def b(self) -> Builder: ...

    def size(self, dim: Dim, indices: Mapping[Symbol, Value] | None = None, /) -> Value: ...

    def pointer(self, buffer: Buffer, /) -> Value: ...


def vanishing(dtype: DType) -> float:
    """A score this far from the maximum, or further, has the weight 0."""
    return math.log(np.finfo(dtype.numpy).smallest_subnormal) - 2


def has_index_mask(scores: Expr, key: Symbol) -> bool:
    nodes = list(postorder(scores, into_bodies=False))
    counts_keys = any(isinstance(node, Index) and key in node.axes for node in nodes)
    return counts_keys and any(node.dtype is BOOL and key in node.axes for node in nodes)


def highest(scope: Scope, root: Expr, axes: Mapping[Symbol, Range], given: Mapping[Expr, Range]) -> Value:
    """No value of a float expression is above this. It is NaN or infinite if that is not known."""
    ranges: dict[Expr, Range | None] = dict(given)
    for node in postorder(root, into_bodies=False):
        if node not in ranges:
            found = None
            if isinstance(node, Apply):
                operands = [known for arg in node.args if (known := ranges[arg])]
                found = _applied(node, operands) if len(operands) == len(node.args) else None
            elif not node.dtype.is_half:
                found = _leaf(scope, node, axes)
            ranges[node] = found or _anything(scope, node)
    result = ranges[root]
    assert result is not None
    return result.high


def _anything(scope: Scope, node: Expr) -> Range | None:
    if node.dtype is BOOL:
        return Range(scope.b.constant(False, BOOL), scope.b.constant(True, BOOL))
    if node.dtype.is_float and not node.dtype.is_half:
        return Range(*[scope.b.constant(math.nan, node.dtype)] * 2)
    return None


def _leaf(scope: Scope, node: Expr, axes: Mapping[Symbol, Range]) -> Range | None:
    if isinstance(node, Literal):
        number = node.value.item()
        if not node.dtype.is_integer or (node.dtype is I64 and abs(number) < _LARGEST_NUMBER):
            return _spanning([scope.b.constant(number, node.dtype)])
    own = [axis for axis in axes if axis in node.axes]
    if isinstance(node, Index) and all(coefficient(node.offset, axis) is not None for axis in own):
        corners = itertools.product(*(axes[axis] for axis in own))
        return _spanning([scope.size(node.offset, dict(zip(own, at, strict=True))) for at in corners])
    if isinstance(node, Element) and not own and not node.dtype.is_integer:
        return _spanning([scope.b.load(scope.pointer(node.buffer), scope.size(node.offset), node.dtype)])
    return None


def _applied(node: Apply, operands: list[Range]) -> Range | None:
    b, source = operands[0].low.builder, node.args[-1].dtype
    corners = list(itertools.product(*(dict.fromkeys(operand) for operand in operands)))
    name = node.op.function if isinstance(node.op, Elementwise) else None
    if node.dtype.is_half:
        return None
    if isinstance(node.op, Convert) and (node.dtype.is_float or (source is BOOL and node.dtype is I64)):
        return _spanning([x.to(node.dtype) for (x,) in corners])
    has_fixed_divisor = name == "divide" and operands[1].low is operands[1].high
    if name and (name in _MONOTONIC[source.kind] or has_fixed_divisor):
        return _spanning([apply(b, name, source, *corner) for corner in corners])
    if name in _TESTS or (isinstance(node.op, Convert) and node.dtype is BOOL):
        # The outcome is known where each operand has one value.
        outcome = apply(b, name, source, *corners[0]) if name else corners[0][0].to(BOOL)
        varies = functools.reduce(lambda x, y: x | y, (low.ne(high) for low, high in operands))
        return Range(outcome & ~varies, outcome | varies)
    return None


def _spanning(values: list[Value]) -> Range:
    b, dtype = values[0].builder, values[0].dtype
    low, high = (
        functools.reduce(functools.partial(apply, b, name, dtype), dict.fromkeys(values))
        for name in ("minimum", "maximum")
    )
    return Range(low, high)
