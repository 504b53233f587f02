"""Axes that some way splits together form a family, such as all those that hold the batch."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias, cast

from assay.ir.graph import Graph, Node
from assay.ir.layouts import Way
from assay.ops import Conv

_Axis: TypeAlias = tuple[int, int]  # a position among a node's inputs and results, and an axis of that value


class Family(NamedTuple):
    blocks: frozenset[int]  # the batch's length, and the numbers of blocks that its ways need
    is_batch: bool
    spatial: frozenset[int]  # the lengths of its axes along which a convolution slides


class _Ties(NamedTuple):
    """What the ways of one node say of its axes."""

    pairs: list[tuple[_Axis, _Axis]]
    heads: list[_Axis | None]  # for each way, one of the axes that it splits
    blocks: list[tuple[_Axis, int]]  # of the ways that can't cut their axes into single elements
    spatial: dict[_Axis, int]


def families_by_node(
    graph: Graph, ways: Mapping[Node, Sequence[Way]], batch: Sequence[int]
) -> Iterator[tuple[Node, tuple[Family | None, ...]]]:
    """The family that each way of each node splits, if it splits one. `batch` has positions of inputs."""
    values = [*graph.inputs, *(x for node in graph.nodes for x in node.outputs)]
    *starts, count = itertools.accumulate((len(x.shape) for x in values), initial=0)
    first, parents = dict(zip(values, starts, strict=True)), list(range(count))  # all axes have numbers

    def root(axis: int) -> int:
        while (parent := parents[axis]) != axis:
            parents[axis] = parents[parent]
            axis = parents[parent]
        return axis

    known: dict[int, _Ties] = {}
    nodes = []
    for node in graph.nodes:
        ties = known.get(id(ways[node])) or known.setdefault(id(ways[node]), _ties(node, ways[node]))
        at = [first[x] for x in node.inputs + node.outputs]
        for (i, one), (j, other) in ties.pairs:
            parents[root(at[j] + other)] = root(at[i] + one)
        nodes.append((node, ties, at))
    roots = list(map(root, range(count)))
    lengths = [(roots[first[x]], x.shape[0]) for position in batch if (x := graph.inputs[position]).shape]
    blocks: dict[int, set[int]] = defaultdict(set)
    spatial: dict[int, set[int]] = defaultdict(set)
    for family, length in lengths:
        blocks[family].add(cast(int, length))
    of_batch = set(blocks)
    for _, ties, at in nodes:
        for (i, axis), number in ties.blocks:
            blocks[roots[at[i] + axis]].add(number)
        for (i, axis), length in ties.spatial.items():
            spatial[roots[at[i] + axis]].add(length)
    families = {x: Family(frozenset(blocks[x]), x in of_batch, frozenset(spatial[x])) for x in set(roots)}
    for node, ties, at in nodes:
        yield node, tuple([families[roots[at[head[0]] + head[1]]] if head else None for head in ties.heads])


def _ties(node: Node, ways: Sequence[Way]) -> _Ties:
    values, ties = node.inputs + node.outputs, _Ties([], [], [], {})
    if isinstance(node.op, Conv):
        for i, axis in itertools.product((0, 2), range(1, node.output.type.rank - 1)):
            ties.spatial[i, axis] = cast(int, values[i].shape[axis])
    for way in ways:
        axes = [(i, role) for i, role in enumerate(way.inputs + way.results) if isinstance(role, int)]
        ties.pairs.extend(itertools.pairwise(axes))
        ties.heads.append(axes[0] if axes else None)
        for split in axes:
            ties.spatial.pop(split, None)
        if any(values[i].shape[axis] != way.blocks for i, axis in axes):
            ties.blocks.append((axes[0], way.blocks))
    return ties
