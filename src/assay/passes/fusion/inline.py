"""Builds the expression for one element of a value. Views dissolve into the indices here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from assay.ir.graph import Node, Value
from assay.ir.size import Dim, Shape, Symbol, coefficient, stays_within
from assay.kernels.expr import (
    Apply,
    Attended,
    Convolution,
    Element,
    Expr,
    Index,
    Literal,
    Padded,
    Pick,
    Ranked,
    Reduction,
    Search,
    axes_in,
    new_axis,
)
from assay.kernels.integer import IntegerProduct
from assay.kernels.steps import Place
from assay.ops import (
    Attend,
    Bitcast,
    Constant,
    Conv,
    Convert,
    Elementwise,
    Gather,
    IntegerMatmul,
    Iota,
    Matmul,
    Ordering,
    Reduce,
    SearchSorted,
    SizeValue,
    View,
)
from assay.ops.creation import constant_of
from assay.passes.indices import fresh_index, reduced_index

# These gain nothing from knowing a float operand. Reading it from memory lets kernels that differ only in
# such numbers, as the turns of an unrolled loop do, compile once.
_BLIND_TO_CONSTANTS = {
    Elementwise(name) for name in ("add", "subtract", "multiply", "multiply_add", "divide")
}


def positions(indices: Sequence[Expr], shape: Shape, *, clip: bool) -> tuple[Shape, dict[Symbol, Expr]]:
    """An index into the leading axes of a shape, and the value of each new axis that stands for data in it.

    A position that is a loop's own counter, as along a batch axis, needs no lookup.
    """
    at: list[Dim] = []
    picks = {}
    for index, dim in zip(indices, shape, strict=False):
        known = index.offset if isinstance(index, Index) else None
        if isinstance(index, Literal):
            known = int(index.value)
        loops = axes_in(known or 0)
        if not clip and (len(loops) > 1 or any(coefficient(known or 0, axis) is None for axis in loops)):
            known = None  # two points may write to one place
        if clip and dim == 1:
            at.append(0)
        elif known is not None and stays_within(known, dim):
            at.append(known)
        else:
            picks[axis := new_axis(dim)] = index
            at.append(axis.dim)
    return tuple(at), picks


class Inliner:
    """One for each stage. `store` copies what a matmul or a lookup reads, if no strides can describe it."""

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
            if isinstance(op, IntegerMatmul):
                result = IntegerProduct(k, a, b, op.narrow_terms)
            else:
                result = Reduction("sum", (k,), Apply(Elementwise("multiply"), dtype, a, b), contraction=True)
        elif isinstance(op, Conv):
            result = self.convolution(op, inputs[0], inputs[1], index)
        elif isinstance(op, Attend):
            key, (*batch, query, column) = new_axis(inputs[0].shape[-1]), index
            scores = self.element(inputs[0], (*batch, query, key.dim))
            values = self.strided(inputs[1], (*batch, key.dim, column))
            result = Attended("zeroed_softmax" if op.zeroes_nan else "softmax", (key,), scores, values)
        elif isinstance(op, Gather):
            x, *indices = inputs
            rank = indices[0].type.rank
            at, picks = positions([self.element(i, index[:rank]) for i in indices], x.shape, clip=True)
            body = self.strided(x, (*at, *index[rank:]))
            result = Pick("clipped", tuple(picks), body, *picks.values()) if picks else body
        elif isinstance(op, SearchSorted | Ordering):
            k = new_axis(inputs[0].shape[-1])
            body = self.strided(inputs[0], (*index[: inputs[0].type.rank - 1], k.dim))
            if isinstance(op, Ordering):
                result = Ranked(op.name, (k,), body, Index(index[-1]))
            else:
                result = Search(op.side, (k,), body, self.element(inputs[1], index))
        else:
            assert isinstance(op, View), op
            result = self.element(inputs[0], op.source_index(index, inputs[0].shape))
        self.nodes[node] = None
        return result

    def convolution(self, op: Conv, x: Value, w: Value, index: Shape) -> Expr:
        batch, *at, output = index
        # Where no pixel sees another, each counts as an image of its own, so that their loops can merge.
        ones = (1,) * len(at)
        is_pointwise = (w.shape[:-2], op.strides, op.shape) == (ones, ones, x.shape[1:-1])
        is_pointwise = is_pointwise and all(before == 0 for before in op.before)
        space = ones if is_pointwise else x.shape[1:-1]
        sources, over = (tuple(map(new_axis, shape)) for shape in (space, w.shape[:-1]))
        pixel = at if is_pointwise else [axis.dim for axis in sources]
        channels, outputs = w.shape[-2:]
        first = 0 if op.groups == 1 else output // (outputs // op.groups) * channels
        along = [0 if axis.extent == 1 else axis.dim for axis in over]
        reads = (
            Index(0 if is_pointwise else position * stride + tap * dilation - before)
            for position, stride, tap, dilation, before in zip(
                at, op.strides, along, op.dilations, op.before, strict=False
            )
        )
        source = self.strided(x, (batch, *pixel, first + along[-1]))
        factors = Padded("zero", sources, source, *reads), self.strided(w, (*along, output))
        return Convolution("sum", over, Apply(Elementwise("multiply"), x.dtype, *factors), contraction=True)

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
