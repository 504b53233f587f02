"""What it takes to run a kernel's stages in launches of their own, or in another order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from assay.ir.size import Dim, Symbol, coefficient, never_negative, substitute
from assay.kernels.expr import Buffer, Element, Expr, Index, extent
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage


def with_workspace(kernel: Kernel) -> list[Stage]:
    """The stages, with room for all rows in place of the local buffers."""
    room = {}
    for stage in kernel.stages:
        if (buffer := stage.target.buffer) in kernel.local:
            step = coefficient(stage.target.offset, stage.axes[0]) if kernel.depth else None
            # The buffer's own count is that of the real sizes, and the check runs smaller ones.
            room[buffer] = Buffer(buffer.dtype, extent(stage.axes[0]) * step if step else buffer.count)

    def leaf(node: Element | Index) -> Expr:
        if isinstance(node, Element) and node.buffer in room:
            return Element(room[node.buffer], node.offset)
        return node

    return [stage.with_leaves(leaf) if room else stage for stage in kernel.stages]


def find_aliases(kernel: Kernel, fixed: Mapping[Symbol, int]) -> dict[Buffer, set[Buffer]]:
    """For each buffer that is written, the others that may be the same memory from another start.

    Fusion joins stages only if all their accesses to a shared buffer step from row to row alike and stay
    within a row. So two buffers are apart if their steps differ, or if each fills its rows from the start.
    """
    shapes: dict[Buffer, set[tuple[Dim | None, ...]]] = {}
    partial: set[Buffer] = set()
    for stage in kernel.stages:
        for element in (stage.target, *stage.reads):
            if element.buffer not in kernel.local and not element.buffer.frozen:
                rows = stage.axes[: kernel.depth]
                shapes.setdefault(element.buffer, set()).add(
                    tuple(coefficient(element.offset, x) for x in rows)
                )
                partial |= set() if _fills_row(element, rows, fixed) else {element.buffer}
    return {
        written: {
            other
            for other, steps in shapes.items()
            if other.dtype is written.dtype and steps == shapes[written] and {written, other} & partial
        }
        for written in (stage.target.buffer for stage in kernel.stages)
        if written in shapes
    }


def _fills_row(element: Element, rows: Sequence[Symbol], fixed: Mapping[Symbol, int]) -> bool:
    if not rows or element.start != 0:
        return False
    reach: Dim = 1
    for axis in element.axes.difference(rows):
        step = coefficient(element.offset, axis)
        if step is None or not never_negative(step):
            return False
        reach = reach + step * (substitute(extent(axis), fixed) - 1)
    return reach == coefficient(element.offset, rows[-1])
