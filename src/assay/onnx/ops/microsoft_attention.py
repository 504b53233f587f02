"""Attention and MultiHeadAttention of ONNX Runtime's own domain, which share their masks."""

from __future__ import annotations

from typing import Any

from assay.onnx.ops.common import Lowering, np, widened
from assay.onnx.ops.heads import (
    appended,
    attend,
    joined_heads,
    require_both,
    rotated,
    split_heads,
    window,
)
from assay.onnx.ops.table import MICROSOFT, lowers
from assay.tracing.arrays.state import NoLowering

_ROTARY_BASE = 10000.0


@lowers("Attention", domain=MICROSOFT)
def attention(
    node: Lowering,
    x: Any,
    weights: Any,
    bias: Any = None,
    mask: Any = None,
    past: Any = None,
    attention_bias: Any = None,
    past_length: Any = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Any = None,
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Any:
    is_shared = bool(past_present_share_buffer) and past is not None
    if is_shared and past_length is None:
        raise ValueError("past_present_share_buffer needs past_sequence_length")
    if past is not None and (past.ndim != 5 or past.shape[0] != 2):
        raise ValueError(f"past must be [2, batch, heads, length, size], not {past.shape}")
    before = node.ints(past_length)[0] if is_shared else 0 if past is None else past.shape[3]
    sizes = qkv_hidden_sizes or [weights.shape[-1] // 3] * 3
    if weights.ndim != 2 or len(sizes) != 3 or sum(sizes) != weights.shape[1]:
        raise ValueError(f"weights of the shape {weights.shape} don't make queries, keys and values")
    projected = widened(x) @ widened(weights)
    projected = projected if bias is None else projected + widened(bias)
    q, k, v = (split_heads(part, num_heads) for part in _thirds(projected, sizes))
    if do_rotary:
        pairs = (rotary_embedding_dim or q.shape[3]) // 2
        angles = (np.arange(q.shape[2]) + before)[None, :, None] / _ROTARY_BASE ** (np.arange(pairs) / pairs)
        q, k = (rotated(item, np.cos(angles), np.sin(angles), False) for item in (q, k))
    total = before + k.shape[2]
    if past is not None:
        k, v = (_cached(widened(past[i]), new, before if is_shared else None) for i, new in enumerate((k, v)))
    masks = _masks(mask, attention_bias, q, total, before, unidirectional, mask_filter_value)
    y = attend(q, k[:, :, :total], v[:, :, :total], masks, scale=scale or None).result
    y = joined_heads(y).astype(x.dtype)
    return (y, np.stack([k, v]).astype(x.dtype)) if node.wants(1) else y


@lowers("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    node: Lowering,
    query: Any,
    key: Any = None,
    value: Any = None,
    bias: Any = None,
    mask: Any = None,
    attention_bias: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    past_length: Any = None,
    cache_indirection: Any = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Any:
    if cache_indirection is not None:
        raise NoLowering("it has no lowering with cache_indirection, which is for beam search")
    require_both(past_key, past_value)
    is_shared = past_length is not None and past_key is not None
    before = node.ints(past_length)[0] if is_shared else 0 if past_key is None else past_key.shape[2]
    q, k, v = map(widened, _unpacked(query, key, value, num_heads))
    if bias is not None:
        sizes = [num_heads * item.shape[3] for item in (q, k, v)]
        if bias.shape != (sum(sizes),):
            raise ValueError(f"the bias must have {sum(sizes)} elements, not the shape {bias.shape}")
        of_q, of_k, of_v = (part.reshape(num_heads, 1, -1) for part in _thirds(widened(bias), sizes))
        # Keys and values that come split into heads are from an earlier step, which added their bias.
        q, k, v = (q + of_q, k, v) if key is not None and key.ndim == 4 else (q + of_q, k + of_k, v + of_v)
    total = before + k.shape[2]
    if past_key is not None:
        k, v = (
            _cached(widened(old), new, before if is_shared else None)
            for old, new in ((past_key, k), (past_value, v))
        )
    masks = _masks(mask, attention_bias, q, total, before, unidirectional, mask_filter_value)
    found = attend(q, k[:, :, :total], v[:, :, :total], masks, scale=scale or None)
    scores = np.maximum(found.masked, float(np.finfo(np.float32).min))
    return tuple(item.astype(query.dtype) for item in (joined_heads(found.result), k, v, scores))


def _thirds(x: Any, sizes: Any) -> tuple[Any, Any, Any]:
    first, second = sizes[0], sizes[0] + sizes[1]
    return x[..., :first], x[..., first:second], x[..., second:]


def _unpacked(query: Any, key: Any, value: Any, heads: int) -> list[Any]:
    def parts(x: Any, count: int) -> list[Any]:
        if x.ndim != 5 or x.shape[2:4] != (heads, count):
            raise ValueError(f"a packed input must be [batch, length, {heads}, {count}, size], not {x.shape}")
        return [x[:, :, :, part].swapaxes(1, 2) for part in range(count)]

    if key is None:
        return parts(query, 3)
    if value is None:
        return [split_heads(query, heads), *parts(key, 2)]
    return [split_heads(query, heads), *(x if x.ndim == 4 else split_heads(x, heads) for x in (key, value))]


def _cached(past: Any, new: Any, used: Any) -> Any:
    """If only some rows of `past` are `used`, it is a buffer, which keeps its length."""
    if used is None:
        return appended(past, new)
    if not 0 <= used <= past.shape[2] - new.shape[2]:
        raise ValueError(f"a buffer of {past.shape[2]} rows has no room for {new.shape[2]} after {used}")
    past = past.copy()
    past[:, :, used : used + new.shape[2]] = new
    return past


def _masks(mask: Any, bias: Any, q: Any, keys: Any, before: Any, is_causal: int, fill: float) -> list[Any]:
    """A key of the padding has `fill` added to its score, so a query with no other still attends."""
    batch, _, queries, _ = q.shape
    masks = [] if bias is None else [bias]
    if mask is not None and not (mask.ndim == 2 and mask.shape[1] == 1):  # which is the same for all keys
        is_open = _open_keys(mask, batch, queries, keys, before)
        masks.append(np.where(is_open, np.zeros((), q.dtype), np.asarray(fill, q.dtype)))
    if is_causal and queries != 1:
        (is_earlier,) = window(queries, keys, before, right=0)
        # In ONNX Runtime the last query sees all keys, even if there are more of them than queries.
        is_last = np.arange(queries)[:, None] == queries - 1
        masks.append(is_earlier if keys == before + queries else is_earlier | is_last)
    return masks


def _open_keys(mask: Any, batch: Any, queries: Any, keys: Any, before: Any) -> Any:
    if mask.ndim == 2:
        return mask[:, None, None] > 0
    if mask.ndim == 3:
        return mask[:, None] > 0
    if mask.ndim == 4:  # made for the longest sequence
        return mask[:, :, before : before + queries, :keys] > 0
    if mask.ndim != 1 or mask.shape[0] not in (batch, 2 * batch, 3 * batch + 2):
        raise ValueError(f"a mask can't have the shape {mask.shape} in a batch of {batch}")
    places, numbers = np.arange(keys), mask.reshape(-1, 1, 1, 1)
    is_open = places < numbers[:batch]
    return is_open & (places >= numbers[batch:]) if mask.shape[0] == 2 * batch else is_open
