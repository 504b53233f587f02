"""`If`, `Loop` and `Scan` inside a segment. What can't be done here, `host_steps` drives from Python."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy

from assay.errors import InternalError
from assay.ir.dtypes import I64
from assay.ir.graph import Value
from assay.ir.size import Dim
from assay.onnx.known import NeedsValue
from assay.onnx.model import Graph
from assay.onnx.ops.common import Lowering, np
from assay.onnx.ops.moving import only, with_room
from assay.onnx.ops.table import lowers
from assay.onnx.turns import counter_shapes, scan_inputs, scan_outputs
from assay.onnx.values import Narrow, map_tensors
from assay.ops import Cond, Loop, While
from assay.tracing.arrays.arguments import as_dim
from assay.tracing.arrays.found_sizes import found_size, is_found, require_equal
from assay.tracing.arrays.regions import Region, captured_by
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.arrays.value_ranges import bounded

_MOST_UNROLLED = 32  # turns
_MOST_UNROLLED_NODES = 4000  # in the trace, past which no turn is added
_GUESSED_TURNS = 16  # it steers only the schedules

# From the state and a row of each stack to the new state and the rows to stack.
Step: TypeAlias = Callable[[list[Any], list[Any]], tuple[list[Any], list[Any]]]


def _values(items: list[Any]) -> list[Value]:
    found: list[Value] = []
    map_tensors(lambda x: found.append(x.read()), items)
    return found


def _like(items: list[Any], values: Sequence[Value]) -> list[Any]:
    rest = iter(values)
    built: list[Any] = map_tensors(lambda _: new_array(next(rest)), items)
    return built


def _fitted(items: list[Any], model: list[Any], problem: str) -> list[Value]:
    """The values, which must have the types of the model's."""
    trace, kinds = active(), [map_tensors(lambda x: (x.element, x.ndim), side) for side in (items, model)]
    pairs = list(zip(_values(items), _values(model), strict=False))
    dims = [pair for x, y in pairs for pair in zip(x.shape, y.shape, strict=False)]
    if kinds[0] != kinds[1] or any(is_found(a - b) or not trace.sizes.would_be_equal(a, b) for a, b in dims):
        raise NoLowering(problem)
    for pair in dims:
        trace.sizes.equal(*pair)
    return [trace.reshape(x, y.shape) for x, y in pairs]


@contextlib.contextmanager
def _region(node: Lowering) -> Iterator[Region]:
    """An error in a graph that may never run must wait until it does."""
    for name in node.node.reads:  # made outside, they are made once
        node.scope.stored(name)
    try:
        with Region(node.node.op) as region:
            yield region
    except (ValueError, IndexError, MemoryError) as cause:
        if isinstance(cause, InternalError):
            raise
        raise NoLowering(f"its graph fails for some operands ({cause})") from None
    if any(map(region.sets_size_of, region.outputs)):
        raise NoLowering("its graph gives a tensor whose size depends on the data")


def _known(node: Lowering, x: Any, role: str) -> Any:
    """A tensor's only element, or None if that is computed from data."""
    try:
        return only(node.ints(x), role)
    except NeedsValue:
        return None


@lowers("If")
def if_(node: Lowering, condition: Any, *, then_branch: Graph, else_branch: Graph) -> Any:
    if (known := _known(node, condition, "the condition")) is not None:
        return tuple(node.inline(then_branch if known else else_branch))
    if not node.scope.is_inner:  # the next segment is given the condition, and holds only the branch taken
        raise NeedsValue("its condition is computed from data")
    with _region(node) as yes:
        results = node.inline(then_branch)
        yes.outputs += _values(results)
    with _region(node) as no:
        no.outputs += _fitted(node.inline(else_branch), results, "its branches differ in type or shape")
    captured = captured_by(yes, no)
    op = Cond(yes.graph(captured), no.graph(captured))
    return tuple(_like(results, active().add_node(op, condition.reshape(()).read(), *captured)))


def _turn(
    node: Lowering, step: Step, state: list[Any], stacks: Sequence[Value] = ()
) -> tuple[Region, list[Any]]:
    """The region of one turn, and the rows that it gives."""
    starts = _values(state)
    with _region(node) as region:
        given = _like(state, [region.input(value) for value in starts])
        new, rows = step(given, [new_array(region.input(x, is_stack=True)) for x in stacks])
        if any(row is None or type(row) is list for row in rows):
            raise ValueError("only tensors can be stacked")
        region.outputs += _fitted(new, given, "its state changes in type or shape") + _values(rows)
    return region, rows


def _counted(node: Lowering, step: Step, count: Dim, state: list[Any], stacks: list[Any]) -> list[Any]:
    trace, scanned = active(), _values(stacks)
    for stack in scanned:
        require_equal(stack.shape[0], count, (ValueError, "it scans {} rows and {}", count, stack.shape[0]))
    scanned = [trace.reshape(x, (count, *x.shape[1:])) for x in scanned]
    turn, rows = _turn(node, lambda now, taken: step(now, _like(stacks, _values(taken))), state, scanned)
    starts, captured = _values(state), turn.captured()
    for row in turn.outputs[len(starts) :]:
        with_room((count, *row.shape), row.dtype.size)
    op = Loop(turn.graph(captured), count, len(starts), len(scanned))
    return _like(state + rows, trace.add_node(op, *starts, *scanned, *captured))


def _unrolled(step: Step, count: int, state: list[Any], stacks: list[Any], goes_on: Any = None) -> list[Any]:
    """At least one turn, and more while `goes_on(state)`."""
    rows = []
    for turn in range(count):
        if len(active().builder.nodes) > _MOST_UNROLLED_NODES:
            raise NoLowering("its turns differ, and are too long to write out")
        state, made = step(state, map_tensors(operator.itemgetter((turn, ...)), stacks))
        rows.append(made)
        if goes_on and turn + 1 < count and not goes_on(state):
            break
    return state + [_stacked(column) for column in zip(*rows, strict=True)]


def _stacked(rows: Sequence[Any]) -> Any:
    return (
        Narrow(np.stack([x.bits for x in rows]), rows[0].dtype) if type(rows[0]) is Narrow else np.stack(rows)
    )


class _Loop:
    """Its state is the turn, whether to go on, and then the node's."""

    def __init__(self, node: Lowering, body: Graph, most: Any, go: Any, state: Sequence[Any]) -> None:
        self.node, self.body, self.shapes = node, body, counter_shapes(node.node)
        self.most = None if most is None else most.reshape(()).astype(numpy.int64)
        self.count = None if most is None else _known(node, most, "the number of turns")
        self.count = 0 if self.count is not None and self.count < 0 else self.count
        go = np.asarray(True) if go is None else go.reshape(())
        self.starts = _known(node, go, "the condition")
        self.state = [np.asarray(0), go, *state]
        self.may_stop = not self.starts  # learnt from the body too, once that has been traced

    def step(self, state: list[Any], _: list[Any]) -> tuple[list[Any], list[Any]]:
        turn, trace = state[0], active()
        if self.count is not None and trace.sizes.typical(last := as_dim(self.count) - 1) < 2**31:
            bounded(turn.read(), 0, last)
        given = turn.reshape(self.shapes[0]), numpy.ones(self.shapes[1], bool), *state[2:]
        go, *results = self.node.inline(self.body, given)
        if len(results) < (carried := len(state) - 2):
            raise ValueError(f"its body gives {len(results)} values for a state of {carried}")
        fixed = self.node.constant(go)
        self.may_stop |= fixed is None or not fixed.item()
        return [turn + 1, go.reshape(()), *results[:carried]], results[carried:]

    def compiled(self) -> list[Any]:
        """If the body decides when to stop and gives rows, it runs twice: first to count the turns."""
        trace = active()
        turn, rows = _turn(self.node, self.step, self.state)
        if self.may_stop or self.most is None:
            ended = self._until_it_stops(turn)
            if not rows:
                return ended
            if any(inner.op.is_random for inner in turn.nodes):
                raise NoLowering("it stacks random draws, and the data decides how many")
            count = found_size(ended[0].read(), _GUESSED_TURNS)
        elif self.count is None:
            count = found_size(
                trace.apply("maximum", self.most.read(), trace.literal(0, I64)), _GUESSED_TURNS
            )
        else:
            count = as_dim(self.count)
        return _counted(self.node, self.step, count, self.state, [])

    def _until_it_stops(self, turn: Region) -> list[Any]:
        starts = _values(self.state)
        del turn.outputs[len(starts) :]
        with Region("Loop") as test:
            taken, go, *_ = (new_array(test.input(value)) for value in starts)
            test.output((go if self.most is None else go & (taken < self.most)).read())
        captured = captured_by(test, turn)
        op = While(test.graph(captured), turn.graph(captured))
        return _like(self.state, active().add_node(op, *starts, *captured))

    def unrolled(self) -> list[Any]:
        assert self.count is not None
        return _unrolled(self.step, self.count, self.state, [], lambda state: self.node.ints(state[1])[0])


def _is_short(count: Any) -> bool:
    return type(count) is int and 0 < count <= _MOST_UNROLLED


@lowers("Loop", narrow=True)
def loop(node: Lowering, most: Any = None, go: Any = None, *state: Any, body: Graph) -> Any:
    turns = _Loop(node, body, most, go, state)
    if len(body.outputs) == 1 + len(state) and (turns.starts is False or turns.count == 0):
        return state
    try:
        return tuple(turns.compiled()[2:])
    except NoLowering:
        if not (turns.starts and _is_short(turns.count)):
            raise
    return tuple(turns.unrolled()[2:])


@lowers("Scan", narrow=True)
def scan(node: Lowering, *operands: Any, body: Graph, **attributes: Any) -> Any:
    def step(state: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        results = node.inline(body, state + rows)
        return results[: len(state)], results[len(state) :]

    def scanned(given: Sequence[Any]) -> list[Any]:
        state, stacks = scan_inputs(given, attributes)
        count = _values(stacks)[0].shape[0]
        try:
            results = _counted(node, step, count, state, stacks)
        except NoLowering:
            if not _is_short(count):
                raise
            results = _unrolled(step, int(count), state, stacks)  # type: ignore[arg-type]
        return results[: len(state)] + scan_outputs(results[len(state) :], attributes)

    if node.version >= 9:
        return tuple(scanned(operands))
    lengths, *batches = operands  # before version 9, each has a batch as its first axis
    if lengths is not None:
        raise NoLowering("its sequences have lengths of their own")
    return tuple(
        _counted(node, lambda _, rows: ([], scanned(rows)), _values(batches)[0].shape[0], [], batches)
    )
