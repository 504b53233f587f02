"""ONNX's own attention and rotary embedding."""

from __future__ import annotations

import math
from typing import Any

from assay import nn
from assay.onnx.ops.common import Lowering, dtype_of, np, widened
from assay.onnx.ops.heads import (
    appended,
    attend,
    joined_heads,
    require_both,
    rotated,
    split_heads,
    window,
)
from assay.onnx.ops.lookups import looked_up
from assay.onnx.ops.table import lowers


@lowers("Attention")
def attention(
    node: Lowering,
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    lengths: Any = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> Any:
    require_both(past_key, past_value)
    if min(left_window_size, right_window_size) < -1 or qk_matmul_output_mode not in range(4):
        raise ValueError("a window's size must be at least -1, and qk_matmul_output_mode from 0 to 3")
    if lengths is not None and past_key is not None:
        raise ValueError("nonpad_kv_seqlen can't go with past_key")
    is_joined, dtype = q.ndim == 3, q.dtype
    if is_joined:
        q, k, v = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    elif not q.ndim == k.ndim == v.ndim == 4:
        raise ValueError("Q, K and V must all have 3 axes, or all 4")
    k, v = appended(past_key, k), appended(past_value, v)
    queries, keys = q.shape[2], k.shape[2]
    masks = [] if mask is None else [_padded(mask, keys)]
    offset = 0 if past_key is None else past_key.shape[2]
    if lengths is not None:
        lengths = lengths.reshape(-1, 1, 1, 1)
        masks.append(np.arange(keys) < lengths)
        offset = lengths - queries
    may_be_shut = bool(masks) or left_window_size >= 0
    masks += window(queries, keys, offset, left_window_size, 0 if is_causal else right_window_size)
    q = q.astype(np.float64) if dtype_of(softmax_precision) == np.float64 else q
    y, *steps = attend(q, k, v, masks, scale=scale, softcap=softcap, may_be_shut=may_be_shut)
    return (
        (joined_heads(y) if is_joined else y).astype(dtype),
        k,
        v,
        steps[qk_matmul_output_mode].astype(dtype),
    )


def _padded(mask: Any, keys: Any) -> Any:
    """A mask that is too short hides the other keys."""
    mask = mask if mask.dtype == bool or mask.element.is_float else mask.astype(np.float32)
    if not mask.ndim or mask.shape[-1] >= keys:
        return mask
    rest = np.full(
        (*mask.shape[:-1], keys - mask.shape[-1]), False if mask.dtype == bool else -math.inf, mask.dtype
    )
    return np.concatenate([mask, rest], -1)


@lowers("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    node: Lowering,
    q: Any,
    k: Any,
    v: Any,
    *,
    prob_mod: Any = None,
    scale: float | None = None,
    score_mod: Any = None,
    softmax_precision: int | None = None,
) -> Any:
    dtype = widened(q).dtype if softmax_precision is None else dtype_of(softmax_precision)
    scores = attend(q, k, v, scale=scale).products.astype(dtype)
    scores = scores if score_mod is None else node.inline(score_mod, [scores])[0]
    weights = nn.softmax(scores) if prob_mod is None else node.inline(prob_mod, [nn.softmax(scores)])[0]
    (batch, heads, queries, keys), groups = weights.shape, v.shape[1]
    weights = widened(weights).reshape(batch, groups, heads // groups, queries, keys)
    return (weights @ widened(v)[:, :, None]).reshape(batch, heads, queries, v.shape[3]).astype(v.dtype)


@lowers("RotaryEmbedding")
def rotary_embedding(
    node: Lowering,
    x: Any,
    cos: Any,
    sin: Any,
    positions: Any = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Any:
    heads = x if x.ndim == 4 else split_heads(x, num_heads)
    if 2 * cos.shape[-1] != (width := rotary_embedding_dim or heads.shape[3]):
        raise ValueError(f"to turn {width} elements, the caches need half as many, not {cos.shape[-1]}")
    if positions is not None:
        cos, sin = (looked_up(table, positions, "position_ids") for table in (cos, sin))
    y = rotated(heads, cos, sin, bool(interleaved))
    return y if x.ndim == 4 else joined_heads(y)
