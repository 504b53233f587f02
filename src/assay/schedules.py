"""The way into both back ends: a kernel's candidate configs on a machine, and the code for one of them."""

from __future__ import annotations

from types import ModuleType

from assay.cpu import schedule as cpu
from assay.kernels.expr import Convolution
from assay.kernels.kernel import Kernel
from assay.llvm.machine import LOCK
from assay.loops.phase import Config, Machine, Phase, Schedule

__all__ = ["Config", "candidates", "disqualified", "op_of", "schedule"]


def op_of(kernel: Kernel) -> str | None:
    """What the tuner and a denylist call a kernel. None for one that is not tuned."""
    first = kernel.stages[0]
    if first.attention:
        return "attention"
    if first.contraction and len(kernel.stages) == 1:
        return "conv" if isinstance(first.contraction, Convolution) else "matmul"
    reduces = any(stage.reduced or stage.reductions for stage in kernel.stages)
    return "reduction" if reduces and not first.has_own_schedule else None


def candidates(kernel: Kernel, machine: Machine) -> list[Config]:
    """The configs that can run a kernel. The first is the formula's choice."""
    return list(_back_end(machine).candidates(kernel, machine))


def disqualified(kernel: Kernel, machine: Machine) -> list[tuple[str, str]]:
    """The algorithms for this kind of kernel that can't do this one, each with the reason."""
    return list(_back_end(machine).disqualified(kernel, machine))


def schedule(kernel: Kernel, machine: Machine, config: Config) -> list[Phase]:
    schedules: dict[type, Schedule] = _back_end(machine).SCHEDULES
    kind = next(kind for kind in schedules if isinstance(config, kind))
    return schedules[kind](kernel, machine, config)


def _back_end(machine: Machine) -> ModuleType:
    if not machine.target.is_gpu:
        return cpu
    with LOCK:  # a fork waits for it, so no child finds the schedules half imported
        from assay.gpu import schedule as gpu

    return gpu
