"""The first part of fusion: which values go to memory. All others are computed inside their users' loops.

The walk goes from the outputs back. Each value learns at which indices, and in which loops, it is needed,
so the cost of recomputing it is known when it is weighed against the cost of storing it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from assay.ir.graph import Graph, Node, Value
from assay.ir.size import Shape, Symbol, as_symbol, estimate, product, quotients
from assay.kernels.expr import Hints, axes_in, extent, is_short, op_cost, points
from assay.kernels.steps import Place
from assay.ops import (
    Attend,
    Broadcast,
    Concatenate,
    Constant,
    Conv,
    Exchange,
    Gather,
    Loop,
    Matmul,
    Ordering,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    SearchSorted,
    Transpose,
    Update,
    View,
)
from assay.passes.fusion import refusals
from assay.passes.fusion.op_kinds import ALWAYS_STORED, IN_STAGES, LEAVES, LOOKUPS, POINTWISE, PRODUCTS
from assay.passes.indices import fresh_index, reduced_index

# Costs are in vector instructions.
_READ_COST = 3  # of an array as large as the result
_STORE_COST = 5
_LOOKUP_COSTS = {Gather: 16, SearchSorted: 200}
_EXPANDED_STORE_COST = 40  # of an array far larger than those it comes from, as in pairwise distances
_CHEAP_SCALAR = 16
# These keep the code of one stage, and so LLVM's time for it, bounded.
_MOST_COPIES = 16
_MOST_OPS = 64
_MOST_COST = 600
_LONGEST_INLINED_REDUCTION = 16


@dataclass
class Choices:
    stored: set[Value] = field(default_factory=set)
    in_c_order: set[Value] = field(default_factory=set)
    last_read: dict[Value, int] = field(default_factory=dict)  # the position of the last node that reads it
    reasons: dict[Node, str] = field(default_factory=dict)  # why each stored value is


@dataclass(eq=False)
class _Loops:
    """A stage to be."""

    position: int
    is_map: bool = True
    ops: int = 0
    cost: int = 0
    scores: Shape = ()  # the query and the key, in the loops that make the scores of attention


class _Use(NamedTuple):
    stage: _Loops
    at: Shape
    axes: tuple[Symbol, ...]  # all the loops around it
    in_reduction: bool = False


class _Recipe(NamedTuple):
    """What computing a value from stored arrays takes."""

    ops: int
    reads: dict[Value, int]  # the arrays, and how many elements each has

    @property
    def largest_read(self) -> int:
        return max(self.reads.values(), default=1)


def choose_stored(graph: Graph, wanted: Mapping[Value, Place], hints: Hints) -> Choices:
    """`wanted` are the values that would best be made in a certain place."""
    first = _Chooser(graph, wanted, hints, set())
    if not first.weighed_and_stored:
        return first.choices
    # The walk prices a value as if nothing before it were stored. `1 + y` is cheap once `y` is known to be.
    return _Chooser(graph, wanted, hints, first.choices.stored).choices


class _Chooser:
    def __init__(self, graph: Graph, wanted: Mapping[Value, Place], hints: Hints, likely: set[Value]) -> None:
        """`likely` are the values that an earlier walk has stored."""
        self.hints, self.likely = hints, likely
        self.weighed_and_stored = False
        self.choices = Choices(set(graph.inputs))
        self.uses: dict[Value, dict[_Use, None]] = defaultdict(dict)
        self.recipes = {value: self.read(value) for value in graph.inputs}
        self.updated_at: dict[Value, int] = {}
        for position, node in enumerate(graph.nodes):
            self.recipes.update((value, self.recipe(node, value)) for value in node.outputs)
            if isinstance(node.op, Update | Scatter):
                self.updated_at[node.inputs[0]] = position

        end = len(graph.nodes)
        for value in graph.outputs:
            # A view of a wanted value is read once more at the end, if that value could not get its place.
            while value.node and isinstance(value.node.op, View) and value.node.inputs[0] in wanted:
                value = value.node.inputs[0]
            self.need_in_memory(value, end, refusals.IS_RESULT)
        for position in reversed(range(end)):
            self.visit(graph.nodes[position], position)
        for value in graph.inputs:
            self.note_reads(value, self.uses[value])

    def count(self, value: Value) -> int:
        return estimate(value.type.count, self.hints)

    def read(self, value: Value) -> _Recipe:
        return _Recipe(0, {value: self.count(value)})

    def operand(self, value: Value) -> _Recipe:
        return self.read(value) if value in self.likely else self.recipes[value]

    def recipe(self, node: Node, value: Value) -> _Recipe:
        op = node.op
        if isinstance(op, LEAVES):
            return self.read(value) if isinstance(op, Constant) and value.shape else _Recipe(0, {})
        if isinstance(op, View):
            return self.operand(node.inputs[0])
        if isinstance(op, LOOKUPS):
            return _Recipe(_LOOKUP_COSTS[type(op)], self.read(value).reads)
        if not isinstance(op, (*POINTWISE, Reduce)):
            return self.read(value)
        parts = [self.operand(x) for x in dict.fromkeys(node.inputs)]
        reads = dict(sorted((r for part in parts for r in part.reads.items()), key=lambda r: -r[1])[:8])
        # An operand that is much smaller is hoisted out of the inner loops, or stored.
        ops = sum(p.ops for p in parts if p.largest_read * 8 > max(reads.values(), default=0))
        if isinstance(op, Reduce):
            terms = max(self.count(node.inputs[0]) // self.count(value), 1)
            recipe = _Recipe(min(terms * (ops + 1), 1000), reads)
            return recipe if self.may_inline_reduction(node, recipe) else self.read(value)
        return _Recipe(min(ops + op_cost(op), 1000), reads)

    def may_inline_reduction(self, node: Node, recipe: _Recipe) -> bool:
        """Storing a result much smaller than its input costs little, and leaves the schedule free."""
        assert isinstance(node.op, Reduce)
        terms = product(node.inputs[0].shape[axis] for axis in node.op.axes)
        few_terms = isinstance(terms, int) and terms <= _LONGEST_INLINED_REDUCTION
        return few_terms or self.count(node.output) > max(recipe.largest_read // 4, 4096)

    def need_in_memory(self, value: Value, position: int, reason: str | None = None) -> None:
        self.choices.stored.add(value)
        if reason and value.node:
            self.choices.reasons[value.node] = reason
        self.choices.last_read[value] = max(self.choices.last_read.get(value, 0), position)

    def note_reads(self, value: Value, uses: Iterable[_Use], reason: str | None = None) -> None:
        self.need_in_memory(value, max((use.stage.position for use in uses), default=0), reason)

    def use(self, value: Value, use: _Use) -> None:
        self.uses[value][use if value.shape else use._replace(at=())] = None

    def use_whole(self, value: Value, position: int) -> None:
        axes, index = fresh_index(value.shape)
        self.use(value, _Use(_Loops(position), index, axes))

    def visit(self, node: Node, position: int) -> None:
        op = node.op
        if not isinstance(op, IN_STAGES):
            for value in node.inputs:
                self.need_in_memory(value, position, refusals.TAKEN_WHOLE)
            if isinstance(op, Exchange):
                self.choices.in_c_order.update(node.inputs)
            if isinstance(op, Loop):  # a transpose is copied anyway, so the turns may as well get dense rows
                turned = (x for x in node.inputs[op.carried :] if x.node and type(x.node.op) is Transpose)
                self.choices.in_c_order.update(turned)
            for value in node.outputs:
                self.note_reads(value, self.uses.pop(value, ()))
            return
        value = node.output
        uses = list(self.uses.pop(value, ()))
        reason = None if value in self.choices.stored else self.reason_to_store(node, position, uses)
        if reason or value in self.choices.stored:
            self.note_reads(value, uses, reason)
            axes, index = fresh_index(value.shape)
            uses = [_Use(_Loops(position, is_map=not isinstance(op, Scan)), index, axes)]
        if isinstance(op, Update | Concatenate):
            for part in node.inputs:
                self.use_whole(part, position)
        elif isinstance(op, Ordering):
            self.need_strided(node.inputs[0], position)
        elif isinstance(op, Scatter):
            base, updates, *indices = node.inputs
            self.use_whole(base, position)
            axes, index = fresh_index(updates.shape)
            stage = _Loops(position, is_map=False)
            for operand in (updates, *indices):
                self.use(operand, _Use(stage, index[: operand.type.rank], axes))
        else:
            for use in uses:
                self.pass_on(node, use)

    def pass_on(self, node: Node, use: _Use) -> None:
        op = node.op
        if isinstance(op, View):
            self.use(node.inputs[0], use._replace(at=op.source_index(use.at, node.inputs[0].shape)))
            return
        if isinstance(op, PRODUCTS):
            use.stage.is_map = False
            if isinstance(op, Attend):
                axes, index = fresh_index(node.inputs[0].shape)
                self.use(node.inputs[0], _Use(_Loops(use.stage.position, scores=index[-2:]), index, axes))
            for operand in node.inputs[isinstance(op, Attend) :]:
                is_image = isinstance(op, Conv) and operand is node.inputs[0]
                self.need_strided(operand, use.stage.position, is_image)
            return
        if isinstance(op, LOOKUPS):
            use.stage.ops += 1
            use.stage.cost += _LOOKUP_COSTS[type(op)]
            self.need_strided(node.inputs[0], use.stage.position)
            for operand in node.inputs[1:]:
                self.use(operand, use._replace(at=use.at[: operand.type.rank]))
            return
        if isinstance(op, (*POINTWISE, Reduce)):
            use.stage.ops += 1
            use.stage.cost += 1 if isinstance(op, Reduce) else op_cost(op)
        if isinstance(op, Reduce):
            axes, index = reduced_index(op, use.at, node.inputs[0].shape)
            use = _Use(use.stage, index, use.axes + axes, True)
            use.stage.is_map = False
        for value in node.inputs:
            self.use(value, use)

    def need_strided(self, value: Value, position: int, is_image: bool = False) -> None:
        """The register tile and lookups read from memory, with one stride for each axis."""
        merged, operand = False, value
        while (node := value.node) and isinstance(op := node.op, View):
            if merged and not isinstance(op, Reshape):
                value = operand if is_image else value  # it takes a copy, which can put the channels last
                break
            source = node.inputs[0]
            merged = merged or _has_quotient(op.source_index(fresh_index(value.shape)[1], source.shape))
            self.choices.last_read[value] = max(self.choices.last_read.get(value, 0), position)
            value = source
        self.need_in_memory(value, position, refusals.READ_FROM_MEMORY)
        if merged:
            self.choices.in_c_order.add(value)

    def reason_to_store(self, node: Node, position: int, uses: list[_Use]) -> str | None:
        """None if the value is computed inside its users' loops."""
        op, value = node.op, node.output
        if isinstance(op, LEAVES):
            return None
        if isinstance(op, ALWAYS_STORED):
            return refusals.ALWAYS_STORED
        may_delay = isinstance(op, (Gather, View)) and not isinstance(op, Broadcast)
        if may_delay and self.delays_update(node, position, uses):
            return refusals.BEFORE_UPDATE
        if isinstance(op, View):
            return None
        if any(u.stage.ops >= _MOST_OPS or u.stage.cost > _MOST_COST for u in uses):
            return refusals.READER_TOO_LONG
        if isinstance(op, (*POINTWISE, *LOOKUPS)) and uses and all(map(_is_for_each_score, uses)):
            return None  # however many heads share a mask, memory must stay linear in the length
        if len(uses) > _MOST_COPIES:
            return refusals.TOO_MANY_READS
        recipe, count = self.recipes[value], self.count(value)
        repeats = sum(map(self.evaluations, uses)) / count
        if isinstance(op, PRODUCTS):
            return None if len(uses) == 1 and self.is_epilogue(uses[0], node) else refusals.PRODUCT_REREAD
        if isinstance(op, Reduce):
            if value in recipe.reads:
                return refusals.SMALL_REDUCTION
            # Copies of a long sum could be scheduled, and so rounded, differently.
            if not is_short(product(node.inputs[0].shape[axis] for axis in op.axes)):
                return None if len(uses) == 1 and repeats <= 1 else refusals.REDUCTION_REREAD
        if value.type.count == 1 and recipe.ops <= _CHEAP_SCALAR:
            return None  # it is hoisted out of every loop
        cost = recipe.ops + sum(_READ_COST if size * 2 > count else 0.5 for size in recipe.reads.values())
        store = _EXPANDED_STORE_COST if count > 8 * max(recipe.largest_read, 4096) else _STORE_COST
        reading = repeats + (_READ_COST - 1) * min(len(uses), repeats)
        pays = repeats > 1 and (repeats - 1) * cost > store + reading
        self.weighed_and_stored |= pays
        return refusals.CHEAPER_STORED if pays else None

    def is_epilogue(self, use: _Use, node: Node) -> bool:
        """Whether the only use of a product can run in the product's own loops."""
        value = node.output
        if use.in_reduction or not use.stage.is_map or _has_quotient(use.at):
            return False
        if not isinstance(node.op, Matmul):  # its schedule needs loops that are the op's own
            own = [as_symbol(position) for position in use.at if position != 0]
            lengths = [dim for dim in value.shape if dim != 1]
            return set(own) == set(use.axes) and [axis and axis.extent for axis in own] == lengths
        moves = (axes_in(at) or dim == 1 for at, dim in zip(use.at[-2:], value.shape[-2:], strict=True))
        return points(use.axes, self.hints) <= self.count(value) and all(moves)

    def evaluations(self, use: _Use) -> int:
        needed = frozenset().union(*map(axes_in, use.at))
        return points((a for a in use.axes if a in needed or not is_short(extent(a))), self.hints)

    def delays_update(self, node: Node, position: int, uses: list[_Use]) -> bool:
        """Whether reading a small part late would make an update in between copy the whole array."""
        source = node.inputs[0]
        update = self.updated_at.get(source, -1)
        late = position < update and any(use.stage.position > update for use in uses)
        return late and 2 * self.count(node.output) <= self.count(source)


def _is_for_each_score(use: _Use) -> bool:
    needed = frozenset().union(*map(axes_in, use.at))
    return bool(use.stage.scores) and all(axes_in(position) <= needed for position in use.stage.scores)


def _has_quotient(index: Shape) -> bool:
    return any(any(quotients(position)) for position in index)
