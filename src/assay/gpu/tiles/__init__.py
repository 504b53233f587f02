"""Matmuls, convolutions and attention, built on one tile in shared memory and registers."""

from __future__ import annotations

from assay.gpu.tiles.direct import DirectConfig, direct_configs
from assay.gpu.tiles.factors import Problem, problem_of, refusal
from assay.gpu.tiles.product import TileConfig, tile_configs
from assay.ir.size import estimate
from assay.kernels.expr import Convolution, Hints
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage
from assay.loops.phase import Machine

_SMALLEST_TILE, _THIN, _SHALLOW = 16 * 16, 8, 32


def product_configs(stage: Stage, machine: Machine) -> list[TileConfig | DirectConfig]:
    """Best first; none unless the stage holds a matmul or a convolution that a tile can take."""
    if not stage.contraction or refusal(stage):
        return []
    problem = problem_of(stage, machine.hints)
    tiles, direct = tile_configs(problem, machine), direct_configs(problem, machine)
    return [*direct, *tiles[:2]] if _suits_no_tile(problem, machine.hints) else [*tiles, direct[0]]


def _suits_no_tile(problem: Problem, hints: Hints) -> bool:
    """Whether a block would have too little to share, or would read a few channels of each pixel."""
    rows, columns, depth = (estimate(x.size, hints) for x in (problem.rows, problem.columns, problem.depth))
    has_groups = isinstance(problem.node, Convolution) and bool(problem.batch)
    return rows * columns < _SMALLEST_TILE or (
        min(rows, columns) < _THIN and (has_groups or depth < _SHALLOW)
    )


def product_refusals(kernel: Kernel) -> list[tuple[str, str]]:
    stage = kernel.stages[0]
    reason = refusal(stage) if stage.contraction else None
    return [(kind.algorithm, reason) for kind in (TileConfig, DirectConfig)] if reason else []
