"""Computes boxes of cells on demand, in bounded memory."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter

import numpy as np

from assay.check.program import cells
from assay.check.program.boxes import Box, contains, extents, halves, key_of, volume
from assay.check.program.bundles import Bundle, Pick
from assay.check.program.cells import Cell, OverBudget, Request
from assay.check.program.folds import Folds, Task, shifted
from assay.check.program.layers import Apply, Layers, joined, moved, reference, three_layers
from assay.check.program.plans import MOST_BOXES, STEP_WORK, Plan, Step, add_box
from assay.check.program.stops import Stop, find_stops
from assay.ir.graph import Op
from assay.ops import (
    Broadcast,
    Concatenate,
    Conv,
    Gather,
    Iota,
    Ordering,
    Scan,
    Scatter,
    SearchSorted,
    Update,
    View,
)
from assay.ops.restride import Restride

WORKING_BYTES = 48 << 20
_REMEMBERED_BYTES = 16 << 20
_SMALL_BYTES = 64 << 10
_LONGEST_CHUNKED_CHAIN = 12  # of convolutions; chunks of a deeper network would use up any allowance
_NO_ROOM = "one element needs more memory than the check may use"


class Evaluator:
    """`apply(op, inputs, cell number)` computes an op, in `appetite` times the memory of its operands."""

    def __init__(
        self,
        allowance: float,
        apply: Apply = reference,
        appetite: int = 1,
    ) -> None:
        self.allowance = allowance  # of work that is left
        self.spent = 0.0
        self.spare_bytes = 0  # more memory, for programs that chunks don't suit
        self.onlooker: Callable[[Cell, Box, Sequence[Layers]], None] | None = None  # of each op's operands
        self._apply = apply
        self._appetite = appetite
        self._chunk = max(WORKING_BYTES // (64 * appetite), 1)  # elements
        self._folds = Folds(self._read, self._compute, self._spend, self._chunk)
        self._remembered: dict[Cell, list[tuple[Box, Layers]]] = {}  # least recently used first
        self._remembered_bytes = 0
        self._held: dict[Cell, list[tuple[Box, Layers]]] | None = None  # while it goes from stop to stop

    def read(self, requests: Sequence[Request], plan: Plan | None = None) -> list[Layers]:
        tasks, answer = [self._read(requests, plan)], None
        self._held = None  # a read that ran out of budget has left its own
        with np.errstate(all="ignore"):
            while tasks:
                try:
                    tasks.append(tasks[-1].send(answer))
                    answer = None
                except StopIteration as done:
                    tasks.pop()
                    answer = done.value
        assert answer is not None
        return answer

    def plan(
        self, requests: Sequence[Request], chunked: bool = False, until: Callable[[Plan], bool] | None = None
    ) -> Plan:
        """Propagates the boxes backwards, as far as data, remembered boxes and, if `chunked`, large folds.

        It stops with a part of the plan once `until` holds, which sees the step that was added last.
        """
        plan, waiting = Plan(), list[tuple[int, Cell]]()

        def demand(cell: Cell, box: Box | None) -> None:
            if box is not None and cell.data is None and volume(box):
                if cell not in plan.boxes:
                    heapq.heappush(waiting, (-cell.number, cell))
                box = cells.rounded_up(cell, box, self._chunk)
                add_box(plan.boxes.setdefault(cell, []), box, STEP_WORK / (1 + cell.depth_cost))

        for request in requests:
            demand(*request)
        while waiting and not (until and plan.steps and until(plan)):
            _, cell = heapq.heappop(waiting)
            for box in plan.boxes[cell]:
                if (value := self._recall(cell, box)) is not None:
                    plan.known[cell, box] = value
                    continue
                needed = cells.sources(cell, box)
                if chunked and self._folds.is_large(cell, needed):
                    plan.folds.append((cell, box))
                    continue
                plan.steps.append(Step(cell, box, needed))
                plan.element_work += cells.work_of(cell, box, needed)
                for source, part in zip(cell.inputs, needed, strict=True):
                    demand(source, part)
        plan.steps.reverse()
        return plan

    def _read(self, requests: Sequence[Request], plan: Plan | None = None) -> Task:
        plan = plan or self.plan(requests)
        if math.isinf(plan.work):
            raise OverBudget(cells.TOO_MANY_TURNS)
        large = [step for step in plan.steps if self._folds.is_large(step.cell, step.needed)]
        # In chunks, each of a chain of large folds computes the whole chain before it again.
        spare_bytes = self.spare_bytes * (len(large) > 4)
        is_deep = sum(isinstance(step.cell.op, Conv) for step in large) > _LONGEST_CHUNKED_CHAIN
        if is_deep and self._appetite > 1:
            spare_bytes = 3 * WORKING_BYTES  # what the noise of an ImageNet layer takes
        if is_deep and not self._fits(plan, requests, spare_bytes):
            self._spend(STEP_WORK * len(plan.steps) / 2)
            corner = [(cell, tuple((start, start + 1) for start, _ in box)) for cell, box in requests[:1]]
            if not self._fits(self.plan(corner), corner, spare_bytes):
                raise OverBudget(_NO_ROOM)
            return (yield self._read_halves(requests))
        sorts_in_vain = any(isinstance(s.cell.op, Ordering) and s.box[-1] != s.cell.box[-1] for s in large)
        if sorts_in_vain or not self._fits(plan, requests, spare_bytes):
            self._spend(STEP_WORK * len(plan.steps) / 2)
            if self._held is None and self._appetite == 1:
                stops = find_stops(plan, plan.holders(requests), WORKING_BYTES // 4)
                if len(stops) > 1:
                    return (yield self._read_in_stages(requests, stops))
            plan = self.plan(requests, chunked=True)
            if not self._fits(plan, requests):
                return (yield self._read_halves(requests))
        for cell, box in reversed(plan.folds):
            value = self._recall(cell, box) or (yield self._folds.fold(cell, cells.sources(cell, box), box))
            plan.known[cell, box] = value
            self._remember(cell, box, value)
        self._spend(plan.work)
        return self._run(plan, requests)

    def _read_in_stages(self, requests: Sequence[Request], stops: Sequence[Stop]) -> Task:
        self._held = {}
        for held, product in stops:
            values = yield self._read(held)
            self._held = {}
            for (cell, box), value in zip(held, values, strict=True):
                self._held.setdefault(cell, []).append((box, value))
            value = yield self._read_product(*product)
            self._held.setdefault(product[0], []).append((product[1], value))
        values = yield self._read(requests)
        self._held = None
        return values

    def _read_product(self, cell: Cell, box: Box) -> Task:
        """A few heads or rows at a time, as long as those share little of their work."""
        plan = self.plan([(cell, box)])
        axis = next((axis for axis, length in enumerate(extents(box)[:-1]) if length > 1), None)
        if axis is not None and not self._fits(plan, [(cell, box)]):
            low, high = halves(box, axis)
            if self.plan([(cell, low)]).work < 0.75 * plan.work:
                parts = (yield self._read_product(cell, low)), (yield self._read_product(cell, high))
                return joined(axis, *parts)
        return (yield self._read([(cell, box)], plan))[0]

    def _read_halves(self, requests: Sequence[Request]) -> Task:
        if len(requests) > 1:
            middle = len(requests) // 2
            return (yield self._read(requests[:middle])) + (yield self._read(requests[middle:]))
        ((cell, box),) = requests
        if volume(box) == 1:
            raise OverBudget(_NO_ROOM)
        axis = int(np.argmax(extents(box)))
        return [joined(axis, *(yield self._read_halves([(cell, half) for half in halves(box, axis)])))]

    def _spend(self, work: float) -> None:
        if work > self.allowance:
            raise OverBudget("the reference would take too long")
        self.allowance -= work
        self.spent += work

    def _fits(self, plan: Plan, requests: Sequence[Request], spare_bytes: int = 0) -> bool:
        def size(cell: Cell, box: Box) -> int:
            return volume(box) * cell.dtype.size

        layers, owners = min(self._appetite, 3), plan.owners()
        live = {owners.get(request, request) for request in plan.holders(requests)}
        held = sum(size(*request) for request in live)
        for step in reversed(plan.steps):
            cell, box, needed = step
            for read in plan.reads(step):
                if (request := owners.get(read, read)) not in live:
                    live.add(request)
                    held += size(*request)
            pairs = enumerate(zip(cell.inputs, needed, strict=True))
            operands = [size(c, b) for n, (c, b) in pairs if b is not None and not cells.is_free(cell, n)]
            scratch = 0 if isinstance(cell.op, View | Update | Pick) else max([size(cell, box), *operands])
            scratch *= _scratch_factor(cell, self._appetite)
            if held * layers + scratch * self._appetite > WORKING_BYTES + spare_bytes:
                return False
            if (cell, box) in live:
                held -= size(cell, box)
        return not plan.folds or held * layers <= WORKING_BYTES // 4  # folds need room of their own

    def _run(self, plan: Plan, requests: Sequence[Request]) -> list[Layers]:
        values, uses = plan.known, dict[Request, int]()
        for request in (*plan.holders(requests), *(read for step in plan.steps for read in plan.reads(step))):
            uses[request] = uses.get(request, 0) + 1
        # Results of updates that nothing else sees, so that a chain of updates works on one copy.
        private: set[Request] = set()

        def fetch(cell: Cell, box: Box, to_keep: bool = False) -> tuple[Layers, bool]:
            if not volume(box):
                return (np.empty(extents(box), cell.dtype.numpy),), False
            if cell.data is not None:
                return (np.asarray(cell.data[key_of(box)]),), False
            holder = plan.holder(cell, box)
            uses[holder] -= 1
            value = values[holder] if uses[holder] else values.pop(holder)
            if holder[1] != box:
                value = moved(itemgetter(key_of(box, holder[1])), value)
            if to_keep and holder in private and uses[holder]:
                value = moved(np.array, value)
            return value, holder in private

        for cell, box, needed in plan.steps:
            op, own = cell.op, False
            pairs = [(c, b) for c, b in zip(cell.inputs, needed, strict=True) if b is not None]
            fetched = [fetch(c, b, isinstance(op, View | Update)) for c, b in pairs]
            inputs = [value for value, _ in fetched]
            if isinstance(op, View):
                value = moved(partial(cells.view_part, cell, box, pairs[0][1]), inputs[0])
                own = fetched[0][1] and not isinstance(op, Broadcast | Restride)
            elif isinstance(op, Update):
                value, own = _updated(cell, box, needed, inputs, fetched[0][1])
            elif isinstance(op, Concatenate):
                value = joined(op.axis, *inputs)
            elif isinstance(op, Iota):
                value = (np.arange(*box[0], dtype=np.int64),)
            elif isinstance(op, Pick):
                value = moved(itemgetter(key_of(box)), op.views(inputs[0]))
            elif isinstance(op, Bundle):
                value = op.packed(self._apply, inputs, cell.number)
                if value[0].nbytes <= _REMEMBERED_BYTES // 2:
                    self._remember(cell, box, value)
            else:
                assert op is not None
                if isinstance(op, Scatter):
                    inputs[2:] = shifted(inputs[2:], box)
                elif isinstance(op, Conv):
                    op = cells.conv_part(cell, box).local_op()
                value = self._apply(op, inputs, cell.number)
                if self.onlooker:
                    self.onlooker(cell, box, inputs)
                if isinstance(op, Scan):
                    value = moved(itemgetter(key_of(box, pairs[0][1])), value)
                elif isinstance(op, Ordering):
                    value = moved(itemgetter((..., slice(*box[-1]))), value)
                if value[0].base is not None:  # a bitcast shares memory, and a part keeps the whole alive
                    value = moved(np.array, value)
                if value[0].nbytes <= _SMALL_BYTES:
                    self._remember(cell, box, value)
            values[cell, box] = value
            if own:
                private.add((cell, box))
        return [fetch(cell, box)[0] for cell, box in requests]

    def _compute(self, cell: Cell, op: Op, *inputs: Layers) -> Layers:
        self._spend(STEP_WORK + sum(value[0].size for value in inputs) / 2)
        return self._apply(op, inputs, cell.number)

    def close(self) -> None:
        """Breaks the cycle with its folds."""
        self.__dict__.clear()

    def remembered(self, is_wanted: Callable[[Cell], bool]) -> tuple[list[Request], list[Layers]]:
        """What another evaluator can `keep`."""
        found = [(cell, *entry) for cell, its in self._remembered.items() if is_wanted(cell) for entry in its]
        return [(cell, box) for cell, box, _ in found], [value for _, _, value in found]

    def keep(self, requests: Sequence[Request], values: Sequence[Layers]) -> None:
        """Lets later reads start from these results."""
        for (cell, box), value in zip(requests, values, strict=True):
            if cell.data is None and value[0].nbytes <= _REMEMBERED_BYTES and self._recall(cell, box) is None:
                self._remember(cell, box, moved(np.array, value))

    def _remember(self, cell: Cell, box: Box, value: Layers) -> None:
        entries = self._remembered.setdefault(cell, [])
        entries.append((box, value))
        self._remembered_bytes += _bytes(value)
        if len(entries) > MOST_BOXES:
            self._remembered_bytes -= _bytes(entries.pop(0)[1])
        while self._remembered_bytes > _REMEMBERED_BYTES:
            oldest = self._remembered.pop(next(iter(self._remembered)))
            self._remembered_bytes -= sum(_bytes(old) for _, old in oldest)

    def _recall(self, cell: Cell, box: Box) -> Layers | None:
        for outer, value in self._held.get(cell, ()) if self._held else ():
            if contains(outer, box):
                return moved(itemgetter(key_of(box, outer)), value)
        for outer, value in self._remembered.get(cell, ()):
            if contains(outer, box):
                self._remembered[cell] = self._remembered.pop(cell)
                return moved(itemgetter(key_of(box, outer)), value)
        return None


def _scratch_factor(cell: Cell, appetite: int) -> int:
    """Some references make copies of their operands, or arrays of positions."""
    if isinstance(cell.op, Ordering):
        return 16 // min(cell.inputs[0].dtype.size, 4) if appetite == 1 else 4
    return 3 if isinstance(cell.op, Scatter | Gather | SearchSorted) and appetite == 1 else 1


def _bytes(value: Layers) -> int:
    return sum(layer.nbytes + 500 for layer in value)


def _updated(
    cell: Cell, box: Box, needed: list[Box | None], inputs: list[Layers], own: bool
) -> tuple[Layers, bool]:
    """`box` of an update, and whether nothing else sees its memory. `own` says that of the first input."""
    assert isinstance(cell.op, Update)
    if needed[1] is None:
        return inputs[0], own
    if needed[0] is None:
        flips = [slice(None, None, 1 if step > 0 else -1) for step in cell.op.steps]
        return moved(itemgetter((*flips, ...)), inputs[0]), own
    base, part = inputs
    if len(base) != len(part):
        own = own and len(base) == 3
        base, part = three_layers(base), three_layers(part)
    if not own:
        base = moved(np.array, base)
    _, target = cells.updated_part(cell.op, cell.inputs[1].shape, box)
    for layer, new in zip(base, part, strict=True):
        layer[target] = new
    return base, True
