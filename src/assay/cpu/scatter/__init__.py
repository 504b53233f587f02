"""No schedule yet: with no candidate, the kernel's NumPy reference runs."""

from __future__ import annotations

from dataclasses import dataclass

from assay.cpu.task import Machine, Phase
from assay.kernels.kernel import Kernel


@dataclass(frozen=True)
class ScatterConfig:
    pass


def scatter_configs(kernel: Kernel, machine: Machine) -> list[ScatterConfig]:
    return []


def schedule_scatter(kernel: Kernel, machine: Machine, config: ScatterConfig) -> list[Phase]:
    raise NotImplementedError
