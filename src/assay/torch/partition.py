"""Parts a training graph into a forward and a backward one, and so decides what is saved between them."""

from __future__ import annotations

from typing import Any

from torch import fx
from torch._functorch.partitioners import min_cut_rematerialization_partition


def partition(joint: fx.GraphModule, inputs: Any, **details: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    return min_cut_rematerialization_partition(joint, inputs, **details)
