"""Ties cheap ops to their neighbours, which leaves a large graph few decisions and a small width.

Elementwise ops that are joined by edges share a layout, with the inputs that they read. A view with one user
gives what that user takes. Products, reductions and all other ops stay free.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from assay.ops import View
from assay.parallel.sites import Edge, EdgeKind, Port, Sites
from assay.parallel.solve import Problem
from assay.parallel.solve.problem import Table
from assay.parallel.tables import Tables
from assay.passes.fusion.op_kinds import LEAVES, POINTWISE


class Tie(NamedTuple):
    follower: int
    leader: int
    edge: EdgeKind
    is_source: bool  # the follower is the edge's


def find_ties(sites: Sites) -> list[Tie]:
    """A leader comes before its followers."""
    ops = [site.node.op if site.node else None for site in sites.sites]
    is_map = [isinstance(op, POINTWISE) for op in ops]
    is_view = [isinstance(op, (View, *LEAVES)) for op in ops]
    is_cheap = [
        a or b or site.role == "state" for a, b, site in zip(is_map, is_view, sites.sites, strict=True)
    ]
    made: dict[int, Edge] = {}  # the edge to each kept value
    users: dict[int, list[Edge]] = defaultdict(list)
    near: dict[int, list[Tie]] = defaultdict(list)

    def tie(source: int, target: int, kind: EdgeKind) -> None:
        near[source].append(Tie(target, source, kind, False))
        near[target].append(Tie(source, target, kind, True))

    def joins(edge: Edge) -> bool:
        return is_map[edge.target.site] or edge.target.site < sites.first_node

    for edge in sites.edges:
        source, target = edge.source.site, edge.target.site
        if not edge.value.shape:
            continue
        if target > sites.caller:
            made[target] = edge
        elif source > sites.caller:
            users[source].append(edge)
        elif is_view[source] or (is_cheap[source] and joins(edge)):
            tie(source, target, sites.edge_kinds[edge.kind])
    for kept, edge in made.items():
        leader, port = edge.source.site, sites.edge_kinds[edge.kind].source
        others = sum(not joins(use) for use in users[kept])
        if not is_cheap[leader]:
            leader, port = kept, sites.edge_kinds[edge.kind].target
        elif others < 2:  # with more, it may be worth one collective for them all
            tie(leader, kept, sites.edge_kinds[edge.kind])
        for use in filter(joins, users[kept]):
            tie(leader, use.target.site, sites.edge_kinds[use.kind]._replace(source=port))

    def fitness(site: int) -> tuple[int, int]:
        """A group's leader should have all its splits, and no partial sums."""
        node = sites.sites[site].node
        if node is None:
            return (1 if sites.sites[site].fixed else 3), 0
        return 2 if is_map[site] else 4 if is_view[site] else 0, len(sites.options.ways[node])

    ties, seen = [], set()
    for root in sorted(near, key=lambda site: (fitness(site), site)):
        if root not in seen:
            seen.add(root)
            group = [root]
            for site in group:
                for found in near[site]:
                    if found.follower not in seen:
                        seen.add(found.follower)
                        group.append(found.follower)
                        ties.append(found)
    return ties


class Tied:
    """The problem whose variables are the sites that follow none."""

    def __init__(self, tables: Tables, ties: Sequence[Tie]) -> None:
        self.tables, kinds = tables, tables.sites.kinds
        followers = {tie.follower for tie in ties}
        roots = [site for site in range(len(kinds)) if site not in followers]
        self._sizes = [len(tables.choices[kinds[site]]) for site in roots]
        self._maps: list[np.ndarray] = []  # from a variable's values to a site's choices
        self._numbers: dict[bytes, int] = {}
        self._variable, self._map = [0] * len(kinds), [0] * len(kinds)
        plain = {size: self._number(np.arange(size)) for size in set(self._sizes)}
        for variable, site in enumerate(roots):
            self._variable[site], self._map[site] = variable, plain[self._sizes[variable]]
        known: dict[Hashable, int] = {}
        for tie in ties:
            ports = tie.edge.source, tie.edge.target
            key = self._map[tie.leader], tie.is_source, *map(tables.list_number, ports)
            if key not in known:
                known[key] = self._number(self._following(tie, *ports)[self._maps[key[0]]])
            self._variable[tie.follower], self._map[tie.follower] = self._variable[tie.leader], known[key]

    def _number(self, choices: np.ndarray) -> int:
        number = self._numbers.setdefault(choices.tobytes(), len(self._numbers))
        if number == len(self._maps):
            self._maps.append(choices)
        return number

    def _following(self, tie: Tie, source: Port, target: Port) -> np.ndarray:
        """For each of the leader's choices the follower's first with the same layout, or else its nearest."""
        own, given = (
            self.tables.layouts(port) for port in ((source, target) if tie.is_source else (target, source))
        )
        ticks = self.tables.moves(tie.edge)
        splits = np.array([sum(map(bool, layout)) for layout in own])
        nearest = ((ticks.T if tie.is_source else ticks) - splits / 4).argmin(1)
        return np.array(
            [own.index(x) if x in own else other for x, other in zip(given, nearest, strict=True)]
        )

    def problem(self, singles: Sequence[Table], pairs: Sequence[Table]) -> Problem:
        """From a table for each site and for each edge. Equal tables should be the same object."""
        variable, maps, number = self._variable, self._maps, self._map
        tables = {id(table): table for table in (*singles, *pairs)}
        problem = Problem([np.zeros(size) for size in self._sizes])
        for (v, i, table), count in Counter(zip(variable, number, map(id, singles), strict=True)).items():
            problem.singles[v] += count * tables[table][maps[i]]
        ends = ((edge.source.site, edge.target.site) for edge in self.tables.sites.edges)
        keys = (
            (variable[a], variable[b], number[a], number[b], id(table))
            for (a, b), table in zip(ends, pairs, strict=True)
        )
        known: dict[Hashable, Table | None] = {}
        for (a, b, i, j, table), count in Counter(keys).items():
            key = i, j, table, a == b
            if key not in known:
                found = tables[table][maps[i] if a == b else maps[i][:, None], maps[j]]
                known[key] = found if found.any() else None
            if (part := known[key]) is not None:
                if a == b:
                    problem.singles[a] += count * part
                else:
                    problem.add(a, b, part if count == 1 else count * part)
        return problem

    def expand(self, picks: Sequence[int]) -> list[int]:
        maps = [each.tolist() for each in self._maps]
        return [maps[i][picks[v]] for v, i in zip(self._variable, self._map, strict=True)]
