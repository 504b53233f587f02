"""The results that PyTorch leaves open, in which a lowering may differ from eager mode."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx

from assay.torch.ops.common import aten

_EMPTY = (
    *(aten.empty, aten.empty_like, aten.empty_strided, aten.empty_permuted),
    *(aten.new_empty, aten.new_empty_strided),
)
_RANKING = (aten.topk, aten.sort, aten.kthvalue, aten.median, aten.nanmedian, aten.mode)
_PUTTING = (aten.index_put, aten._unsafe_index_put, aten._index_put_impl, aten.put)
# The position from which on an op's results are notes for its own backward op.
_OPAQUE = {aten._embedding_bag: 1, aten._embedding_bag_forward_only: 1, aten.mkldnn_rnn_layer: 3}


def _family(op: Any) -> Any:
    return getattr(op, "overloadpacket", None)


def specified(op: Any, args: Any, kwargs: Any) -> Any:
    """Calls an op. Where it has a choice that can be forced, it chooses as Assay does."""
    if op is aten.topk.default:
        return op(*args[:4], **{**kwargs, "sorted": True})
    result = op(*args, **kwargs)
    return result.zero_() if _family(op) in _EMPTY else result


def is_opaque(node: fx.Node) -> bool:
    whole, position = node.args if node.target is operator.getitem else (None, 0)
    first = _OPAQUE.get(_family(whole.target)) if isinstance(whole, fx.Node) else None
    return first is not None and isinstance(position, int) and position >= first


def either_is_right(op: Any, args: Any, kwargs: Any, ours: torch.Tensor, eager: torch.Tensor) -> Any:
    """Which elements of two results may differ, as a mask or as False."""
    if _family(op) not in (*_RANKING, *_PUTTING, aten.index_copy):
        return False
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    named, x = defaults | dict(zip(defaults, args, strict=False)) | kwargs, args[0]
    if _family(op) in _RANKING:
        if eager.dtype != torch.int64 or "dim" not in named or named.get("stable") or not x.ndim:
            return False
        return _pick_equal_elements(x, named["dim"], ours, eager)
    if named.get("accumulate"):
        return False
    counts = torch.zeros(x.shape, dtype=torch.int32, device=x.device)
    if _family(op) is aten.index_copy:
        return counts.index_add(args[1], args[2], torch.ones_like(args[3], dtype=torch.int32)) > 1
    return op(counts, args[1], torch.ones_like(args[2], dtype=torch.int32), True) > 1


def _pick_equal_elements(x: torch.Tensor, dim: int, ours: torch.Tensor, eager: torch.Tensor) -> torch.Tensor:
    inside = ours.clamp(0, x.shape[dim] - 1)
    a, b = (
        x.gather(dim, index if index.ndim == x.ndim else index.unsqueeze(dim)) for index in (inside, eager)
    )
    return ((a == b) | (a.isnan() & b.isnan())).reshape(ours.shape) & (inside == ours)
