"""Pools."""

from __future__ import annotations

from typing import Any

from assay import nn
from assay.onnx.ops.common import Lowering
from assay.onnx.ops.convolution import padding
from assay.onnx.ops.table import lowers


@lowers("MaxPool")
def max_pool(
    node: Lowering,
    x: Any,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = 1,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = 1,
) -> Any:
    return nn.max_pool(
        x,
        kernel_shape,
        stride=strides,
        padding=padding(auto_pad, pads),
        dilation=dilations,
        ceil_mode=bool(ceil_mode),
    )


@lowers("AveragePool")
def average_pool(
    node: Lowering,
    x: Any,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = 1,
    pads: Any = None,
    strides: Any = 1,
) -> Any:
    return nn.avg_pool(
        x,
        kernel_shape,
        stride=strides,
        padding=padding(auto_pad, pads),
        dilation=dilations,
        ceil_mode=bool(ceil_mode),
        count_include_pad=bool(count_include_pad),
    )


@lowers("GlobalAveragePool")
def global_average_pool(node: Lowering, x: Any) -> Any:
    return x.mean(axis=tuple(range(2, x.ndim)), keepdims=True)
