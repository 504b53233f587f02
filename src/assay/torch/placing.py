"""On which device a piece of work runs. A segment has only one."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from assay.torch.ops.table import InPython, lowering_of
from assay.torch.plan import aten, meta
from assay.tracing.arrays.state import NoLowering

_MOVES = aten._to_copy.default, aten.copy.default, aten.copy_.default


def _places(fakes: Any) -> list[tuple[torch.device, bool]]:
    """The device of each tensor, and whether it is a number on the CPU, which every device takes."""
    tensors = (x for x in tree_leaves(fakes) if isinstance(x, torch.Tensor))
    return [(x.device, x.device.type == "cpu" and not x.ndim) for x in tensors]


def device_of(node: fx.Node) -> torch.device | None:
    """None if any segment can do it. Raises `NoLowering` for work on several devices."""
    results, operands = _places(meta(node)), _places([*map(meta, node.all_input_nodes)])
    devices = {device for device, is_number in (*results, *operands) if not is_number}
    if not any(device.type == "cuda" for device in devices):
        return torch.device("cpu") if devices else None
    if len(devices | {device for device, _ in results}) > 1:
        if node.target in _MOVES:
            raise InPython("it moves a tensor to another device")
        lowering_of(node)  # to lack one is the plainer reason
        raise NoLowering("its tensors are on several devices")
    return devices.pop()
