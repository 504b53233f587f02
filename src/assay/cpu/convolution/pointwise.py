"""A convolution with one tap and no padding is a matmul, and takes a matmul's schedule."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

from assay.cpu.contraction import roles_of, schedule_contraction, tile_configs
from assay.cpu.convolution.algorithm import ConvConfig
from assay.cpu.convolution.cycles import tile_step_cycles
from assay.cpu.convolution.problem import Problem
from assay.cpu.finish import with_product
from assay.cpu.product import TileConfig
from assay.ir.size import coefficient, substitute
from assay.kernels.convolution import Geometry
from assay.kernels.expr import Apply, Element, Reduction, points
from assay.kernels.kernel import Kernel
from assay.loops.phase import Machine, Phase
from assay.ops import Elementwise

_CALL_CYCLES = 60  # of the tile and of its epilogue


@dataclass(frozen=True)
class PointwiseConfig(ConvConfig):
    algorithm = "pointwise"
    tile: TileConfig

    def __str__(self) -> str:
        return f"pointwise, {self.tile}"

    @classmethod
    def refusal(cls, geometry: Geometry, machine: Machine) -> str | None:
        if any(way.tap.extent != 1 or not way.stays_inside for way in geometry.directions):
            return "it needs a window of one element and no padding"
        if roles_of(_as_matmul(geometry).stages[0], machine) is None:
            return "it needs several pixels, and several outputs in a group"
        return None

    @classmethod
    def configs(cls, geometry: Geometry, machine: Machine) -> list[tuple[float, Self]]:
        kernel, problem = _as_matmul(geometry), Problem(geometry, machine)
        roles = roles_of(kernel.stages[0], machine)
        assert roles is not None
        batch, m, n, k = (
            points(axes, machine.hints) for axes in (roles.batch, [roles.m], [roles.n], [roles.k])
        )
        per_vector = 2 if coefficient(geometry.stage.target.offset, roles.n) == 1 else 8

        def cycles(tile: TileConfig) -> float:
            step = tile_step_cycles(tile.rows, tile.vectors)
            panels = math.ceil(n / (tile.vectors * problem.lanes))
            each = step * k + per_vector * tile.rows * tile.vectors + _CALL_CYCLES * math.ceil(k / tile.depth)
            packing = 0 if roles.b.buffer.frozen else 2 * k * tile.vectors
            return problem.with_memory(batch * panels * (math.ceil(m / tile.rows) * each + packing))

        return [(cycles(tile), cls(tile)) for tile in tile_configs(kernel, machine)[:2]]

    def phases(self, geometry: Geometry, machine: Machine) -> list[Phase]:
        return schedule_contraction(_as_matmul(geometry), machine, self.tile)


def _as_matmul(geometry: Geometry) -> Kernel:
    reads = {way.source: substitute(way.read, {way.tap: 0}) for way in geometry.directions}
    x = Element(geometry.x.buffer, substitute(geometry.x.offset, reads))
    body = Apply(Elementwise("multiply"), x.dtype, x, geometry.w)
    stage = with_product(geometry.stage, Reduction("sum", (geometry.channel,), body, contraction=True))
    return Kernel((stage,), len(stage.axes))
