"""Parts a training graph into a forward and a backward one, and so decides what is saved between them."""

from __future__ import annotations

from typing import Any

from torch import fx
from torch._functorch.partitioners import min_cut_rematerialization_partition

from assay.torch.recomputing import mark_recomputed
from assay.torch.saving import save_compactly


def partition(joint: fx.GraphModule, inputs: Any, **details: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    mark_recomputed(joint.graph)
    forward, backward = min_cut_rematerialization_partition(joint, inputs, **details)
    save_compactly(forward, backward, details["num_fwd_outputs"])
    return forward, backward
