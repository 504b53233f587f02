"""Softmax and the norms."""

from __future__ import annotations

from typing import Any

from assay import nn
from assay.onnx.ops.common import Lowering
from assay.onnx.ops.table import lowers


@lowers("Softmax")
def softmax(node: Lowering, x: Any, *, axis: int = -1) -> Any:
    return nn.softmax(x, axis)
