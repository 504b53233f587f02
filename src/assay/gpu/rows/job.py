"""The work of one launch, and the passes that a team makes along a row to do it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from assay.gpu.expressions import invariants
from assay.ir.dtypes import F32, DType
from assay.ir.size import Shape, Symbol, substitute
from assay.kernels.expr import (
    SHORT,
    Apply,
    Attended,
    Buffer,
    Element,
    Expr,
    Hints,
    Literal,
    Lookup,
    Pick,
    Reduction,
    extent,
    op_cost,
    points,
    postorder,
)
from assay.kernels.stage import Stage, may_reorder, merge_axes, stride, with_reduction
from assay.locks import cached_property

_LOOKUP_COST = 8


@dataclass(frozen=True)
class Reads:
    """What some expressions read at one point."""

    direct: list[Element]  # a thread can load these for all its points before it computes
    indirect: list[Element]  # these depend on data, or on a loop of the expression's own
    picks: list[Pick]  # those that are evaluated at the point itself
    has_loop: bool
    cost: int

    @staticmethod
    def of(roots: Sequence[Expr], axes: Collection[Symbol], known: Collection[Expr]) -> Reads:
        direct, indirect, picks = list[Element](), list[Element](), list[Pick]()
        has_loop, cost = False, 0
        seen, pending = set(known), list(reversed(roots))
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            is_here = node.axes.issubset(axes)
            if isinstance(node, Element):
                (direct if is_here else indirect).append(node)
            elif isinstance(node, Apply):
                cost += op_cost(node.op) * (1 if is_here else SHORT)
            elif isinstance(node, Attended):
                indirect += (x for x in postorder(node) if isinstance(x, Element))
                has_loop = True
            elif isinstance(node, Lookup):
                indirect.append(node.body)
                picks += [node] if type(node) is Pick and is_here else []
                cost += _LOOKUP_COST
            elif isinstance(node, Reduction):
                has_loop |= not node.is_short
                pending.append(node.body)
            pending += reversed(node.operands)
        return Reads(direct, indirect, picks[::-1], has_loop, cost)


@dataclass(frozen=True, eq=False)
class Pass:
    """`root` at every point of `axes` within a row. It is the body of `reduction`, or goes to `target`."""

    axes: tuple[Symbol, ...]
    root: Expr
    reduction: Reduction | None
    target: Element | None
    before: list[Expr]  # the parts that have one value for the whole row
    row_reads: Reads  # of those parts
    reads: Reads  # of the rest

    @property
    def shape(self) -> Shape:
        return tuple(map(extent, self.axes))

    @property
    def accesses(self) -> list[Element]:
        """The direct ones along its axes."""
        return [*self.reads.direct, *([self.target] if self.target and self.axes else [])]

    def key(self, element: Element) -> Hashable:
        """Passes of one shape share out their points alike, so equal keys mean one element in one thread."""
        if element is not self.target and element.axes.isdisjoint(self.axes):
            return element.buffer, element.offset, ()
        common = {axis: Symbol(f"_inner{n}", axis.extent).dim for n, axis in enumerate(self.axes)}
        return element.buffer, substitute(element.offset, common), self.shape


@dataclass(frozen=True, eq=False)
class Job:
    """Each stage's axes start with `rows`, and its reduced axes are inside its expression."""

    rows: tuple[Symbol, ...]
    stages: tuple[Stage, ...]
    local: frozenset[Buffer] = frozenset()  # nothing outside the job uses these
    # The buffers that may be other parts of the same memory as each that is written.
    aliases: Mapping[Buffer, Collection[Buffer]] = field(default_factory=dict)
    parts: frozenset[Symbol] = frozenset()  # axes that count the parts of a row, and are not cut again
    hints: Hints = field(default_factory=dict)

    @staticmethod
    def single(stage: Stage, parts: Collection[Symbol] = (), hints: Hints | None = None) -> Job:
        stage = with_reduction(merge_axes(stage))
        rows = tuple(axis for axis in stage.axes if axis != stage.scanned)
        return Job(rows, (stage,), parts=frozenset(parts), hints=hints or {})

    @property
    def scan_dtype(self) -> DType:
        dtype = self.stages[0].value.dtype
        return F32 if dtype.is_half else dtype

    def overlapping(self, written: Buffer) -> set[Buffer]:
        return {written, *self.aliases.get(written, ())}

    @cached_property
    def written(self) -> set[Buffer]:
        return {buffer for stage in self.stages for buffer in self.overlapping(stage.target.buffer)}

    @cached_property
    def passes(self) -> list[Pass]:
        """For each stage, one for each long reduction that has one value for the row, and then its own."""
        passes = []
        for stage in self.stages:
            known: list[Expr] = []
            for node in () if stage.attention else stage.reductions:
                if node.axes.issubset(self.rows) and not node.is_short and may_reorder(node.kind, node.dtype):
                    passes.append(self._pass(self._in_memory_order(node), node.body, known, node, None))
                    known.append(node)
            inner = tuple(axis for axis in stage.axes if axis not in self.rows)
            passes.append(self._pass(inner, stage.value, known, None, stage.target))
        return passes

    @cached_property
    def uses(self) -> Counter[Hashable]:
        """How many passes use each key."""
        return Counter(key for one in self.passes for key in {one.key(x) for x in one.accesses})

    def _pass(
        self,
        axes: tuple[Symbol, ...],
        root: Expr,
        known: Sequence[Expr],
        reduction: Reduction | None,
        target: Element | None,
    ) -> Pass:
        # A literal stays where it is used: the code of a power or a division depends on knowing it.
        before = [x for x in invariants([root], axes) if x not in known and not isinstance(x, Literal)]
        row_reads = Reads.of(before, self.rows, known)
        reads = Reads.of([root], (*self.rows, *axes), [*known, *before])
        return Pass(axes, root, reduction, target, before, row_reads, reads)

    def _in_memory_order(self, node: Reduction) -> tuple[Symbol, ...]:
        reads = [x for x in postorder(node.body) if isinstance(x, Element)]
        main = max(reads, key=lambda x: points(x.axes, self.hints), default=None)
        return tuple(
            sorted(node.over, key=lambda axis: -stride(main.offset if main else 0, axis, self.hints))
        )
