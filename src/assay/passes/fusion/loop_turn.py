"""One turn of a counted loop, as a graph that reads its rows from the whole arrays and writes them back."""

from __future__ import annotations

from collections import defaultdict

from assay.ir.graph import Graph, GraphBuilder, TensorType, Value
from assay.ir.size import Dim
from assay.ops import Loop, Reshape, Slice, Update


def loop_turn(op: Loop, position: Dim) -> Graph:
    """Takes the state, the stacks, the scanned arrays and the fixed values, and gives the first two."""
    body, builder, end = op.body, GraphBuilder(), op.carried + op.scanned

    def stacked(row: Value) -> Value:
        return builder.input(TensorType(row.dtype, (op.length, *row.shape)))

    def window(row: Value) -> Slice:
        return Slice((position, *(0 for _ in row.shape)), (1, *row.shape), (1,) * (1 + row.type.rank))

    new = {value: builder.input(value.type) for value in body.inputs[: op.carried]}
    stacks = [stacked(row) for row in body.outputs[op.carried :]]
    for row in body.inputs[op.carried : end]:
        new[row] = builder.add(Reshape(row.shape), builder.add(window(row), stacked(row)))
    new |= {value: builder.input(value.type) for value in body.inputs[end:]}
    numbers = defaultdict(list)
    for number, row in enumerate(body.outputs[op.carried :]):
        numbers[row].append(number)

    def stack_up(values: tuple[Value, ...]) -> None:
        """A row is written as soon as it exists, so that old state can be overwritten after it."""
        for row in values:
            for number in numbers[row]:
                place = window(row)
                part = builder.add(Reshape(place.shape), new[row])
                stacks[number] = builder.add(Update(place.starts, place.steps), stacks[number], part)

    stack_up(body.inputs)
    for node in body.nodes:
        builder.location = node.location
        new.update(zip(node.outputs, builder.add_node(node.op, *(new[x] for x in node.inputs)), strict=True))
        stack_up(node.outputs)
    return builder.finish([*(new[value] for value in body.outputs[: op.carried]), *stacks])
