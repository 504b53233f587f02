"""What the estimates of the algorithms share."""

from __future__ import annotations

import math

from assay.cpu.tile import step_cycles

BYTES_IN_A_CYCLE = 10  # from beyond the level 2 cache
LEAST_SHARED_CYCLES = 30_000  # less is not worth waking a thread for
_TASK_CYCLES = 1500  # to claim a task and get going


def tile_step_cycles(rows: int, vectors: int) -> float:
    """The panels come from the level 2 cache, so a tile with more rows asks less of it."""
    return step_cycles(rows, vectors) + vectors / 8


def overlapped(arithmetic: float, traffic: float) -> float:
    """The cycles of both together. The longer hides most of the shorter."""
    return max(arithmetic, traffic) + min(arithmetic, traffic) / 4


def in_tasks(tasks: int, each: float, threads: int) -> float:
    """The cycles until the threads are done with some tasks. They seldom finish together."""
    return (math.ceil(tasks / threads) + (threads > 1) / 4) * (each + _TASK_CYCLES)
