"""What an op's sharding rules are given. The transform fills in the abstract methods."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence

from assay.ir.graph import Graph, GraphBuilder, Node, TensorType, Value
from assay.ir.layouts import SUM, Layout, Mesh, RegionWay, Role, Way, bounds, shard_type
from assay.ir.size import Shape
from assay.ops.emitter import Emitter


class Sharding(ABC):
    """`node` is the node whose ways are wanted. The sizes of its inputs and results are ints above 0."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def along(self, axes: Iterable[int] | None = None) -> Iterator[Way]:
        """The ways that split one axis of the result, and the same of each input that is not 0-d."""
        for axis in range(self.node.output.type.rank) if axes is None else axes:
            yield Way(tuple(axis if x.shape else None for x in self.node.inputs), (axis,))

    def linear(self) -> Way:
        """The way that takes partial sums and gives one."""
        return Way((SUM,) * len(self.node.inputs), (SUM,))

    @abstractmethod
    def follow(
        self, region: Graph, inputs: Sequence[Role], length: int, outputs: Sequence[Role] = ()
    ) -> RegionWay | None:
        """How a region runs with no communication, if it can, when an axis of this length is split.

        A replicated input gets split if all its users would slice it. The leading outputs get the roles in
        `outputs`, but for those that are None there, which stay as they come.
        """

    def through_regions(
        self, axes: Sequence[tuple[int, int]], attempt: Callable[[list[Role], int], Way | None]
    ) -> Iterator[Way]:
        """The ways that split as many as they can of `axes`, each an input's position and one of its axes.

        `attempt(roles, length)` gives a way in which the inputs have at least these roles, or None.
        """
        inputs = self.node.inputs
        covered: set[tuple[int, Role]] = set()
        for seed in axes:
            if seed in covered:
                continue
            way, length = None, inputs[seed[0]].shape[seed[1]]
            assert isinstance(length, int)
            for position, axis in (seed, *axes):
                roles: list[Role] = list(way.inputs) if way else [None] * len(inputs)
                if roles[position] is None and inputs[position].shape[axis] == length > 1:
                    roles[position] = axis
                    way = attempt(roles, length) or way
                if way is None:
                    break
            if way is not None:
                covered.update(enumerate(way.inputs))
                yield way


class Shard(Emitter, ABC):
    """`node` works on whole arrays, and `inputs` are one rank's parts of those, in the layouts `taken`."""

    def __init__(
        self,
        builder: GraphBuilder,
        node: Node,
        inputs: Sequence[Value],
        taken: Sequence[Layout],
        given: Sequence[Layout],
        mesh: Mesh,
        rank: int,
    ) -> None:
        super().__init__(builder)
        self.node = node
        self.inputs = inputs
        self.taken = taken
        self.given = given
        self.mesh = mesh
        self.rank = rank
        self.types: list[TensorType] = [
            shard_type(x.type, layout, mesh, rank) for x, layout in zip(node.outputs, given, strict=True)
        ]

    @property
    def shape(self) -> Shape:
        """Of this rank's part of the first result."""
        return self.types[0].shape

    def start(self, x: Value, layout: Layout, axis: int) -> int:
        """Where this rank's part of one of the node's values begins."""
        return int(bounds(x.shape, layout, self.mesh, self.rank)[axis].start)

    @abstractmethod
    def regions(self) -> Sequence[Graph]:
        """This rank's part of each of the op's regions."""
