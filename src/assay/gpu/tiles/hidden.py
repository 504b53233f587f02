"""Finds the blocks of keys that a mask of positions hides from all of a block's queries."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from assay.gpu.expressions import Expressions
from assay.ir.size import Dim, Symbol
from assay.kernels.attention import Attention
from assay.kernels.expr import Apply, Buffer, Element, Expr, dense_element, extent, points, postorder
from assay.kernels.stage import Stage, stride
from assay.loops.code import Value
from assay.loops.phase import Machine
from assay.loops.ranges import Range, has_index_mask, highest, vanishing
from assay.ops import Elementwise

_FEWEST_KEYS = 192  # for what is left out to pay for the launches that make it safe


@dataclass(frozen=True)
class Peaks:
    """Stages that find the greatest size, or a NaN, in each matrix of the operands.

    A weight of 0 still makes NaN of a value that is not finite, and an added mask hides only a finite score.
    """

    values: Stage
    factors: tuple[Stage, ...]

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.values, *self.factors


def peaks_of(parts: Attention, machine: Machine) -> Peaks | None:
    """None if no keys are to be left out."""
    if not has_index_mask(parts.node.body, parts.key):
        return None
    if machine.knows(extent(parts.key)) and points([parts.key], machine.hints) < _FEWEST_KEYS:
        return None

    def peak(element: Element, *inner: Symbol) -> Stage:
        kept = tuple(axis for axis in parts.batch if axis in element.axes)
        reduced = tuple(axis for axis in inner if axis in element.axes)
        size = Apply(Elementwise("absolute"), element.dtype, element)
        axes = tuple(sorted((*kept, *reduced), key=lambda axis: -stride(element.offset, axis, machine.hints)))
        return Stage(
            axes, dense_element(element.dtype, kept), size, "max" if reduced else None, frozenset(reduced)
        )

    factors: tuple[Stage, ...] = ()
    if (found := parts.product) and _shows_through(parts.node.body, found.node, parts.key):
        factors = peak(found.queries, parts.query, found.depth), peak(found.keys, parts.key, found.depth)
    return Peaks(peak(parts.node.values, parts.key, parts.column), factors)


def _shows_through(scores: Expr, product: Expr, key: Symbol) -> bool:
    """Whether the product has a way into the scores that passes no `where` of a mask."""
    shows = {product}
    for node in postorder(scores, into_bodies=False):
        is_mask = (
            isinstance(node, Apply) and node.op == Elementwise("where") and has_index_mask(node.args[0], key)
        )
        if not is_mask and not shows.isdisjoint(node.operands):
            shows.add(node)
    return scores in shows


class Hidden:
    """For one block of queries."""

    def __init__(
        self,
        expressions: Expressions,
        parts: Attention,
        peaks: Peaks,
        batch: Mapping[Symbol, Value],
        queries: Range,
    ) -> None:
        self.launch, self.b, self.parts = expressions.launch, expressions.b, parts
        self.batch, self.queries, self.given = batch, queries, dict[Expr, Range]()
        values, *factors = (expressions.load(stage.target, batch) for stage in peaks.stages)
        self.are_values_finite = values < math.inf
        if factors and (found := parts.product):
            bound = factors[0] * factors[1] * self.launch.size(2 * extent(found.depth)).to(factors[0].dtype)
            self.given[found.node] = Range(-bound, bound)

    def size(self, dim: Dim, indices: Mapping[Symbol, Value] | None = None) -> Value:
        return self.launch.size(dim, {**self.batch, **(indices or {})})

    def pointer(self, buffer: Buffer) -> Value:
        return self.launch.operand(buffer)

    def vanishes(self, keys: Range, maximum: Value) -> Value:
        """Whether these keys are sure to have the weight 0 for queries that have seen such a score."""
        axes = {self.parts.query: self.queries, self.parts.key: keys}
        gap = highest(self, self.parts.node.body, axes, self.given) - maximum
        return self.are_values_finite & (gap < vanishing(maximum.dtype))
