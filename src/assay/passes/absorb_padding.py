"""A convolution of an image that is padded with zeros reads the image itself, and pads it as it goes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from assay.ir.graph import Graph, GraphBuilder, Node, Value, rewrite
from assay.ops import Broadcast, Conv, Transpose, Update
from assay.ops.creation import constant_of


def absorb_padding(graph: Graph) -> Graph:
    return rewrite(graph, _rule) if any(isinstance(node.op, Conv) for node in graph.nodes) else graph


def _rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Value | None:
    if not isinstance(op := node.op, Conv):
        return None
    padded, weights = inputs
    axes = tuple(range(padded.type.rank))
    while padded.node and isinstance(turn := padded.node.op, Transpose):
        padded, axes = padded.node.inputs[0], tuple(turn.axes[axis] for axis in axes)
    if not (padded.node and isinstance(update := padded.node.op, Update)):
        return None
    base, image = padded.node.inputs
    keeps_others = all(image.shape[axis] == base.shape[axis] for axis in (axes[0], axes[-1]))
    if not (keeps_others and set(update.steps) == {1} and _is_zero(base) and _is_finite(weights)):
        return None
    before = tuple(own + update.starts[axis] for own, axis in zip(op.before, axes[1:-1], strict=True))
    if not all(isinstance(n, int) for n in before):
        return None
    return builder.add(replace(op, before=before), builder.add(Transpose(axes), image), weights)


def _is_zero(value: Value) -> bool:
    while value.node and isinstance(value.node.op, Broadcast | Transpose):
        value = value.node.inputs[0]
    return (data := constant_of(value)) is not None and not data.any()


def _is_finite(weights: Value) -> bool:
    """A written zero times an infinite weight is NaN, which a convolution's own padding need not give."""
    return (data := constant_of(weights)) is not None and bool(np.isfinite(data).all())
