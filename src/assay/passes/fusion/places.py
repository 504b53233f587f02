"""Where the stored values of one graph lie.

A value is made in the caller's array, or over the value that it updates, whenever nothing still needs what
is there.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from assay.ir.graph import Array, Graph, Node, Value
from assay.ir.size import Shape, dense_strides
from assay.kernels.expr import Buffer, Hints
from assay.kernels.steps import Place
from assay.ops import Cond, Constant, Exchange, Loop, Reshape, Scatter, Transpose, Update, While
from assay.passes.fusion.choose_stored import choose_stored


class Places:
    """It follows a walk through the nodes, which sets `position`."""

    def __init__(
        self, graph: Graph, inputs: Sequence[Place], outputs: Sequence[Place], hints: Hints, in_region: bool
    ) -> None:
        self.in_region = in_region
        wanted = _wanted_places(graph, outputs)
        self.wanted = wanted if in_region else _after_effects(wanted, graph, inputs)
        self.choices = choose_stored(graph, self.wanted, hints)
        self.held = dict(zip(graph.inputs, inputs, strict=True))
        self.holders = {place.buffer: value for value, place in self.held.items()}
        self.read_only = {place.buffer for place in inputs} - {place.buffer for place in outputs}
        self.position = 0

    def hold_constant(self, value: Value, data: Array) -> None:
        if not data.flags.aligned or any(stride % data.itemsize for stride in data.strides):
            data = np.array(data)
        buffer = Buffer(value.dtype, data.size, data, frozen=True)
        self.held[value] = Place(buffer, tuple(stride // data.itemsize for stride in data.strides))
        self.read_only.add(buffer)

    def hold(self, value: Value, place: Place) -> None:
        self.held[value], self.holders[place.buffer] = place, value

    def of(self, value: Value) -> Place | None:
        """Where a value lies, if it is stored, or is all of a stored value in another order or shape."""
        views = []
        while value not in self.held:
            if not value.node or not (isinstance(value.node.op, Transpose) or _is_plain_reshape(value.node)):
                return None
            views.append(value.node)
            value = value.node.inputs[0]
        place = self.held[value]
        for view in reversed(views):
            if isinstance(view.op, Transpose):
                place = replace(place, strides=tuple(place.strides[axis] for axis in view.op.axes))
            elif is_c_order(place, view.inputs[0].shape):
                place = replace(place, strides=dense_strides(view.output.shape))
            else:
                return None
        return place

    def is_free(self, buffer: Buffer) -> bool:
        """Whether no node after this one needs what a buffer holds."""
        holder = self.holders.get(buffer)
        unread = holder is None or self.choices.last_read.get(holder, 0) <= self.position
        return unread and buffer not in self.read_only

    def may_overwrite(self, node: Node, place: Place) -> bool:
        """Whether a node's result can take the place of the value that it updates."""
        keeps_order = node.output not in self.choices.in_c_order or is_c_order(place, node.output.shape)
        return keeps_order and self.is_free(place.buffer)

    def inherited(self, node: Node, inputs: Sequence[Place]) -> dict[Value, Place]:
        """A branch or loop in a region updates its operands in place, or each outer turn would copy them."""
        op, found = node.op, {}
        if isinstance(op, Cond):
            sources = [
                _updated_input(op.if_true, i) or _updated_input(op.if_false, i)
                for i in range(len(node.outputs))
            ]
        else:
            count = op.carried if isinstance(op, Loop) else len(node.outputs) if isinstance(op, While) else 0
            sources = [*range(count)]
        uses = Counter(place.buffer for place in inputs)
        for value, source in zip(node.outputs if self.in_region else (), sources, strict=False):
            place = None if source is None else inputs[source]
            if place and uses[place.buffer] == 1 and self.is_free(place.buffer):
                found[value] = place
                uses[place.buffer] += 1
        return found

    def unused(self, value: Value, in_c_order: bool) -> Place:
        """For a step that writes while it still reads: the wanted place, if nothing has lain there."""
        place = self.wanted.get(value)
        is_taken = place is not None and place.buffer in self.holders
        if place is None or is_taken or (in_c_order and not is_c_order(place, value.shape)):
            place = Place.new(value.type)
        self.hold(value, place)
        return place


def _wanted_places(graph: Graph, outputs: Sequence[Place]) -> dict[Value, Place]:
    """Where each value that an output is made from, with no arithmetic in between, would best lie."""
    wanted: dict[Value, Place] = {}
    for value, place in zip(graph.outputs, outputs, strict=True):
        while value not in wanted and value.node and not isinstance(op := value.node.op, Constant):
            wanted[value] = place
            if isinstance(op, Transpose):
                place = replace(place, strides=op.source_index(place.strides, place.strides))
            elif _is_plain_reshape(value.node) and is_c_order(place, value.shape):
                place = replace(place, strides=dense_strides(value.node.inputs[0].shape))
            elif not isinstance(op, Update | Scatter) and not (isinstance(op, Exchange) and op.in_place):
                break
            value = value.node.inputs[0]
    return wanted


def _after_effects(wanted: dict[Value, Place], graph: Graph, inputs: Sequence[Place]) -> dict[Value, Place]:
    """A value must not be made in an argument early, if an error may yet keep it from being assigned."""
    # An exchange that fails ends the job, so nobody would see the argument.
    may_raise = (node.op.has_effect and not isinstance(node.op, Exchange) for node in graph.nodes)
    last = max((position for position, raises in enumerate(may_raise) if raises), default=0)
    early, arguments = set(graph.nodes[:last]), {place.buffer for place in inputs}
    return {x: place for x, place in wanted.items() if x.node not in early or place.buffer not in arguments}


def _updated_input(branch: Graph, output: int) -> int | None:
    """The position, among the inputs of a `Cond`, of the operand that an output is an update of."""
    value = result = branch.outputs[output]
    while value.node and isinstance(value.node.op, Update | Scatter | Reshape | Transpose):
        value = value.node.inputs[0]
    return None if value.node or value.type != result.type else 1 + branch.inputs.index(value)


def _is_plain_reshape(node: Node) -> bool:
    return isinstance(node.op, Reshape) and node.inputs[0].type.count == node.output.type.count


def is_c_order(place: Place, shape: Shape) -> bool:
    return all(
        a == b or dim == 1 for a, b, dim in zip(place.strides, dense_strides(shape), shape, strict=True)
    )
