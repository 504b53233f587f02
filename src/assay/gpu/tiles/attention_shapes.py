"""How many queries, keys and columns a block of attention takes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from assay.gpu.tiles.parts import count_parts
from assay.gpu.tiles.softmax import ABREAST
from assay.ir.size import Dim, Symbol, ceil_divide, estimate, product
from assay.kernels.attention import Attention, take_apart
from assay.kernels.expr import extent, points
from assay.kernels.stage import Stage
from assay.loops.phase import Machine

_WARPS, _MOST_COLUMNS = 4, 128  # in a block
_MOST_RESULT_BYTES = 128  # in a thread
# The keys are cut into parts while there are too few blocks of so many queries to fill a GPU.
_QUERIES, _WANTED_BLOCKS, _SHORTEST_PART = 32, 512, 192


@dataclass(frozen=True)
class AttentionConfig:
    algorithm = "blocked"
    queries: int  # in a block
    keys: int  # that it takes at a time
    thread_queries: int

    def __str__(self) -> str:
        own = f"{self.thread_queries} queries in each thread"
        return f"blocked attention, {self.queries} queries by {self.keys} keys, {own}"


def block_columns(parts: Attention, machine: Machine) -> int:
    """Of the values, in a block."""
    return min(max(1 << (points([parts.column], machine.hints) - 1).bit_length(), ABREAST), _MOST_COLUMNS)


def word_size(parts: Attention) -> int:
    return max(parts.node.dtype.size, parts.product.node.dtype.size if parts.product else 0)


def attention_configs(stage: Stage, machine: Machine) -> list[AttentionConfig]:
    """Best first."""
    parts, hints, target = take_apart(stage), machine.hints, machine.gpu

    def typical(axis: Symbol) -> float:
        """Code for any length must also suit a long one."""
        return points([axis], hints) if machine.knows(extent(axis)) else math.inf

    keys = 64 if typical(parts.key) > 32 else 32
    widest = max(block_columns(parts, machine), 64) // ABREAST * word_size(parts)
    sizes = [size for size in (8, 4, 2, 1) if size * widest <= _MOST_RESULT_BYTES]
    others = points(parts.batch, hints) * estimate(key_parts(parts, machine), hints)
    down = _WARPS * target.warp // ABREAST

    def cycles(size: int) -> float:
        """Each thread's share of the loads and of the softmax costs about as much as two more queries."""
        blocks = others * math.ceil(min(typical(parts.query), 1 << 12) / (down * size))
        return max(math.ceil(blocks / target.multiprocessors), 2) * (size + 2)

    best, *rest = (AttentionConfig(down * size, keys, size) for size in sorted(sizes, key=cycles)[:3])
    size = min(best.thread_queries, sizes[1])  # so that twice as many queries fit in shared memory
    other_height = AttentionConfig((16 if down == 8 else 8) * size, keys, size)
    return [best, *rest, other_height, replace(best, keys=32 if keys == 64 else 64)]


def key_parts(parts: Attention, machine: Machine) -> Dim:
    blocks = product((*map(extent, parts.batch), ceil_divide(extent(parts.query), _QUERIES)))
    return count_parts(extent(parts.key), _SHORTEST_PART, blocks, _WANTED_BLOCKS, machine)
