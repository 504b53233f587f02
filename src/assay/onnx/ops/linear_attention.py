"""Attention whose memory is one matrix for each head, which a native loop updates for each token."""

from __future__ import annotations

from typing import Any

from assay.onnx.ops.common import Lowering, np, widened
from assay.onnx.ops.heads import split_heads
from assay.onnx.ops.table import lowers
from assay.tracing.control.loops import scan

# Whether each takes `decay`, and `beta`.
_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}


@lowers("LinearAttention")
def linear_attention(
    node: Lowering,
    query: Any,
    key: Any,
    value: Any,
    past: Any = None,
    decay: Any = None,
    beta: Any = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,  # a hint, which changes no result
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
) -> Any:
    if _RULES.get(update_rule) != (decay is not None, beta is not None):
        raise ValueError(
            f"the update_rule {update_rule!r} is unknown, or does not go with decay and beta as given"
        )
    heads = v_num_heads or kv_num_heads
    q, k, v = map(_by_token, (query, key, value), (q_num_heads, kv_num_heads, heads))
    if q_num_heads % kv_num_heads or heads % kv_num_heads or (v_num_heads and q_num_heads != kv_num_heads):
        raise ValueError("the numbers of heads of the queries and the values must be multiples of the keys'")
    if not q.shape[:2] == k.shape[:2] == v.shape[:2] or q.shape[3] != k.shape[3]:
        raise ValueError(f"the shapes {query.shape}, {key.shape} and {value.shape} don't fit each other")
    if heads != kv_num_heads:
        q, k = (np.repeat(item, heads // kv_num_heads, 2) for item in (q, k))
    tokens, batch, _, size = k.shape
    shape, readers = (batch, heads, size, v.shape[3]), q.shape[2] // heads
    if past is not None and past.shape != shape:
        raise ValueError(f"past_state must have the shape {shape}, not {past.shape}")
    kept = None if decay is None else np.exp(_by_token(decay, heads))
    rates = None if beta is None else widened(beta).swapaxes(0, 1)

    def step(state: Any, row: tuple[Any, ...]) -> tuple[Any, Any]:
        q, k, v, kept, rate = row
        state = state if kept is None else state * kept[..., None]
        v = v if rate is None else rate[..., None] * (v - (state * k[..., None]).sum(axis=2))
        state = state + k[..., None] * v[:, :, None]
        return state, ((q[..., None] * state[:, :, None]).sum(axis=3), state if node.wants(2) else None)

    first = np.zeros(shape, v.dtype) if past is None else past.astype(v.dtype)
    last, (y, states) = scan(step, first, (q.reshape(tokens, batch, heads, readers, size), k, v, kept, rates))
    y = y * np.asarray(scale or 1 / np.sqrt(size)).astype(y.dtype)
    y = y.swapaxes(0, 1).reshape(batch, tokens, heads * readers * v.shape[3]).astype(query.dtype)
    dtype = query.dtype if past is None else past.dtype
    return y, last.astype(dtype), *([] if states is None else [states.swapaxes(0, 1).astype(dtype)])


def _by_token(x: Any, heads: int) -> Any:
    """[tokens, batch, heads, size]"""
    return split_heads(widened(x), heads).transpose(2, 0, 1, 3)
