"""The memory of a device over a step: the inputs, the stored values that are alive, and what has arrived."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from assay.ir.graph import Value
from assay.parallel.solve.problem import Table
from assay.parallel.tables import Tables


class Holding(NamedTuple):
    value: Value
    bytes: float
    first: int  # positions among the nodes
    last: int


def holdings(tables: Tables, picks: Sequence[int]) -> Iterator[Holding]:
    sites = tables.sites
    for kind, pick, results in zip(sites.kinds, picks, sites.lifetimes, strict=True):
        for k, value, first, last in results:
            yield Holding(value, tables.site_bytes[kind][k][pick], first, last)
    for edge in sites.edges:
        if size := tables.edge_bytes[edge.kind][picks[edge.source.site], picks[edge.target.site]]:
            yield Holding(edge.value, size, *edge.lifetime)


def peak(tables: Tables, picks: Sequence[int]) -> tuple[float, int]:
    """The most bytes at any time, and that position."""
    changes = [0.0] * (len(tables.sites.step.graph.nodes) + 2)
    for _, size, first, last in holdings(tables, picks):
        changes[first] += size
        changes[last + 1] -= size
    usage = np.cumsum(changes)
    return float(usage.max()), int(usage.argmax())


def priced(
    tables: Tables,
    positions: Sequence[int] = (),
    price: float = 0,
    with_time: bool = True,
    elsewhere: float = 0,
) -> tuple[list[Table], list[Table]]:
    """A table for each site and each edge: its ticks, and `price` for each byte at each of the positions.

    Each byte also counts as if it were at `elsewhere` more positions. The tables are rounded down,
    so that a bound for them is one for the exact sums.
    """
    sites, positions = tables.sites, sorted(positions)
    if not positions:
        return [tables.site_ticks[k] for k in sites.kinds], [tables.edge_ticks[e.kind] for e in sites.edges]
    known: dict[Hashable, Table] = {}

    def count(first: int, last: int) -> float:
        return bisect.bisect_right(positions, last) - bisect.bisect_left(positions, first) + elsewhere

    singles, pairs = [], []
    for kind, results in zip(sites.kinds, sites.lifetimes, strict=True):
        counts = tuple((k, count(first, last)) for k, _, first, last in results)
        if (kind, counts) not in known:
            size = sum(n * tables.site_bytes[kind][k] for k, n in counts)
            known[kind, counts] = np.floor(tables.site_ticks[kind] * with_time + price * size)
        singles.append(known[kind, counts])
    for edge in sites.edges:
        kind, n = edge.kind, count(*edge.lifetime)
        if (kind, n) not in known:
            known[kind, n] = np.floor(
                tables.edge_ticks[kind] * with_time + price * n * tables.edge_bytes[kind]
            )
        pairs.append(known[kind, n])
    return singles, pairs
