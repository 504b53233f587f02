"""Comparisons, bit operations, and choices between elements."""

from __future__ import annotations

import math
from typing import Any

import torch

from assay.lowering.formulas import apply
from assay.torch.ops.common import Lowering, aten, np, widened
from assay.torch.ops.promotion import as_bound, cast, common_type, fitted, is_tensor, pointwise, promoted
from assay.torch.ops.table import lowers
from assay.tracing.arrays.state import NoLowering, active

_COMPARISONS = {
    **{aten.eq: "equal", aten.ne: "not_equal", aten.lt: "less", aten.le: "less_equal"},
    **{aten.gt: "greater", aten.ge: "greater_equal"},
}
_LOGICAL = {
    **{aten.logical_and: "bitwise_and", aten.logical_or: "bitwise_or"},
    **{aten.logical_xor: "bitwise_xor", aten.logical_not: "invert"},
}


@lowers(*_COMPARISONS)
def _compare(node: Lowering, a: Any, b: Any) -> Any:
    return apply(_COMPARISONS[node.op.overloadpacket], *promoted(common_type(a, b), a, b))


@lowers(*_LOGICAL)
def _logical(node: Lowering, *operands: Any) -> Any:
    if len(operands) == 2:
        operands = tuple(promoted(common_type(*operands), *operands))
    return apply(_LOGICAL[node.op.overloadpacket], *(cast(x, bool) for x in operands))


pointwise(aten.bitwise_and)(np.bitwise_and)
pointwise(aten.bitwise_or)(np.bitwise_or)
pointwise(aten.bitwise_xor)(np.bitwise_xor)
pointwise(aten.bitwise_not)(np.invert)
pointwise(aten.bitwise_left_shift, aten.__lshift__)(lambda x, count: apply("left_shift", x, count))
pointwise(aten.bitwise_right_shift, aten.__rshift__)(lambda x, count: apply("right_shift", x, count))
pointwise(aten.maximum)(np.maximum)
pointwise(aten.minimum)(np.minimum)
pointwise(aten.fmax)(np.fmax)
pointwise(aten.fmin)(np.fmin)

lowers(aten.isnan)(lambda node, x: np.isnan(widened(x)))
lowers(aten.isinf)(lambda node, x: np.isinf(widened(x)))
lowers(aten.isposinf)(lambda node, x: widened(x) == math.inf)
lowers(aten.isneginf)(lambda node, x: widened(x) == -math.inf)
lowers(aten.signbit)(lambda node, x: np.signbit(widened(x)) if x.element.is_float else x < 0)


@lowers(aten.where.self)
def _where(node: Lowering, condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, cast(a, node.dtype), cast(b, node.dtype))


@lowers(aten.masked_fill)
def _masked_fill(node: Lowering, x: Any, mask: Any, value: Any) -> Any:
    if mask.dtype != bool or (is_tensor(value) and value.ndim):
        raise NoLowering("PyTorch needs a mask of bools, and one value")
    return np.where(mask, fitted(value, node.dtype), x)


@lowers(aten.clamp, aten.clamp_min)
def _clamp(node: Lowering, x: Any, min: Any = None, max: Any = None) -> Any:
    x = widened(cast(x, node.dtype))
    if min is not None:
        x = np.maximum(x, widened(as_bound(min, node.dtype, is_upper=False)))
    return x if max is None else np.minimum(x, widened(as_bound(max, node.dtype, is_upper=True)))


@lowers(aten.clamp_max)
def _clamp_above(node: Lowering, x: Any, max: Any) -> Any:
    return _clamp(node, x, None, max)


@lowers(aten.relu)
def _relu(node: Lowering, x: Any) -> Any:
    if x.dtype == bool:
        raise NoLowering("PyTorch has no relu of bools")
    return _clamp(node, x, 0)


@lowers(aten.nan_to_num)
def _finite(node: Lowering, x: Any, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Any:
    if not x.element.is_float:
        return x
    largest, wide = torch.finfo(node.expected.dtype).max, widened(x)
    for is_replaced, given, default in (
        (np.isnan(wide), nan, 0.0),
        (wide == math.inf, posinf, largest),
        (wide == -math.inf, neginf, -largest),
    ):
        x = np.where(is_replaced, cast(default if given is None else given, x.dtype), x)
    return x


@lowers(aten._assert_async)
def _require(node: Lowering, x: Any, message: str = "") -> None:
    message = message or "Expected Tensor with single nonzero value, but got zero"
    active().require(cast(x, bool).reshape(()).read(), RuntimeError, message)
