"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from assay import nn
from assay.errors import error
from keras_assay.ops.common import array, is_number, np, promoted, widened
from keras_assay.ops.table import NN, provides


@provides(NN)
def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Any:
    """The compiler fuses it wherever it can, whatever `flash_attention` says."""
    if attn_logits_soft_cap is not None:
        raise error(NotImplementedError, "dot_product_attention: attn_logits_soft_cap is not supported")
    q, k, v = promoted(query, key, value, to_float=True)
    if {q.ndim, k.ndim, v.ndim} != {4}:
        raise error(
            ValueError,
            "dot_product_attention: query, key and value must each be (batch, length, heads, size), "
            f"but have the shapes {q.shape}, {k.shape} and {v.shape}",
        )
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    is_open = None if mask is None else np.atleast_2d(array(mask, "bool"))
    added = is_open if bias is None else widened(array(bias, q.dtype))
    if bias is not None and mask is not None:
        added = np.where(is_open, added, -math.inf)
    scale = scale if scale is None or is_number(scale) else array(scale)
    y = nn.attention(q, k, v, mask=added, causal=bool(is_causal), scale=scale)
    if is_open is not None:  # a query that may attend to no key gets the mean of all values
        attends = is_open.any(-1, keepdims=True)
        if is_causal:
            attends = attends & (is_open.argmax(-1, keepdims=True) <= np.arange(q.shape[2])[:, None])
        means = widened(v).mean(2, keepdims=True).astype(v.dtype)
        y = np.where(attends, y, np.repeat(means, q.shape[1] // v.shape[1], 1))
    return y.swapaxes(1, 2)
