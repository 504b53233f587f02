"""The ops of ONNX Runtime's own domain that decoders use: grouped attention with a cache, and rotation."""

from __future__ import annotations

from typing import Any

from assay.onnx.ops.common import Lowering, np
from assay.onnx.ops.heads import attend, joined_heads, require_both, rotated, split_heads, window, written_at
from assay.onnx.ops.lookups import looked_up
from assay.onnx.ops.table import MICROSOFT, lowers
from assay.tracing.arrays.arguments import require_all
from assay.tracing.arrays.state import NoLowering


@lowers("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    node: Lowering,
    query: Any,
    key: Any,
    value: Any,
    past_key: Any,
    past_value: Any,
    last_rows: Any,
    total_length: Any,
    cos: Any = None,
    sin: Any = None,
    positions: Any = None,
    attention_bias: Any = None,
    sinks: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    q_norm: Any = None,
    k_norm: Any = None,
    counts: Any = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> Any:
    if k_quant_type != "NONE" or v_quant_type != "NONE" or sliding_window_cache:
        raise NoLowering("it has no lowering for a quantised cache or for sliding_window_cache")
    if any(item is not None for item in (k_scale, v_scale, q_norm, k_norm)) or local_window_size == 0:
        raise NoLowering("it has no lowering with k_scale, v_scale, the norms' weights or an empty window")
    require_both(past_key, past_value)
    total = node.ints(total_length)[0]
    if key is None or value is None:
        packed, end = split_heads(query, num_heads + 2 * kv_num_heads), num_heads + kv_num_heads
        q, k, v = packed[:, :num_heads], packed[:, num_heads:end], packed[:, end:]
    else:
        q = split_heads(query, num_heads)
        k = split_heads(key, kv_num_heads)
        v = split_heads(value, kv_num_heads)
    batch, _, queries, _ = q.shape
    if k.shape[2] != queries:
        raise NoLowering("it has no lowering for new keys that are more or fewer than the queries")
    room = 0 if past_key is None else past_key.shape[2]
    if total < queries or last_rows.size != batch:
        raise ValueError("total_sequence_length must cover the queries, and seqlens_k the batch")
    lengths = last_rows.reshape(batch, 1).astype(np.int64) + 1
    new = np.minimum(lengths, queries) if counts is None else counts.reshape(batch, 1)  # the rest is padding
    before = lengths - new
    problem = "GroupQueryAttention: the sequences' lengths don't fit each other and the cache"
    fits = (lengths > 0) & (lengths <= total) & (before >= 0) & (before <= room)
    require_all(fits & (new >= 0) & (new <= queries), ValueError, problem)
    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        if positions is None:
            positions = before + np.arange(queries)
            positions = positions if counts is None else np.minimum(positions, lengths - 1)
        elif counts is None and total == queries:  # a first prompt counts on from the first position
            positions = positions.reshape(-1)[:1, None] + np.arange(queries)
        cos, sin = (looked_up(table, positions, "positions") for table in (cos, sin))
        q, k = (rotated(item, cos, sin, bool(rotary_interleaved)) for item in (q, k))
    rows = total if total >= room else room
    k, v = written_at(past_key, k, before, rows), written_at(past_value, v, before, rows)
    masks = [np.arange(total) < lengths[:, None, None]]
    if causal:
        reach = local_window_size - 1 if local_window_size > 0 else -1
        masks += window(queries, total, before[:, None, None], reach, 0)
        if counts is None:  # this one hides no more, but lets the kernel skip blocks
            masks += window(queries, total, total - queries, right=0)
    if attention_bias is not None:
        masks.append(attention_bias[..., :total])
    sinks = np.zeros(num_heads) if sinks is None and smooth_softmax == 1 else sinks
    found = attend(
        q,
        k[:, :, :total],
        v[:, :, :total],
        masks,
        scale=scale or None,
        softcap=softcap,
        sinks=sinks,
        may_be_shut=local_window_size > 0,
    )
    results = joined_heads(found.result).astype(query.dtype), k, v
    if not qk_output:
        return results
    scores = found.weights if qk_output == 2 else np.where(found.masked == -np.inf, 0, found.masked)
    return *results, scores.astype(query.dtype)


@lowers("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    node: Lowering,
    x: Any,
    positions: Any,
    cos: Any,
    sin: Any,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Any:
    if is_packed_batching or scale != 1:
        raise NoLowering("it has no lowering with is_packed_batching or a scale")
    if x.ndim == 4:
        heads = x
    else:
        heads = split_heads(x, num_heads if rotary_embedding_dim else x.shape[-1] // (2 * cos.shape[-1]))
    if positions.ndim < 2:
        positions = positions.reshape(1, 1) + np.arange(heads.shape[2])
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    if cos.shape[-1] != pairs:
        raise ValueError(f"to turn {2 * pairs} elements, the caches need half as many, not {cos.shape[-1]}")
    cos, sin = (looked_up(table, positions, "position_ids") for table in (cos, sin))
    y = rotated(heads, cos, sin, bool(interleaved))
    return y if x.ndim == 4 else joined_heads(y)
