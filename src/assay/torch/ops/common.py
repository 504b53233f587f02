"""What many lowerings need."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from assay.lowering.formulas import widened as widened
from assay.tracing.arrays import numpy_proxy

if TYPE_CHECKING:
    from assay.torch.scope import Lowering as Lowering
else:
    Lowering = Any

np: Any = numpy_proxy
aten: Any = torch.ops.aten
prims: Any = torch.ops.prims


def axis_of(dim: int, rank: int) -> int:
    """PyTorch has checked it, and lets a 0-d tensor have one axis."""
    return dim % max(rank, 1)
