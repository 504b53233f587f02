"""The fused ops that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` use for inference."""

from __future__ import annotations

import math
from typing import Any

from assay import nn
from assay.torch.ops.activations import on_floats
from assay.torch.ops.common import aten, np
from assay.torch.ops.norms import normalised

_KEY_PADDING = 1  # the kind of mask that has a row for each sequence


@on_floats(aten._native_multi_head_attention.default)
def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    in_weight: Any,
    in_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """A mask that is not 0 hides a key, whatever its dtype. A query that is left with none gives NaN."""
    if query.size == 0 or not query.shape == key.shape == value.shape:
        raise ValueError("the query, the key and the value must have one shape, and not be empty")

    def projected(part: int, x: Any) -> Any:
        rows = slice(part * width, (part + 1) * width)
        return (x @ in_weight[rows].T + in_bias[rows]).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)

    q, k, v = map(projected, range(3), (query, key, value))
    scores = q @ k.mT * (1 / math.sqrt(width // heads))
    if mask is not None:
        is_padding = mask.ndim == 2 and mask_type == _KEY_PADDING
        scores = np.where((mask[:, None, None] if is_padding else mask) != 0, -math.inf, scores)
    weights = nn.softmax(scores)
    y = (weights @ v).swapaxes(1, 2).reshape(query.shape) @ out_weight.T + out_bias
    if not need_weights:
        return y, np.zeros(0)
    return y, weights.mean(axis=1) if average_attn_weights else weights


@on_floats(aten._transformer_encoder_layer_fwd.default)
def _encoder_layer(
    x: Any,
    width: int,
    heads: int,
    in_weight: Any,
    in_bias: Any,
    out_weight: Any,
    out_bias: Any,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    first_gain: Any,
    first_shift: Any,
    second_gain: Any,
    second_shift: Any,
    up_weight: Any,
    up_bias: Any,
    down_weight: Any,
    down_bias: Any,
    mask: Any = None,
    mask_type: int | None = None,
) -> Any:
    def attended(x: Any) -> Any:
        weights = in_weight, in_bias, out_weight, out_bias
        return _multi_head_attention(x, x, x, width, heads, *weights, mask, False, True, mask_type)[0]

    def fed_forward(x: Any) -> Any:
        hidden = x @ up_weight.T + up_bias
        return (nn.gelu(hidden) if use_gelu else np.maximum(hidden, 0)) @ down_weight.T + down_bias

    for block, gain, shift in ((attended, first_gain, first_shift), (fed_forward, second_gain, second_shift)):
        if norm_first:
            x = x + block(normalised(x, (2,), gain, shift, eps)[0])
        else:
            x = normalised(x + block(x), (2,), gain, shift, eps)[0]
    return x
