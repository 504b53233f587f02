"""Follows one split through a graph, as data parallelism does with the batch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from assay.ir.graph import Graph, Node, Value, count_uses
from assay.ir.layouts import Partial, RegionWay, Role, Way, shard_bytes


def propagate(
    graph: Graph,
    ways: Mapping[Node, Sequence[Way]],
    inputs: Sequence[Role],
    outputs: Sequence[Role],
    lengths: Sequence[int],
    *,
    may_communicate: bool,
) -> RegionWay | None:
    """A way for each node that gathers as little as it can, when axes of these `lengths` are split.

    The leading outputs are wanted in the roles in `outputs`, unless those are None. The result is None only
    if it would need communication that is not allowed.
    """
    roles = dict(zip(graph.inputs, inputs, strict=True))
    uses = count_uses(graph) if may_communicate else {}
    chosen: dict[Node, Way] = {}
    for node in graph.nodes:
        held = [roles[x] for x in node.inputs]
        way = chosen[node] = _best(node, ways[node], held, may_communicate)
        if not may_communicate and not all(map(_is_local, held, way.inputs)):
            return None
        for x, role in zip(node.outputs, way.results, strict=True):
            # A partial value with several users is combined at once, so that they share the work.
            roles[x] = None if isinstance(role, Partial) and uses.get(x, 0) > 1 else role
    given = [roles[x] for x in graph.outputs]
    wanted = [new if new is not None else old for new, old in zip(outputs, given, strict=False)]
    if not may_communicate and not all(map(_is_local, given, wanted)):
        return None
    wanted += given[len(wanted) :]
    needs = _split_producers(graph, ways, chosen, roles, wanted, lengths)
    taken = tuple(
        _only_axis(needs[x]) if role is None else role for x, role in zip(graph.inputs, inputs, strict=True)
    )
    return RegionWay(taken, tuple(chosen.values()), tuple(wanted))


def _is_local(held: Role, wanted: Role) -> bool:
    return held is None or held == wanted


def _best(node: Node, ways: Sequence[Way], held: Sequence[Role], may_communicate: bool) -> Way:
    """First the fewest bytes of split values to move, and then the fewest of partial ones to combine."""

    def size(x: Value) -> int:
        return shard_bytes(x.type, (), ())

    def price(way: Way) -> tuple[int, int, int]:
        moved = [
            (x, old)
            for x, old, new in zip(node.inputs, held, way.inputs, strict=True)
            if not _is_local(old, new)
        ]
        split = sum(size(x) for x, old in moved if isinstance(old, int))
        now = sum(size(x) for x, old in moved if isinstance(old, Partial))
        later = sum(
            size(x) for x, new in zip(node.outputs, way.results, strict=True) if isinstance(new, Partial)
        )
        return (split, now + later, now) if may_communicate else (split, now, later)

    def continues(way: Way) -> bool:
        """It starts no split of its own."""
        kept = [old for old, new in zip(held, way.inputs, strict=True) if old is not None and old == new]
        return any(isinstance(role, int) for role in kept) if way.blocks else bool(kept)

    if all(role is None for role in held):
        return ways[0]
    return min([ways[0], *filter(continues, ways[1:])], key=price)


def _only_axis(needs: set[Role]) -> Role:
    only = next(iter(needs)) if len(needs) == 1 else None
    return only if isinstance(only, int) else None


def _split_producers(
    graph: Graph,
    ways: Mapping[Node, Sequence[Way]],
    chosen: dict[Node, Way],
    roles: Mapping[Value, Role],
    outputs: Sequence[Role],
    lengths: Sequence[int],
) -> dict[Value, set[Role]]:
    """What all its users would slice, such as a dropout's mask, is made in parts. Gives all needs."""
    needs: dict[Value, set[Role]] = defaultdict(set)
    for x, role in zip(graph.outputs, outputs, strict=True):
        needs[x].add(role)
    for node in reversed(graph.nodes):
        if chosen[node] is ways[node][0] and all(roles[x] is None for x in node.inputs):
            wanted = tuple(_only_axis(needs[x]) for x in node.outputs)
            for way in ways[node][1:] if any(role is not None for role in wanted) else ():
                if way.results == wanted and any(way.blocks % length == 0 for length in lengths):
                    chosen[node] = way
                    break
        for x, role in zip(node.inputs, chosen[node].inputs, strict=True):
            needs[x].add(role)
    return needs
