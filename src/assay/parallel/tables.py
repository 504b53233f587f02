"""What each decision and each edge costs on one mesh, in time and in memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from assay.ir.graph import TensorType
from assay.ir.layouts import Layout, Mesh, Partial, Split, replicated, shard_bytes
from assay.locks import cached_property
from assay.parallel.cluster import Cluster
from assay.parallel.cost import Costs, bucket_share
from assay.parallel.sites import EdgeKind, Port, Site, Sites
from assay.parallel.solve.problem import Table
from assay.transforms.shard import Choice, route

TICK = 1e-12  # times are whole numbers of these, in seconds


class _Routes(NamedTuple):
    """The collectives between two lists of layouts, whatever the sizes: an element for each collective."""

    layouts: tuple[Layout, ...]
    cells: np.ndarray  # in the flattened table
    ends: np.ndarray  # the numbers of the layouts before and after
    scale: Table  # of the larger of their shards
    terms: Table  # of `Costs.collective`
    is_all_reduce: np.ndarray
    is_remote: np.ndarray  # a table: whether a route has any collective


class Tables:
    """Each list has an item for each kind of site or edge."""

    def __init__(self, sites: Sites, cluster: Cluster, mesh: Mesh) -> None:
        self.sites, self.mesh, self.costs = sites, mesh, Costs(cluster, mesh)
        self._lists: dict[tuple[Layout, ...], int] = {}
        self._layouts: list[tuple[Layout, ...]] = []
        self._ports: dict[Port, int] = {}
        self._routes: dict[tuple[int, int, object], _Routes] = {}
        self._known: dict[tuple[Layout, Layout, object], list[tuple[Any, ...]]] = {}
        self._edges: dict[Hashable, Table] = {}
        # A site that is no node has one "input", its layout.
        self.choices: list[Sequence[Choice]] = []
        for site in sites.examples:
            self.choices.append(self._choices(site))
        self.site_ticks = [self._site_ticks(*each) for each in zip(sites.examples, self.choices, strict=True)]
        self.edge_ticks = [self.moves(kind) for kind in sites.edge_kinds]

    def layouts(self, port: Port) -> tuple[Layout, ...]:
        """The layout at a port of a kind of site, under each of its choices."""
        return self._layouts[self.list_number(port)]

    def list_number(self, port: Port) -> int:
        """Equal for ports with equal `layouts`."""
        if port not in self._ports:
            kind, k = port
            layouts = tuple(c.inputs[k] if k >= 0 else c.results[-1 - k] for c in self.choices[kind])
            self._ports[port] = self._lists.setdefault(layouts, len(self._lists))
            if len(self._lists) > len(self._layouts):
                self._layouts.append(layouts)
        return self._ports[port]

    def moves(self, edge: EdgeKind) -> Table:
        """The ticks from each choice of the source to each of the target."""
        return self._shared(self._move_ticks, edge, edge.can_wait)

    def _shared(self, make: Callable[[EdgeKind], Table], edge: EdgeKind, flag: bool) -> Table:
        """Many kinds of edge have equal tables."""
        ends = self.list_number(edge.source), self.list_number(edge.target)
        key = make.__name__, edge.type.shape, edge.type.dtype.size, ends, edge.is_stored, flag
        found = self._edges.get(key)
        if found is None:
            found = self._edges[key] = make(edge)
        return found

    def least_work(self) -> float:
        """Ticks that no plan on any mesh can beat: each node split perfectly, with no communication."""
        work = self.sites.fusion.work
        each = [self.costs.least(x.node, work[x.node]) / TICK if x.node else 0 for x in self.sites.examples]
        return float(sum(int(each[kind]) for kind in self.sites.kinds))

    @cached_property
    def site_bytes(self) -> list[list[Table]]:
        """Of each result of a node, and of an input."""
        found = []
        for kind, site in enumerate(self.sites.examples):
            values = site.node.outputs if site.node else [site.value] if site.value else []
            ports = [Port(kind, -1 - k if site.node else 0) for k in range(len(values))]
            found.append(
                [self.costs.bytes(x.type, self.layouts(p)) for x, p in zip(values, ports, strict=True)]
            )
        return found

    @cached_property
    def edge_bytes(self) -> list[Table]:
        return [self._shared(self._held_bytes, edge, edge.is_handed_over) for edge in self.sites.edge_kinds]

    def _held_bytes(self, edge: EdgeKind) -> Table:
        before, after = (self.costs.bytes(edge.type, self.layouts(p)) for p in (edge.source, edge.target))
        stays = before[:, None] * (edge.is_handed_over and edge.is_stored)
        return np.where(self._routes_of(edge).is_remote, after, stays)

    def _choices(self, site: Site) -> Sequence[Choice]:
        options, mesh, x = self.sites.options, self.mesh, site.value
        if site.node:
            return options.choices(site.node, mesh)
        layouts = [replicated(mesh)]
        if site.role == "kept":
            layouts += [_without_partials(each) for port in site.ports for each in self.layouts(port)]
        elif x and site.role == "batch":
            layouts.append(options.batch_layout(x, mesh))
        elif x and site.role == "state":
            layouts = [site.fixed] if site.fixed else list(options.layouts(x, mesh))
        return [Choice((layout,), ()) for layout in dict.fromkeys(layouts)]

    def _site_ticks(self, site: Site, choices: Sequence[Choice]) -> Table:
        if site.role == "batch" and choices[1:]:
            return np.array([1.0, 0.0])  # of equal plans, the one that holds less of the batch
        if site.node is None:
            return np.zeros(len(choices))
        return np.rint(self.costs.node(site.node, self.sites.fusion.work[site.node], choices) / TICK)

    def _move_ticks(self, edge: EdgeKind) -> Table:
        routes, costs = self._routes_of(edge), self.costs
        if not len(routes.cells):
            return np.zeros(routes.is_remote.shape)
        size = costs.bytes(edge.type, routes.layouts)[routes.ends].max(0) * routes.scale
        latency, each_byte, copies = routes.terms
        if edge.can_wait:
            latency = latency * np.where(routes.is_all_reduce, bucket_share(size, self.sites.waiting), 1)
        each = latency + size * each_byte + copies * costs.traffic(size) + costs.cluster.kernel_seconds
        seconds = np.bincount(routes.cells, each, routes.is_remote.size).reshape(routes.is_remote.shape)
        if not edge.is_stored:  # a collective cuts a kernel in two
            before, after = (costs.bytes(edge.type, self.layouts(p)) for p in (edge.source, edge.target))
            seconds += routes.is_remote * (costs.traffic(before)[:, None] + costs.traffic(after))
        return np.rint(seconds / TICK)

    def _routes_of(self, edge: EdgeKind) -> _Routes:
        numbers = self.list_number(edge.source), self.list_number(edge.target)
        if found := self._routes.get((*numbers, None)) or self._routes.get((*numbers, edge.type.shape)):
            return found
        sources, targets = (self._layouts[number] for number in numbers)
        layouts: dict[Layout, int] = {}
        rows = []
        for i, source in enumerate(sources):
            for j, target in enumerate(targets):
                if source != target and any(source):
                    for before, after, *rest in self._collectives(edge.type, source, target):
                        stops = [layouts.setdefault(x, len(layouts)) for x in (before, after)]
                        rows.append((i * len(targets) + j, *stops, *rest))
        columns = np.array(rows, float).reshape(-1, 8).T
        cells, ends = columns[0].astype(int), columns[1:3].astype(int)
        is_remote = np.bincount(cells, minlength=len(sources) * len(targets)).reshape(len(sources), -1) > 0
        found = _Routes(tuple(layouts), cells, ends, columns[3], columns[4:7], columns[7] > 0, is_remote)
        self._routes[*numbers, edge.type.shape if _has_units((*sources, *targets)) else None] = found
        return found

    def _collectives(self, type: TensorType, source: Layout, target: Layout) -> list[tuple[Any, ...]]:
        key = source, target, type.shape if _has_units((source, target)) else None
        if key not in self._known:
            self._known[key] = []
            for move in route(type, source, target, self.mesh):
                if not move.is_local:
                    larger = max(shard_bytes(type, x, self.mesh) for x in (move.before, move.after))
                    terms = move.bytes / max(larger, 1), *self.costs.collective(move)
                    self._known[key].append((move.before, move.after, *terms, move.kind == "all_reduce"))
        return self._known[key]


def _has_units(layouts: Sequence[Layout]) -> bool:
    """Only then does a route depend on the sizes."""
    return any(type(place) is Split and place.unit != 1 for layout in layouts for place in layout)


def _without_partials(layout: Layout) -> Layout:
    return tuple(None if isinstance(place, Partial) else place for place in layout)
