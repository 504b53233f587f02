"""The result of a batch norm from its statistics, as an op that a backward graph can run again."""

from __future__ import annotations

from typing import Any

import torch

from assay.torch.ops.common import Lowering
from assay.torch.ops.images import per_channel
from assay.torch.ops.table import lowers

_LIBRARY = torch.library.Library("assay", "FRAGMENT")
_LIBRARY.define(
    "batch_normalised(Tensor x, Tensor? weight, Tensor? bias, Tensor mean, Tensor factor) -> Tensor"
)
BATCH_NORMALISED = torch.ops.assay.batch_normalised.default


def _in_pytorch(x: Any, weight: Any, bias: Any, mean: Any, factor: Any) -> Any:
    """Through PyTorch's batch norm, which gives the result its strides."""
    scale = factor if weight is None else factor * weight
    return torch.native_batch_norm(x, scale, bias, mean, torch.ones_like(mean), False, 0.0, 0.0)[0]


_LIBRARY.impl("batch_normalised", _in_pytorch, "CompositeExplicitAutograd")


@lowers(BATCH_NORMALISED)
def _batch_normalised(node: Lowering, x: Any, weight: Any, bias: Any, mean: Any, factor: Any) -> Any:
    y = (x - per_channel(mean, x)) * per_channel(factor if weight is None else factor * weight, x)
    return y if bias is None else y + per_channel(bias, x)
