"""The way into the CPU back end: a kernel's candidate configs, and the schedule of each kind."""

from __future__ import annotations

from collections.abc import Sequence

from assay.cpu.attention import AttentionConfig, attention_configs, schedule_attention
from assay.cpu.contraction import schedule_contraction, tile_configs
from assay.cpu.convolution import conv_configs, conv_refusals, schedule_conv
from assay.cpu.convolution.algorithm import ConvConfig
from assay.cpu.convolution.chain import ChainConfig, chain_configs, schedule_chain
from assay.cpu.integer import IntegerConfig, integer_configs, schedule_integer
from assay.cpu.order import OrderConfig, order_configs, schedule_order
from assay.cpu.product import TileConfig
from assay.cpu.rows import RowsConfig, rows_configs, schedule_rows
from assay.cpu.scatter import ScatterConfig, scatter_configs, schedule_scatter
from assay.kernels.chain import links_of
from assay.kernels.convolution import geometry
from assay.kernels.expr import Convolution, Ranked, Scattered
from assay.kernels.integer import IntegerProduct
from assay.kernels.kernel import Kernel
from assay.loops.phase import Config, Machine, Schedule

SCHEDULES: dict[type, Schedule] = {
    RowsConfig: schedule_rows,
    TileConfig: schedule_contraction,
    IntegerConfig: schedule_integer,
    ConvConfig: schedule_conv,
    ChainConfig: schedule_chain,
    AttentionConfig: schedule_attention,
    ScatterConfig: schedule_scatter,
    OrderConfig: schedule_order,
}


def candidates(kernel: Kernel, machine: Machine) -> Sequence[Config]:
    """The configs that can run a kernel. The first is the formula's choice."""
    first = kernel.stages[0]
    if isinstance(first.value, Scattered):
        return scatter_configs(kernel, machine)
    if isinstance(first.value, Ranked):
        return order_configs(kernel, machine)
    if first.attention:
        return attention_configs(kernel, machine)
    if links := links_of(kernel):
        return chain_configs(links, machine)
    own: list[Config] = []
    if isinstance(first.contraction, IntegerProduct):
        own += integer_configs(kernel, machine)
    elif not isinstance(first.contraction, Convolution):
        own += tile_configs(kernel, machine)
    elif parts := geometry(first):
        own += conv_configs(parts, machine)
    rows = rows_configs(kernel, machine)
    return [*own, rows[0], rows[-1]] if own else rows


def disqualified(kernel: Kernel, machine: Machine) -> list[tuple[str, str]]:
    """The algorithms for this kind of kernel that can't do this one, each with the reason."""
    parts = geometry(kernel.stages[0])
    return conv_refusals(parts, machine) if parts and len(kernel.stages) == 1 else []
