"""Elementwise arithmetic."""

from __future__ import annotations

from typing import Any

from assay.torch.ops.common import Lowering, aten, np
from assay.torch.ops.table import lowers


@lowers(aten.relu)
def _relu(node: Lowering, x: Any) -> Any:
    return np.maximum(x, 0)
