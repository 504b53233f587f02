"""Builds the expression for one element of a value. Views dissolve into the indices here."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from assay.ir.graph import Array, Node, Value
from assay.ir.size import Shape, coefficient
from assay.kernels.expr import Apply, Buffer, Element, Expr, Index, Literal, Reduction, new_axis
from assay.kernels.steps import Place
from assay.ops import Bitcast, Constant, Convert, Elementwise, Iota, Matmul, Reduce, SizeValue, View
from assay.passes.choose_stored import fresh_index, reduced_index
from assay.passes.fold_constants import constant_of

# These gain nothing from knowing a float operand. Reading it from memory lets kernels that differ only in
# such numbers, as the turns of an unrolled loop do, compile once.
_BLIND_TO_CONSTANTS = {
    Elementwise(name) for name in ("add", "subtract", "multiply", "multiply_add", "divide")
}


def constant_place(data: Array, value: Value) -> Place:
    if not data.flags.aligned or any(stride % data.itemsize for stride in data.strides):
        data = np.array(data)
    return Place(
        Buffer(value.dtype, data.size, data, frozen=True), tuple(s // data.itemsize for s in data.strides)
    )


class Inliner:
    """One for each stage. `store` puts a matmul's operand in memory, if no strides can describe it."""

    def __init__(self, places: Mapping[Value, Place], store: Callable[[Value], Place]) -> None:
        self.places = places
        self.store = store
        self.known: dict[tuple[Value, Shape], Expr] = {}
        self.nodes: dict[Node, None] = {}

    def element(self, value: Value, index: Shape) -> Expr:
        while value not in self.places and value.node and isinstance(value.node.op, View):
            source = value.node.inputs[0]
            index = value.node.op.source_index(index, source.shape)
            value = source
        if (value, index) not in self.known:
            data = None if value.shape else constant_of(value)
            if data is not None:
                self.known[value, index] = Literal(data, value.dtype)
            elif value in self.places:
                self.known[value, index] = self.places[value].element(index)
            else:
                assert value.node is not None
                self.known[value, index] = self.compute(value.node, index)
        return self.known[value, index]

    def compute(self, node: Node, index: Shape) -> Expr:
        op, inputs, dtype = node.op, node.inputs, node.output.dtype
        if isinstance(op, Iota | SizeValue):
            return Index(index[0] if isinstance(op, Iota) else op.size)
        if isinstance(op, Elementwise | Convert | Bitcast):
            result: Expr = Apply(op, dtype, *(self.operand(node, x, index) for x in inputs))
        elif isinstance(op, Reduce):
            axes, inner = reduced_index(op, index, inputs[0].shape)
            result = Reduction(op.kind, axes, self.element(inputs[0], inner))
        elif isinstance(op, Matmul):
            k = new_axis(inputs[0].shape[-1])
            *batch, m, n = index
            a, b = self.strided(inputs[0], (*batch, m, k.dim)), self.strided(inputs[1], (*batch, k.dim, n))
            result = Reduction("sum", (k,), Apply(Elementwise("multiply"), dtype, a, b), contraction=True)
        else:
            assert isinstance(op, View), op
            result = self.element(inputs[0], op.source_index(index, inputs[0].shape))
        self.nodes[node] = None
        return result

    def operand(self, node: Node, value: Value, index: Shape) -> Expr:
        if value.shape:
            return self.element(value, index)
        is_constant = value.node is not None and isinstance(value.node.op, Constant)
        if is_constant and value.dtype.is_float and node.op in _BLIND_TO_CONSTANTS:
            return self.places[value].element(())
        return self.element(value, ())

    def strided(self, value: Value, index: Shape) -> Element:
        probe = self.element(value, fresh_index(value.shape)[1])
        if isinstance(probe, Element) and all(coefficient(probe.offset, a) is not None for a in probe.axes):
            element = self.element(value, index)
            assert isinstance(element, Element)
            return element
        return self.store(value).element(index)
