"""The candidate that needs nothing of a kernel: a launch for each stage, and a thread for each result."""

from __future__ import annotations

from dataclasses import dataclass

from assay.gpu.expressions import Expressions
from assay.gpu.launch import LaunchBuilder
from assay.gpu.stages import with_workspace
from assay.ir.dtypes import F32
from assay.ir.size import ceil_divide, product
from assay.kernels.expr import extent
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage, with_reduction
from assay.loops.combine import Combiner
from assay.loops.conversion import convert
from assay.loops.phase import Machine, Phase

_THREADS = 128


@dataclass(frozen=True)
class PlainConfig:
    algorithm = "plain"

    def __str__(self) -> str:
        return "plain, a thread for each result"


def schedule_plain(kernel: Kernel, machine: Machine, config: PlainConfig) -> list[Phase]:
    return [_phase(stage, machine) for stage in with_workspace(kernel)]


def _phase(stage: Stage, machine: Machine) -> Phase:
    stage = with_reduction(stage)
    launch = LaunchBuilder(machine, _THREADS)
    b, expressions = launch.b, Expressions(launch, {stage.target.buffer})
    axes = [axis for axis in stage.axes if axis != stage.scanned]
    shape = [extent(axis) for axis in axes]
    count = launch.index(product(shape))
    flat = launch.thread_number(count.dtype)
    with b.when(flat < count):
        point = launch.point_at(flat, axes)
        if stage.scanned:
            assert stage.combine is not None
            dtype = stage.value.dtype
            combiner = Combiner(b, stage.combine, F32 if dtype.is_half else dtype)
            carry = b.variable(combiner.neutral(1))
            for inner in expressions.points([stage.scanned], point):
                value = convert(b, expressions.evaluate(stage.value, inner), dtype, combiner.dtype)
                carry.set(combiner.combine(carry.get(), value))
                expressions.store(stage.target, inner, convert(b, carry.get(), combiner.dtype, dtype))
        else:
            expressions.store(stage.target, point, expressions.evaluate(stage.value, point))
    return launch.finish(ceil_divide(product(shape), _THREADS))
