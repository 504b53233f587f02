"""A stage is one loop nest that fills one buffer, or a part of one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

from assay.ir.dtypes import DType
from assay.ir.graph import Node
from assay.ir.size import (
    Dim,
    Symbol,
    coefficient,
    divide_exactly,
    estimate,
    never_negative,
    quotients,
    substitute,
)
from assay.kernels.expr import (
    Attended,
    Element,
    Expr,
    Hints,
    Index,
    Nested,
    Ranked,
    Reduction,
    Scattered,
    axes_in,
    extent,
    moved,
    new_axis,
    points,
    postorder,
    replace_leaves,
)
from assay.locks import cached_property
from assay.records import dataclass

# A reduction down the rows of an array streams through them, adding into a row of partial results,
# when there are enough rows to pay for that and the partial results stay in cache.
_FEWEST_STREAMED_ROWS = 32
_MOST_PARTIAL_RESULTS = 1 << 16


@dataclass(frozen=True, eq=False)
class Stage:
    """`target = value` at every point of `axes`, which are listed outermost first.

    With `combine` ("sum", "prod", "max" or "min"), the values along the `reduced` axes are combined into
    one, in any order; or the target gets the running result along the `scanned` axis.
    """

    axes: tuple[Symbol, ...]
    target: Element
    value: Expr
    combine: str | None = None
    reduced: frozenset[Symbol] = frozenset()
    scanned: Symbol | None = None
    nodes: tuple[Node, ...] = ()  # the ops that it came from

    @cached_property
    def expressions(self) -> list[Expr]:
        return list(postorder(self.value))

    @cached_property
    def reads(self) -> list[Element]:
        return [node for node in self.expressions if isinstance(node, Element)]

    @cached_property
    def offsets(self) -> list[Dim]:
        leaves = (node for node in (self.target, *self.expressions) if isinstance(node, Element | Index))
        return list(dict.fromkeys(leaf.offset for leaf in leaves if leaf.axes))

    @cached_property
    def reductions(self) -> list[Reduction]:
        return [node for node in self.expressions if isinstance(node, Reduction)]

    @cached_property
    def all_axes(self) -> tuple[Symbol, ...]:
        """Its own axes, and then those of the nested nodes in its expression."""
        nested = (node for node in reversed(self.expressions) if isinstance(node, Nested))
        return (*self.axes, *(axis for node in nested for axis in node.over))

    @property
    def written_axes(self) -> list[Symbol]:
        """The axes along which each point has an element of the target to itself."""
        if isinstance(self.value, Scattered):
            return [axis for axis in (*self.value.over, *self.axes) if axis in self.target.axes]
        return [axis for axis in self.axes if axis not in self.reduced]

    @property
    def has_own_schedule(self) -> bool:
        """Whether it needs more than a nest of loops, and so joins no kernel of rows."""
        return bool(self.contraction or self.attention) or isinstance(self.value, Ranked | Scattered)

    @property
    def contraction(self) -> Reduction | None:
        return None if self.attention else next((node for node in self.reductions if node.contraction), None)

    @cached_property
    def attention(self) -> Attended | None:
        return next((node for node in self.expressions if isinstance(node, Attended)), None)

    def work(self, hints: Hints) -> int:
        """How many times the innermost expression typically runs."""
        inner = (
            points((node.axes | set(node.over)).difference(self.axes), hints) for node in self.reductions
        )
        return points(self.axes, hints) * max(inner, default=1)

    def with_leaves(self, leaf: Callable[[Element | Index], Expr]) -> Stage:
        target = leaf(self.target)
        assert isinstance(target, Element)
        return replace(self, target=target, value=replace_leaves(self.value, leaf))

    def with_axes(self, old: Mapping[Symbol, Dim], new: Mapping[Symbol, tuple[Symbol, ...]]) -> Stage:
        """Each `old` axis becomes an expression, and the `new` axes take its place in the list."""

        def successors(axes: tuple[Symbol, ...] | frozenset[Symbol]) -> tuple[Symbol, ...]:
            return tuple(a for axis in axes for a in (new.get(axis, ()) if axis in old else (axis,)))

        scanned = successors((self.scanned,)) if self.scanned else ()
        return replace(
            self.with_leaves(lambda leaf: moved(leaf, old)),
            axes=successors(self.axes),
            reduced=frozenset(successors(self.reduced)),
            scanned=scanned[0] if scanned else None,
        )

    def split(self, axis: Symbol, outer_extent: Dim, inner_extent: Dim) -> Stage:
        outer, inner = new_axis(outer_extent), new_axis(inner_extent)
        return self.with_axes({axis: outer.dim * inner_extent + inner.dim}, {axis: (outer, inner)})


def with_reduction(stage: Stage) -> Stage:
    """The stage with its reduced axes inside its expression."""
    if stage.combine is None or stage.scanned:
        return stage
    over = tuple(axis for axis in stage.axes if axis in stage.reduced)
    axes = tuple(axis for axis in stage.axes if axis not in stage.reduced)
    return Stage(axes, stage.target, Reduction(stage.combine, over, stage.value))


def may_reorder(kind: str, dtype: DType) -> bool:
    """Whether partial results may be combined in any order.

    A product of floats may not: its parts can overflow and underflow where the whole does not.
    """
    return not (kind == "prod" and dtype.is_float)


def stride(offset: Dim, axis: Symbol, hints: Hints) -> int:
    """The typical distance in memory from one step of a loop to the next."""
    step = coefficient(offset, axis)
    if step is None:
        first = dict.fromkeys(axes_in(offset), 0)
        step = substitute(offset, first | {axis: 1}) - substitute(offset, first)
    return estimate(step, hints)


def tidy(stage: Stage, hints: Hints) -> Stage:
    """The same work with no division where a split avoids it, in memory order, in as few loops as can be."""
    while (divided := _split_for_quotient(stage)) is not None:
        stage = divided
    if isinstance(stage.value, Scattered):
        return merge_axes(stage)
    return merge_axes(replace(stage, axes=_memory_order(stage, hints)))


def merge_axes(stage: Stage) -> Stage:
    """Join neighbouring loops through which every access runs without a gap."""
    runs: list[list[Symbol]] = []
    for axis in stage.axes:
        if runs and _continues(stage, runs[-1][-1], axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    old: dict[Symbol, Dim] = {}
    new = {}
    for *outer, inner in (run for run in runs if len(run) > 1):
        joined = new_axis(functools.reduce(lambda total, axis: total * extent(axis), outer, extent(inner)))
        old |= {**dict.fromkeys(outer, 0), inner: joined.dim}
        new[inner] = (joined,)
    return stage.with_axes(old, new) if old else stage


def _continues(stage: Stage, outer: Symbol, inner: Symbol) -> bool:
    if stage.scanned in (outer, inner) or (outer in stage.reduced) != (inner in stage.reduced):
        return False
    for offset in stage.offsets:
        step = coefficient(offset, inner)
        if step is None or coefficient(offset, outer) != step * extent(inner):
            return False
    return True


def _split_for_quotient(stage: Stage) -> Stage | None:
    for quotient in (q for offset in stage.offsets for q in quotients(offset)):
        for axis in stage.axes:
            step = coefficient(quotient.numerator, axis)
            if not step or axis == stage.scanned:
                continue
            distance = next((size for size in (step, -step) if never_negative(size, stage.axes)), 0)
            inner = divide_exactly(quotient.divisor, distance)
            outer = divide_exactly(extent(axis), inner or 0)
            if inner and outer and 1 not in (inner, outer):
                return stage.split(axis, outer, inner)
    return None


def _memory_order(stage: Stage, hints: Hints) -> tuple[Symbol, ...]:
    def ordered(axes: list[Symbol], element: Element) -> list[Symbol]:
        return sorted(axes, key=lambda axis: -stride(element.offset, axis, hints))

    kept = ordered([a for a in stage.axes if a not in stage.reduced and a != stage.scanned], stage.target)
    combined = [axis for axis in stage.axes if axis not in kept]
    streamed = next((read for read in stage.reads if read.axes.issuperset(stage.axes)), None)
    if not stage.reduced or streamed is None:
        return (*kept, *combined)
    order = ordered(list(stage.axes), streamed)
    first = next(position for position, axis in enumerate(order) if axis in stage.reduced)
    rows = list(order[first : first + 1])
    for axis in order[first + 1 :]:
        if axis not in stage.reduced:
            break
        rows.append(axis)
    partial = points((axis for axis in order[first:] if axis not in stage.reduced), hints)
    if points(rows, hints) >= _FEWEST_STREAMED_ROWS and partial <= _MOST_PARTIAL_RESULTS:
        return tuple(order)
    return (*kept, *ordered(combined, streamed))
