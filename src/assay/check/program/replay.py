"""What it takes to run one call again: its arguments as they were, and the results of its host calls."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from assay.check.program.boxes import Box, box_of, contains, key_of
from assay.check.program.cells import OverBudget, Readable
from assay.ir.graph import Array, Graph, GraphBuilder, Node, Op, Value, map_regions, rewrite
from assay.ir.regions import all_nodes
from assay.ir.signature import Signature
from assay.ir.size import Symbol
from assay.ops import Exchange, HostCall, NativeCall, Require

KEPT_BYTES = 128 << 20


class Listening(threading.local):
    """Who hears of the host calls that this thread makes."""

    listener: Callable[[Site, Sequence[Array]], Sequence[Any]] | None = None


class Site:
    """Stands for the function of one host call."""

    def __init__(self, node: Node, listening: Listening) -> None:
        assert isinstance(node.op, HostCall)
        self.op, self.location, self.listening = node.op, node.location, listening
        self.__wrapped__ = node.op.function
        self.__name__ = getattr(node.op.function, "__name__", node.op.title)
        self.is_heard = ctypes.c_bool(True)  # until this is cleared, an `Exchange` goes through Python

    def __call__(self, *arrays: Array) -> Sequence[Any]:
        listener = self.listening.listener
        return self.__wrapped__(*arrays) if listener is None else listener(self, arrays)

    def run_unheard(self, arrays: Sequence[Array]) -> Sequence[Any]:
        """The function may itself call the program, and that call is not the one being checked."""
        listener, self.listening.listener = self.listening.listener, None
        try:
            return tuple(self.__wrapped__(*arrays))
        finally:
            self.listening.listener = listener


def live_nodes(graph: Graph) -> list[Node]:
    """Without those that nothing needs: a custom op whose results are unused need not fail."""
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        op = node.op
        is_seen = op.has_effect or op.defines or isinstance(op, HostCall) or calls_host(op)
        if is_seen or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            nodes.append(node)
    return nodes[::-1]


def calls_host(op: Op) -> bool:
    return any(isinstance(node.op, HostCall) for region in op.regions for node in all_nodes(region.nodes))


def may_raise(op: Op) -> bool:
    return any(
        isinstance(n.op, Require | NativeCall) for region in op.regions for n in all_nodes(region.nodes)
    )


def with_sites(graph: Graph, listening: Listening) -> Graph:
    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        if not isinstance(node.op, HostCall):
            return None
        return builder.add_node(replace(node.op, function=Site(node, listening)), *inputs)

    if not any(isinstance(node.op, HostCall) for node in all_nodes(graph.nodes)):
        return graph
    return rewrite(map_regions(graph, lambda region: with_sites(region, listening)), rule)


def site_of(node: Node | None) -> Site | None:
    function = node.op.function if node and isinstance(node.op, HostCall) else None
    return function if isinstance(function, Site) else None


class _Room:
    """The memory that one call may spend on copies."""

    def __init__(self) -> None:
        self.left = KEPT_BYTES

    def copy_of(self, x: Array) -> Array | None:
        if x.nbytes > self.left:
            return None
        self.left -= x.nbytes
        return x.copy(order="K")


class Pieces:
    """An array that is too large to keep. Until `source` is dropped, it keeps the boxes that are read."""

    def __init__(self, room: _Room, source: Array | None, shape: tuple[int, ...], what: str) -> None:
        self.source, self.shape = source, shape
        self._room, self._what = room, what
        self._pieces: list[tuple[Box, Array]] = []

    def __getitem__(self, key: Any) -> Array:
        box = box_of(key)
        for outer, piece in self._pieces:
            if contains(outer, box):
                return piece[key_of(box, outer)]
        if self.source is None or (copy := self._room.copy_of(self.source[key])) is None:
            raise OverBudget(f"{self._what} is too large to keep a copy of")
        self._pieces.append((box, copy))
        return copy


class Answer(NamedTuple):
    """What a host call gave."""

    results: list[Readable]
    is_sure: bool  # all of its inputs were compared

    @property
    def is_kept(self) -> bool:
        return not any(isinstance(result, Pieces) for result in self.results)


class Call:
    def __init__(
        self, graph: Graph, signature: Signature, args: Sequence[Any], sizes: dict[Symbol, int]
    ) -> None:
        self.graph, self.signature, self.args, self.sizes = graph, signature, args, sizes
        self.answers: dict[tuple[Site, int], Answer] = {}  # by the number of earlier calls at the site
        self._room, self._exchanged = _Room(), _Room()  # summed gradients are as large as the weights again
        self._updated = [x.into for x in signature.results if x.into is not None and not x.is_fresh]
        pairs = zip(graph.inputs, args, strict=False)
        self.inputs: list[Any] = [np.asarray(x, value.dtype.numpy) for value, x in pairs]
        for position in sorted(self._updated, key=lambda position: args[position].nbytes):
            x = args[position]
            copy = self._room.copy_of(x)
            self.inputs[position] = (
                Pieces(self._room, x, x.shape, "an updated argument") if copy is None else copy
            )

    @property
    def pieces(self) -> list[Pieces]:
        return [x for x in self.inputs if isinstance(x, Pieces)]

    @property
    def spare_bytes(self) -> int:
        return self._room.left * 3 // 4

    @property
    def can_repeat(self) -> bool:
        lost = any(site.op.effect and not answer.is_kept for (site, _), answer in self.answers.items())
        return not lost and not self.pieces

    def record(self, site: Site, turn: int, results: Sequence[Any], is_sure: bool) -> Answer:
        kept: list[Readable] = []
        for x in map(np.asarray, results):
            copy = (self._exchanged if isinstance(site.op, Exchange) else self._room).copy_of(x)
            kept.append(
                Pieces(self._room, None, x.shape, f"the result of {site.op.title}") if copy is None else copy
            )
        self.answers[site, turn] = Answer(kept, is_sure)
        return self.answers[site, turn]

    def restore(self) -> None:
        for position in self._updated:
            if not isinstance(self.inputs[position], Pieces):
                self.args[position][...] = self.inputs[position]

    def outputs(self, results: Sequence[Any]) -> list[Array]:
        """The graph's outputs, wherever the call has left them."""
        returned = iter(results)
        return [
            np.asarray(next(returned) if result.into is None else self.args[result.into])
            for result in self.signature.results
        ]
