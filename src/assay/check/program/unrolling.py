"""Follows one call through a graph, and lays it out as cells without branches, loops or symbols."""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from assay.check.program.boxes import box_of
from assay.check.program.bundles import Bundle, Failure, Native, picks_of
from assay.check.program.cells import Cell, OverBudget, Readable, work_of
from assay.check.program.evaluator import WORKING_BYTES, Evaluator
from assay.check.program.loops import Loops
from assay.check.program.plans import STEP_WORK
from assay.check.program.replay import live_nodes
from assay.check.program.slack import ROUNDED, SAME_BITS, slack_of
from assay.check.program.turns import shape_of
from assay.errors import Location
from assay.ir.dtypes import F32, I64, U8, DType
from assay.ir.graph import Array, Graph, Node, Op
from assay.ir.size import Symbol
from assay.locks import cached_property
from assay.ops import (
    Cond,
    Constant,
    Conv,
    Convert,
    DefineSize,
    HostCall,
    Loop,
    Matmul,
    NativeCall,
    Reduce,
    Require,
    Reshape,
    Scan,
    Scatter,
    SizeValue,
    View,
    While,
)

BASE_WORK = 20e6
_NATIVE_WORK = 5  # a guess, for each element


class Event(NamedTuple):
    """What the caller can see of a call: a host call, an error or, with neither, its end."""

    node: Node | None
    cells: Sequence[Cell]
    failure: Failure | None = None


# A host call is answered with its results, or with None if the compiled code did not make it.
Walk: TypeAlias = Generator[Event, Sequence[Readable] | None, list[Cell]]


class Unrolling:
    def __init__(self, graph: Graph, inputs: Sequence[Readable], sizes: Mapping[Symbol, int]) -> None:
        # The allowance grows with each cell, by twice the time that NumPy would take for it.
        self.evaluator = Evaluator(5 * BASE_WORK)
        self.cells: list[Cell] = []
        self.choices: list[Cell] = []  # the conditions and sizes that have steered the call
        self.requirements: list[Cell] = []  # those that have decided on errors
        self.failing: list[Cell] = []  # the one that raised, if a loop or a custom op did
        self.may_miss_errors = False  # some of what might raise was too dear to run
        self.sizes = dict(sizes)
        self._unsettled: list[tuple[Node, list[Cell]]] = []
        self._loops = Loops(self)
        given = [self._data(x, value.dtype) for x, value in zip(inputs, graph.inputs, strict=True)]
        self._walk = self._call(graph, given)

    def next_event(self, results: Sequence[Readable] | None = None) -> Event:
        try:
            with np.errstate(all="ignore"):
                return self._walk.send(results)
        except Failure as failure:
            return Event(None, (), failure.with_traceback(None))

    def close(self) -> None:
        """Breaks the cycles, so that the user's arrays need not wait for the collector."""
        self._walk.close()
        self.evaluator.close()
        self.__dict__.clear()

    def whole(self, cells: Sequence[Cell]) -> list[Array]:
        if _bytes(cells) > WORKING_BYTES:
            raise OverBudget("a host call would need more memory than the check may use")
        return [value[0] for value in self.evaluator.read([(cell, cell.box) for cell in cells])]

    def _call(self, graph: Graph, inputs: list[Cell]) -> Walk:
        outputs = yield from self.region(graph, inputs)
        self.settle()
        yield Event(None, outputs)
        return outputs

    def region(self, graph: Graph, inputs: Sequence[Cell]) -> Walk:
        cells = dict(zip(graph.inputs, inputs, strict=True))
        for node in live_nodes(graph):
            op, operands = node.op, [cells[value] for value in node.inputs]
            if isinstance(op, Require):
                self._unsettled.append((node, operands))
            elif isinstance(op, HostCall | NativeCall | DefineSize | Cond | While | Loop):
                self.settle()
                cells.update(zip(node.outputs, (yield from self._control(node, operands)), strict=True))
            else:
                value, op = node.output, op.with_sizes(self.sizes)
                cells[value] = self.computed(
                    op, operands, value.dtype, shape_of(value, self.sizes), node.location
                )
        return [cells[value] for value in graph.outputs]

    def settle(self) -> None:
        """Conditions are computed together, since they often share most of their work."""
        unsettled, self._unsettled = self._unsettled, []
        conditions = [operands[0] for _, operands in unsettled]
        for (node, operands), holds in zip(unsettled, self.whole(conditions), strict=True):
            self.requirements += operands[:1] if holds else operands
            if not holds:
                assert isinstance(node.op, Require)
                raise Failure(node.op.failure(node.location, self.whole(operands[1:])), node.location)

    def force(self, status: Cell) -> Array:
        """Runs a bundle now, since it may raise, and gives its last result."""
        self.settle()
        self.failing = [status]
        (value,) = self.whole([status])
        self.failing = []
        return value

    def _control(self, node: Node, operands: list[Cell]) -> Walk:
        op = node.op
        if isinstance(op, DefineSize):
            self.sizes[Symbol(op.symbol)] = int(self.choose(operands[0]))
            return []
        if isinstance(op, Cond):
            return (
                yield from self.region(op.if_true if self.choose(operands[0]) else op.if_false, operands[1:])
            )
        if isinstance(op, While):
            return (yield from self._loops.while_loop(node, op, operands))
        if isinstance(op, Loop):
            return (yield from self._loops.counted_loop(node, op, operands))
        if isinstance(op, NativeCall):
            return self._native_call(node, op.with_sizes(self.sizes), operands)
        assert isinstance(op, HostCall)
        results = yield Event(node, operands)
        if results is None:
            call = _SkippedCall(self, op, operands)
            results = (
                call.results
                if op.defines
                else [
                    _SkippedResult(call, position, shape_of(value, self.sizes))
                    for position, value in enumerate(node.outputs)
                ]
            )
        self.sizes.update(op.defined_sizes((), results))  # type: ignore[arg-type]
        return [self._data(x, v.dtype, node.location) for x, v in zip(results, node.outputs, strict=True)]

    def _native_call(self, node: Node, op: NativeCall, operands: list[Cell]) -> list[Cell]:
        picks = picks_of([*((v.dtype, shape_of(v, self.sizes)) for v in node.outputs), (I64, ())])
        work = _NATIVE_WORK * sum(map(math.prod, [x.shape for x in operands] + [x.shape for x in picks]))
        slack = SAME_BITS if all(x.slack == SAME_BITS for x in operands) else ROUNDED
        call = Native(picks, work, False, op, node.location)
        *results, status = self.bundle(call, operands, [slack] * len(picks), node.location)
        try:
            self.force(status)
            self.requirements.append(status)
        except OverBudget:
            self.may_miss_errors, self.failing = True, []
        return results

    def choose(self, cell: Cell, state: Sequence[Cell] = ()) -> Any:
        self.choices.append(cell)
        kept = state if _bytes(state) <= WORKING_BYTES // 4 else ()  # or each turn would start from the first
        requests = [(each, each.box) for each in (cell, *kept)]
        values = self.evaluator.read(requests)
        self.evaluator.keep(requests, values)
        return values[0][0]

    def _data(self, data: Readable, dtype: DType, location: Location | None = None) -> Cell:
        self.cells.append(Cell(len(self.cells), dtype, data.shape, location, data))
        return self.cells[-1]

    def bundle(
        self, op: Bundle, inputs: list[Cell], slacks: Sequence[int], location: Location | None
    ) -> list[Cell]:
        packed, results = self._cell(op, inputs, U8, (op.picks[-1].end,), None), []
        for pick, slack in zip(op.picks, slacks, strict=True):
            line = None if pick is op.picks[-1] else location
            results.append(self.computed(pick, [packed], pick.dtype, pick.shape, line))
            results[-1].slack = slack
        return results

    def computed(
        self, op: Op, inputs: list[Cell], dtype: DType, shape: tuple[int, ...], location: Location | None
    ) -> Cell:
        if 0 in shape:
            return self._data(np.empty(shape, dtype.numpy), dtype, location)
        if isinstance(op, Constant | SizeValue):
            return self._data(op.reference(), dtype, location)
        adds_up = isinstance(op, Reduce | Scan | Matmul | Conv) or (
            isinstance(op, Scatter) and op.kind in ("sum", "prod")
        )
        if isinstance(op, View) and isinstance(x := inputs[0].data, np.ndarray):
            if not isinstance(op, Reshape) or x.flags.c_contiguous:
                return self._data(op.reference(x), dtype, location)
        elif adds_up and inputs[0].dtype.is_half:
            # Spelled out, so that chunks are combined in float32 too.
            wide = [
                self._cell(Convert(F32), [x], F32, x.shape, location) if x.dtype.is_half else x
                for x in inputs
            ]
            result = self._cell(op, wide, F32 if dtype.is_half else dtype, shape, location)
            return self._cell(Convert(dtype), [result], dtype, shape, location)
        return self._cell(op, inputs, dtype, shape, location)

    def _cell(
        self, op: Op, inputs: list[Cell], dtype: DType, shape: tuple[int, ...], location: Location | None
    ) -> Cell:
        cell = Cell(len(self.cells), dtype, shape, location, None, op, tuple(inputs))
        count, work = math.prod(shape), op.work if isinstance(op, Bundle) else 0.0
        if inputs and count:
            work = work_of(cell, cell.box, [x.box for x in inputs])
            cell.slack = max(slack_of(op, inputs[-1].dtype, dtype), *[x.slack for x in inputs])
            cell.layers = max([x.layers for x in inputs]) + isinstance(op, Matmul | Conv)
            terms = math.prod(inputs[0].shape) / count if isinstance(op, Reduce) else 1
            cell.depth_cost = min(work / count + terms * max([x.depth_cost for x in inputs]), STEP_WORK)
        self.evaluator.allowance += 2 * work + 4 * STEP_WORK
        self.cells.append(cell)
        return cell


class OnDemand:
    """A cell that reads like an array."""

    def __init__(self, unrolling: Unrolling, cell: Cell) -> None:
        self._evaluator, self._cell, self.shape = unrolling.evaluator, cell, cell.shape

    def __getitem__(self, key: Any) -> Array:
        return self._evaluator.read([(self._cell, box_of(key))])[0][0]


def _bytes(cells: Sequence[Cell]) -> int:
    return sum(math.prod(cell.shape) * cell.dtype.size for cell in cells)


class _SkippedCall:
    """A host call without effect that compiled code did not make. Most are dead, so it runs only if read."""

    def __init__(self, unrolling: Unrolling, op: HostCall, inputs: Sequence[Cell]) -> None:
        self._unrolling, self._op, self._inputs = unrolling, op, inputs

    @cached_property
    def results(self) -> list[Any]:
        function = getattr(self._op.function, "__wrapped__", self._op.function)
        return [np.asarray(x) for x in function(*self._unrolling.whole(self._inputs))]


class _SkippedResult:
    def __init__(self, call: _SkippedCall, position: int, shape: tuple[int, ...]) -> None:
        self._call, self._position, self.shape = call, position, shape

    def __getitem__(self, key: Any) -> Any:
        return self._call.results[self._position][key]
