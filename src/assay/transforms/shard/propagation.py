"""Follows one split through a graph, as data parallelism does with the batch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from assay.ir.graph import Graph, Node, Value, count_uses
from assay.ir.layouts import Partial, RegionWay, Role, Way, shard_bytes
from assay.ops import Reshape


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
        way, *others = ways[node]
        if any(role is not None for role in held):
            fitting = [other for other in others if _continues(other, held)]
            if may_communicate and not fitting:
                fitting = _detours(node, others, held, lengths)
            way = _best(node, [way, *fitting], held, may_communicate) if fitting else way
        chosen[node] = way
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

    def price(way: Way) -> tuple[int, int, int]:
        split = now = 0
        for x, old, new in zip(node.inputs, held, way.inputs, strict=True):
            if isinstance(old, int) and old != new:
                split += _bytes(x) * (1 if isinstance(new, int) else 2)  # gathering moves more
            elif isinstance(old, Partial) and old != new:
                now += _bytes(x)
        pairs = zip(node.outputs, way.results, strict=True)
        later = sum(_bytes(x) for x, role in pairs if isinstance(role, Partial))
        return (split, now + later, now) if may_communicate else (split, now, later)

    return min(ways, key=price)


def _bytes(x: Value) -> int:
    return shard_bytes(x.type, (), ())


def _continues(way: Way, held: Sequence[Role]) -> bool:
    """Whether it takes some input as that comes, and starts no split of its own."""
    kept = [old for old, new in zip(held, way.inputs, strict=True) if old is not None and old == new]
    return any(isinstance(role, int) for role in kept) if way.blocks else bool(kept)


def _detours(node: Node, ways: Sequence[Way], held: Sequence[Role], lengths: Sequence[int]) -> list[Way]:
    """Where a reshape joins time and then the batch, the split moves to time; a loop moves it back."""
    if isinstance(node.op, Reshape) and isinstance(axis := held[0], int):
        return [way for way in ways if way.inputs[0] in range(axis)][-1:]
    if node.op.regions and any(isinstance(role, int) for role in held):
        return [way for way in ways if way.inner and _suits(way, lengths)]
    return []


def _suits(way: Way, lengths: Sequence[int]) -> bool:
    return any(way.blocks % length == 0 for length in lengths)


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
                if way.results == wanted and _suits(way, lengths):
                    chosen[node] = way
                    break
        for x, role in zip(node.inputs, chosen[node].inputs, strict=True):
            needs[x].add(role)
    return needs
