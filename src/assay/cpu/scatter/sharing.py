"""How a scatter is cut into tasks. There are three ways, and they combine.

- *Blocks* cut an axis of the target that the stage loops over, such as a batch.
- *Parts* cut the updates. Each part but the first fills a table of its own, and the tables are merged.
- *Owners* cut the range of an index. Each owner reads all indices and takes the updates in its range.

Owners change neither the code that computes an update nor the order in which an element gets its updates,
so only their number may follow that of the threads.
The counts are expressions in the sizes: the best way may be known only at run time.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from assay.cpu.task import CACHE_LINE, TASK_COST, Scope
from assay.cpu.vectorise import plan_stage
from assay.ir.size import Dim, Symbol, ceil_divide, estimate, substitute
from assay.kernels.expr import Expr, dense_element, extent, points
from assay.kernels.scatter_layout import Layout, count, longest
from assay.kernels.stage import Stage, may_reorder
from assay.loops.code import Value
from assay.loops.phase import Machine

PARTS = Symbol("_parts")

_MOST_TASKS = 64  # of each kind
_MOST_BYTES_IN_TABLES = 96 << 20
# A table has to be cleared and merged, so it takes this many updates for each bin to pay for one.
# The second part halves the time, so it pays sooner than the later ones.
_UPDATES_FOR_EACH_BIN, _UPDATES_FOR_SECOND_PART = 8, 2
_ROW_PENALTY = 4  # rows are added as quickly as tables are merged, and owners serve them nearly as well
_LEAST_BLOCK_BYTES = 1024  # where blocks lie side by side, and so each has to go through all the updates
_GRAIN = 16  # steps of an innermost axis that stay together, for whole vectors and cache lines
_UPDATE_COST = 6
_FRACTIONS = 16  # work is counted in sixteenths of an instruction, since an element is one lane of a vector
_TASK = 2 * _FRACTIONS * TASK_COST
_TASKS_FOR_OWNER = 4
_CACHES_FOR_OWNERS = 8  # picking out an element's updates costs about as much as a hit in the last cache


@dataclass(frozen=True)
class Sharing:
    """Each count is 1, or one of `choices`. The axes are those that blocks and parts cut."""

    blocks: Dim = 1
    parts: Dim = 1
    owners: Dim = 1
    block_axis: Symbol | None = None
    part_axis: Symbol | None = None
    choices: dict[Symbol, Dim] = field(default_factory=dict)

    @property
    def tasks(self) -> Dim:
        return self.blocks * self.parts * self.owners


class Cuts:
    """The range of each axis that a task covers."""

    def __init__(self, scope: Scope, layout: Layout, machine: Machine) -> None:
        self.scope, self.layout, self.hints = scope, layout, dict(machine.hints)
        self.ranges: dict[Symbol, tuple[Dim, Dim]] = {}

    def cut(self, axis: Symbol | None, number: Value, pieces: Dim) -> None:
        if axis is None or pieces == 1:
            return
        b, size = self.scope.b, self.scope.size
        grain = _GRAIN if axis in (self.layout.tiled, *self.layout.table[-1:]) else 1
        grains = size(ceil_divide(extent(axis), grain))
        start, stop = (
            b.minimum(grains * (number + end) // size(pieces) * grain, size(extent(axis))) for end in (0, 1)
        )
        first, length = (Symbol(f"_{name}{len(self.ranges)}") for name in ("from", "length"))
        self.scope.values |= {first: start, length: stop - start}
        self.scope.phase.largest[length] = extent(axis)
        self.hints[length] = estimate(extent(axis), self.hints)
        self.ranges[axis] = first.dim, length.dim

    def of(self, axis: Symbol) -> tuple[Dim, Dim]:
        return self.ranges.get(axis, (0, extent(axis)))


def affordable(most: int, *budgets: tuple[Dim, Dim]) -> Dim:
    """How many of something, up to `most`, every pair of a budget and a price allows.

    Sizes have no `min`. With symbols this is a harmonic mean, which is a little less, and short to compute.
    """
    shares: Dim = 1
    for budget, price in budgets:
        if isinstance(budget, int) and isinstance(price, int):
            most = min(most, max(budget, 0) // max(price, 1))
    for budget, price in budgets:
        if most and not (isinstance(budget, int) and isinstance(price, int)):
            shares = shares + most * price // (budget + 1)
    return most // shares if most else 0


def share(layout: Layout, machine: Machine) -> Sharing:
    def real(axes: Iterable[Symbol]) -> Dim:
        return substitute(count(axes), machine.fixed)

    node, threads, item = layout.node, machine.threads, layout.node.dtype.size
    work, table_bytes = substitute(_work(layout, machine), machine.fixed), real(layout.table) * item

    block_axis = longest(layout.apart or (a for a in layout.table if a not in node.over), machine.hints)
    room = real([block_axis]) if block_axis else 1
    if block_axis and not layout.apart:
        room = real(layout.table[layout.table.index(block_axis) :]) * item // _LEAST_BLOCK_BYTES
    blocks = _evenly(1 + affordable(_MOST_TASKS - 1 if block_axis else 0, (room - 1, 1), (work, _TASK)))

    part_axis = longest(layout.colliding, machine.hints)
    bins = real(node.over) * (_ROW_PENALTY if layout.row else 1)
    head_start = (_UPDATES_FOR_EACH_BIN - _UPDATES_FOR_SECOND_PART) * bins
    tables = affordable(
        _MOST_TASKS - 1 if part_axis and may_split(layout) else 0,
        (real(layout.colliding) + head_start, _UPDATES_FOR_EACH_BIN * bins),
        (work, _TASK),
        (_MOST_TASKS - 1, room),  # blocks cost nothing, so parts only make up for a lack of them
        (_MOST_BYTES_IN_TABLES, table_bytes),
    )
    parts = _evenly(1 + tables)

    # Owners pay if rows are long enough to be the main cost, or if the target is far out of cache.
    gain = real(layout.row) * item // CACHE_LINE + table_bytes // (
        _CACHES_FOR_OWNERS * machine.target.l2_bytes
    )
    owners = 1 + affordable(
        threads - 1 if layout.owned else 0,
        (threads - 1, parts * blocks),
        (gain * threads, 1),
        (work, _TASKS_FOR_OWNER * _TASK),
    )
    rules = {Symbol("_blocks"): blocks, PARTS: parts, Symbol("_owners"): owners}
    choices = {symbol: rule for symbol, rule in rules.items() if rule != 1}
    blocks, parts, owners = (symbol.dim if symbol in choices else 1 for symbol in rules)
    return Sharing(blocks, parts, owners, block_axis, part_axis, choices)


def _evenly(tasks: Dim) -> Dim:
    """Rounds down to a number that threads can share equally."""
    return 1 << tasks.bit_length() - 1 if isinstance(tasks, int) else 2 * (tasks // 2) + 1 // tasks


def may_split(layout: Layout) -> bool:
    """Whether updates may be combined with each other before they reach the target."""
    return layout.node.kind != "set" and may_reorder(layout.node.kind, layout.node.dtype)


def _work(layout: Layout, machine: Machine) -> Dim:
    def cost(value: Expr, axes: tuple[Symbol, ...]) -> float:
        stage = Stage(axes, dense_element(value.dtype, axes), value)
        return plan_stage(stage, machine, 1).cost / points(axes, machine.hints)

    steering = _UPDATE_COST + sum(cost(index, layout.loops) for index in layout.indices.values())
    update = math.ceil(_FRACTIONS * cost(layout.update, (*layout.loops, *layout.row)))
    return count(layout.loops) * (math.ceil(_FRACTIONS * steering) + update * count(layout.row))
