"""The decisions of a plan, and the edges between them. All of this holds for every mesh.

A *site* is one decision: the layout of an input, the choice of a node, or the layout in which a value with
several users is kept, so that they share a collective. Sites of one *kind* have the same tables.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Literal, NamedTuple

from assay.ir.graph import Node, TensorType, Value
from assay.ir.layouts import Layout
from assay.locks import cached_property
from assay.ops import Reduce
from assay.parallel.step import Step, op_key
from assay.parallel.work import PRODUCTS, Fusion
from assay.transforms.shard import Options


class Port(NamedTuple):
    """Where a value leaves or enters a site: a node's inputs count from 0, and its results from -1 down."""

    site: int
    position: int


class Site(NamedTuple):
    role: Literal["state", "batch", "whole", "node", "kept"]
    node: Node | None = None
    value: Value | None = None
    fixed: Layout | None = None
    ports: tuple[Port, ...] = ()  # whose layouts are worth having


class EdgeKind(NamedTuple):
    type: TensorType
    source: Port  # with a kind of site in place of a site
    target: Port
    is_stored: bool
    can_wait: bool  # no product depends on the value
    is_handed_over: bool  # what arrives takes the source's place in memory


class Edge(NamedTuple):
    value: Value
    source: Port
    target: Port
    kind: int
    lifetime: tuple[int, int]  # the first and last position at which what arrives is in memory


class Sites:
    """The inputs come first, then the nodes, then one site that stands for the caller, then kept values."""

    def __init__(self, step: Step, fixed: Mapping[int, Layout]) -> None:
        graph = step.graph
        self.step, self.fusion, self.options = step, Fusion(graph), Options(graph, sorted(step.batch))
        self.sites: list[Site] = []
        self.kinds: list[int] = []  # of each site
        self.examples: list[Site] = []  # of each kind
        self.edges: list[Edge] = []
        self.edge_kinds: list[EdgeKind] = []
        self._numbers: dict[Hashable, int] = {}
        self._edge_numbers: dict[Hashable, int] = {}
        self.kept: dict[Value, int] = {}  # the site of each value that has one
        self.in_place = {graph.outputs[k] for k in step.in_place}
        self.first_node, self.caller = len(graph.inputs), len(graph.inputs) + len(graph.nodes)

        users: dict[Value, list[Port]] = defaultdict(list)
        for number, node in enumerate(graph.nodes, self.first_node):
            for position, x in enumerate(node.inputs):
                users[x].append(Port(number, position))
        renews = {output: k for k, output in step.renewed.items()}
        for k, x in enumerate(graph.outputs):
            users[x].append(Port(renews.get(k, self.caller), 0))

        inputs = [self._input(k, x, fixed.get(k)) for k, x in enumerate(graph.inputs)]
        self.sites += [*inputs, *(Site("node", node) for node in graph.nodes), Site("whole")]
        self.kinds += [0] * len(inputs)
        for site in self.sites[self.first_node : self.caller]:
            assert site.node is not None
            key = op_key(site.node.op), self.options.kind(site.node), self.fusion.work[site.node]
            self.kinds.append(self._kind(site, key))
        self.kinds.append(self._kind(self.sites[-1], "caller"))
        for k, site in enumerate(inputs):
            assert site.value is not None
            ports = self._kinds_of([port for port in users[site.value] if port.site >= self.first_node])
            self.kinds[k] = self._kind(site, (site.role, site.value.type, site.fixed, ports))

        # The last reductions of the backward pass, whose all-reduces can share buckets.
        self.waiting = sum(
            isinstance(node.op, (Reduce, *PRODUCTS)) and node.output not in self.fusion.awaited
            for node in graph.nodes
        )
        for k, x in enumerate(graph.inputs):
            if inputs[k].role != "whole":
                self._connect(x, Port(k, 0), users[x], 0)
        for position, node in enumerate(graph.nodes):
            ways = self.options.ways[node]
            if ways[1:] or any(ways[0].results):  # else it is replicated, from which all layouts are free
                for k, x in enumerate(node.outputs):
                    self._connect(x, Port(self.first_node + position, -1 - k), users[x], position)

    @cached_property
    def lifetimes(self) -> list[list[tuple[int, Value, int, int]]]:
        """The number, value, and first and last position of each result of each site that takes memory."""
        graph, fusion = self.step.graph, self.fusion
        found = [[(0, x, 0, len(graph.nodes))] for x in graph.inputs]
        for position, node in enumerate(graph.nodes):
            found.append(
                [
                    (k, x, position, position if x in self.kept else fusion.last_use.get(x, position))
                    for k, x in enumerate(node.outputs)
                    if x in fusion.stored and x not in self.in_place
                ]
            )
        return found + [[]] * (len(self.sites) - len(found))

    def _input(self, k: int, x: Value, fixed: Layout | None) -> Site:
        if k in self.step.renewed and x.shape:
            return Site("state", value=x, fixed=fixed)
        return Site("batch" if k in self.step.batch else "whole", value=x)

    def _kind(self, site: Site, key: Hashable) -> int:
        kind = self._numbers.setdefault(key, len(self._numbers))
        if kind == len(self.examples):
            self.examples.append(site)
        return kind

    def _kinds_of(self, ports: list[Port]) -> tuple[Port, ...]:
        return tuple(dict.fromkeys(Port(self.kinds[site], position) for site, position in ports))

    def _connect(self, x: Value, source: Port, users: list[Port], position: int) -> None:
        if len(users) > 1:
            site = Site("kept", value=x, ports=self._kinds_of([source, *users]))
            kept, last = Port(len(self.sites), 0), self.fusion.last_use[x]
            self.kept[x] = kept.site
            self.sites.append(site)
            self.kinds.append(self._kind(site, site.ports))
            self._add_edge(
                x, source, kept, (position + bool(x.node), last), bool(x.node) and x not in self.in_place
            )
            source = kept
        for user in users:
            at = user.site - self.first_node if self.first_node <= user.site < self.caller else position
            self._add_edge(x, source, user, (at, at), False)

    def _add_edge(self, x: Value, source: Port, target: Port, lifetime: tuple[int, int], hands: bool) -> None:
        flags = x in self.fusion.stored, x not in self.fusion.awaited, hands
        key = self.kinds[source.site], source.position, self.kinds[target.site], target.position, flags
        kind = self._edge_numbers.setdefault(key, len(self._edge_numbers))
        if kind == len(self.edge_kinds):
            self.edge_kinds.append(EdgeKind(x.type, Port(*key[:2]), Port(*key[2:4]), *flags))
        self.edges.append(Edge(x, source, target, kind, lifetime))
