"""The way into the GPU back end: a kernel's candidate configs, and the schedule of each kind."""

from __future__ import annotations

from collections.abc import Sequence

from assay.gpu.order import OrderConfig, order_configs, schedule_order
from assay.gpu.plain import PlainConfig, schedule_plain
from assay.gpu.rows import RowsConfig, rows_configs, schedule_rows
from assay.gpu.scatter import ScatterConfig, scatter_configs, schedule_scatter
from assay.gpu.tiles import product_configs, product_refusals
from assay.gpu.tiles.attention import schedule_attention
from assay.gpu.tiles.attention_shapes import AttentionConfig, attention_configs
from assay.gpu.tiles.direct import DirectConfig, schedule_direct
from assay.gpu.tiles.product import TileConfig, schedule_tiles
from assay.kernels.expr import Ranked, Scattered
from assay.kernels.kernel import Kernel
from assay.loops.phase import Config, Machine, Schedule

SCHEDULES: dict[type, Schedule] = {
    RowsConfig: schedule_rows,
    PlainConfig: schedule_plain,
    ScatterConfig: schedule_scatter,
    OrderConfig: schedule_order,
    TileConfig: schedule_tiles,
    DirectConfig: schedule_direct,
    AttentionConfig: schedule_attention,
}
ALGORITHM_NAMES = tuple(vars(kind)["algorithm"] for kind in SCHEDULES)


def candidates(kernel: Kernel, machine: Machine) -> Sequence[Config]:
    """The configs that can run a kernel. The first is the formula's choice."""
    first = kernel.stages[0]
    if isinstance(first.value, Scattered):
        return scatter_configs(kernel, machine)
    if isinstance(first.value, Ranked):
        return order_configs(kernel, machine)
    own: Sequence[Config] = (
        attention_configs(first, machine) if first.attention else product_configs(first, machine)
    )
    rows = rows_configs(kernel, machine)
    return [*own, *(rows[:1] if own else rows), PlainConfig()]


def disqualified(kernel: Kernel, machine: Machine) -> list[tuple[str, str]]:
    """The algorithms for this kind of kernel that can't do this one, each with the reason."""
    return product_refusals(kernel)
