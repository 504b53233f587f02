"""The schedules of scatters. Their reductions, such as the range of the indices, share the pass."""

from __future__ import annotations

from dataclasses import dataclass

from assay.gpu.launch import largest
from assay.gpu.scatter import combining, ordered
from assay.gpu.scatter.sweep import THREADS
from assay.ir.size import estimate
from assay.kernels.expr import points
from assay.kernels.kernel import Kernel
from assay.kernels.scatter_layout import Layout, count, lay_out
from assay.kernels.stage import may_reorder
from assay.loops.phase import Machine, Phase

_METHODS = {
    "histograms": combining.by_histograms,
    "atomics": combining.by_atomics,
    "claims": ordered.by_claims,
    "sorted": ordered.by_sorting,
    "in order": ordered.in_order,
}
# One thread takes this many updates in about the time of an atomic, and of the launches that keep an order.
_AS_QUICK_AS_ATOMICS, _AS_QUICK_AS_LAUNCHES = 4, 32
_ENOUGH_THREADS = 1 << 15
_LARGE_TABLE, _SPARSE = 1 << 24, 64  # claims for so few updates of so many elements would waste memory


@dataclass(frozen=True)
class ScatterConfig:
    algorithm = "scatter"
    method: str

    def __str__(self) -> str:
        return f"scatter, {self.method}"


def scatter_configs(kernel: Kernel, machine: Machine) -> list[ScatterConfig]:
    layout, hints = lay_out(kernel.stages[0], machine.hints), machine.hints
    node, colliding = layout.node, largest(count(layout.colliding), machine.fixed)
    if node.kind != "set" and may_reorder(node.kind, node.dtype):
        methods = ["histograms", "atomics"] if _pays_for_histograms(layout, machine) else ["atomics"]
        methods += ["sorted"]
        is_quick_in_order = colliding <= _AS_QUICK_AS_ATOMICS
    else:
        updates, table = (points(axes, hints) for axes in ordered.deciding_axes(layout))
        methods = ["sorted"]
        if node.kind == "set":
            methods.insert(table > max(_LARGE_TABLE, _SPARSE * updates), "claims")
        threads = points(ordered.own_axes(layout), hints)
        is_quick_in_order = colliding <= _AS_QUICK_AS_LAUNCHES or threads >= _ENOUGH_THREADS
    methods.insert(0 if is_quick_in_order else len(methods), "in order")
    return [*map(ScatterConfig, methods)]


def _pays_for_histograms(layout: Layout, machine: Machine) -> bool:
    slots = estimate(count(combining.histogram_axes(layout)), machine.hints)
    updates = points((axis for axis in layout.stage.axes if axis not in layout.apart), machine.hints)
    is_enough = updates >= max(combining.UPDATES_FOR_EACH_SLOT * slots, THREADS)
    return is_enough and slots <= combining.most_slots(layout, machine.gpu)


def schedule_scatter(kernel: Kernel, machine: Machine, config: ScatterConfig) -> list[Phase]:
    return _METHODS[config.method](lay_out(kernel.stages[0], machine.hints), kernel.stages[1:], machine)
