"""The choices that are worth a search's time, for each node of one graph."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeAlias, cast

from assay.ir.graph import Graph, Node, Value
from assay.ir.layouts import Layout, Mesh, Partial, Split, Way, canonical, replicated
from assay.ops import Conv
from assay.transforms.shard.choices import Choice, combine
from assay.transforms.shard.ways import roles_in, ways_by_node

_Axis: TypeAlias = tuple[Value, int]
_Cut: TypeAlias = tuple[Way, int, bool]  # a way, its number of blocks, and whether it splits the batch


class Options:
    """`batch` has the positions of the inputs whose first axis is the batch. The graph has no markers.

    Axes that some way splits together form a family. A number of blocks that one way of a family needs, as
    a reshape does, is offered to all of it, so that an uneven split can pass through.
    """

    def __init__(self, graph: Graph, batch: Iterable[int] = ()) -> None:
        self.graph = graph
        self.batch = tuple(batch)
        self.ways = ways_by_node(graph.nodes)
        self._parents: dict[_Axis, _Axis] = {}
        self._users: dict[Value, list[tuple[Node, int]]] = defaultdict(list)
        for node, ways in self.ways.items():
            for position, x in enumerate(node.inputs):
                self._users[x].append((node, position))
            for way in ways:
                for one, other in itertools.pairwise(_axes(node, way)):
                    self._parents[self._family(other)] = self._family(one)
        self._kinds: dict[Node, int] = {}
        self._examples: list[tuple[Node, tuple[_Cut, ...]]] = []
        self._sort_nodes()
        self._choices: dict[tuple[int, Mesh], tuple[Choice, ...]] = {}

    def choices(self, node: Node, mesh: Mesh) -> tuple[Choice, ...]:
        """The first splits nothing. Nodes of one `kind` share the tuple."""
        key = self._kinds[node], mesh
        if key not in self._choices:
            self._choices[key] = _combinations(*self._examples[key[0]], mesh)
        return self._choices[key]

    def kind(self, node: Node) -> int:
        """Equal for nodes with the same types and choices, whose ops may still differ."""
        return self._kinds[node]

    def layouts(self, x: Value, mesh: Mesh) -> tuple[Layout, ...]:
        """Those in which an input is worth keeping: replicated, and then each that a user can take."""
        taken = (choice.inputs[i] for node, i in self._users[x] for choice in self.choices(node, mesh))
        whole = (tuple(None if isinstance(place, Partial) else place for place in each) for each in taken)
        return tuple(dict.fromkeys([replicated(mesh), *whole]))

    def batch_layout(self, x: Value, mesh: Mesh) -> Layout:
        """The first axis split over all devices, unless it has one element or none."""
        shape = cast(tuple[int, ...], x.shape)
        return canonical(shape, (Split(0) if shape and shape[0] > 1 else None,) * len(mesh), mesh)

    def _family(self, axis: _Axis) -> _Axis:
        while (parent := self._parents.get(axis, axis)) != axis:
            self._parents[axis] = self._parents.get(parent, parent)
            axis = self._parents[axis]
        return axis

    def _sort_nodes(self) -> None:
        batches = [x for position in self.batch if (x := self.graph.inputs[position]).shape]
        of_batch = {self._family((x, 0)) for x in batches}
        needed: dict[_Axis, set[int]] = defaultdict(set)
        for x in batches:
            needed[self._family((x, 0))].add(cast(int, x.shape[0]))
        spatial: set[_Axis] = set()
        for node, ways in self.ways.items():
            for way in ways:
                axes = _axes(node, way)
                if any(x.shape[axis] != way.blocks for x, axis in axes):
                    needed[self._family(axes[0])].add(way.blocks)
            if isinstance(node.op, Conv):
                spatial.update(map(self._family, _never_split(node, ways)))
        spatial -= of_batch  # a split of the others would be undone at each convolution
        kinds: dict[Hashable, int] = {}
        for node, ways in self.ways.items():
            cuts: list[_Cut] = []
            for way in ways:
                if not way.blocks:
                    cuts.append((way, 0, False))
                elif (family := self._family(_axes(node, way)[0])) not in spatial:
                    counts = {way.blocks, *(n for n in needed[family] if n > 1 and way.blocks % n == 0)}
                    cuts += [(way, count, family in of_batch) for count in sorted(counts, reverse=True)]
            types = tuple((x.dtype, x.shape) for x in (*node.inputs, *node.outputs))
            self._kinds[node] = kinds.setdefault((types, tuple(cuts), node.op.regions), len(kinds))
            if len(kinds) > len(self._examples):
                self._examples.append((node, tuple(cuts)))


def _axes(node: Node, way: Way) -> list[_Axis]:
    return [(x, role) for x, role in roles_in(node, way) if isinstance(role, int)]


def _never_split(node: Node, ways: Sequence[Way]) -> set[_Axis]:
    """The axes of a convolution's images that none of its ways splits."""
    images = {(x, axis) for x in (node.inputs[0], node.output) for axis in range(1, x.type.rank - 1)}
    return images.difference(*(_axes(node, way) for way in ways))


def _combinations(node: Node, cuts: Sequence[_Cut], mesh: Mesh) -> tuple[Choice, ...]:
    def suits(cut: _Cut, parts: int) -> bool:
        """Only the batch is worth splitting so finely that half of the devices get nothing."""
        _, blocks, is_batch = cut
        return is_batch or not blocks or 2 * blocks > parts

    found: dict[Hashable, Choice] = {}
    each = [[cut for cut in cuts if suits(cut, parts)] if parts > 1 else cuts[:1] for parts in mesh]
    for chosen in itertools.product(*each):
        ways, blocks, _ = zip(*chosen, strict=True)
        if len(mesh) > 1 and chosen[0] == chosen[1] and not suits(chosen[0], mesh[0] * mesh[1]):
            continue
        if choice := combine(node, ways, blocks, mesh):
            found.setdefault((choice.inputs, choice.results), choice)
    return tuple(found.values())
