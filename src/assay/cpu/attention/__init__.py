"""The candidates for fused attention."""

from __future__ import annotations

import math
from dataclasses import replace

from assay.cpu.attention.blocks import AttentionConfig, Blocks
from assay.cpu.attention.products import most_rows
from assay.cpu.tile import lanes_of, step_cycles
from assay.kernels.attention import take_apart
from assay.kernels.expr import extent, points
from assay.kernels.kernel import Kernel
from assay.loops.phase import Machine, Phase

__all__ = ["MOST_KEYS", "AttentionConfig", "attention_configs", "schedule_attention"]

MOST_KEYS = 192  # in a block


def attention_configs(kernel: Kernel, machine: Machine) -> list[AttentionConfig]:
    """Best first. The last has the smallest tile, the ordinary exp, and leaves out no keys."""
    parts, target = take_apart(kernel.stages[0]), machine.target
    lanes = lanes_of(target, parts.node.dtype)
    # Narrower scores fill fewer vectors, but they too must be whole ones.
    least = max(parts.node.dtype.size // parts.product.node.dtype.size, 1) if parts.product else 1
    queries = max(points([parts.query], machine.hints), 1)
    varies = not machine.knows(extent(parts.query))

    def cycles(vectors: int) -> float:
        """For each query. Code for any length must also suit a long one, where padding does not count."""
        rows, width = most_rows(target, vectors), vectors * lanes
        panels = math.ceil(queries / width) / queries + (1 / width if varies else 0)
        return panels * step_cycles(rows, vectors) / rows

    def config(vectors: int) -> AttentionConfig:
        rows = most_rows(target, vectors)
        keys = min(target.l1_bytes * 3 // 8 // (vectors * target.vector_bytes), MOST_KEYS)
        return AttentionConfig(vectors, max(keys // rows, 1) * rows)

    best, *others = map(config, sorted(range(least, 5, least), key=cycles)[:3])
    lengths = dict.fromkeys((best.keys // 2, MOST_KEYS))
    return [
        best,
        *others,
        *(replace(best, keys=keys) for keys in lengths if keys != best.keys),
        AttentionConfig(least, 64, "plain"),
    ]


def schedule_attention(kernel: Kernel, machine: Machine, config: AttentionConfig) -> list[Phase]:
    return [Blocks(take_apart(kernel.stages[0]), machine, config).phase()]
