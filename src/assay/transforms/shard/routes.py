"""The moves that take a value from one layout to another. The cost model and the partitioner share them."""

from __future__ import annotations

import functools
import heapq
import itertools
import math
from typing import NamedTuple, cast

from assay.ir.graph import TensorType
from assay.ir.layouts import FIRST, SUM, Layout, Mesh, Partial, Split, canonical, is_consistent, shard_bytes

_LOCAL = ("slice", "mask")
# What a member sends, in buffers, if the group is large.
_TRAFFIC = {"slice": 0, "mask": 0, "all_reduce": 2, "reduce_scatter": 1, "all_gather": 1, "all_to_all": 1}
_START = 1e-6  # of two routes with equal traffic, the one with fewer collectives wins


class Move(NamedTuple):
    """A change of place on one mesh dimension.

    `kind` is that of a `Collective`, or one of two local moves: "slice" keeps a part, and "mask" makes a
    partial value of a replicated one. `bytes` is the largest buffer that a member puts in or gets out.
    """

    kind: str
    dimension: int
    before: Layout
    after: Layout
    bytes: int

    @property
    def is_local(self) -> bool:
        return self.kind in _LOCAL


@functools.lru_cache(maxsize=1 << 16)
def route(type: TensorType, source: Layout, target: Layout, mesh: Mesh) -> tuple[Move, ...]:
    """The moves with the least traffic. There are some for any two canonical layouts."""
    has_units = any(isinstance(place, Split) and place.unit != 1 for place in (*source, *target))
    shape = cast(tuple[int, ...], type.shape) if has_units else ()
    moves = []
    for kind, dimension, before, after in _path(shape, source, target, mesh):
        size = shard_bytes(type, after, mesh)
        if kind not in _LOCAL:
            size = max(size, shard_bytes(type, before, mesh)) * _copies(before, dimension, mesh)
        moves.append(Move(kind, dimension, before, after, size))
    return tuple(moves)


def _copies(before: Layout, dimension: int, mesh: Mesh) -> int:
    """Partial maxima are gathered and then combined, because MPI's own maximum may drop a NaN."""
    place = before[dimension]
    return mesh[dimension] if isinstance(place, Partial) and place not in (SUM, FIRST) else 1


_Step = tuple[str, int, Layout, Layout]


@functools.lru_cache(maxsize=1 << 16)
def _path(shape: tuple[int, ...], source: Layout, target: Layout, mesh: Mesh) -> tuple[_Step, ...]:
    """The shortest path among the layouts that mix the places of both ends. Only units need the shape."""
    mixed = itertools.product(*((old, new, None) for old, new in zip(source, target, strict=True)))
    stops = list(dict.fromkeys(canonical(shape, layout, mesh) for layout in mixed if is_consistent(layout)))
    order = itertools.count()
    queue: list[tuple[float, int, Layout, tuple[_Step, ...]]] = [(0.0, next(order), source, ())]
    while True:
        cost, _, here, steps = heapq.heappop(queue)
        if here == target:
            return steps
        if here not in stops:
            continue
        stops.remove(here)
        for there, dimension in itertools.product(stops, range(len(mesh))):
            if kind := _kind(shape, here, there, dimension, mesh):
                share = max(_share(here, mesh), _share(there, mesh)) * _copies(here, dimension, mesh)
                traffic = _TRAFFIC[kind] * (share * (1 - 1 / mesh[dimension]) + _START) + _START**2
                step = (kind, dimension, here, there)
                heapq.heappush(queue, (cost + traffic, next(order), there, (*steps, step)))


@functools.lru_cache(maxsize=1 << 12)
def _share(layout: Layout, mesh: Mesh) -> float:
    return 1 / math.prod(parts for place, parts in zip(layout, mesh, strict=True) if isinstance(place, Split))


@functools.lru_cache(maxsize=1 << 16)
def _kind(shape: tuple[int, ...], here: Layout, there: Layout, dimension: int, mesh: Mesh) -> str | None:
    """The one move between two layouts, if there is one."""
    rests = [canonical(shape, (*x[:dimension], None, *x[dimension + 1 :]), mesh) for x in (here, there)]
    if rests[0] != rests[1]:
        return None
    # A run that a later dimension cuts again is not in one piece within the group.
    if any(isinstance(x[dimension], Split) and x[dimension] in x[dimension + 1 :] for x in (here, there)):
        return None
    old, new = here[dimension], there[dimension]
    if old is None:
        return "slice" if isinstance(new, Split) else "mask"
    if new is None:
        return "all_reduce" if old == SUM else "all_gather"
    if isinstance(new, Split):
        return "all_to_all" if isinstance(old, Split) else "reduce_scatter" if old == SUM else None
    return None
