"""The partial results of a scatter, and the launch that merges them into its target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from assay.cpu.rows import emit_subroutine
from assay.cpu.scatter.sharing import PARTS, Cuts, Sharing
from assay.cpu.scatter.updates import combined
from assay.cpu.task import CACHE_LINE, PhaseBuilder, Scope
from assay.ir.dtypes import I64
from assay.ir.size import Dim, Symbol, ceil_divide, coefficient, dense_strides, dot, substitute
from assay.kernels.expr import Buffer, Element, Literal, extent, new_axis, points
from assay.kernels.scatter_layout import Layout, count, longest, restricted
from assay.kernels.stage import Stage
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase
from assay.ops.reduction import neutral

TABLE, PART = Symbol("_table"), Symbol("_part")  # the address of a task's table, and the number of its part

_MERGERS = Symbol("_mergers")
_MERGED_BYTES_IN_TASK = 256 << 10
_ENOUGH_STEPS_TO_CUT = 64


class Tables:
    """Each part's table, and its `totals` of the reductions. The first part's table is the target."""

    def __init__(self, layout: Layout, sharing: Sharing, reductions: Sequence[Stage]) -> None:
        self.layout, self.sharing, self.reductions = layout, sharing, reductions
        self.target, dtype = layout.stage.target, layout.node.dtype
        self.strides = dense_strides(tuple(map(extent, layout.table)))
        gap = 2 * CACHE_LINE // dtype.size  # CPUs fetch lines in pairs
        self.length = gap * ceil_divide(count(layout.table), gap)
        self.buffer = Buffer(dtype, (sharing.parts - 1) * self.length)
        self.totals = [Buffer(stage.target.dtype, sharing.parts) for stage in reductions]

    def element(self, part: Dim) -> Element:
        inside = dot((axis.dim for axis in self.layout.table), self.strides)
        return Element(self.buffer, (part - 1) * self.length + inside)

    def own_element(self, scope: Scope, part: Value) -> Element:
        """In the table of any part, so that one copy of the code serves them all."""
        b, target, is_first = scope.b, self.target, part.eq(0)
        addresses = (
            b.offset(scope.pointer(element.buffer), scope.size(element.start), element.dtype).to(I64)
            for element in (target, self.element(PART.dim))
        )
        scope.values[TABLE] = b.select(is_first, *addresses)
        offset: Dim = 0
        for number, (axis, dense) in enumerate(zip(self.layout.table, self.strides, strict=True)):
            step = coefficient(target.offset, axis) or 0
            if step != dense:
                either = Symbol(f"_stride{number}")
                scope.values[either] = b.select(is_first, scope.size(step), scope.size(dense))
                step = either.dim
            offset = offset + axis.dim * step
        return Element(Buffer(target.dtype, 0), offset)

    def clearing(self) -> Stage:
        kind, dtype = self.layout.node.kind, self.target.dtype
        value = Literal(np.array(neutral(kind, dtype), dtype.numpy), dtype)
        return Stage(self.layout.table, self.element(PART.dim), value)

    def merge(self, machine: Machine) -> Phase:
        builder, layout, parts = PhaseBuilder(machine.target), self.layout, self.sharing.parts
        main, b = builder.main, builder.main.b
        table_bytes = substitute(count(layout.table), machine.fixed) * self.target.dtype.size
        mergers = 1 + (self.sharing.choices[PARTS] - 1) * table_bytes // _MERGED_BYTES_IN_TASK
        tasks = _MERGERS.dim if mergers != 1 and layout.table else 1
        long = (axis for axis in layout.table if points([axis], machine.hints) >= _ENOUGH_STEPS_TO_CUT)
        cuts = Cuts(main, layout, machine)
        cuts.cut(next(long, longest(layout.table, machine.hints)), builder.task, tasks)
        value = combined(layout.node.kind, self.target, self.element(PART.dim))
        stage = Stage(layout.table, self.target, value)
        machine = replace(machine, hints=cuts.hints)
        routine = emit_subroutine(builder, restricted(stage, cuts.ranges), (*main.values, PART), machine, 2)
        with b.loop(1, main.size(parts)) as part:
            main.call(routine, {PART: part})
        with b.when(builder.task.eq(0)):
            for stage, totals in zip(self.reductions, self.totals, strict=True):
                each = new_axis(parts)
                total = Stage(
                    (each,), stage.target, Element(totals, each.dim), stage.combine, frozenset([each])
                )
                main.call(emit_subroutine(builder, total, (), replace(machine, vector_bytes=1), 1))
        return builder.finish(tasks, self.sharing.choices | ({} if tasks == 1 else {_MERGERS: mergers}))
