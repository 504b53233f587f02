"""`as_strided` and its kin read a tensor's storage, of which compiled code has only the tensor's elements."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import optimization_hint, statically_known_true

from assay.torch.editing import ANY_SIZE
from assay.torch.plan import Plan, aten, meta

_READ_STORAGE = {
    getattr(aten, name).default
    for name in ("as_strided", "as_strided_copy", "as_strided_scatter", "_reshape_alias", "resize")
}
# The result has a copy of the first operand's whole storage.
_COPY_STORAGE = {
    getattr(aten, name).default
    for name in ("copy", "slice_scatter", "select_scatter", "diagonal_scatter", "as_strided_scatter")
}


def dense_order(fake: torch.Tensor) -> tuple[int, ...] | None:
    """The order of the axes in which a tensor has no gaps at any size, if there is one."""
    order = sorted(range(fake.ndim), key=lambda axis: optimization_hint(fake.stride()[axis], ANY_SIZE))
    step = 1
    for axis in order:
        if not (
            statically_known_true(fake.shape[axis] == 1) or statically_known_true(fake.stride()[axis] == step)
        ):
            return None
        step *= fake.shape[axis]
    return tuple(reversed(order))


def lineage(plan: Plan, node: fx.Node) -> Iterator[fx.Node]:
    """A node, what it is a view of, and so on."""
    yield node
    while plan.is_view(node) and node.args:
        node = node.all_input_nodes[0]
        yield node


def with_hidden_elements(plan: Plan) -> set[fx.Node]:
    """The work whose storage is read, and is more than its own elements. Only PyTorch can make it."""
    found: set[fx.Node] = set()
    for node in reversed(plan.number):
        is_read = node.target in _READ_STORAGE or (node in found and node.target in _COPY_STORAGE)
        # A custom op that writes to views gets them by `as_strided`.
        for operand in node.all_input_nodes[:1] if is_read else node.kwargs.get("_all_bases", ()):
            *_, root = lineage(plan, operand)
            if root.op == "call_function" and not _fills_storage(plan, root):
                found.add(root)
    return found


def _fills_storage(plan: Plan, node: fx.Node) -> bool:
    fake = meta(node)
    if node.target not in _COPY_STORAGE:  # whose gaps hold nothing, but still have to be there
        return statically_known_true(fake.numel() == 0) or dense_order(fake) is not None
    # A fake copy may lack the offset and the storage of the real one, so ask what it is a copy of.
    while node.target in _COPY_STORAGE:
        *_, node = lineage(plan, node.all_input_nodes[0])
        copied, size = meta(node), fake.numel() * fake.itemsize
        if copied is None or not statically_known_true(copied.untyped_storage().nbytes() == size):
            return False
    return dense_order(fake) is not None
