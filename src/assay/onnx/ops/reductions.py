"""Reductions."""

from __future__ import annotations

from typing import Any

from assay.onnx.ops.common import Lowering, np
from assay.onnx.ops.table import lowers


@lowers("ReduceMean")
def reduce_mean(
    node: Lowering,
    x: Any,
    given: Any = None,
    *,
    axes: Any = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    axes = axes if given is None else tuple(node.value(given).tolist())
    return np.mean(x, axes or None, keepdims=bool(keepdims))
