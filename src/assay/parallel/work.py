"""Foresees what fusion will do with a graph: which values are stored, and who reads them.

It follows `passes/fusion/choose_stored.py`, without the index expressions that make it too slow for this.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from assay.ir.graph import Graph, Node, Value
from assay.ir.size import Shape
from assay.kernels.expr import op_cost
from assay.ops import Attend, Conv, Gather, Matmul, Reduce, View
from assay.passes.fusion.op_kinds import LEAVES, POINTWISE

PRODUCTS = (Matmul, Conv, Attend)
_READ_COST = 3  # in vector instructions
_WORTH_STORING = 8  # a value that costs more is stored where several kernels need it
_MOST_COPIES = 4


class Work(NamedTuple):
    """A node's part in the kernels."""

    copies: int  # the kernels that compute it
    reads: tuple[int, ...]  # how often each input is read from memory for it
    is_stored: bool


class Fusion:
    def __init__(self, graph: Graph) -> None:
        self.work: dict[Node, Work] = {}
        self.stored: set[Value] = {*graph.inputs, *graph.outputs}
        # The position of the last kernel that needs a value.
        self.last_use: dict[Value, int] = dict.fromkeys(graph.outputs, len(graph.nodes))
        self.awaited: set[Value] = set()  # a product or a region depends on them
        self._kernels: dict[Value, set[int]] = defaultdict(set)  # that use it element by element
        self._strided: set[Value] = set()  # read from memory, through any views
        self._maps: set[int] = set()  # the kernels that could still become a product's epilogue
        self._rows: dict[tuple[Shape, tuple[int, ...]], int] = {}  # the kernel that reduces such rows
        self._prices = self._price(graph)
        kernels = [self._visit(node, k) for k, node in reversed(list(enumerate(graph.nodes)))][::-1]
        seen: set[tuple[Value, int]] = set()
        for node, own in zip(graph.nodes, kernels, strict=True):
            is_stored = not self.stored.isdisjoint(node.outputs)
            if isinstance(node.op, (*POINTWISE, View, Reduce)):
                reads = []
                for x in node.inputs:
                    new = {(x, kernel) for kernel in own} - seen if x in self.stored and x.shape else set()
                    reads.append(len(new))
                    seen |= new
            else:
                reads = [1] * len(node.inputs)
            self.work[node] = Work(len(own), tuple(reads), is_stored)

    def _price(self, graph: Graph) -> dict[Value, float]:
        """What it takes to compute an element anew."""
        prices: dict[Value, float] = {}
        for node in graph.nodes:
            if isinstance(node.op, (*POINTWISE, View)):
                price = sum(prices.get(x, _READ_COST) for x in set(node.inputs) if x.shape)
                if isinstance(node.op, POINTWISE):
                    price += op_cost(node.op)
                elif node.inputs[0].type.count != node.output.type.count:
                    price = min(price, _READ_COST if node.op.name == "slice" else 0.5)
                prices[node.output] = min(price, 1000)
            elif isinstance(node.op, LEAVES):
                prices[node.output] = 0
        return prices

    def _visit(self, node: Node, position: int) -> set[int]:
        op, own = node.op, {position}
        is_view, is_pointwise = isinstance(op, View), isinstance(op, POINTWISE)
        if is_view or is_pointwise or isinstance(op, (*LEAVES, *PRODUCTS, Gather)):
            value = node.output
            users = self._kernels.pop(value, set())
            if value in self.stored or (value in self._strided and not is_view):
                is_fused = False
            elif is_pointwise:
                is_cheap = self._prices[value] <= _WORTH_STORING and len(users) <= _MOST_COPIES
                is_fused = len(users) == 1 or is_cheap
            elif isinstance(op, Gather):
                is_fused = len(users) == 1
            elif isinstance(op, PRODUCTS):
                is_fused = len(users) == 1 and users <= self._maps
                self._maps -= users if is_fused else set()
            else:
                is_fused = True
            if is_fused:
                own = users
                if value in self._strided:
                    self._strided.update(node.inputs)
            else:
                self.stored.add(value)
                if not isinstance(op, PRODUCTS):
                    self._maps.add(position)
            last = self.last_use.get(value, position) if is_fused else position
        else:
            self.stored.update(node.outputs)
            last = position
            if isinstance(op, Reduce):  # those of the same rows take turns in one kernel
                own = {self._rows.setdefault((node.inputs[0].shape, op.axes), position)}
        if isinstance(op, PRODUCTS) or op.regions:
            self._rows.clear()
        for x in node.inputs:
            self.last_use[x] = max(self.last_use.get(x, 0), last)
            if isinstance(op, PRODUCTS) or op.regions or (isinstance(op, Gather) and x is node.inputs[0]):
                self._strided.add(x)
            else:
                self._kernels[x] |= own
        if isinstance(op, PRODUCTS) or op.regions or not self.awaited.isdisjoint(node.outputs):
            self.awaited.update(node.inputs)
        return own
