"""What the rewrites of a graph of ATen ops share."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import optimization_hint

from assay.torch.plan import makes_view, meta

ANY_SIZE = 8  # for a size that depends on data


def add_node(before: fx.Node, like: fx.Node, op: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """It gets the source line and the expected result of `like`."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(op, args, kwargs)
    node.meta = {name: x for name, x in like.meta.items() if name != "tensor_meta"}
    return node


def is_view(node: fx.Node) -> bool:
    """Also true of one of several views, as of a split."""
    return makes_view(node.all_input_nodes[0].target if node.target is operator.getitem else node.target)


def base_of(node: fx.Node) -> fx.Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def bytes_of(node: fx.Node) -> int:
    """An estimate, which adds no guard. 0 for what is no tensor."""
    if not isinstance(fake := meta(node), torch.Tensor):
        return 0
    return math.prod(optimization_hint(n, ANY_SIZE) for n in fake.shape) * fake.element_size()
