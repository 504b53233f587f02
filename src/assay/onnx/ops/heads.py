"""What the attention ops share. Arrays are [batch, heads, length, size] unless it says otherwise."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from assay import nn
from assay.lowering.sampling import picked
from assay.onnx.ops.common import np, widened


def split_heads(x: Any, heads: int | None) -> Any:
    """From [batch, length, heads * size]."""
    if x.ndim != 3 or not heads or heads < 0 or x.shape[2] % heads != 0:
        raise ValueError(f"a tensor of the shape {x.shape} can't be split into {heads or 0} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def joined_heads(x: Any) -> Any:
    batch, heads, length, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * size)


def require_both(past_key: Any, past_value: Any) -> None:
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")


def appended(past: Any, new: Any) -> Any:
    return new if past is None else np.concatenate([past, new], 2)


def written_at(past: Any, new: Any, starts: Any, length: Any) -> Any:
    """A cache of `length` rows. Each item of the batch has `starts` rows of `past`, `new`, and zeros."""
    rows = np.arange(length) - starts.astype(np.int64).reshape(-1, 1)
    zero, offsets = np.zeros((), new.dtype), rows[:, None, :, None]
    cache = np.where((offsets >= 0) & (offsets < new.shape[2]), _rows(new, rows), zero)
    if past is None or past.shape[2] == 0:
        return cache
    if past.shape[:2] != new.shape[:2] or past.shape[3:] != new.shape[3:]:
        raise ValueError(f"a cache of the shape {past.shape} can't take rows of the shape {new.shape}")
    return np.where(offsets < 0, _rows(past, np.arange(length)[None]), cache)


def _rows(x: Any, rows: Any) -> Any:
    """`rows` is [batch, length]."""
    return picked(x.swapaxes(1, 2), [np.arange(x.shape[0])[:, None], rows]).swapaxes(1, 2)


def window(queries: Any, keys: Any, offset: Any, left: int = -1, right: int = -1) -> list[Any]:
    """Masks for queries whose positions start at `offset`. -1 leaves a side open; causal is `right=0`."""
    at, others = np.arange(queries)[:, None] + offset, np.arange(keys)
    return [*([others >= at - left] if left >= 0 else []), *([others <= at + right] if right >= 0 else [])]


class Attended(NamedTuple):
    """The result and the steps to it. Those that nobody reads cost nothing."""

    result: Any
    products: Any
    capped: Any
    masked: Any
    weights: Any


def attend(
    q: Any,
    k: Any,
    v: Any,
    masks: Sequence[Any] = (),
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    sinks: Any = None,
    may_be_shut: bool = False,
) -> Attended:
    """In the form in which fusion finds its kernel, and in at least float32.

    A bool mask is True where a query attends, and a float one is added. They stay apart, as the kernel skips
    the blocks that a mask of positions alone hides. If a query's keys `may_be_shut` off altogether, it then
    gives zeros. `sinks` has one more score for each head, which has a part in the softmax but no value.
    """
    _require_match(q, k, v, masks)
    q, k, v = map(widened, (q, k, v))
    (batch, heads, queries, size), groups = q.shape, k.shape[1]

    def grouped(x: Any) -> Any:
        """With an axis for the heads of the keys, and one for the heads of the queries that share each."""
        if groups == heads:
            return x
        x = x.reshape(*[1] * (4 - x.ndim), *x.shape)
        return (
            x.reshape(x.shape[0], groups, heads // groups, *x.shape[2:])
            if x.shape[1] == heads
            else x[:, :, None]
        )

    def plain(x: Any) -> Any:
        return x.reshape(batch, heads, queries, x.shape[-1])

    factor = np.asarray((1 / np.sqrt(size) if size != 0 else 1) if scale is None else scale).astype(q.dtype)
    products = grouped(q) @ grouped(k).swapaxes(-1, -2) * factor
    scores = capped = np.tanh(products / softcap) * softcap if softcap > 0 else products
    masks = [grouped(mask if mask.dtype == bool else mask.astype(q.dtype)) for mask in masks]
    for mask in sorted(masks, key=lambda mask: mask.dtype == bool):
        scores = np.where(mask, scores, -math.inf) if mask.dtype == bool else scores + mask
    if sinks is not None:
        weights = _softmax_with_sink(scores, grouped(sinks.astype(q.dtype).reshape(heads, 1, 1)))
    else:
        weights = scores if k.shape[2] == 0 else nn.softmax(scores)
    result = weights @ grouped(v)
    if may_be_shut and masks:
        opens = (mask if mask.dtype == bool else mask != -math.inf for mask in masks)
        attends = np.atleast_1d(functools.reduce(np.logical_and, opens)).any(axis=-1, keepdims=True)
        result, weights = np.where(attends, result, 0), np.where(attends, weights, 0)
    return Attended(*map(plain, (result, products, capped, scores, weights)))


def _softmax_with_sink(scores: Any, sinks: Any) -> Any:
    greatest = np.maximum(scores.max(axis=-1, keepdims=True), sinks)
    powers = np.exp(scores - greatest)
    return powers / (powers.sum(axis=-1, keepdims=True) + np.exp(sinks - greatest))


def _require_match(q: Any, k: Any, v: Any, masks: Sequence[Any]) -> None:
    fits = q.ndim == k.ndim == v.ndim == 4 and k.shape[:3] == v.shape[:3] and k.shape[1] != 0
    if not (fits and q.shape[0] == k.shape[0] and q.shape[3] == k.shape[3] and q.shape[1] % k.shape[1] == 0):
        shapes = f"{q.shape}, {k.shape} and {v.shape}"
        raise ValueError(
            f"the queries, keys and values don't fit: as [batch, heads, length, size] they are {shapes}"
        )
    scores = (*q.shape[:3], k.shape[2])
    for mask in masks:
        pairs = zip(mask.shape[::-1], scores[::-1], strict=False)
        if mask.ndim > 4 or not all(own == wanted or own == 1 for own, wanted in pairs):
            raise ValueError(
                f"a mask or bias of the shape {mask.shape} does not broadcast to the scores, {scores}"
            )


def rotated(x: Any, cos: Any, sin: Any, interleaved: bool) -> Any:
    """Turns pairs of each head's first elements. `cos` and `sin` are [batch, length, pairs]."""
    pairs, wide = cos.shape[-1], widened(x)
    if cos.ndim != 3 or sin.shape != cos.shape or 2 * pairs > x.shape[3] or cos.shape[1] != x.shape[2]:
        raise ValueError(f"cosines and sines of the shapes {cos.shape} and {sin.shape} don't fit {x.shape}")
    cos, sin = (item.astype(wide.dtype)[:, None] for item in (cos, sin))
    part = wide[..., : 2 * pairs]
    first, second = (
        (part[..., 0::2], part[..., 1::2]) if interleaved else (part[..., :pairs], part[..., pairs:])
    )
    turned = first * cos - second * sin, first * sin + second * cos
    parts = [np.stack(turned, -1).reshape(part.shape)] if interleaved else list(turned)
    if 2 * pairs != x.shape[3]:
        parts.append(wide[..., 2 * pairs :])
    return np.concatenate([item.astype(x.dtype) for item in parts], -1)
