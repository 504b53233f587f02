"""How a kernel's rows are cut into tiles and tasks.

The sizes are expressions, so a symbolic row length gets the right tile at run time. They depend on sizes and
caches alone: with another number of threads every sum is still split in the same places.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from assay.cpu.nest import STRIP
from assay.cpu.task import TASK_COST
from assay.cpu.vectorise import Plan
from assay.ir.size import Dim, ceil_divide, estimate, product
from assay.kernels.expr import Buffer, Hints, extent, points
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage

_BYTES_PER_COST = 12  # streaming this much through memory takes about as long as an instruction
_PARTS = 16  # the cost of a row is counted in sixteenths, since it may be one lane of a vector
_TASK = _PARTS * TASK_COST
_ENOUGH_ROWS = 64
_ENOUGH_SYMBOLIC_ROWS = 8
_ROWS_REDUCED_AT_ONCE = 8  # each is a stream of its own, and the prefetcher follows only so many
# Partial results are written and read once more for each task, so a task should have this many rows.
_ROWS_FOR_EACH_PARTIAL = 128


class Tiling(NamedTuple):
    depth: int  # how many outer axes tasks are cut from; 0 for a kernel that is one task
    tile: Dim = 1  # steps of the last of those axes
    task: Dim = 1


def choose_tiling(kernel: Kernel, plans: Sequence[Plan], hints: Hints, tile_bytes: int) -> Tiling:
    return _Tilings(kernel, plans, hints, tile_bytes).choose()


class _Tilings:
    def __init__(self, kernel: Kernel, plans: Sequence[Plan], hints: Hints, tile_bytes: int) -> None:
        self.kernel, self.stages, self.hints, self.tile_bytes = kernel, kernel.stages, hints, tile_bytes
        pairs = list(zip(self.stages, plans, strict=True))
        self.costs = [plan.cost + self.traffic(stage) / _BYTES_PER_COST for stage, plan in pairs]
        # The needs of a stage that takes little of the time don't count.
        self.main = [
            pair for pair, cost in zip(pairs, self.costs, strict=True) if 8 * cost >= max(self.costs)
        ]

    def traffic(self, stage: Stage) -> int:
        sizes = {e.buffer: points(e.axes, self.hints) * e.dtype.size for e in (*stage.reads, stage.target)}
        return sum(size for buffer, size in sizes.items() if buffer not in self.kernel.local)

    def row_cost(self, depth: int) -> Dim:
        total: Dim = 0
        for stage, cost in zip(self.stages, self.costs, strict=True):
            loops = (extent(axis) for node in stage.reductions for axis in node.over)
            longest = max(loops, key=lambda dim: estimate(dim, self.hints), default=1)
            work = product(map(extent, stage.axes[depth:])) * longest
            count = points(stage.axes[:depth], self.hints) * estimate(work, self.hints)
            total = total + math.ceil(_PARTS * cost / count) * work
        return total

    def row_bytes(self, depth: int) -> Dim:
        sizes: dict[Buffer, Dim] = {}
        for stage in self.stages:
            rows = stage.axes[:depth]
            for element in (*stage.reads, stage.target):
                if rows[-1] in element.axes:
                    count = product(map(extent, element.axes.difference(rows)))
                    sizes[element.buffer] = count * element.dtype.size
        return sum(sizes.values())

    def choose(self) -> Tiling:
        is_small = isinstance(self.row_cost(0), int) and sum(self.costs) <= 2 * TASK_COST
        if self.kernel.depth == 0 or is_small:
            return Tiling(0)
        depth = next((d for d in range(1, self.kernel.depth) if self.is_deep_enough(d)), self.kernel.depth)
        multiple, cost = self.row_multiple(depth), self.row_cost(depth)
        in_cache = multiple * (1 + self.tile_bytes // (multiple * self.row_bytes(depth) + 1))
        if halo := self.kernel.halos[0]:
            tile = in_cache + multiple * ceil_divide(halo, multiple)  # so a long row is not made many times
            return Tiling(depth, tile, tile)
        if any(s.axes[depth - 1] in s.reduced and s.axes[-1] not in s.reduced for s in self.stages):
            least = min(_ROWS_FOR_EACH_PARTIAL, estimate(self.kernel.rows[depth - 1], self.hints) // 16)
            return Tiling(depth, in_cache, in_cache * (1 + (_TASK + least * cost) // (in_cache * cost + 1)))
        task = multiple * (1 + _TASK // (multiple * cost + 1))
        if len(self.stages) == 1 or estimate(in_cache, self.hints) >= estimate(task, self.hints):
            return Tiling(depth, task, task)
        return Tiling(depth, in_cache, in_cache * (1 + _TASK // (in_cache * cost + 1)))

    def is_deep_enough(self, depth: int) -> bool:
        if any(stage.axes[depth - 1] in plan.packs.values() for stage, plan in self.main):
            return True  # a transposed strip needs several steps of this axis in one tile
        rows, cost = points(self.stages[0].axes[:depth], self.hints), self.row_cost(depth)
        is_symbolic = not isinstance(cost, int)  # such a row may be of any length
        if any(stage.axes[depth] in stage.reduced for stage in self.stages):
            # Going deeper costs partial results, so only for want of rows.
            if isinstance(cost, int):
                return cost <= _TASK or rows >= _ENOUGH_ROWS
            return rows >= _ENOUGH_SYMBOLIC_ROWS
        is_written_out = all({*s.axes[depth:]} <= {*s.reduced, *plan.written_out} for s, plan in self.main)
        if is_written_out and rows >= _ENOUGH_ROWS:
            return True  # however dear a row is: its few results share their work, and would not in tasks
        if estimate(cost, self.hints) > _TASK or (is_symbolic and rows < _ENOUGH_SYMBOLIC_ROWS):
            return False
        return len(self.stages) == 1 or estimate(self.row_bytes(depth), self.hints) <= self.tile_bytes

    def row_multiple(self, depth: int) -> int:
        """What the number of rows in a tile should be a multiple of. A power of two."""
        needs = [1]
        for stage, plan in self.main:
            row = stage.axes[depth - 1]
            needs.append(plan.copies.get(row, 1) * (plan.lanes if row in plan.vectors else 1))
            if row in plan.packs.values() or any(row not in element.axes for element in plan.packs):
                needs.append(STRIP)
            if row in stage.reduced:
                needs.append(plan.lanes * plan.unroll if row in plan.vectors else _ROWS_REDUCED_AT_ONCE)
        return max(needs)
