"""Looks rows up in a table of narrow numbers, and only then widens them.

Otherwise the widening would be folded, and a quantised embedding would take the memory of a float32 one.
"""

from __future__ import annotations

from collections.abc import Sequence

from assay.ir.graph import Graph, GraphBuilder, Node, Value, count_uses, rewrite
from assay.ops import Bitcast, Broadcast, Constant, Convert, Elementwise, Gather, Reshape, Slice
from assay.ops.creation import constant_of
from assay.passes.remove_dead_code import remove_dead_code

_MOST_STEPS = 64  # between the constants and the table


def gather_before_widening(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Gather) for node in graph.nodes):
        return graph
    uses = count_uses(graph)

    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Value | None:
        if not isinstance(node.op, Gather) or uses[node.inputs[0]] > 1:
            return None
        table, *indices = inputs
        steps = _steps(table, len(indices))
        stored = sum(
            x.dtype.size for x in steps or () if x.shape == table.shape and constant_of(x) is not None
        )
        return _gathered(builder, steps, indices) if steps and 0 < stored < table.dtype.size else None

    return remove_dead_code(rewrite(graph, rule))


def _steps(table: Value, picked: int) -> list[Value] | None:
    """The values that make a table from constants, each after its operands. None if it is made otherwise."""
    done: dict[Value, None] = {}
    pending = [table]
    while pending:
        value = pending.pop()
        if value.node is None or len(done) + len(pending) > _MOST_STEPS:
            return None
        if _is_rowwise(value.node, picked):
            if missing := [x for x in value.node.inputs if x.shape and x not in done]:
                pending += [value, *missing]
                continue
        elif not isinstance(value.node.op, Constant | Broadcast):
            return None
        done[value] = None
    return list(done)


def _is_rowwise(node: Node, picked: int) -> bool:
    """Whether each entry along the picked axes depends only on the same entry of the operands."""
    op = node.op
    if isinstance(op, Slice) and (any(op.starts[:picked]) or set(op.steps[:picked]) != {1}):
        return False
    if isinstance(op, Broadcast) and node.inputs[0].type.rank != node.output.type.rank:
        return False
    if isinstance(op, Reshape | Broadcast | Slice):
        return node.inputs[0].shape[:picked] == node.output.shape[:picked]
    return isinstance(op, Elementwise | Convert | Bitcast)


def _gathered(builder: GraphBuilder, steps: list[Value], indices: Sequence[Value]) -> Value:
    picked, outer = len(indices), indices[0].shape
    rows: dict[Value, Value] = {}
    for value in steps:
        assert value.node is not None
        op, shape = value.node.op, (*outer, *value.shape[picked:])
        if not _is_rowwise(value.node, picked):
            rows[value] = builder.add(Gather(), value, *indices)
            continue
        if isinstance(op, Slice):
            op = Slice((0,) * len(outer) + op.starts[picked:], shape, (1,) * len(outer) + op.steps[picked:])
        elif isinstance(op, Reshape | Broadcast):
            op = type(op)(shape)
        rows[value] = builder.add(op, *(rows.get(x, x) for x in value.node.inputs))
    return rows[steps[-1]]
