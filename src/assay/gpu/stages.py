"""Rewrites a kernel's stages so that they can run in separate launches."""

from __future__ import annotations

from collections.abc import Collection

from assay.ir.size import coefficient
from assay.kernels.expr import Buffer, Element, Expr, Index, extent
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage


def with_workspace(kernel: Kernel, local: Collection[Buffer]) -> list[Stage]:
    """The stages, with room for all rows in place of some `local` buffers."""
    room = {}
    for stage in kernel.stages:
        if (buffer := stage.target.buffer) in local:
            step = coefficient(stage.target.offset, stage.axes[0]) if kernel.depth else None
            # The buffer's own count is that of the real sizes, and the check runs smaller ones.
            room[buffer] = Buffer(buffer.dtype, extent(stage.axes[0]) * step if step else buffer.count)

    def leaf(node: Element | Index) -> Expr:
        is_local = isinstance(node, Element) and node.buffer in room
        return Element(room[node.buffer], node.offset) if is_local else node

    return [stage.with_leaves(leaf) if room else stage for stage in kernel.stages]
