"""Follows one call through a graph, and lays it out as cells without branches, loops or symbols."""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from assay.check.program.cells import Cell, OverBudget, Readable, box_of, work_of
from assay.check.program.noise import slack_of
from assay.check.program.windows import STEP_WORK, WORKING_BYTES, Evaluator
from assay.errors import Location
from assay.ir.dtypes import F32, DType
from assay.ir.graph import Array, Graph, Node, Op
from assay.ir.size import Symbol, evaluate
from assay.ops import (
    Cond,
    Constant,
    Convert,
    DefineSize,
    HostCall,
    Matmul,
    Reduce,
    Require,
    Reshape,
    Scan,
    SizeValue,
    View,
    While,
)

BASE_WORK = 20e6
_MOST_CELLS_IN_LOOPS = 2000


class Event(NamedTuple):
    """What the caller can see of a call: a host call, a failed `Require`, or, with no node, its end."""

    node: Node | None
    cells: Sequence[Cell]


# A host call is answered with its results, or with None if the compiled code did not make it.
Walk: TypeAlias = Generator[Event, Sequence[Readable] | None, list[Cell]]


class Unrolling:
    def __init__(self, graph: Graph, inputs: Sequence[Readable], sizes: Mapping[Symbol, int]) -> None:
        # The allowance grows with each cell, by twice the time that NumPy would take for it.
        self.evaluator = Evaluator(5 * BASE_WORK)
        self.cells: list[Cell] = []
        self.choices: list[Cell] = []  # the conditions and sizes that have steered the call
        self.requirements: list[Cell] = []
        self._sizes = dict(sizes)
        self._unsettled: list[tuple[Node, Cell]] = []
        self._looped = 0
        given = [self._data(x, value.dtype) for x, value in zip(inputs, graph.inputs, strict=True)]
        self._walk = self._call(graph, given)

    def next_event(self, results: Sequence[Readable] | None = None) -> Event:
        with np.errstate(all="ignore"):
            return self._walk.send(results)

    def close(self) -> None:
        """Breaks the cycles, so that the user's arrays need not wait for the collector."""
        self._walk.close()
        self.__dict__.clear()

    def whole(self, cells: Sequence[Cell]) -> list[Array]:
        if _bytes(cells) > WORKING_BYTES:
            raise OverBudget("a host call would need more memory than the check may use")
        return [value[0] for value in self.evaluator.read([(cell, cell.box) for cell in cells])]

    def _call(self, graph: Graph, inputs: list[Cell]) -> Walk:
        outputs = yield from self._region(graph, inputs)
        yield from self._settle()
        yield Event(None, outputs)
        return outputs

    def _region(self, graph: Graph, inputs: Sequence[Cell]) -> Walk:
        cells = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            op, operands = node.op, [cells[value] for value in node.inputs]
            if isinstance(op, Require):
                self._unsettled.append((node, operands[0]))
            elif isinstance(op, HostCall | DefineSize | Cond | While):
                yield from self._settle()
                cells.update(zip(node.outputs, (yield from self._control(node, operands)), strict=True))
            else:
                cells[node.output] = self._computed(node, operands)
        return [cells[value] for value in graph.outputs]

    def _settle(self) -> Walk:
        """Conditions are computed together, since they often share most of their work."""
        unsettled, self._unsettled = self._unsettled, []
        conditions = [cell for _, cell in unsettled]
        self.requirements += conditions
        for (node, _), holds in zip(unsettled, self.whole(conditions), strict=True):
            if not holds:
                yield Event(node, ())
        return []

    def _control(self, node: Node, operands: list[Cell]) -> Walk:
        op = node.op
        if isinstance(op, DefineSize):
            self._sizes[Symbol(op.symbol)] = int(self._choose(operands[0]))
            return []
        if isinstance(op, Cond):
            return (
                yield from self._region(
                    op.if_true if self._choose(operands[0]) else op.if_false, operands[1:]
                )
            )
        if isinstance(op, While):
            state, fixed = operands[: len(node.outputs)], operands[len(node.outputs) :]
            while True:
                before = len(self.cells)
                (goes_on,) = yield from self._region(op.test, state + fixed)
                yield from self._settle()
                if not self._choose(goes_on, state):
                    return state
                state = yield from self._region(op.body, state + fixed)
                self._looped += len(self.cells) - before + 1
                if self._looped > _MOST_CELLS_IN_LOOPS:
                    raise OverBudget("a loop runs too often to be followed")
        assert isinstance(op, HostCall)
        results = yield Event(node, operands)
        if results is None:
            call = _SkippedCall(self, op, operands)
            results = (
                call.results
                if op.defines
                else [
                    _SkippedResult(call, position, self._shape(value.shape))
                    for position, value in enumerate(node.outputs)
                ]
            )
        self._sizes.update(op.defined_sizes((), results))  # type: ignore[arg-type]
        return [self._data(x, v.dtype, node.location) for x, v in zip(results, node.outputs, strict=True)]

    def _choose(self, cell: Cell, state: Sequence[Cell] = ()) -> Any:
        self.choices.append(cell)
        kept = state if _bytes(state) <= WORKING_BYTES // 4 else ()  # or each turn would start from the first
        requests = [(each, each.box) for each in (cell, *kept)]
        values = self.evaluator.read(requests)
        self.evaluator.keep(requests, values)
        return values[0][0]

    def _shape(self, shape: Sequence[Any]) -> tuple[int, ...]:
        return tuple([evaluate(dim, self._sizes) for dim in shape])

    def _data(self, data: Readable, dtype: DType, location: Location | None = None) -> Cell:
        self.cells.append(Cell(len(self.cells), dtype, data.shape, location, data))
        return self.cells[-1]

    def _computed(self, node: Node, inputs: list[Cell]) -> Cell:
        op, dtype = node.op.with_sizes(self._sizes), node.output.dtype
        shape, location = self._shape(node.output.shape), node.location
        if 0 in shape:
            return self._data(np.empty(shape, dtype.numpy), dtype, location)
        if isinstance(op, Constant | SizeValue):
            return self._data(op.reference(), dtype, location)
        if isinstance(op, View) and isinstance(x := inputs[0].data, np.ndarray):
            if not isinstance(op, Reshape) or x.flags.c_contiguous:
                return self._data(op.reference(x), dtype, location)
        elif isinstance(op, Reduce | Scan | Matmul) and inputs[0].dtype.is_half:
            # Spelled out, so that chunks are combined in float32 too.
            wide = [self._cell(Convert(F32), [x], F32, x.shape, location) for x in inputs]
            result = self._cell(op, wide, F32 if dtype.is_half else dtype, shape, location)
            return self._cell(Convert(dtype), [result], dtype, shape, location)
        return self._cell(op, inputs, dtype, shape, location)

    def _cell(
        self, op: Op, inputs: list[Cell], dtype: DType, shape: tuple[int, ...], location: Location | None
    ) -> Cell:
        cell = Cell(len(self.cells), dtype, shape, location, None, op, tuple(inputs))
        count, work = math.prod(shape), 0.0
        if inputs and count:
            work = work_of(cell, cell.box, [x.box for x in inputs])
            cell.slack = max(slack_of(op, inputs[-1].dtype, dtype), *[x.slack for x in inputs])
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
