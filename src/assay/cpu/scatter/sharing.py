"""How a scatter is cut into tasks. There are three ways, and they combine.

- *Blocks* cut an axis of the target that the stage loops over, such as a batch.
- *Parts* cut the updates. Each part but the first fills a table of its own, and the tables are merged.
- *Owners* cut the range of an index. Each owner reads all indices and takes the updates in its range.

Only parts change the order in which an element gets its updates, so only they ignore the number of threads.
The counts are expressions in the sizes: the best way may be known only at run time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from assay.cpu.scatter.layout import Layout, count, longest
from assay.cpu.task import CACHE_LINE, TASK_COST, Machine
from assay.cpu.vectorise import plan_stage
from assay.ir.size import Dim, Symbol, substitute
from assay.kernels.expr import Expr, dense_element, extent, points
from assay.kernels.stage import Stage, may_reorder

_MOST_PARTS = 64
_MOST_BYTES_IN_TABLES = 64 << 20
# A table has to be cleared and merged, so a part should have this many updates for each of its bins.
# The second part halves the time, so it pays sooner than the later ones.
_UPDATES_FOR_EACH_BIN, _UPDATES_FOR_EACH_BIN_OF_TWO = 8, 1
_ROW_PENALTY = 4  # rows are added as quickly as tables are merged, and owners serve them nearly as well
_LEAST_BLOCK_BYTES = 1024  # where blocks lie side by side, and so each has to go through all the updates
_BLOCKS_FOR_EACH_THREAD = 4
_UPDATE_COST = 6
_LEAST_TASKS_FOR_OWNER = 4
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


def holds(*conditions: tuple[Dim, Dim]) -> Dim:
    """1 if in each pair of sizes the first is at most the second, or else 0."""
    excesses = [need // (have + 1) for need, have in conditions]
    return 0 if any(isinstance(x, int) and x for x in excesses) else 1 // (1 + sum(excesses))


def ladder(most: int, allowed: Callable[[int], Iterable[tuple[Dim, Dim]]]) -> Dim:
    """The greatest of 1, 2, 4 and so on up to `most` whose conditions hold. They must only get stricter."""
    total: Dim = 1
    rung = 1
    while rung < most:
        below, rung = rung, min(2 * rung, most)
        total = total + (rung - below) * holds(*allowed(rung))
    return total


def share(layout: Layout, machine: Machine) -> Sharing:
    def real(size: Dim) -> Dim:
        return substitute(size, machine.fixed)

    node, threads, item = layout.node, machine.threads, layout.node.dtype.size
    work = real(_work(layout, machine))
    updates, bins, table_bytes = map(
        real, (count(layout.colliding), count(node.over), item * count(layout.table))
    )

    block_axis = longest(layout.apart or (a for a in layout.table if a not in node.over), machine.hints)
    room = real(extent(block_axis)) if block_axis else 1
    if block_axis and not layout.apart:
        room = room * real(count(layout.table[layout.table.index(block_axis) + 1 :])) * item
        room = room // _LEAST_BLOCK_BYTES

    def parts_pay(parts: int) -> list[tuple[Dim, Dim]]:
        for_each_bin = _UPDATES_FOR_EACH_BIN_OF_TWO if parts == 2 else _UPDATES_FOR_EACH_BIN
        return [
            (parts * for_each_bin * (_ROW_PENALTY if layout.row else 1) * bins, updates),
            (parts * TASK_COST, work),
            (parts * room, _MOST_PARTS),
            ((parts - 1) * table_bytes, _MOST_BYTES_IN_TABLES),
        ]

    part_axis = longest(layout.colliding, machine.hints)
    parts = ladder(_MOST_PARTS, parts_pay) if part_axis and may_split(layout) else 1
    most_blocks = threads * (_BLOCKS_FOR_EACH_THREAD if layout.apart and threads > 1 else 1)
    blocks = ladder(most_blocks, lambda blocks: [(blocks, room), (blocks * TASK_COST, work)])

    def owners_pay(owners: int) -> list[tuple[Dim, Dim]]:
        assert layout.owned
        row_bytes = real(count(layout.row)) * item
        # Either rows are long enough to be the main cost, or the target is far out of cache.
        weight = holds((CACHE_LINE, row_bytes)) + holds(
            (_CACHES_FOR_OWNERS * machine.target.l2_bytes, table_bytes)
        )
        return [
            (1, weight),
            (owners, real(extent(layout.owned))),
            (owners * _LEAST_TASKS_FOR_OWNER * TASK_COST, work),
            (owners * parts * blocks, threads),
        ]

    owners = ladder(threads, owners_pay) if layout.owned else 1
    rules = {Symbol("_blocks"): blocks, Symbol("_parts"): parts, Symbol("_owners"): owners}
    choices = {symbol: rule for symbol, rule in rules.items() if rule != 1}
    blocks, parts, owners = (symbol.dim if symbol in choices else 1 for symbol in rules)
    return Sharing(blocks, parts, owners, block_axis, part_axis, choices)


def may_split(layout: Layout) -> bool:
    """Whether updates may be combined with each other before they reach the target."""
    return layout.node.kind != "set" and may_reorder(layout.node.kind, layout.node.dtype)


def _work(layout: Layout, machine: Machine) -> Dim:
    """In instructions."""

    def cost(value: Expr, axes: tuple[Symbol, ...]) -> float:
        stage = Stage(axes, dense_element(value.dtype, axes), value)
        return plan_stage(stage, machine, 1).cost / points(axes, machine.hints)

    steering = _UPDATE_COST + sum(cost(index, layout.loops) for index in layout.indices.values())
    sixteenths = math.ceil(16 * cost(layout.update, (*layout.loops, *layout.row)))
    return count(layout.loops) * (16 * math.ceil(steering) + sixteenths * count(layout.row)) // 16
