"""Scaled dot-product attention.

PyTorch's forward op also gives each row's logsumexp, for the backward one. Assay's kernel has no such
result, and a second pass over the scores would double the work. So the backward op is replaced by one that
does without it.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import must_recompute

from assay import nn
from assay.ir.size import product
from assay.nn.attention import keeps_scores
from assay.torch.ops.common import Lowering, aten, np, widened
from assay.torch.ops.softmax import safe_softmax
from assay.torch.ops.table import decomposes, lowers
from assay.tracing.arrays.state import active
from assay.tracing.control.loops import scan
from assay.tracing.transforms import grad

_FORWARD = aten._scaled_dot_product_flash_attention_for_cpu.default
_BACKWARD = aten._scaled_dot_product_flash_attention_for_cpu_backward.default

_MOST_SCORES = 1 << 22  # that a gradient holds at once, unless one sequence has more

_LIBRARY = torch.library.Library("assay", "FRAGMENT")
_LIBRARY.define(
    "attention_backward(Tensor g, Tensor q, Tensor k, Tensor v, Tensor out, bool causal, Tensor? mask, "
    "float? scale) -> (Tensor, Tensor, Tensor)"
)
_LIBRARY.define(
    "attention(Tensor q, Tensor k, Tensor v, float dropout_p=0.0, bool is_causal=False, *, "
    "Tensor? attn_mask=None, float? scale=None) -> (Tensor, Tensor)"
)
_LIBRARY.impl("attention", _FORWARD, "CompositeExplicitAutograd")


def without_false_draws(joint: fx.GraphModule) -> fx.GraphModule:
    """PyTorch marks its op as random, so activation checkpointing would wrap it to replay the generator."""
    for node in joint.graph.find_nodes(op="call_function", target=_FORWARD):
        if must_recompute(node):
            node.target = torch.ops.assay.attention.default
    return joint


def _backward_in_pytorch(
    g: Any, q: Any, k: Any, v: Any, out: Any, causal: bool, mask: Any, scale: Any
) -> Any:
    _, logs = _FORWARD(q, k, v, 0.0, causal, attn_mask=mask, scale=scale)
    return _BACKWARD(g, q, k, v, out, logs, 0.0, causal, attn_mask=mask, scale=scale)


_LIBRARY.impl("attention_backward", _backward_in_pytorch, "CompositeExplicitAutograd")


@decomposes(_BACKWARD)
def _without_logsumexp(
    g: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    logs: Any,
    dropout_p: float,
    causal: bool,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    return torch.ops.assay.attention_backward(g, q, k, v, out, causal, attn_mask, scale)


@lowers(_FORWARD, torch.ops.assay.attention)
def _attention(
    node: Lowering,
    q: Any,
    k: Any,
    v: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    if dropout_p:
        raise ValueError("PyTorch's op has no dropout on a CPU")
    out = nn.attention(q, k, v, mask=attn_mask, causal=is_causal, scale=scale)
    if not node.wants(1):
        return out, None
    scores = _scores(_by_group(q, k), _by_group(k, k), is_causal, attn_mask, _scale(q, scale))
    greatest = scores.max(axis=-1, initial=-math.inf)
    logs = greatest + np.log(np.exp(scores - greatest[..., None]).sum(axis=-1))
    return out, np.where(greatest == -math.inf, 0, logs).reshape(q.shape[:-1])


def _scale(q: Any, scale: Any) -> Any:
    return np.asarray(1 / np.sqrt(q.shape[-1]) if scale is None else scale).astype(widened(q).dtype)


def _by_group(x: Any, k: Any) -> Any:
    """[batch, heads of k, heads that each serves, length, size]."""
    batch, heads, *rest = x.shape
    return widened(x).reshape(batch, k.shape[1], heads // k.shape[1], *rest)


def _scores(q: Any, k: Any, causal: bool, mask: Any, scale: Any) -> Any:
    scores = q @ k.mT * scale
    if mask is not None:
        batch, groups, served, *rest = scores.shape
        mask = np.broadcast_to(widened(mask), (batch, groups * served, *rest))
        scores = scores + mask.reshape(scores.shape)
    if causal:
        scores = np.where(np.arange(k.shape[-2]) <= np.arange(q.shape[-2])[:, None], scores, -math.inf)
    return scores


@lowers(torch.ops.assay.attention_backward)
def _attention_backward(
    node: Lowering, g: Any, q: Any, k: Any, v: Any, out: Any, causal: bool, mask: Any, scale: Any
) -> Any:
    if not keeps_scores(q, k):

        def weighted(q: Any, k: Any, v: Any) -> Any:
            return (nn.attention(q, k, v, mask=mask, causal=causal, scale=scale) * widened(g)).sum()

        return grad(weighted, (0, 1, 2))(*map(widened, (q, k, v)))
    arrays, scale = (g, q, k, v, out), _scale(q, scale)
    if q.dims[0] == 1 or active().sizes.typical(product((*q.dims[:3], k.dims[2]))) <= _MOST_SCORES:
        return _pulled_back(*arrays, mask, causal, scale)
    has_batch = mask is not None and mask.ndim == 4 and mask.dims[0] != 1

    def one_sequence(_: None, rows: tuple[Any, ...]) -> Any:
        g, q, k, v, out = (row[None] for row in rows[:5])
        gradients = _pulled_back(g, q, k, v, out, rows[5] if has_batch else mask, causal, scale)
        return None, tuple(x[0] for x in gradients)

    return scan(one_sequence, None, (*arrays, mask) if has_batch else arrays)[1]


def _pulled_back(g: Any, q: Any, k: Any, v: Any, out: Any, mask: Any, causal: bool, scale: Any) -> Any:
    shape = q.shape
    g, q, k, v, out = (_by_group(x, k) for x in (g, q, k, v, out))
    weights = safe_softmax(_scores(q, k, causal, mask, scale), (-1,))
    of_scores = weights * (g @ v.mT - (g * out).sum(axis=-1, keepdims=True)) * scale
    shared = (x[:, :, 0] if x.dims[2] == 1 else x.sum(axis=2) for x in (of_scores.mT @ q, weights.mT @ g))
    return (of_scores @ k).reshape(shape), *shared
