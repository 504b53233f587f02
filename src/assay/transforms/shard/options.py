"""The choices that are worth a search's time, for each node of one graph."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeAlias, cast

from assay.ir.graph import Graph, Node, Value
from assay.ir.layouts import Layout, Mesh, Partial, Split, Way, canonical, replicated
from assay.transforms.shard.choices import Choice, combine
from assay.transforms.shard.families import Family, families_by_node
from assay.transforms.shard.ways import ways_by_node

_Cut: TypeAlias = tuple[Way, int, bool]  # a way, its number of blocks, and whether it splits the batch


class Options:
    """`batch` has the positions of the inputs whose first axis is the batch. The graph has no markers.

    A number of blocks that one way needs, as a reshape's does, is offered to the whole family of its axes,
    so that an uneven split can pass through.
    """

    def __init__(self, graph: Graph, batch: Iterable[int] = ()) -> None:
        self.graph = graph
        self.batch = tuple(batch)
        self.ways = ways_by_node(graph.nodes)
        self._users: dict[Value, list[tuple[Node, int]]] = defaultdict(list)
        for node in graph.nodes:
            for position, x in enumerate(node.inputs):
                self._users[x].append((node, position))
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

    def on_all_dimensions(self, node: Node, way: Way, mesh: Mesh, lengths: Sequence[int]) -> Choice:
        """The choice that takes one way everywhere, or else the first. It prefers `lengths` as blocks."""
        counts = [count for own, count, _ in self._examples[self._kinds[node]][1] if own == way]
        choices = self.choices(node, mesh)
        for count in (*(x for x in lengths if x in counts), *reversed(counts)):
            if (choice := combine(node, [way] * len(mesh), [count] * len(mesh), mesh)) in choices:
                return cast(Choice, choice)
        return choices[0]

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

    def _sort_nodes(self) -> None:
        kinds: dict[Hashable, int] = {}
        known: dict[Hashable, int] = {}
        for node, families in families_by_node(self.graph, self.ways, self.batch):
            ways = self.ways[node]
            if (key := (id(ways), families)) not in known:  # equal ops on equal types share their ways
                cuts = tuple(cut for pair in zip(ways, families, strict=True) for cut in _cuts(*pair))
                types = tuple((x.dtype, x.shape) for x in (*node.inputs, *node.outputs))
                known[key] = kinds.setdefault((types, cuts, node.op.regions), len(kinds))
                if len(kinds) > len(self._examples):
                    self._examples.append((node, cuts))
            self._kinds[node] = known[key]


def _cuts(way: Way, family: Family | None) -> list[_Cut]:
    if family is None:
        return [(way, 0, False)]
    if way.blocks in family.spatial and not family.is_batch:  # the split would be undone at each convolution
        return []
    counts = {way.blocks, *(count for count in family.blocks if count > 1 and way.blocks % count == 0)}
    return [(way, count, family.is_batch) for count in sorted(counts, reverse=True)]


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
