"""The ops into which ONNX Runtime's optimisers fuse several of ONNX's. Attention has a file of its own."""

from __future__ import annotations

from typing import Any

from assay import nn
from assay.onnx.ops.activations import swish
from assay.onnx.ops.common import Lowering, np, widened
from assay.onnx.ops.convolution import conv
from assay.onnx.ops.lookups import looked_up
from assay.onnx.ops.named_activations import activation_named
from assay.onnx.ops.normalisation import scaled, standardised
from assay.onnx.ops.products import gemm
from assay.onnx.ops.table import MICROSOFT, lowers


def _plus(x: Any, *terms: Any) -> Any:
    """In at least float32, without the terms that are left out."""
    return sum((widened(term) for term in terms if term is not None), widened(x))


@lowers("Gelu", "BiasGelu", domain=MICROSOFT)
def gelu(node: Lowering, x: Any, bias: Any = None) -> Any:
    return nn.gelu(_plus(x, bias)).astype(x.dtype)


@lowers("FastGelu", domain=MICROSOFT)
def fast_gelu(node: Lowering, x: Any, bias: Any = None) -> Any:
    return nn.gelu(_plus(x, bias), approximate=True).astype(x.dtype)


@lowers("QuickGelu", domain=MICROSOFT)
def quick_gelu(node: Lowering, x: Any, *, alpha: float = 1.702) -> Any:
    return swish(node, x, alpha=alpha)


def _skip_norm(x: Any, total: Any, gamma: Any, beta: Any, epsilon: float, centres: bool) -> Any:
    y, mean, factor = standardised(total, (x.ndim - 1,), epsilon, centres)
    statistics = (item.astype(np.float32) for item in (mean if centres else np.zeros_like(factor), factor))
    return scaled(y, gamma, beta).astype(x.dtype), *statistics, total.astype(x.dtype)


@lowers("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    node: Lowering,
    x: Any,
    skip: Any,
    gamma: Any,
    beta: Any = None,
    bias: Any = None,
    *,
    epsilon: float = 1e-12,
) -> Any:
    return _skip_norm(x, _plus(x, bias, skip), gamma, beta, epsilon, True)


@lowers("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    node: Lowering, x: Any, skip: Any, gamma: Any, bias: Any = None, *, epsilon: float = 1e-12
) -> Any:
    return _skip_norm(x, _plus(x, bias, skip), gamma, None, epsilon, False)


@lowers("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    node: Lowering,
    ids: Any,
    segment_ids: Any,
    words: Any,
    places: Any,
    segments: Any,
    gamma: Any,
    beta: Any,
    mask: Any = None,
    positions: Any = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # only for shape inference
) -> Any:
    if ids.ndim != 2 or (segment_ids is None) != (segments is None):
        raise ValueError("input_ids must have 2 axes, and segment_ids and their table must come together")
    total = _plus(
        looked_up(words, ids, "input_ids"),
        looked_up(places, np.arange(ids.shape[1]) if positions is None else positions, "positions"),
        None if segments is None else looked_up(segments, segment_ids, "segment_ids"),
    )
    y = scaled(standardised(total, (2,), epsilon)[0], gamma, beta)
    lengths = np.zeros(ids.shape[0]) if mask is None else (mask == 1).sum(axis=1)
    return y.astype(words.dtype), lengths.astype(np.int32), total.astype(words.dtype)


@lowers("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    node: Lowering,
    a: Any,
    b: Any,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Any:
    def turned(x: Any, batch: int, matrix: int) -> Any:
        x = np.moveaxis(x, 0, -2) if batch else x
        return widened(x.swapaxes(-1, -2) if matrix and x.ndim > 1 else x)

    product = turned(a, transBatchA, transA) @ turned(b, transBatchB, transB)
    return (product if alpha == 1 else product * alpha).astype(a.dtype)


@lowers("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    node: Lowering,
    a: Any,
    b: Any,
    c: Any = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Any:
    y = gemm(node, widened(a), widened(b), None if c is None else widened(c), **attributes)
    if activation:
        second = activation_beta if activation_gamma is None else activation_gamma
        y = activation_named(node, activation, iter([activation_alpha]), iter([second]))(y)
    return y.astype(a.dtype)


@lowers("FusedConv", domain=MICROSOFT)
def fused_conv(
    node: Lowering,
    x: Any,
    w: Any,
    bias: Any = None,
    z: Any = None,
    *,
    activation: str = "",
    activation_params: Any = (),
    **attributes: Any,
) -> Any:
    y = _plus(conv(node, widened(x), widened(w), bias, **attributes), z)
    if activation:
        y = activation_named(node, activation, iter(activation_params[:1]), iter(activation_params[1:]))(y)
    return y.astype(x.dtype)
