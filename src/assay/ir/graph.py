"""Values, nodes and graphs, and the protocol that every op follows."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from assay.errors import Location, error
from assay.ir.dtypes import DType
from assay.ir.size import Dim, Shape, Size, Symbol, product, substitute
from assay.records import dataclass

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Dim:
        return product(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(repr, self.shape))}]" if self.shape else self.dtype.name


class Value:
    """An array that never changes: an input of a graph (`node` is None) or a result of a node."""

    __slots__ = ("node", "type")

    def __init__(self, type: TensorType, node: Node | None = None) -> None:
        self.type = type
        self.node = node

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def __repr__(self) -> str:
        return f"<{self.node.op.name if self.node else 'input'}: {self.type}>"


@dataclass(frozen=True)
class Op:
    """An operation and its attributes, which are the fields of a frozen dataclass.

    Equal ops on the same inputs give the same results, unless they have an effect.
    """

    name: ClassVar[str]
    registry: ClassVar[dict[str, type[Op]]] = {}

    def __init_subclass__(cls) -> None:
        if "name" in cls.__dict__:
            Op.registry[cls.name] = cls

    def infer(self, *inputs: TensorType) -> TensorType | tuple[TensorType, ...]:
        """The types of the results. Raises if the inputs don't suit the op."""
        raise NotImplementedError

    def reference(self, *inputs: Array) -> Any:
        """What the op means, in NumPy. Called with every size in the attributes made concrete."""
        raise NotImplementedError

    def passes_gradient(self, active: Sequence[bool]) -> bool | Sequence[bool]:
        """Whether the results, or which of them, can have a derivative by the inputs that are `active`."""
        return any(active)

    def gradient(self, b: Any, *gradients: Any) -> Sequence[Any]:
        """The gradient of each input, from that of each result. `b` is an `ops.rules.Backward`.

        None stands for zero on both sides, and at least one result has a gradient.
        """
        raise b.refusal("it has no gradient")

    def batched(self, b: Any) -> Value | Sequence[Value]:
        """The results for a whole batch. `b` is an `ops.rules.Batching`."""
        return tuple(b.one_by_one())

    def ways(self, s: Any) -> Iterable[Any]:
        """Each `Way` to share the work between devices, besides replicating it. `s` is a `Sharding`."""
        return ()

    def sharded(self, s: Any) -> Value | Sequence[Value]:
        """One device's part of the results, in any of the `ways`. `s` is an `ops.sharding.Shard`."""
        return tuple(s.add_node(self, *s.inputs))

    @property
    def is_random(self) -> bool:
        """Whether the results differ from one run to the next, on the same inputs."""
        return any(node.op.is_random for region in self.regions for node in region.nodes)

    @property
    def has_effect(self) -> bool:
        """An op with an effect is never dropped, merged or moved past another such op."""
        regions = self.regions
        return bool(regions) and any(node.op.has_effect for region in regions for node in region.nodes)

    @property
    def defines(self) -> tuple[Symbol, ...]:
        """Size symbols whose values this op finds at run time."""
        return ()

    def defining(self, symbols: Sequence[Symbol]) -> Self:
        """The op with these symbols in place of `defines`."""
        return self

    def defined_sizes(self, inputs: Sequence[Array], results: Sequence[Array]) -> dict[Symbol, int]:
        """The values of `defines`, once the reference has run."""
        return {}

    @property
    def regions(self) -> tuple[Graph, ...]:
        return ()

    @property
    def label(self) -> str:
        """The op's name in reports."""
        return self.name

    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _field_names(type(self))}  # type: ignore[arg-type]

    def sizes(self) -> Iterator[Size]:
        """The symbolic sizes among the attributes."""
        pending = list(self.attributes().values())
        while pending:
            item = pending.pop()
            if isinstance(item, Size):
                yield item
            elif isinstance(item, tuple | TensorType):
                pending += item if isinstance(item, tuple) else item.shape

    def with_sizes(self, values: Mapping[Symbol, Dim]) -> Self:
        def convert(item: Any) -> Any:
            if isinstance(item, TensorType):
                return TensorType(item.dtype, convert(item.shape))
            if isinstance(item, tuple):
                return tuple(map(convert, item))
            return substitute(item, values) if isinstance(item, Size) else item

        if not any(self.sizes()):
            return self
        return replace(self, **{name: convert(item) for name, item in self.attributes().items()})

    def require(self, condition: object, problem: str, *inputs: TensorType) -> None:
        if not condition:
            raise error(TypeError, f"{self.label}: {problem}; got {', '.join(map(repr, inputs))}")


@functools.cache
def _field_names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind))


class Node:
    __slots__ = ("inputs", "location", "op", "outputs")

    def __init__(self, op: Op, inputs: Sequence[Value], location: Location | None = None) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.location = location
        self.outputs = tuple(Value(type, self) for type in result_types(op, self.inputs))

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    def on(self, inputs: tuple[Value, ...]) -> Node:
        """A copy, for other inputs of the same types."""
        node = Node.__new__(Node)
        node.op, node.inputs, node.location = self.op, inputs, self.location
        node.outputs = tuple([Value(value.type, node) for value in self.outputs])
        return node


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in the order they run. A region sees its own inputs and the enclosing size symbols."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]


def result_types(op: Op, inputs: Sequence[Value]) -> tuple[TensorType, ...]:
    types = op.infer(*(value.type for value in inputs))
    return types if isinstance(types, tuple) else (types,)


class GraphBuilder:
    """Collects nodes. Each gets the builder's current `location`."""

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.location: Location | None = None

    def input(self, type: TensorType) -> Value:
        self.inputs.append(Value(type))
        return self.inputs[-1]

    def add_node(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        self.nodes.append(Node(op, inputs, self.location))
        return self.nodes[-1].outputs

    def add(self, op: Op, *inputs: Value) -> Value:
        (only,) = self.add_node(op, *inputs)
        return only

    def finish(self, outputs: Sequence[Value]) -> Graph:
        return Graph(tuple(self.inputs), tuple(self.nodes), tuple(outputs))


class _Rewriter(GraphBuilder):
    """Most passes leave most nodes alone, so the `old` one is kept, or copied without inferring its types."""

    old: Node | None = None

    def add_node(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        old = self.old
        if old is None or op is not old.op or self.location is not old.location:
            return super().add_node(op, *inputs)
        if inputs != old.inputs and [*map(_TYPE, inputs)] != [*map(_TYPE, old.inputs)]:
            return super().add_node(op, *inputs)
        self.nodes.append(old if inputs == old.inputs else old.on(inputs))
        self.old = None
        return self.nodes[-1].outputs


_TYPE = operator.attrgetter("type")
Rule: TypeAlias = Callable[[GraphBuilder, Node, list[Value]], Value | Sequence[Value] | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Copy a graph node by node. The copy shares the nodes that nothing has changed.

    `rule(builder, node, inputs)` gets the old node and its new inputs. It returns what replaces the
    node's results, or None to keep the node.
    """
    builder = _Rewriter()
    builder.inputs += graph.inputs
    new = {value: value for value in graph.inputs}
    for node in graph.nodes:
        builder.location, builder.old = node.location, node
        inputs = [new[value] for value in node.inputs]
        results = rule(builder, node, inputs)
        if results is None:
            results = builder.add_node(node.op, *inputs)
        new.update(zip(node.outputs, [results] if isinstance(results, Value) else results, strict=True))
    result = builder.finish([new[value] for value in graph.outputs])
    return graph if (result.nodes, result.outputs) == (graph.nodes, graph.outputs) else result


def map_regions(graph: Graph, transform: Callable[[Graph], Graph]) -> Graph:
    """Apply `transform` to the regions of a graph's own nodes."""

    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        if not node.op.regions:
            return None
        changes = {k: transform(v) for k, v in node.op.attributes().items() if isinstance(v, Graph)}
        return builder.add_node(replace(node.op, **changes), *inputs)

    return rewrite(graph, rule) if any(node.op.regions for node in graph.nodes) else graph


def count_uses(graph: Graph) -> dict[Value, int]:
    uses: dict[Value, int] = {}
    for value in (*(v for node in graph.nodes for v in node.inputs), *graph.outputs):
        uses[value] = uses.get(value, 0) + 1
    return uses
