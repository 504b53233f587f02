"""Convolutions."""

from __future__ import annotations

from typing import Any

from assay import nn
from assay.onnx.ops.common import Lowering
from assay.onnx.ops.table import lowers


@lowers("Conv")
def conv(
    node: Lowering,
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = 1,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> Any:
    y = nn.conv(x, w, stride=strides, padding=padding(auto_pad, pads), dilation=dilations, groups=group)
    return y if bias is None else y + bias.reshape(-1, *[1] * (x.ndim - 2))


def padding(auto_pad: str, pads: Any) -> Any:
    if auto_pad != "NOTSET":
        return {"VALID": "valid", "SAME_UPPER": "same"}[auto_pad]
    return list(zip(pads, pads[len(pads) // 2 :], strict=False)) if pads else 0
