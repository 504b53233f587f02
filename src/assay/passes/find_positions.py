"""Writes constants that only tell positions through ranges, from which attention sees what a mask hides.

With fixed sizes the ranges that a causal mask compares have been folded, and some exporters store the whole
triangle.
"""

from __future__ import annotations

import numpy as np

from assay.ir.dtypes import BOOL, I64
from assay.ir.graph import Array, Graph, GraphBuilder, Node, Value, rewrite
from assay.ops import Attend, Broadcast, Constant, Elementwise, Iota, Reshape, View
from assay.ops.creation import constant_of
from assay.passes.remove_dead_code import remove_dead_code

_SHORTEST = 128  # with fewer keys, finding the hidden ones takes as long as leaving them out saves
_LARGEST_START = 1 << 40  # so that no sum wraps


def find_positions(graph: Graph) -> Graph:
    masks = _constants_in_scores(graph)

    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Value | None:
        if node not in masks or (data := constant_of(node.output)) is None:
            return None
        squeezed, dtype, found = data.squeeze(), node.output.dtype, None
        if max(data.shape, default=0) >= _SHORTEST and data.size:
            if dtype is I64 and squeezed.ndim == 1:
                found = _range(builder, squeezed)
            elif dtype is BOOL and squeezed.ndim == 2:
                found = _triangle(builder, squeezed)
        return found and builder.add(Reshape(data.shape), found)

    return remove_dead_code(rewrite(graph, rule)) if masks else graph


def _constants_in_scores(graph: Graph) -> set[Node]:
    """Those that reach attention's scores through views and elementwise ops alone."""
    wanted, found = set[Value](), set()
    for node in reversed(graph.nodes):
        if isinstance(node.op, Attend):
            wanted.add(node.inputs[0])
        elif isinstance(node.op, Elementwise | View) and node.output in wanted:
            wanted.update(node.inputs)
        elif isinstance(node.op, Constant) and node.output in wanted:
            found.add(node)
    return found


def _counting(builder: GraphBuilder, start: int, length: int) -> Value:
    steps = builder.add(Iota(length))
    if not start:
        return steps
    return builder.add(Elementwise("add"), steps, builder.add(Constant.scalar(start, I64)))


def _range(builder: GraphBuilder, data: Array) -> Value | None:
    start = int(data[0])
    is_range = abs(start) < _LARGEST_START and np.array_equal(data, np.arange(start, start + len(data)))
    return _counting(builder, start, len(data)) if is_range else None


def _triangle(builder: GraphBuilder, data: Array) -> Value | None:
    """True up to some diagonal, or past it."""
    (rows, columns), is_lower = data.shape, bool(data[0, 0])
    diagonal = int(np.count_nonzero(data[0] == is_lower)) - 1
    if not np.array_equal(data == is_lower, np.tri(rows, columns, diagonal, bool)):
        return None
    last = builder.add(Reshape((rows, 1)), _counting(builder, diagonal, rows))
    column = builder.add(Reshape((1, columns)), builder.add(Iota(columns)))
    operands = (builder.add(Broadcast(data.shape), x) for x in (column, last))
    return builder.add(Elementwise("less_equal" if is_lower else "greater"), *operands)
