"""No schedule yet: with no candidate, the kernel's NumPy reference runs."""

from __future__ import annotations

from dataclasses import dataclass

from assay.cpu.task import Machine, Phase
from assay.kernels.kernel import Kernel


@dataclass(frozen=True)
class OrderConfig:
    pass


def order_configs(kernel: Kernel, machine: Machine) -> list[OrderConfig]:
    return []


def schedule_order(kernel: Kernel, machine: Machine, config: OrderConfig) -> list[Phase]:
    raise NotImplementedError
