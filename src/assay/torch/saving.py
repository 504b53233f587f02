"""The form in which tensors are saved for a backward graph.

Images are saved with their channels last, as convolutions make and read them, and a pool's indices in as few
bits as they need. The forward graph ends in a copy to that form, and in the backward graph a copy back comes
before each use. Compiled code dissolves both, and whatever runs in PyTorch finds the strides that it expects.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from typing import Any

import torch
from torch import fx
from torch._prims_common import is_contiguous_or_false
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from assay.torch.crossing import ELEMENTS, is_served
from assay.torch.editing import add_node, base_of, is_view
from assay.torch.plan import aten, meta, nodes_in

_ALIASES = aten.detach.default, aten.alias.default
_POOL_RANKS = {aten.max_pool2d_with_indices.default: 2, aten.max_pool3d_with_indices.default: 3}


def save_compactly(forward: fx.GraphModule, backward: fx.GraphModule, visible: int) -> None:
    """The outputs of `forward` after the `visible` ones are the inputs of `backward` of the same names."""
    end = forward.graph.output_node()
    outputs: list[Any] = list(end.args[0])  # type: ignore[arg-type]
    inputs = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    images, sharers = _images(forward.graph), Counter(map(base_of, nodes_in(outputs)))
    for place, node in enumerate(outputs[visible:], visible):
        # A tensor that lives on in another output would be there twice.
        if node.name in inputs and node in images and sharers[base_of(node)] == 1 and _is_plain(meta(node)):
            outputs[place] = _packed(node)
            _unpack(inputs[node.name], meta(outputs[place]))
    end.args = (tuple(outputs),)
    forward.recompile()
    backward.recompile()


def _images(graph: fx.Graph) -> set[fx.Node]:
    """The results of convolutions, and what is made from them with no change of axes."""
    found: set[fx.Node] = set()
    for node in graph.nodes:
        sources = found.intersection(node.all_input_nodes)
        keeps_axes = node.target in _ALIASES or not is_view(node)
        if node.target is aten.convolution.default or (keeps_axes and _rank(node) in map(_rank, sources)):
            found.add(node)
    return found


def _rank(node: fx.Node) -> int | None:
    """That of the result, or of the first of several."""
    fake = meta(node)
    fake = fake[0] if isinstance(fake, list | tuple) and fake else fake
    return fake.ndim if isinstance(fake, torch.Tensor) else None


def _is_plain(fake: Any) -> bool:
    if not isinstance(fake, torch.Tensor) or not is_served(fake.device) or fake.dtype not in ELEMENTS:
        return False
    return (
        fake.layout == torch.strided and not has_free_unbacked_symbols(fake) and is_contiguous_or_false(fake)
    )


def _narrowest(node: fx.Node) -> torch.dtype:
    """The dtype that holds every element."""
    while node.target in _ALIASES:
        node = node.all_input_nodes[0]
    if node.target is operator.getitem and node.args[1] == 1:
        pool = node.all_input_nodes[0]
        if rank := _POOL_RANKS.get(pool.target):  # type: ignore[call-overload]
            area = math.prod(meta(pool.all_input_nodes[0]).shape[-rank:])
            for dtype in (torch.int16, torch.int32) if type(area) is int else ():
                if area <= torch.iinfo(dtype).max:
                    return dtype
    return meta(node).dtype  # type: ignore[no-any-return]


def _copied(before: fx.Node, like: fx.Node, x: fx.Node, axes: list[int], dtype: torch.dtype) -> fx.Node:
    """A contiguous copy of a permutation of `x`."""
    turned = add_node(before, like, aten.permute.default, x, axes)
    copy = add_node(
        before, like, aten._to_copy.default, turned, dtype=dtype, memory_format=torch.contiguous_format
    )
    turned.meta["val"] = meta(x).detach().permute(axes)
    copy.meta["val"] = meta(turned).new_empty(meta(turned).shape, dtype=dtype)
    return copy


def _packed(node: fx.Node) -> fx.Node:
    """It comes right after the tensor is made, so that a host call in between can't make it a real copy."""
    return _copied(node.next, node, node, [0, *range(2, meta(node).ndim), 1], _narrowest(node))


def _unpack(node: fx.Node, packed: torch.Tensor) -> None:
    rank, dtype, users = packed.ndim, meta(node).dtype, list(node.users)
    node.meta = {name: x for name, x in node.meta.items() if name != "tensor_meta"} | {"val": packed}
    for user in users:
        user.replace_input_with(node, _copied(user, user, node, [0, rank - 1, *range(1, rank - 1)], dtype))
