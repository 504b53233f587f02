"""Convolution on the register tile, which reads each window where it lies in the image."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

from assay.cpu.convolution.algorithm import ConvConfig
from assay.cpu.convolution.cycles import tile_step_cycles
from assay.cpu.convolution.problem import Problem, width_penalty
from assay.cpu.convolution.table import sign_of
from assay.cpu.convolution.windows import Windows
from assay.cpu.task import CACHE_LINE
from assay.cpu.tile import tile_shapes
from assay.ir.dtypes import BOOL
from assay.kernels.convolution import Geometry
from assay.loops.phase import Machine, Phase


@dataclass(frozen=True)
class DirectConfig(ConvConfig):
    algorithm = "direct"
    rows: int
    vectors: int

    def __str__(self) -> str:
        return f"{self.algorithm}, register tile of {self.rows} pixels by {self.vectors} vectors"

    @classmethod
    def refusal(cls, geometry: Geometry, machine: Machine) -> str | None:
        if geometry.x.dtype is BOOL:
            return "it does not multiply booleans"
        if any(direction.stride < 1 for direction in geometry.directions):
            return "it needs strides of at least 1"
        if sign_of(Problem(geometry, machine).step) is None:
            return "it needs to know in which order the channels lie in memory"
        return None

    @classmethod
    def configs(cls, geometry: Geometry, machine: Machine) -> list[tuple[float, Self]]:
        problem = Problem(geometry, machine)
        sizes = problem.sizes
        configs = [cls(*shape) for shape in tile_shapes(machine.target)]
        penalties = {v: width_penalty(geometry, machine, v) for v in {config.vectors for config in configs}}
        priced = [(config.cycles(problem, sizes) * penalties[config.vectors], config) for config in configs]
        best = sorted(priced, key=lambda pair: pair[0])[: 3 if cls is DirectConfig else 1]
        # A window as large as an image is read in pieces too short and too far apart for the caches.
        factor = 2 if geometry.is_weight_gradient(machine.hints) else 1
        return [(factor * problem.with_memory(cycles), config) for cycles, config in best]

    def cycles(self, problem: Problem, sizes: tuple[int, int, int, int]) -> float:
        groups, m, n, depth = sizes
        panels = math.ceil(n / (self.vectors * problem.lanes))
        passes = math.ceil(depth / (problem.together * problem.piece))
        tile = tile_step_cycles(self.rows, self.vectors) * depth + passes * (self.rows * self.vectors + 12)
        tile += 0 if problem.pixel_strides else 3 * self.rows * self.vectors
        table = self.rows * problem.typical(problem.segments)
        if groups > 1 and problem.piece * problem.dtype.size < CACHE_LINE:
            table *= 4  # such short runs do not hide the wait for their addresses
        return (
            groups * math.ceil(m / self.rows) * (panels * tile + table + self.reading(problem, panels, depth))
        )

    def reading(self, problem: Problem, panels: int, depth: int) -> float:
        """The cycles that it takes to bring the windows of one tile to all its panels."""
        is_scattered = problem.typical(problem.step) * problem.dtype.size >= CACHE_LINE and problem.piece > 16
        return panels * (problem.typical(problem.segments) * self.rows / 3 + is_scattered * 2 * depth)

    def phases(self, geometry: Geometry, machine: Machine) -> list[Phase]:
        return Windows(Problem(geometry, machine), self.rows, self.vectors).phases()
