"""The schedule of scatters."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass

from assay.cpu.nest import emit_value
from assay.cpu.task import Machine, Phase, PhaseBuilder
from assay.cpu.vectorise import plan_stage
from assay.ir.dtypes import BOOL, U64
from assay.ir.size import Symbol
from assay.kernels.expr import Expr, Scattered, extent
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage
from assay.loops.code import Value
from assay.loops.combine import Combiner


@dataclass(frozen=True)
class ScatterConfig:
    def __str__(self) -> str:
        return "scatter, one update at a time"


def scatter_configs(kernel: Kernel, machine: Machine) -> list[ScatterConfig]:
    return [ScatterConfig()]


def schedule_scatter(kernel: Kernel, machine: Machine, config: ScatterConfig) -> list[Phase]:
    (stage,) = kernel.stages
    node, builder = stage.value, PhaseBuilder(machine.target)
    assert isinstance(node, Scattered)
    scope, b = builder.main, builder.main.b
    steps = {axis: Symbol(f"_at{axis.name}") for axis in (*stage.axes, *node.over)}
    at = {axis: step.dim for axis, step in steps.items()}

    def value(expression: Expr) -> Value:
        point = Stage((), stage.target, expression).with_axes(at, {})
        return emit_value(scope, point, plan_stage(point, machine, 1))

    with ExitStack() as loops:
        for axis in stage.axes:
            scope.values[steps[axis]] = loops.enter_context(b.loop(0, scope.size(extent(axis))))
        inside = b.constant(True, BOOL)
        for axis, index in zip(node.over, node.operands[1:], strict=True):
            scope.values[steps[axis]] = position = value(index)
            inside = inside & (position.to(U64) < scope.size(extent(axis)).to(U64))
        with b.when(inside):
            new = value(node.operands[0])
            if node.kind != "set":
                new = Combiner(b, node.kind, node.dtype).combine(value(stage.target), new)
            offset = scope.size(stage.target.offset, {a: scope.values[s] for a, s in steps.items()})
            b.store(scope.pointer(stage.target.buffer), offset, new)
    return [builder.finish(1)]
