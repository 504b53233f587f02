"""Takes out of a counted loop the matmuls that no later turn waits for.

A recurrent layer multiplies its input by a weight in each turn, and its gradient adds a small product to a
sum. Outside the loop each is one large matmul, which packs its operands once and fills the threads.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import cast

from assay.ir.graph import Graph, GraphBuilder, Node, Value, count_uses, rewrite
from assay.ir.regions import all_nodes, copy_nodes, inline
from assay.ir.size import estimate
from assay.ops import (
    Constant,
    Conv,
    Convert,
    Elementwise,
    Loop,
    Matmul,
    Reduce,
    Slice,
    Transpose,
    Update,
    View,
)
from assay.ops.emitter import Emitter
from assay.transforms.vmap import batch

_CHEAP = Constant | Convert | Elementwise | View
_ADD = Elementwise("add")
# What moves is kept for all turns. It may take this many times the memory of the rows that the loop has.
_MOST_GROWTH = 4


def move_out_of_loops(graph: Graph) -> Graph:
    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        return _Mover(builder, cast(Loop, node.op), inputs).results() if _may_gain(node) else None

    return rewrite(graph, rule) if any(map(_may_gain, graph.nodes)) else graph


def summed_outside(node: Node) -> set[Node]:
    """Of a loop's body: the additions to each sum that this pass takes out, and the products in them."""
    if not _may_gain(node):
        return set()
    found: set[Node] = set()
    for nodes, terms in _Mover(GraphBuilder(), cast(Loop, node.op), node.inputs).choose_sums().values():
        makers = (_without_turns(term).node for term in terms)
        found.update(nodes, (maker for maker in makers if maker and _is_product(maker)))
    return found


def _may_gain(node: Node) -> bool:
    if not isinstance(node.op, Loop) or node.op.length in (0, 1):
        return False
    has_own_sizes = any(inner.op.defines for inner in all_nodes(node.op.body.nodes))
    return not has_own_sizes and any(type(inner.op) in (Matmul, Conv) for inner in node.op.body.nodes)


class _Mover:
    """Its values are those of the old body, until the new loop is added."""

    def __init__(self, builder: GraphBuilder, op: Loop, inputs: Sequence[Value]) -> None:
        self.b, self.op, self.body = Emitter(builder), op, op.body
        body, end = op.body, op.carried + op.scanned
        self.uses = count_uses(body)
        self.starts = list(inputs[: op.carried])
        self.stacks = dict(zip(body.inputs[op.carried : end], inputs[op.carried : end], strict=True))
        self.fixed = dict(zip(body.inputs[end:], inputs[end:], strict=True))
        self.room = _MOST_GROWTH * sum(map(_bytes, (*self.stacks, *body.outputs[op.carried :])))
        self.same = set(self.fixed)  # in every turn
        self.early = {*self.fixed, *self.stacks}  # known before the loop
        for node in body.nodes:
            for known in (self.same, self.early):
                if (isinstance(node.op, _CHEAP) or _is_product(node)) and known.issuperset(node.inputs):
                    known.update(node.outputs)
        self.kept: dict[Value, None] = {}  # what the new loop stacks

    def choose_sums(self) -> dict[int, tuple[list[Node], list[Value]]]:
        """The parts of the state that are summed after the loop. It also notes what must be `kept`."""
        body, carried = self.body, self.op.carried
        sums = {number: chain for number in range(carried) if (chain := self.chain_of_sum(number))}
        needed = {x for node in _nodes_for(body, body.outputs[:carried], (), True) for x in node.outputs}
        late = {x for x in body.outputs[carried:] if self.is_late(x, needed)}
        self.kept |= dict.fromkeys(x for x in body.outputs[carried:] if x not in late)
        # A sum over an axis is worth moving only if its operand is stacked anyway.
        for has_products in (True, False):
            for number, chain in list(sums.items()):
                makers = [_without_turns(term).node for term in chain[1]]
                if any(node and _is_product(node) for node in makers) == has_products and not self.keep(
                    (x for node in makers if node for x in node.inputs), is_free=not has_products
                ):
                    del sums[number]
        return sums

    def results(self) -> list[Value]:
        body, carried, sums = self.body, self.op.carried, self.choose_sums()
        moving = [number for number in range(carried) if number not in sums]
        results = dict(zip(moving, self.add_loop(moving), strict=True))
        for number, (nodes, terms) in sums.items():
            new = {body.inputs[number]: self.starts[number]} | {term: self.summed(term) for term in terms}
            copy_nodes(self.b.builder, nodes, new)
            results[number] = new[body.outputs[number]]
        return [*map(results.__getitem__, range(carried)), *map(self.stacked, body.outputs[carried:])]

    def chain_of_sum(self, number: int) -> tuple[list[Node], list[Value]] | None:
        """If the turns only add products or sums to this state, or to parts of it: those nodes and terms."""
        first, total = self.body.inputs[number], self.body.outputs[number]
        nodes, terms, reads = [], [], 1
        while total is not first:
            node = total.node
            if node is None or self.uses[total] != reads:
                return None
            nodes.append(node)
            is_part = isinstance(node.op, Update)
            adding = node.inputs[1].node if is_part else node
            if adding is None or adding.op != _ADD or (is_part and self.uses[adding.output] != 1):
                return None
            total, term = adding.inputs
            if not self.is_term(term) or term.shape != total.shape:
                return None
            if isinstance(node.op, Update):
                read = total.node
                is_same_part = read and isinstance(read.op, Slice) and read.op == node.op.window(term.shape)
                if not (read and is_same_part and read.inputs[0] is node.inputs[0] and self.uses[total] == 1):
                    return None
                nodes += adding, read
                total = node.inputs[0]
            terms.append(term)
            reads = 1 + is_part
        return (nodes[::-1], terms) if terms and self.uses[first] == reads else None

    def is_term(self, term: Value) -> bool:
        node = _without_turns(term).node
        if node is None or self.uses[term] != 1 or term.dtype.is_half or not term.dtype.is_float:
            return False
        return _is_product(node) or (isinstance(node.op, Reduce) and node.op.kind == "sum")

    def is_late(self, row: Value, needed: Collection[Value]) -> bool:
        """Whether a row comes of products that no turn has `needed`, and can be made after the loop."""
        nodes = _nodes_for(self.body, [row], needed)
        products = [node for node in nodes if _is_product(node)]
        if not products or not all(node in products or isinstance(node.op, _CHEAP) for node in nodes):
            return False
        made = {node.output for node in nodes}
        sources = (x for node in nodes for x in node.inputs if x not in made)
        return all(node.inputs[1] in self.same for node in products) and self.keep(sources, [row])

    def keep(self, values: Iterable[Value], made: Sequence[Value] = (), is_free: bool = False) -> bool:
        """If there is room, sees to it that they and what is `made` of them can be stacked outside."""
        values = list(map(_without_turns, values))
        inside = dict.fromkeys(x for x in values if x not in self.early)
        known = {*self.stacks, *self.kept, *inside}
        nodes = _nodes_for(self.body, [*values, *made], known)
        stored = {*values, *(x for node in nodes if _is_product(node) for x in (node.inputs[0], node.output))}
        size = sum(map(_bytes, stored - {*self.stacks, *self.kept, *self.same}))
        if size > (0 if is_free else self.room):
            return False
        self.room -= size
        self.kept |= inside
        return True

    def add_loop(self, moving: Sequence[int]) -> Sequence[Value]:
        """Gives the last state at these places."""
        body, op = self.body, self.op
        outputs = (*(body.outputs[number] for number in moving), *self.kept)
        live = _nodes_for(body, outputs, {}, has_effects=True)
        for node in (node for node in live if type(node.op) in (Matmul, Conv)):
            weight, result = node.inputs[1], node.output
            is_early = _is_product(node) and result in self.early and weight in self.same
            if result in self.same:
                self.make_once(result)
            elif is_early and self.keep([result]):
                self.stacked(result)
            elif weight in self.same:
                self.make_once(weight)
        live = _nodes_for(body, outputs, {*self.stacks, *self.fixed}, has_effects=True)
        read = {*(x for node in live for x in node.inputs), *outputs}
        rows, fixed = ({x: y for x, y in known.items() if x in read} for known in (self.stacks, self.fixed))
        inputs = (*(body.inputs[number] for number in moving), *rows, *fixed)
        loop = replace(op, body=_graph(inputs, live, outputs), carried=len(moving), scanned=len(rows))
        results = self.b.add_node(loop, *(self.starts[n] for n in moving), *rows.values(), *fixed.values())
        self.stacks |= zip(self.kept, results[len(moving) :], strict=True)
        return results[: len(moving)]

    def make_once(self, value: Value) -> None:
        """If each turn would have to compute it, or to transpose it. Constants are left to be folded."""
        nodes = _nodes_for(self.body, [value], self.fixed)
        is_free = all(isinstance(node.op, View) and not isinstance(node.op, Transpose) for node in nodes)
        if not is_free and any(x in self.fixed for node in nodes for x in node.inputs):
            graph = _graph([*self.fixed], nodes, [value])
            (self.fixed[value],) = inline(self.b.builder, graph, [*self.fixed.values()])

    def stacked(self, value: Value) -> Value:
        """Its rows for all turns, from the stacks that exist."""
        if value not in self.stacks:
            known = self.fixed | self.stacks
            graph = _graph([*known], _nodes_for(self.body, [value], known), [value])
            is_batched = [x in self.stacks for x in known]
            (stack,) = batch(self.b.builder, graph, [*known.values()], is_batched, self.op.length)
            self.stacks[value] = stack
        return self.stacks[value]

    def summed(self, term: Value) -> Value:
        """Over all turns."""
        b, node, length = self.b, term.node, self.op.length
        assert node is not None
        if isinstance(node.op, Transpose):
            return b.add(node.op, self.summed(node.inputs[0]))
        if isinstance(node.op, Reduce):
            return b.reduce("sum", self.stacked(node.inputs[0]), (0, *(axis + 1 for axis in node.op.axes)))
        (m, k), n = node.inputs[0].shape, term.shape[1]
        left = b.reshape(b.transpose(self.stacked(node.inputs[0]), (0, 2, 1)), (length * k, m))
        return b.add(
            Matmul(), b.transpose(left, (1, 0)), b.reshape(self.stacked(node.inputs[1]), (length * k, n))
        )


def _is_product(node: Node) -> bool:
    return type(node.op) is Matmul and node.output.type.rank == 2


def _without_turns(value: Value) -> Value:
    while value.node and isinstance(value.node.op, Transpose):
        value = value.node.inputs[0]
    return value


def _bytes(value: Value) -> int:
    return estimate(value.type.count, {}) * value.dtype.size


def _nodes_for(
    body: Graph, outputs: Sequence[Value], known: Iterable[Value], has_effects: bool = False
) -> list[Node]:
    """Those that make the outputs from the known values, and perhaps those that have effects."""
    stops, nodes = set(known), []
    needed = set(outputs) - stops
    for node in reversed(body.nodes):
        if not needed.isdisjoint(node.outputs) or (has_effects and node.op.has_effect):
            nodes.append(node)
            needed.update(x for x in node.inputs if x not in stops)
    return nodes[::-1]


def _graph(inputs: Sequence[Value], nodes: Sequence[Node], outputs: Sequence[Value]) -> Graph:
    builder = GraphBuilder()
    new = {x: builder.input(x.type) for x in inputs}
    copy_nodes(builder, nodes, new)
    return builder.finish([new[x] for x in outputs])
