"""No schedule yet: with no candidate, the kernel's NumPy reference runs."""

from __future__ import annotations

from dataclasses import dataclass

from assay.cpu.task import Machine, Phase
from assay.kernels.kernel import Kernel


@dataclass(frozen=True)
class AttentionConfig:
    algorithm = "blocked"


def attention_configs(kernel: Kernel, machine: Machine) -> list[AttentionConfig]:
    return []


def schedule_attention(kernel: Kernel, machine: Machine, config: AttentionConfig) -> list[Phase]:
    raise NotImplementedError
