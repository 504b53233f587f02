"""Convolution as a plain matrix product, on copies of the windows that are made a few pixels at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass

from assay.cpu.convolution.direct import DirectConfig
from assay.cpu.convolution.problem import Problem
from assay.cpu.convolution.table import SEGMENTS
from assay.cpu.convolution.windows import Windows, unroll
from assay.cpu.sweep import sweep
from assay.cpu.tile import Sums
from assay.kernels.convolution import Geometry
from assay.kernels.expr import Buffer
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

_PANELS_FOR_EACH_COPY = 8  # about so many make a block


@dataclass(frozen=True)
class Im2colConfig(DirectConfig):
    algorithm = "im2col"

    def reading(self, problem: Problem, panels: int, depth: int) -> float:
        segments = problem.typical(problem.segments)
        moves = segments * math.ceil(depth / segments / problem.lanes) if problem.step == 1 else depth
        return math.ceil(panels / _PANELS_FOR_EACH_COPY) * (self.rows * (1.25 * moves + segments) + 20)

    def phases(self, geometry: Geometry, machine: Machine) -> list[Phase]:
        return _Copies(Problem(geometry, machine), self.rows, self.vectors).phases()


class _Copies(Windows):
    def prepare(self, row: Value, length: Value) -> None:
        scope, b, problem, dtype = self.scope, self.b, self.problem, self.dtype
        # The odd vector keeps the rows out of each other's sets in the cache.
        step = (math.ceil(problem.together * problem.piece / problem.lanes) + 1) * problem.lanes
        strip = scope.pointer(self.builder.add_local(Buffer(dtype, self.rows * step)))
        self.copies = [b.offset(strip, below * step, dtype) for below in range(self.rows)]
        lanes, masked = problem.lanes if problem.step == 1 else 1, b.target.can_mask(dtype.size)
        with b.loop(0, scope.values[SEGMENTS]) as segment:
            starts = self.table.starts(scope, segment, row, self.rows)
            for (at,) in sweep(b, b.constant(0), length, lanes, 1, masked):
                k, mask = at.base + at.delta, at.mask()
                for start, copy in zip(starts, self.copies, strict=True):
                    # What is stored past a run's end, the next run overwrites.
                    b.store(
                        copy,
                        segment * length + k,
                        b.load(start, k * scope.size(problem.step), dtype, at.lanes, mask),
                    )

    def multiply(self, sums: Sums, row: Value, right: Value, length: Value) -> None:
        depth = self.scope.values[SEGMENTS] * length
        sums.multiply(
            self.copies, 1, right, self.width, depth, unroll(depth), lambda k: self.prefetch_weights()
        )
