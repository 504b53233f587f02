"""Inside a loop, runs of small kernels become one: a launch would take longer than each of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from assay.ir.size import Size
from assay.kernels.expr import extent
from assay.kernels.kernel import Kernel
from assay.kernels.steps import Count, Program, Repeat, Step, map_blocks

_MOST_WORK = 4096
_MOST_STAGES = 12


def join_small_kernels(program: Program) -> Program:
    def in_loop(step: Step) -> Step:
        return (
            replace(step, body=map_blocks(step.body, _joined)) if isinstance(step, Count | Repeat) else step
        )

    return replace(program, steps=map_blocks(program.steps, lambda block: [*map(in_loop, block)]))


def _joined(steps: Sequence[Step]) -> list[Step]:
    done: list[Step] = []
    for step in steps:
        if done and _is_small(done[-1]) and _is_small(step) and len(done[-1].stages) < _MOST_STAGES:
            done[-1] = Kernel(done[-1].stages + step.stages, 0)
        else:
            done.append(step)
    return done


def _is_small(step: Step) -> bool:
    """In every call: a kernel without rows runs on one thread."""
    return (
        isinstance(step, Kernel)
        and not step.local
        and not any(isinstance(extent(axis), Size) for stage in step.stages for axis in stage.all_axes)
        and all(stage.work({}) <= _MOST_WORK and not stage.has_own_schedule for stage in step.stages)
    )
