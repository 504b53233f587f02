"""Marks the tensors that a backward graph had better compute again than have saved.

PyTorch's partitioner saves whatever a product or a convolution reads in the backward graph, such as the
result of a batch norm and a ReLU, or of a dropout. If a few cheap ops make it from what is saved anyway,
making it again moves no more memory than saving it does, and it then takes room for one layer only.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from assay.torch.crossing import is_served
from assay.torch.editing import add_node, base_of, bytes_of, is_view
from assay.torch.ops.normalised import BATCH_NORMALISED
from assay.torch.plan import aten, meta

_CHEAP = {
    *(aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.mul.Scalar, aten.neg.default),
    *(aten.relu.default, aten.leaky_relu.default, aten.hardtanh.default, aten.hardswish.default),
    BATCH_NORMALISED,
}
_MOST_OPS = 4
_MOST_READ = 1.5  # times the size of the result: one tensor like it, a mask and some vectors
_LEAST_BYTES = 64 << 10


def mark_recomputed(joint: fx.Graph) -> None:
    """It leaves a graph alone in which the user has chosen, as with activation checkpointing."""
    if any(node.meta.get("recompute") and "ac_graph_id" in node.meta for node in joint.nodes):
        return
    backward = _after_tangents(joint)
    for node in joint.find_nodes(op="call_function", target=aten._native_batch_norm_legit_functional.default):
        if node not in backward:
            _apply_apart(node)
    read = {base_of(x) for node in backward if node.op != "output" for x in node.all_input_nodes}
    updated = {node.args[0] for node in joint.find_nodes(op="call_function", target=aten.copy_.default)}
    saved = read - backward - updated
    for node in joint.nodes:
        if node in saved and node.target in _CHEAP and bytes_of(node) >= _LEAST_BYTES:
            saved.remove(node)
            if recipe := _recipe(node, saved, updated):
                for step in (*recipe, *_views_of(node)):
                    step.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
            else:
                saved.add(node)


def _after_tangents(joint: fx.Graph) -> set[fx.Node]:
    found: set[fx.Node] = set()
    for node in joint.nodes:
        is_tangent = node.op == "placeholder" and "tangents" in str(node.target)
        if is_tangent or not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def _apply_apart(norm: fx.Node) -> None:
    """Gives a batch norm's result an op of its own, which takes the statistics."""
    x, weight, bias, _, _, training, *_ = arguments = norm.args
    items = {user.args[1]: user for user in norm.users if user.target is operator.getitem}
    dtypes = {meta(tensor).dtype for tensor in arguments if isinstance(tensor, fx.Node) and bytes_of(tensor)}
    # The statistics of 16-bit floats are saved with fewer digits than the result was made with.
    if not training or not {0, 1, 2} <= items.keys() or dtypes not in ({torch.float32}, {torch.float64}):
        return
    if is_served(meta(items[0]).device) and bytes_of(items[0]) >= _LEAST_BYTES:
        last = max(items.values())
        applied = add_node(last.next, items[0], BATCH_NORMALISED, x, weight, bias, items[1], items[2])
        items[0].replace_all_uses_with(applied)
        norm.graph.erase_node(items[0])


def _recipe(node: fx.Node, saved: set[fx.Node], updated: set[Any]) -> list[fx.Node] | None:
    """The nodes that make a tensor from saved ones, if that is cheap."""
    steps, sources, pending = [], set(), [node]
    while pending:
        if (step := pending.pop()) in saved or isinstance(meta(step), torch.SymInt):
            sources.add(step)
        elif step.target is BATCH_NORMALISED and updated.isdisjoint(step.all_input_nodes):
            steps.append(step)
            pending.append(step.all_input_nodes[0])  # the rest are vectors
        elif step.target in _CHEAP - {BATCH_NORMALISED} or is_view(step):
            steps.append(step)
            pending += step.all_input_nodes
        else:
            return None
        if sum(not is_view(step) for step in steps) > _MOST_OPS:
            return None
    return steps if sum(map(bytes_of, sources)) <= _MOST_READ * bytes_of(node) else None


def _views_of(node: fx.Node) -> list[fx.Node]:
    found = [node]
    for view in found:
        found += filter(is_view, view.users)
    return found[1:]
