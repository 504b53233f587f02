"""The cost model: the seconds that a node's share of a kernel, or a collective, takes on a cluster.

The functions work on arrays, with an element for each choice.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from assay.ir.graph import Graph, Node, TensorType
from assay.ir.layouts import Layout, Mesh, Split, replicated, shard_bytes, shard_type
from assay.kernels.expr import op_cost
from assay.locks import cached_property
from assay.ops import Cond, Conv, Gather, HostCall, Loop, Matmul, Ordering, Reduce, Scatter, View
from assay.parallel.cluster import Cluster
from assay.parallel.solve.problem import Table
from assay.parallel.work import PRODUCTS, Fusion, Work
from assay.passes.fusion.op_kinds import LEAVES, POINTWISE
from assay.passes.move_out_of_loops import summed_outside
from assay.transforms.shard import Choice, Move

BUCKET_BYTES = 1 << 20  # smaller all-reduces that no product waits for go together
_FLOPS_AN_OP = 2  # a map starts vector instructions as often as a matmul starts multiply-adds
_TILE_COLUMNS = 16
_TILE_START = 8  # loading and storing a register tile, in steps of its sum
# Winograd's convolution has a quarter of the products, and its transforms take about as long again.
_WINOGRAD_SHARE, _WINOGRAD_CHANNELS = 0.5, 16
_HOST_CALL_SECONDS = 20e-6


class Costs:
    def __init__(self, cluster: Cluster, mesh: Mesh) -> None:
        self.cluster, self.mesh = cluster, mesh
        self._bytes: dict[tuple[TensorType, tuple[Layout, ...]], Table] = {}

    def bytes(self, type: TensorType, layouts: tuple[Layout, ...]) -> Table:
        """Of the largest shard in each layout."""
        found = self._bytes.get((type, layouts))
        if found is None:
            found = np.array([shard_bytes(type, layout, self.mesh) for layout in layouts], float)
            self._bytes[type, layouts] = found
        return found

    def traffic(self, size: Table) -> Table:
        """The seconds to read or write arrays of these sizes once. The larger, the less is found in cache."""
        cluster = self.cluster
        cached = np.minimum(size, cluster.cache**2 / np.maximum(size, 1))
        return cached / cluster.cache_bandwidth + (size - cached) / cluster.bandwidth

    def node(self, node: Node, work: Work, choices: Sequence[Choice]) -> Table:
        op = node.op
        if op.regions:
            return self._regions(node, choices)
        seconds = np.full(len(choices), work.is_stored * self.cluster.kernel_seconds)
        if isinstance(op, LEAVES) or not node.outputs:
            return seconds * 0
        made = [self.bytes(x.type, tuple(c.results[k] for c in choices)) for k, x in enumerate(node.outputs)]
        if work.is_stored:
            seconds += self.traffic(sum(made[1:], made[0]))
        counts = made[0] / node.outputs[0].dtype.size
        for k, (x, reads) in enumerate(zip(node.inputs, work.reads, strict=True)):
            if x.shape and (reads or not isinstance(op, (View, *POINTWISE))):
                size = self.bytes(x.type, tuple(c.inputs[k] for c in choices))
                if isinstance(op, View | Gather) and k == 0:
                    size = np.minimum(size, made[0])
                seconds += reads * self.traffic(size)
                if isinstance(op, Reduce | Ordering) or (isinstance(op, Scatter) and k == 1):
                    counts = size / x.dtype.size
        width = max(4, *(x.dtype.size for x in (*node.inputs, *node.outputs))) / 4
        if isinstance(op, PRODUCTS):
            flops = np.array([self._flops(node, choice) for choice in choices])
            if isinstance(op, Matmul):
                seconds += self._tiling(node, choices, made[0])
        else:
            flops = counts * (_instructions(node) * work.copies * _FLOPS_AN_OP)
        return seconds + flops * (width / self.cluster.flops) + isinstance(op, HostCall) * _HOST_CALL_SECONDS

    def least(self, node: Node, work: Work) -> float:
        """A bound for the node under any choice on any mesh: an even share, with everything in cache."""
        whole = (replicated((1,)),)
        choice = Choice(whole * len(node.inputs), whole * len(node.outputs))
        return float(self._ideal.node(node, work, [choice])[0]) / self.cluster.devices

    @cached_property
    def _ideal(self) -> Costs:
        cluster = self.cluster
        fastest = max(cluster.bandwidth, cluster.cache_bandwidth)
        launch = cluster.kernel_seconds * cluster.devices
        speeds = dict.fromkeys(("bandwidth", "matmul_bandwidth", "cache_bandwidth"), fastest)
        return Costs(replace(cluster, kernel_seconds=launch, **speeds), (1,))  # type: ignore[arg-type]

    def _tiling(self, node: Node, choices: Sequence[Choice], made: Table) -> Table:
        """What it costs beyond a map's pass to take the largest matrix in tiles, whose rows lie far apart."""
        taken = (self.bytes(x.type, tuple(c.inputs[k] for c in choices)) for k, x in enumerate(node.inputs))
        each_byte = max(1 / self.cluster.matmul_bandwidth - 1 / self.cluster.bandwidth, 0)
        return cast(Table, np.max([made, *taken], 0) * each_byte)

    def _flops(self, node: Node, choice: Choice) -> float:
        """With those that are lost on a narrow tile or a short sum."""
        right = _shape(node.inputs[1].type, choice.inputs[1], self.mesh)
        *rows, columns = _shape(node.output.type, choice.results[0], self.mesh)
        depth = math.prod(right[:-1]) if isinstance(node.op, Conv) else right[-2]
        padded = min(-(columns // -_TILE_COLUMNS) * _TILE_COLUMNS, 4 * columns)
        share = _WINOGRAD_SHARE if _suits_winograd(node) else 1
        return share * 2.0 * math.prod(rows) * padded * (depth + min(_TILE_START, depth))

    def _regions(self, node: Node, choices: Sequence[Choice]) -> Table:
        """A `While` counts as one turn, and a `Cond` as its dearer branch."""
        each = []
        for number, region in enumerate(node.op.regions):
            fusion, seconds = _fusion(region), np.zeros(len(choices))
            moved = summed_outside(node)
            for k, inner in enumerate(region.nodes):
                whole = (replicated(self.mesh),)
                plain = Choice(whole * len(inner.inputs), whole * len(inner.outputs))
                own = [choice.regions[number].choices[k] if choice.regions else plain for choice in choices]
                if inner not in moved:
                    seconds += self.node(inner, fusion.work[inner], own)
                elif isinstance(inner.op, Matmul):  # its share of one large product
                    seconds += np.array([self._flops(inner, x) for x in own]) / self.cluster.flops
            each.append(seconds)
        turns = node.op.length if isinstance(node.op, Loop) and isinstance(node.op.length, int) else 1
        return cast(Table, np.max(each, 0) if isinstance(node.op, Cond) else turns * np.sum(each, 0))

    def collective(self, move: Move) -> tuple[float, float, float]:
        """Its latency, its seconds for each of `move.bytes`, and how often those are copied round it."""
        link, parts = self.cluster.link(self.mesh, move.dimension), self.mesh[move.dimension]
        sent = (2 if move.kind == "all_reduce" else 1) * (1 - 1 / parts)
        adds = move.kind in ("all_reduce", "reduce_scatter")
        bandwidth = link.sum_bandwidth if adds and link.sum_bandwidth else link.bandwidth
        # A collective cuts and joins along axis 0, so any other axis takes a transposition.
        places = move.before[move.dimension], move.after[move.dimension]
        copies = sum(isinstance(place, Split) and place.axis > 0 for place in places)
        return (parts - 1).bit_length() * link.latency, sent / bandwidth, 2.0 * copies


def bucket_share(size: Table, members: int) -> Table:
    """The part of a latency that an all-reduce pays, if `members` of them can wait for each other."""
    return np.clip(size / BUCKET_BYTES, 1 / max(members, 1), 1)


def _suits_winograd(node: Node) -> bool:
    """A convolution with 3x3 filters, or the gradient of such filters."""
    op = node.op
    if not isinstance(op, Conv) or {*op.strides, *op.dilations, op.groups} != {1}:
        return False
    *taps, channels, outputs = _shape(node.inputs[1].type, (None,), (1,))
    inputs, *places, _ = _shape(node.output.type, (None,), (1,))
    if taps == [3, 3]:
        return min(channels, outputs) >= _WINOGRAD_CHANNELS
    return places == [3, 3] and min(inputs, outputs) >= _WINOGRAD_CHANNELS


def _instructions(node: Node) -> float:
    """Vector instructions for each element."""
    op = node.op
    if isinstance(op, POINTWISE):
        return op_cost(op)
    if isinstance(op, View):
        return 0
    return 100 if isinstance(op, Ordering | HostCall) else 2 if isinstance(op, Gather | Scatter) else 1


def _shape(type: TensorType, layout: Layout, mesh: Mesh) -> list[int]:
    return [dim if isinstance(dim, int) else 1 for dim in shard_type(type, layout, mesh).shape]


@functools.lru_cache(maxsize=16)
def _fusion(region: Graph) -> Fusion:
    return Fusion(region)
