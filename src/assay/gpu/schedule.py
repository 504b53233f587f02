"""The way into the GPU back end: a kernel's candidate configs, and the code for one of them."""

from __future__ import annotations

from typing import TypeAlias

from assay.gpu.order import OrderConfig, order_configs, schedule_order
from assay.gpu.plain import PlainConfig, schedule_plain
from assay.gpu.rows import RowsConfig, rows_configs, schedule_rows
from assay.gpu.scatter import ScatterConfig, scatter_configs, schedule_scatter
from assay.gpu.tiles import ALGORITHMS, ProductConfig, product_configs, product_refusals, schedule_product
from assay.kernels.kernel import Kernel
from assay.loops.phase import Machine, Phase

Config: TypeAlias = RowsConfig | PlainConfig | ProductConfig | ScatterConfig | OrderConfig

_ALGORITHMS: dict[type, str] = {
    RowsConfig: "rows",
    PlainConfig: "plain",
    ScatterConfig: "scatter",
    OrderConfig: "order",
    **ALGORITHMS,
}
ALGORITHM_NAMES = tuple(dict.fromkeys(_ALGORITHMS.values()))


def algorithm_of(config: Config) -> str:
    return _ALGORITHMS[type(config)]


def candidates(kernel: Kernel, machine: Machine) -> list[Config]:
    """The configs that can run a kernel. The first is the formula's choice."""
    if lookups := scatter_configs(kernel, machine) or order_configs(kernel, machine):
        return [*lookups]
    own: list[Config] = [*product_configs(kernel, machine)]
    rows = rows_configs(kernel, machine)
    return [*own, *(rows[:1] if own else rows), PlainConfig()]


def disqualified(kernel: Kernel, machine: Machine) -> list[tuple[str, str]]:
    """The algorithms for this kind of kernel that can't do this one, each with the reason."""
    return product_refusals(kernel)


def schedule(kernel: Kernel, machine: Machine, config: Config) -> list[Phase]:
    """The phases run one after another. Buffers that are not the kernel's own pass results between them."""
    if isinstance(config, ProductConfig):
        return schedule_product(kernel, machine, config)
    if isinstance(config, ScatterConfig):
        return schedule_scatter(kernel, machine, config)
    if isinstance(config, OrderConfig):
        return schedule_order(kernel, machine, config)
    if isinstance(config, RowsConfig):
        return schedule_rows(kernel, machine, config)
    return schedule_plain(kernel, machine)
