"""The `_foreach_` ops of an optimiser's step: another op's lowering, for each tensor of a list."""

from __future__ import annotations

import copy
from typing import Any

from assay.torch.ops.common import Lowering, aten, np
from assay.torch.ops.promotion import cast, is_tensor
from assay.torch.ops.table import lowers, table

_UNARY = (
    "abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 max neg "
    "reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc zero"
)
_OTHERS = "addcdiv addcmul clamp_max clamp_min clone mm"
_SINGLE = {
    **{name: getattr(aten, name).default for name in f"{_UNARY} {_OTHERS}".split()},
    **{name: getattr(aten, name).Tensor for name in ("add", "sub", "mul", "div", "lerp")},
    **{"maximum": aten.clamp_min.default, "minimum": aten.clamp_max.default},
    **{"norm": aten.linalg_vector_norm.default, "pow": aten.pow.Tensor_Tensor},
}
_OPS = {getattr(aten, name): op for key, op in _SINGLE.items() if hasattr(aten, name := f"_foreach_{key}")}


@lowers(*_OPS)
def _each(node: Lowering, *operands: Any, **named: Any) -> Any:
    op = _OPS[node.op.overloadpacket]
    if node.op in (aten._foreach_pow.Scalar, aten._foreach_pow.ScalarList):
        op = aten.pow.Tensor_Scalar
    if op is aten.linalg_vector_norm.default:
        operands = operands[:2]  # the dtype shows in the result
    if op in (aten.addcmul.default, aten.addcdiv.default) and is_tensor(values := operands[-1]):
        operands = (*operands[:-1], list(values))

    def result(place: int) -> Any:
        single = copy.copy(node)
        single.op, single.expected = op, node.expected[place]
        return table()[op](single, *(x[place] if isinstance(x, list) else x for x in operands), **named)

    return [result(place) for place in range(len(node.expected))]


@lowers(aten._foreach_copy)
def _copy_each(node: Lowering, targets: list[Any], sources: list[Any], non_blocking: bool = False) -> Any:
    return [np.broadcast_to(cast(y, x.dtype), x.shape) for x, y in zip(targets, sources, strict=True)]
