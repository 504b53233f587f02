"""The way into the CPU back end: a kernel's candidate configs, and the code for one of them."""

from __future__ import annotations

from typing import TypeAlias

from assay.cpu.blocks import TileConfig
from assay.cpu.contraction import schedule_contraction, tile_configs
from assay.cpu.order import OrderConfig, order_configs, schedule_order
from assay.cpu.rows import RowsConfig, rows_configs, schedule_rows
from assay.cpu.scatter import ScatterConfig, scatter_configs, schedule_scatter
from assay.cpu.task import Machine, Phase
from assay.kernels.expr import Ranked, Scattered
from assay.kernels.kernel import Kernel

Config: TypeAlias = RowsConfig | TileConfig | ScatterConfig | OrderConfig


def candidates(kernel: Kernel, machine: Machine) -> list[Config]:
    """The configs that can run a kernel. The first is the formula's choice."""
    if isinstance(kernel.stages[0].value, Scattered):
        return [*scatter_configs(kernel, machine)]
    if isinstance(kernel.stages[-1].value, Ranked):
        return [*order_configs(kernel, machine)]
    tiles, rows = tile_configs(kernel, machine), rows_configs(kernel, machine)
    return [*tiles, rows[0], rows[-1]] if tiles else [*rows]


def schedule(kernel: Kernel, machine: Machine, config: Config) -> list[Phase]:
    """The phases run one after another. Buffers that are not the kernel's own pass results between them."""
    if isinstance(config, TileConfig):
        return schedule_contraction(kernel, machine, config)
    if isinstance(config, ScatterConfig):
        return schedule_scatter(kernel, machine, config)
    if isinstance(config, OrderConfig):
        return schedule_order(kernel, machine, config)
    return schedule_rows(kernel, machine, config)
