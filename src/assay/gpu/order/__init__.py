"""The schedules of sort, argsort, top-k and nonzero."""

from __future__ import annotations

from dataclasses import dataclass

from assay.gpu.counts import is_below
from assay.gpu.launch import UNBOUNDED, largest
from assay.gpu.order import network, selection
from assay.gpu.order.nonzero import find_nonzero
from assay.gpu.order.radix import sort_long_rows
from assay.gpu.rows import stage_phases
from assay.ir.size import Dim, estimate
from assay.kernels.kernel import Kernel
from assay.kernels.ordering import OrderedRows
from assay.loops.phase import Machine, Phase

_SECTOR = 32  # bytes that a load fetches at least
_SHORT_COLUMN = 256  # a block takes several of these, side by side


@dataclass(frozen=True)
class OrderConfig:
    algorithm = "order"
    # "network", "radix", "selection" or "ballots". With two, the length at launch decides which one runs.
    methods: tuple[str, ...]
    transposes: bool = False  # whether columns are copied into rows, and their results back

    def __str__(self) -> str:
        return f"order, {' or '.join(self.methods)}" + (", transposed" if self.transposes else "")


def order_configs(kernel: Kernel, machine: Machine) -> list[OrderConfig]:
    rows = OrderedRows.of(kernel.stages[-1])
    is_long = estimate(rows.length, machine.hints) > _SHORT_COLUMN
    choices = _methods(rows, machine)
    configs = [OrderConfig(methods) for methods in choices]
    return (
        [OrderConfig(choices[0], True), *configs]
        if is_long and rows.has_columns(machine.hints, _SECTOR)
        else configs
    )


def _methods(rows: OrderedRows, machine: Machine) -> list[tuple[str, ...]]:
    if rows.kind == "nonzero":
        return [("ballots",)]
    length = largest(rows.length, machine.fixed)
    selects = rows.kind == "top_k" and largest(rows.count, machine.fixed) <= selection.MOST_SELECTED
    for_long = [("selection",), ("radix",)] if selects else [("radix",)]
    if length == UNBOUNDED:
        return [("network", *for_long[0]), *for_long]
    return [("network",), *for_long] if length <= network.longest_row(rows, machine) else [*for_long]


def schedule_order(kernel: Kernel, machine: Machine, config: OrderConfig) -> list[Phase]:
    rows = OrderedRows.of(kernel.stages[-1])
    before, rows, after = rows.through_copies(machine.hints, _SECTOR) if config.transposes else ([], rows, [])
    return [
        *stage_phases(before, machine),
        *order_phases(rows, machine, config.methods),
        *stage_phases(after, machine),
    ]


def order_phases(rows: OrderedRows, machine: Machine, methods: tuple[str, ...] = ()) -> list[Phase]:
    """By default with the best methods."""
    methods = methods or _methods(rows, machine)[0]
    if methods == ("ballots",):
        return find_nonzero(rows, machine)
    if methods == ("network",):
        return [network.sort_short_rows(rows, machine, largest(rows.length, machine.fixed), 1)]
    phases = []
    is_short: Dim = 0
    if len(methods) > 1:
        longest = network.USUAL_SIZE
        is_short = is_below(rows.length, longest + 1)
        phases.append(network.sort_short_rows(rows, machine, longest, is_short))
    for_long = selection.select if methods[-1] == "selection" else sort_long_rows
    return phases + for_long(rows, machine, 1 - is_short)
