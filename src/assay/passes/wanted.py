"""Where a value would best be made, so that no copy has to follow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from assay.ir.graph import Graph, Node, Value
from assay.ir.size import Shape, dense_strides
from assay.kernels.steps import Place
from assay.ops import Constant, Exchange, Reshape, Scatter, Transpose, Update


def wanted_places(graph: Graph, outputs: Sequence[Place]) -> dict[Value, Place]:
    """Where each value that an output is made from, with no arithmetic in between, would best lie."""
    wanted: dict[Value, Place] = {}
    for value, place in zip(graph.outputs, outputs, strict=True):
        while value not in wanted and value.node and not isinstance(op := value.node.op, Constant):
            wanted[value] = place
            if isinstance(op, Transpose):
                place = replace(place, strides=op.source_index(place.strides, place.strides))
            elif is_plain_reshape(value.node) and is_c_order(place, value.shape):
                place = replace(place, strides=dense_strides(value.node.inputs[0].shape))
            elif not isinstance(op, Update | Scatter) and not (isinstance(op, Exchange) and op.in_place):
                break
            value = value.node.inputs[0]
    return wanted


def after_effects(wanted: dict[Value, Place], graph: Graph, inputs: Sequence[Place]) -> dict[Value, Place]:
    """A value must not be made in an argument early, if an error may yet keep it from being assigned."""
    # An exchange that fails ends the job, so nobody would see the argument.
    may_raise = (node.op.has_effect and not isinstance(node.op, Exchange) for node in graph.nodes)
    last = max((position for position, raises in enumerate(may_raise) if raises), default=0)
    early, arguments = set(graph.nodes[:last]), {place.buffer for place in inputs}
    return {x: place for x, place in wanted.items() if x.node not in early or place.buffer not in arguments}


def updated_input(branch: Graph, output: int) -> int | None:
    """The position, among the inputs of a `Cond`, of the operand that an output is an update of."""
    value = result = branch.outputs[output]
    while value.node and isinstance(value.node.op, Update | Scatter | Reshape | Transpose):
        value = value.node.inputs[0]
    return None if value.node or value.type != result.type else 1 + branch.inputs.index(value)


def is_plain_reshape(node: Node) -> bool:
    return isinstance(node.op, Reshape) and node.inputs[0].type.count == node.output.type.count


def is_c_order(place: Place, shape: Shape) -> bool:
    return all(
        a == b or dim == 1 for a, b, dim in zip(place.strides, dense_strides(shape), shape, strict=True)
    )
