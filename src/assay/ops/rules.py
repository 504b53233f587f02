"""What an op's gradient rule and batching rule are given. The transforms fill in the abstract methods."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol, TypeAlias

from assay.errors import error
from assay.ir.dtypes import F32
from assay.ir.graph import Graph, GraphBuilder, Node, Op, TensorType, Value, result_types
from assay.ir.size import Dim, Quotient, Symbol, ordered_terms, symbols
from assay.locks import cached_property
from assay.ops.emitter import Emitter
from assay.ops.repetition import Loop

# A gradient that touches few elements is a function that adds it to the sum so far, which may be None.
# Reading each row of an array in turn then costs no more backwards than forwards.
Gradient: TypeAlias = Value | Callable[[Value | None], Value] | None
Gradients: TypeAlias = Sequence[Gradient]


def gradient_type(value: Value) -> TensorType:
    """The gradients of 16-bit floats are float32 until they leave the transform."""
    return TensorType(F32, value.shape) if value.dtype.is_half else value.type


class Split(Protocol):
    """A region, cut into a forward and a backward part. The flags are for the region's inputs."""

    forward: Graph  # gives the region's outputs, and then `stored`
    stored: list[Value]
    reads: list[bool]  # by the backward part
    reached: list[bool]  # by a gradient

    def pull_back(
        self,
        b: Emitter,
        inputs: Mapping[int, Value],
        stored: Sequence[Value],
        gradients: Mapping[int, Value],
        totals: Mapping[int, Value] | None = None,
    ) -> dict[int, Value]:
        """Adds the backward part. Inputs, gradients and the result go by position in the region."""


class Backward(Emitter, ABC):
    """`node` is the forward node, and `wanted` tells which of its inputs need a gradient."""

    gradient_type = staticmethod(gradient_type)

    def __init__(self, builder: GraphBuilder, node: Node, wanted: Sequence[bool]) -> None:
        super().__init__(builder)
        self.node = node
        self.wanted = wanted

    @cached_property
    def inputs(self) -> list[Value]:
        return [self.widen(x) for x in self.node.inputs]

    @cached_property
    def result(self) -> Value:
        return self.widen(self.node.output)

    def zeros(self, position: int) -> Value:
        """A gradient for one input."""
        return self.full(0, gradient_type(self.node.inputs[position]))

    def refusal(self, reason: str) -> Exception:
        return error(TypeError, f"can't differentiate {self.node.op.label}: {reason}", self.node.location)

    def extend(self, op: Op) -> tuple[Value, ...]:
        """Gives the forward node an op that does the same and has further results. Returns those.

        Only now is it known what the backward pass needs, and a second node would repeat the effects.
        """
        node = self.node
        more = tuple(Value(type, node) for type in result_types(op, node.inputs)[len(node.outputs) :])
        node.op, node.outputs = op, node.outputs + more
        return more

    @abstractmethod
    def take_total(self, position: int) -> Value | None:
        """Takes over the sum so far of an input's gradient. The rule must give it back, with its own part.

        A region can then add to a few elements in place, where a sum after it would pass over all.
        """

    @abstractmethod
    def pull_back(self, region: Graph, gradients: Sequence[Value | None]) -> Gradients:
        """Runs a region on the node's inputs, and gives their gradients through it."""

    @abstractmethod
    def split(
        self,
        region: Graph,
        wanted: Sequence[bool],
        flowing: Sequence[bool],
        *,
        carried: int = 0,
        fixed: int = 0,
        summed: Iterable[int] = (),
        shares_sizes: bool = False,
    ) -> Split:
        """`flowing` tells which outputs have a gradient.

        The first `carried` inputs are gone by the time of the backward part. The last `fixed` are the same in
        each turn of a loop. The gradients of those in `summed` are added to `totals`. With `shares_sizes`,
        the sizes that the region defines are known outside it.
        """


class Batching(Emitter, ABC):
    """`node` is the node for one element. Those of `inputs` that are batched have a new leading axis.

    A rule gives each result that axis too, unless the result is the same for all elements.
    """

    def __init__(
        self,
        builder: GraphBuilder,
        node: Node,
        inputs: Sequence[Value],
        size: Dim,
        sizes: dict[Symbol, Value],
    ) -> None:
        super().__init__(builder)
        self.node = node
        self.inputs = inputs
        self.size = size
        self.sizes = sizes  # the symbols that differ between elements, and their values
        self.is_batched = [
            new.type.rank > old.type.rank for new, old in zip(inputs, node.inputs, strict=True)
        ]

    def spread(self, position: int) -> Value:
        """An input, with the batch axis."""
        return self.broadcast(self.inputs[position], (self.size, *self.node.inputs[position].shape))

    def spread_all(self) -> list[Value]:
        return [self.spread(position) for position in range(len(self.inputs))]

    def aligned(self) -> list[Value]:
        """The operands of an op on each element alone."""
        shape = (self.size, *self.node.output.shape)
        return [
            self.stretch(x, shape) if flag else self.broadcast(x, shape) if x.shape else x
            for x, flag in zip(self.inputs, self.is_batched, strict=True)
        ]

    def differs(self, *dims: Dim) -> bool:
        return any(symbol in self.sizes for dim in dims for symbol in symbols(dim))

    def size_values(self, dim: Dim) -> Value:
        """A size, for each element."""
        total = self.size_value(0)
        for monomial, factor in ordered_terms(dim):
            term = self.size_value(factor)
            for atom in monomial:
                if isinstance(atom, Quotient):
                    value = self.apply("floor_divide", *map(self.size_values, (atom.numerator, atom.divisor)))
                else:
                    value = self.sizes.get(atom) or self.size_value(atom.dim)
                term = self.apply("multiply", term, value)
            total = self.apply("add", total, term)
        return self.broadcast(total, (self.size,))

    def one_by_one(self) -> Sequence[Value]:
        """Runs the op in a loop over the batch, which is right for any op."""
        node = self.node
        body = self.region([x.type for x in node.inputs], lambda b, *inputs: b.add_node(node.op, *inputs))
        return loop_over_batch(self, body, self.inputs, self.size)

    @abstractmethod
    def inline_batched(self, b: Emitter, region: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Adds a region's nodes to `b`. Inputs and outputs have the batch axis only if they need it."""

    def batch_region(
        self, region: Graph, is_batched: Sequence[bool], at_least: Sequence[bool] = ()
    ) -> tuple[Graph, list[bool]]:
        """The batched region, and which outputs are batched: those that differ, and those in `at_least`."""

        def make(b: Emitter, *inputs: Value) -> list[Value]:
            outputs = self.inline_batched(b, region, inputs)
            for position, flag in enumerate(at_least):
                if flag:
                    shape = (self.size, *region.outputs[position].shape)
                    outputs[position] = b.broadcast(outputs[position], shape)
            return outputs

        types = [
            TensorType(x.dtype, (self.size, *x.shape)) if flag else x.type
            for x, flag in zip(region.inputs, is_batched, strict=True)
        ]
        graph = self.region(types, make)
        pairs = zip(graph.outputs, region.outputs, strict=True)
        return graph, [new.type.rank > old.type.rank for new, old in pairs]


def loop_over_batch(b: Emitter, body: Graph, inputs: Sequence[Value], size: Dim) -> Sequence[Value]:
    pairs = list(zip(body.inputs, inputs, strict=True))
    rows = [(inner, x) for inner, x in pairs if x.type.rank > inner.type.rank]
    ordered = rows + [(inner, x) for inner, x in pairs if x.type.rank == inner.type.rank]
    body = Graph(tuple(inner for inner, _ in ordered), body.nodes, body.outputs)
    return b.add_node(Loop(body, size, 0, len(rows)), *(x for _, x in ordered))
