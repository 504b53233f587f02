"""A node's choice on a mesh, which is a way for each dimension, and the choices of a whole graph."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from assay.ir.graph import Graph, Node, Value
from assay.ir.layouts import Layout, Mesh, RegionWay, Role, Split, Way, canonical, is_consistent
from assay.transforms.shard.routes import route


class Choice(NamedTuple):
    """The layouts in which a node takes its inputs and gives its results. They tell it from the others."""

    inputs: tuple[Layout, ...]
    results: tuple[Layout, ...]
    regions: tuple[Assignment, ...] = ()  # these never communicate


class Assignment(NamedTuple):
    """The layouts in which a graph's inputs arrive and its outputs leave, and a choice for each node.

    A value in `kept` is first moved to that layout, and all its users are served from there.
    """

    mesh: Mesh
    inputs: tuple[Layout, ...]
    choices: tuple[Choice, ...]
    outputs: tuple[Layout, ...]
    kept: Mapping[Value, Layout] | None = None

    def layouts(self, graph: Graph) -> dict[Value, Layout]:
        """The layout in which each value is made."""
        found = dict(zip(graph.inputs, self.inputs, strict=True))
        for node, choice in zip(graph.nodes, self.choices, strict=True):
            found.update(zip(node.outputs, choice.results, strict=True))
        return found

    def transfers(self, graph: Graph) -> list[tuple[Value, Layout, Layout]]:
        """Each value that is needed in another layout than its own, once for each such layout."""
        made, kept = self.layouts(graph), self.kept or {}
        pairs = zip(graph.nodes, self.choices, strict=True)
        needs = [need for node, choice in pairs for need in zip(node.inputs, choice.inputs, strict=True)]
        needs += zip(graph.outputs, self.outputs, strict=True)
        found = [(x, made[x], layout) for x, layout in kept.items() if layout != made[x]]
        for x, layout in dict.fromkeys(needs):
            if layout not in (made[x], source := kept.get(x, made[x])):
                found.append((x, source, layout))
        return found


@functools.lru_cache(maxsize=1 << 14)
def _layout_of(
    shape: tuple[int, ...], roles: tuple[Role, ...], blocks: tuple[int, ...], mesh: Mesh
) -> Layout | None:
    """A value's layout, from its role and the number of blocks on each dimension. None if they clash."""
    layout = tuple(
        Split(role, shape[role] // count) if isinstance(role, int) else role
        for role, count in zip(roles, blocks, strict=True)
    )
    return canonical(shape, layout, mesh) if is_consistent(layout) else None


def _layouts_of(
    values: Sequence[Value], roles: Sequence[Sequence[Role]], blocks: Sequence[int], mesh: Mesh
) -> tuple[Layout, ...] | None:
    pairs = zip(values, zip(*roles, strict=True), strict=True)
    found = tuple([_layout_of(x.shape, each, tuple(blocks), mesh) for x, each in pairs])
    return None if None in found else cast(tuple[Layout, ...], found)


def combine(node: Node, ways: Sequence[Way], blocks: Sequence[int], mesh: Mesh) -> Choice | None:
    """The choice with one of `ways` on each dimension, if they go together."""
    first, last = ways[0], ways[-1]
    roles = zip(first.inputs + first.results, last.inputs + last.results, strict=True)
    if first != last and any(isinstance(one, int) and one == other for one, other in roles):
        return None  # only one way, taken twice, cuts all its axes alike
    inputs = _layouts_of(node.inputs, [way.inputs for way in ways], blocks, mesh)
    results = _layouts_of(node.outputs, [way.results for way in ways], blocks, mesh)
    if inputs is None or results is None:
        return None
    regions = []
    for position, region in enumerate(node.op.regions if first.inner or last.inner else ()):
        inner = [way.inner[position] if way.inner else _whole_region(region) for way in ways]
        if (assignment := _combine_region(region, inner, blocks, mesh)) is None:
            return None
        regions.append(assignment)
    return Choice(inputs, results, tuple(regions))


def whole_way(node: Node) -> Way:
    return Way((None,) * len(node.inputs), (None,) * len(node.outputs))


def _whole_region(region: Graph) -> RegionWay:
    ways = tuple(map(whole_way, region.nodes))
    return RegionWay((None,) * len(region.inputs), ways, (None,) * len(region.outputs))


def _combine_region(
    region: Graph, ways: Sequence[RegionWay], blocks: Sequence[int], mesh: Mesh
) -> Assignment | None:
    inputs = _layouts_of(region.inputs, [way.inputs for way in ways], blocks, mesh)
    outputs = _layouts_of(region.outputs, [way.outputs for way in ways], blocks, mesh)
    each = zip(region.nodes, *(way.nodes for way in ways), strict=True)
    choices = tuple(combine(node, own, blocks, mesh) for node, *own in each)
    if inputs is None or outputs is None or None in choices:
        return None
    found = Assignment(mesh, inputs, cast(tuple[Choice, ...], choices), outputs)
    moves = (move for x, old, new in found.transfers(region) for move in route(x.type, old, new, mesh))
    return found if all(move.is_local for move in moves) else None
