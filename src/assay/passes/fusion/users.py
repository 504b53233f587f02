"""Tells whether a buffer is private to a few stages."""

from __future__ import annotations

from collections import Counter

from assay.kernels.expr import Buffer
from assay.kernels.kernel import Kernel
from assay.kernels.steps import Program, all_steps, buffers_used


def count_users(program: Program) -> Counter[Buffer]:
    """How many stages or other steps use each buffer. The caller counts as one."""
    users = Counter(program.callers_buffers)
    for step in all_steps(program.steps):
        for part in step.stages if isinstance(step, Kernel) else [step]:
            users.update(set(buffers_used(part)))
    return users
