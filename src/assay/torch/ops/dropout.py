"""Dropout's masks, made in compiled code.

A graph draws keys for all of its masks at once, from PyTorch's generator. Each mask is then a pure function,
which a backward graph may compute again, as it does under activation checkpointing.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy
import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from assay.lowering.random_bits import WORD, kept
from assay.torch.crossing import ELEMENTS, is_served, to_array, to_tensor
from assay.torch.editing import add_node
from assay.torch.ops.common import Lowering, aten
from assay.torch.ops.drawing import scale_for
from assay.torch.ops.table import lowers
from assay.torch.plan import meta
from assay.tracing.arrays.state import NoLowering

_LIBRARY = torch.library.Library("assay", "FRAGMENT")
_LIBRARY.define("dropout_mask(Tensor like, Tensor keys, int row, float p) -> Tensor")


def _mask_in_pytorch(like: torch.Tensor, keys: torch.Tensor, row: int, p: float) -> torch.Tensor:
    mask = numpy.asarray(kept(to_array(keys)[row].astype(numpy.uint32), tuple(like.shape), p))
    return torch.empty_like(like, dtype=torch.bool).copy_(to_tensor(mask))


_LIBRARY.impl("dropout_mask", _mask_in_pytorch, "CPU")
_LIBRARY.impl("dropout_mask", _mask_in_pytorch, "CUDA")
_LIBRARY.impl("dropout_mask", lambda like, *_: torch.empty_like(like, dtype=torch.bool), "Meta")


@lowers(torch.ops.assay.dropout_mask)
def _mask(node: Lowering, like: Any, keys: Any, row: int, p: float) -> Any:
    if like.size >= 2**31:
        raise NoLowering("compiled code can't count so many elements")
    return kept(keys[row].astype(numpy.uint32), like.shape, p)


def with_own_masks(module: fx.GraphModule) -> fx.GraphModule:
    """Rewrites an inference graph, or a training graph before it is parted."""
    graph, settings = module.graph, sys.modules.get("torch._inductor.config")
    dropouts = [*filter(_is_plain, graph.find_nodes(op="call_function", target=aten.native_dropout.default))]
    if not dropouts or (settings and settings.fallback_random):
        return module
    size, place = [len(dropouts), 2], {"device": meta(dropouts[0])[0].device}
    fake = meta(dropouts[0])[0].new_empty(size, dtype=torch.int64)
    keys = _add(dropouts[0], fake, aten.randint.default, WORD, size, **place)
    keys.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    for row, node in enumerate(dropouts):
        (x, p, _), (result, mask) = node.args, meta(node)
        mask = _add(node, mask, torch.ops.assay.dropout_mask.default, x, keys, row, p)
        masked = _add(node, torch.empty_like(result), aten.mul.Tensor, x, mask)
        results: Any = _add(node, result, aten.mul.Tensor, masked, scale_for(p)), mask  # type: ignore[arg-type]
        for item in list(node.users):
            item.replace_all_uses_with(results[item.args[1]])
            graph.erase_node(item)
        graph.erase_node(node)
    module.recompile()
    return module


def _is_plain(node: fx.Node) -> bool:
    (_, p, train), x = node.args, meta(node)[0]
    is_held = is_served(x.device) and x.layout == torch.strided and x.dtype in ELEMENTS
    return is_held and x.is_floating_point() and train is not False and isinstance(p, float) and 0 < p < 1


def _add(before: fx.Node, fake: torch.Tensor, op: Any, *args: Any, **kwargs: Any) -> fx.Node:
    node = add_node(before, before, op, *args, **kwargs)
    node.meta["val"] = fake
    return node
