"""Conversions between types."""

from __future__ import annotations

from typing import Any

from assay.onnx.ops.common import Lowering, dtype_of
from assay.onnx.ops.table import lowers


@lowers("Cast")
def cast(node: Lowering, x: Any, *, to: int, saturate: int = 1) -> Any:
    return x.astype(dtype_of(to))
