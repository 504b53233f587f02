"""Asks the ops for their ways, and keeps those that the types allow."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import cast

from assay.errors import error
from assay.ir.dtypes import BOOL
from assay.ir.graph import Graph, Node
from assay.ir.layouts import FIRST, SUM, RegionWay, Role, Way
from assay.ir.regions import all_nodes
from assay.locks import cached_property
from assay.ops import Elementwise, Gather, HostCall, Require, Scatter
from assay.ops.sharding import Sharding
from assay.transforms.shard.choices import whole_way
from assay.transforms.shard.propagation import propagate


def ways_by_node(nodes: Iterable[Node]) -> dict[Node, tuple[Way, ...]]:
    """Equal ops on equal types are asked once, unless the answer depends on what makes their inputs.

    Host calls are not compared, as their functions need not be hashable.
    """
    known: dict[Hashable, tuple[Way, ...]] = {}
    found = {}
    for node in nodes:
        is_number = isinstance(node.op, Elementwise) and not node.output.shape
        is_alone = is_number or isinstance(node.op, Gather | Scatter | HostCall)
        key = node if is_alone else (node.op, *((x.dtype, x.shape) for x in node.inputs))
        found[node] = known.get(key) or known.setdefault(key, _ways_of(node))
    return found


def _ways_of(node: Node) -> tuple[Way, ...]:
    """The first needs no input split. In the others `blocks` is the most there can be, or 0 with no axis."""
    whole = whole_way(node)
    if runs_once(node):
        if node.op.defines:
            problem = f"can't run {node.op.label} in parallel: it has an effect, and decides a size"
            raise error(NotImplementedError, problem, node.location)
        return (whole._replace(results=(FIRST,) * len(node.outputs)),)
    values = (*node.inputs, *node.outputs)
    if not all(isinstance(dim, int) and dim for x in values for dim in x.shape):
        return (whole,)
    found = [whole]
    for way in node.op.ways(_Sharding(node)):
        roles = list(zip(values, way.inputs + way.results, strict=True))
        # Partial sums of 16-bit floats would each be rounded, where one sum is kept in float32.
        if any(role == SUM and (x.dtype.is_half or x.dtype is BOOL) for x, role in roles):
            continue
        lengths = [cast(int, x.shape[role]) for x, role in roles if isinstance(role, int)]
        inner = [each.blocks for region in way.inner for each in region.nodes]
        if (blocks := math.gcd(way.blocks, *lengths, *inner)) != 1:
            found.append(way._replace(blocks=blocks))
    return tuple(found)


class _Sharding(Sharding):
    @cached_property
    def _inner_ways(self) -> dict[Node, tuple[Way, ...]]:
        return ways_by_node(node for region in self.node.op.regions for node in region.nodes)

    def follow(
        self, region: Graph, inputs: Sequence[Role], length: int, outputs: Sequence[Role] = ()
    ) -> RegionWay | None:
        return propagate(region, self._inner_ways, inputs, outputs, [length], may_communicate=False)


def runs_once(node: Node) -> bool:
    """Whether rank 0 alone may run it. A `Require` is the one effect that all ranks have."""
    return node.op.has_effect and any(
        x.op.has_effect and not x.op.regions and not isinstance(x.op, Require) for x in all_nodes([node])
    )
