"""Reads at positions that come from data: gathers and binary searches. No position can leave the array."""

from __future__ import annotations

from collections.abc import Sequence

from assay.cpu.access import Memory, Point
from assay.ir.dtypes import I64
from assay.kernels.expr import Pick, Search, extent
from assay.loops.code import Value
from assay.loops.elementwise import apply


def pick(memory: Memory, node: Pick, point: Point, indices: Sequence[Value]) -> Value:
    b = memory.b
    steps = {
        axis: b.maximum(b.minimum(index, memory.scope.size(extent(axis) - 1)), 0)
        for axis, index in zip(node.over, indices, strict=True)
    }
    return memory.load_at(node.body, point, steps)


def search(memory: Memory, node: Search, wanted: Sequence[tuple[Point, Value]]) -> list[Value]:
    """The place of each value. The searches share one loop without branches, so that their loads overlap."""
    b, (axis,), dtype = memory.b, node.over, node.body.dtype
    widths = [max((point[a].lanes for a in node.axes), default=1) for point, _ in wanted]
    places = [b.variable(b.constant(0, I64, lanes)) for lanes in widths]
    length = b.variable(memory.scope.size(extent(axis)))
    with b.repeat():
        b.break_if(length.get() <= 0)
        step = b.maximum(length.get() >> 1, 1)
        for place, (point, value) in zip(places, wanted, strict=True):
            found = place.get()
            entry = memory.load_at(node.body, point, {axis: found + (step - 1)})
            first, second = (entry, value) if node.kind == "left" else (value, entry)
            is_before = apply(b, "less", dtype, first, second)
            if dtype.is_float:
                is_before = is_before | (second.ne(second) & first.eq(first))
            moves = is_before if node.kind == "left" else ~is_before
            place.set(found + (step & (0 - moves.to(I64))))  # LLVM would make a branch of a select
        length.set(length.get() - step)
    return [place.get() for place in places]
