"""Runs a small loop body op by op, with none of the bookkeeping that cells need."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from assay.check.program import ties
from assay.check.program.bundles import Failure, call_native
from assay.check.program.cells import TOO_MANY_TURNS, Cell, OverBudget, work_of
from assay.check.program.layers import Apply, Layers, doubted, moved, reference, three_layers, unsure
from assay.check.program.replay import live_nodes
from assay.check.program.slack import ROUNDED, SAME_BITS, slack_of
from assay.ir.graph import Graph, Node, Op, Value
from assay.ir.regions import all_nodes, sizes_in
from assay.ir.size import Symbol, evaluate
from assay.ops import (
    Concatenate,
    Cond,
    Conv,
    DefineSize,
    Gather,
    HostCall,
    Loop,
    Matmul,
    NativeCall,
    Require,
    Scatter,
    SizeValue,
    Update,
    View,
    While,
)

OP_WORK = 3000  # Python's own time for one op
JUMPY = ROUNDED + 1  # the slack after an op that may turn a rounding error into any difference
_LARGEST_VALUE = 2 << 20  # bytes
_LARGEST_BODY = 16 << 20
_GUESSED_TURNS = 10  # of a `While` inside a body
_BACKWARDS = itemgetter(slice(None, None, -1))


def shape_of(value: Value, sizes: Mapping[Symbol, int]) -> tuple[int, ...]:
    return tuple([evaluate(dim, sizes) for dim in value.shape])


def _symbols_of(op: Op) -> set[Symbol]:
    return {symbol for size in op.sizes() for symbol in size.symbols}


def is_small(loop: Op, sizes: Mapping[Symbol, int]) -> bool:
    """Whether `Turns` can run it."""

    def size(value: Value) -> int:
        return math.prod(shape_of(value, sizes)) * value.dtype.size

    nodes = [node for region in loop.regions for node in all_nodes(region.nodes)]
    local = {symbol for node in nodes for symbol in node.op.defines}
    for node in nodes:  # a size that the body finds may place a slice, but not shape a value or count turns
        shaping = sizes_in(node.outputs)
        moves = isinstance(node.op, View | Update | SizeValue)
        if isinstance(node.op, HostCall) or local & (shaping if moves else shaping | _symbols_of(node.op)):
            return False
    made = [size(value) for node in nodes if not isinstance(node.op, View) for value in node.outputs]
    read = [
        size(value)
        for node in nodes
        if not isinstance(node.op, View) and not node.op.regions
        for value in node.inputs[isinstance(node.op, Gather) :]
    ]
    given = [size(value) for region in loop.regions for value in region.outputs]
    return max([0, *made, *read, *given]) <= _LARGEST_VALUE and sum(made) <= _LARGEST_BODY


@dataclass
class Run:
    apply: Apply
    number: int
    allowance: float  # of work: a loop inside a body may run for any time
    may_fail: bool = False  # rounding may have decided whether an error is raised
    sizes: dict[Symbol, Layers] = field(default_factory=dict)  # those that the body finds


@dataclass
class Traits:
    """What `slacks` has seen on its way."""

    steering: int = SAME_BITS  # the most slack of a condition, or of what a custom op is given
    sizes: dict[Symbol, int] = field(default_factory=dict)  # the slack of those that the body finds


class _Step(NamedTuple):
    op: Op
    inputs: list[int]  # places among the body's values
    outputs: list[int]
    node: Node
    inner: Any  # the bodies of a `Cond`, or the `Turns` of a loop
    is_plain: bool  # an op with one result that can't fail
    local: set[Symbol]  # the sizes in its attributes that the body finds


class Body:
    """A region. The last `fixed` of its inputs are the same in each turn."""

    def __init__(self, graph: Graph, sizes: Mapping[Symbol, int], fixed: int = 0) -> None:
        places = {value: place for place, value in enumerate(graph.inputs)}
        lasting = set(graph.inputs[len(graph.inputs) - fixed :])
        self._once: list[_Step] = []
        self._each: list[_Step] = []
        self.work = float(OP_WORK)  # of one turn
        self.ops = 1  # in one turn
        for node in live_nodes(graph):
            op = node.op.with_sizes(sizes)
            is_plain = not op.regions and not isinstance(op, Require | NativeCall | DefineSize)
            local = _symbols_of(op)
            places.update({value: len(places) + n for n, value in enumerate(node.outputs)})
            inner = self._inner(op, sizes)
            step = _Step(
                op,
                [places[v] for v in node.inputs],
                [places[v] for v in node.outputs],
                node,
                inner,
                is_plain,
                local,
            )
            if is_plain and not local and lasting.issuperset(node.inputs):
                lasting.add(node.output)
                self._once.append(step)
            else:
                self._each.append(step)
                self.work += OP_WORK * (8 if local else 1) + (_work_of(op, node, sizes) if is_plain else 0)
                self.ops += 1
        self.layers = sum(isinstance(step.op, Matmul | Conv) for step in self._each)
        self._count, self._outputs = len(places), [places[value] for value in graph.outputs]

    def _inner(self, op: Op, sizes: Mapping[Symbol, int]) -> Any:
        if isinstance(op, Cond):
            branches = Body(op.if_false, sizes), Body(op.if_true, sizes)
            self.work += max(branch.work for branch in branches)
            self.ops += max(branch.ops for branch in branches)
            return branches
        if isinstance(op, Loop | While):
            turns = Turns(op, sizes)
            count = evaluate(op.length, sizes) if isinstance(op, Loop) else _GUESSED_TURNS
            self.work += count * turns.work
            self.ops += count * turns.ops
            return turns
        return None

    def start(self, run: Run, inputs: Sequence[Layers]) -> list[Layers]:
        """The body's values, with those filled in that no turn changes."""
        values = [*inputs, *[()] * (self._count - len(inputs))]
        self._run(run, self._once, values)
        return values

    def turn(self, run: Run, values: list[Layers], changing: Sequence[Layers]) -> list[Layers]:
        values[: len(changing)] = changing
        self._run(run, self._each, values)
        return [values[place] for place in self._outputs]

    def _run(self, run: Run, steps: Sequence[_Step], values: list[Layers]) -> None:
        apply = run.apply
        for step in steps:
            op, inputs = step.op, [values[place] for place in step.inputs]
            if step.local:
                found = {symbol: run.sizes[symbol] for symbol in step.local}
                op = op.with_sizes({symbol: int(size[0]) for symbol, size in found.items()})
                value = moved(op.reference, *inputs) if inputs else reference(op, (), 0)
                values[step.outputs[0]] = doubted(value) if any(map(unsure, found.values())) else value
            elif not step.is_plain:
                for place, result in zip(step.outputs, _control(run, step, inputs), strict=True):
                    values[place] = result
            elif apply is reference or not inputs:
                values[step.outputs[0]] = reference(op, inputs, 0)
            elif isinstance(op, View | Update | Concatenate):
                values[step.outputs[0]] = moved(op.reference, *inputs)
            else:
                values[step.outputs[0]] = apply(op, inputs, hash((run.number, step.outputs[0])))

    def slacks(self, inputs: Sequence[int], traits: Traits) -> list[int]:
        """How far compiled code may differ in each result, given that of the inputs."""
        slacks = [*inputs, *[SAME_BITS] * (self._count - len(inputs))]
        for op, places, outputs, node, inner, is_plain, local in (*self._once, *self._each):
            given = [slacks[place] for place in places]
            most = max(given, default=SAME_BITS)
            if is_plain:
                own = slack_of(op, node.inputs[-1].dtype, node.output.dtype) if given else SAME_BITS
                jumps = ties.may_jump(op, node.output.dtype, [slack != SAME_BITS for slack in given])
                found = [JUMPY if jumps or any(traits.sizes[symbol] for symbol in local) else max(most, own)]
            elif isinstance(op, DefineSize):
                traits.sizes[Symbol(op.symbol)], found = most, []
            elif isinstance(op, Loop | While):
                found = inner.slacks(given, traits)
            else:
                steering = given[0] if isinstance(op, Cond) else most
                traits.steering = max(traits.steering, steering)
                found = [SAME_BITS if steering == SAME_BITS else JUMPY] * len(outputs)
                for branch in inner or ():
                    found = list(map(max, found, branch.slacks(given[1:], traits)))
            for place, slack in zip(outputs, found, strict=True):
                slacks[place] = slack
        return [slacks[place] for place in self._outputs]


def _work_of(op: Op, node: Node, sizes: Mapping[Symbol, int]) -> float:
    *inputs, cell = (Cell(0, v.dtype, shape_of(v, sizes)) for v in (*node.inputs, node.output))
    cell.op, cell.inputs = op, tuple(inputs)
    copied = math.prod(cell.shape) * cell.dtype.size / 16 if isinstance(op, Update | Scatter) else 0
    return copied + work_of(cell, cell.box, [x.box for x in inputs])


def _control(run: Run, step: _Step, inputs: list[Layers]) -> list[Layers]:
    op, location = step.op, step.node.location
    if isinstance(op, Require):
        run.may_fail |= bool(unsure(inputs[0]))
        if not inputs[0][0]:
            is_sure = not run.may_fail and not any(map(unsure, inputs[1:]))
            raise Failure(op.failure(location, [value[0] for value in inputs[1:]]), location, is_sure)
        return []
    if isinstance(op, DefineSize):
        run.sizes[Symbol(op.symbol)] = inputs[0]
        return []
    if isinstance(op, NativeCall):
        try:
            results, may_fail = call_native(op, inputs, location)
        except Failure as failure:
            failure.is_sure &= not run.may_fail
            raise
        run.may_fail |= may_fail
        return results
    if isinstance(op, Cond):
        wavers, body = bool(unsure(inputs[0])), step.inner[bool(inputs[0][0])]
        run.may_fail |= wavers
        results = body.turn(run, body.start(run, inputs[1:]), ())
        return list(map(doubted, results)) if wavers else results
    turns: Turns = step.inner
    if isinstance(op, While):
        return turns.run(run, inputs, None)[0]
    assert isinstance(op, Loop)
    if op.reverse:
        scanned = slice(op.carried, op.carried + op.scanned)
        inputs[scanned] = [moved(_BACKWARDS, x) for x in inputs[scanned]]
    state, stacks, _ = turns.run(run, inputs, evaluate(op.length, {}))
    return state + ([moved(_BACKWARDS, x) for x in stacks] if op.reverse else stacks)


class Turns:
    """A `While`, or a `Loop` that is taken forwards."""

    def __init__(self, op: Loop | While, sizes: Mapping[Symbol, int]) -> None:
        self.carried, self.scanned = (
            (op.carried, op.scanned) if isinstance(op, Loop) else (len(op.body.outputs), 0)
        )
        # An earlier turn may have left values for the sizes that each turn finds anew.
        local = {s for region in op.regions for node in all_nodes(region.nodes) for s in node.op.defines}
        sizes = {symbol: size for symbol, size in sizes.items() if symbol not in local}
        fixed = len(op.body.inputs) - self.carried - self.scanned
        self.types = [(value.dtype, shape_of(value, sizes)) for value in op.body.outputs]
        self._body = Body(op.body, sizes, fixed)
        self._test = Body(op.test, sizes, fixed) if isinstance(op, While) else None
        self.work: float = self._body.work + (self._test.work if self._test else 0)
        self.ops: int = self._body.ops + (self._test.ops if self._test else 0)
        self.layers = self._body.layers

    def run(
        self, run: Run, inputs: Sequence[Layers], most: int | None
    ) -> tuple[list[Layers], list[Layers], int]:
        """The state, the stacks, and how many turns were taken."""
        carried, test = self.carried, self._test
        state, scanned = list(inputs[:carried]), inputs[carried : carried + self.scanned]
        values, tested = self._body.start(run, inputs), test.start(run, inputs) if test else []
        dtypes = [[t.numpy] if run.apply is reference else [t.numpy, t.numpy, bool] for t, _ in self.types]
        stacks: list[Layers] = [
            tuple(np.empty((most or 0, *shape), dtype) for dtype in its)
            for its, (_, shape) in zip(dtypes[carried:], self.types[carried:], strict=True)
        ]
        taken = 0
        while taken != most:
            if (allowance := run.allowance - self.work) < 0:
                raise OverBudget(TOO_MANY_TURNS)
            run.allowance = allowance
            if test:
                (goes_on,) = test.turn(run, tested, state)
                if unsure(goes_on):
                    return self._without_noise(run, [*state, *inputs[carried:]], most, taken)
                if not goes_on[0]:
                    break
            rows = [tuple([layer[taken, ...] for layer in x]) for x in scanned]
            results = self._body.turn(run, values, state + rows)
            state = results[:carried]
            for stack, row in zip(stacks, results[carried:], strict=True):
                for layer, part in zip(stack, row if len(stack) == 1 else three_layers(row), strict=True):
                    layer[taken] = part
            taken += 1
        return state, stacks, taken

    def _without_noise(
        self, run: Run, inputs: Sequence[Layers], most: int | None, taken: int
    ) -> tuple[list[Layers], list[Layers], int]:
        """The rest of a `While` that compiled code may have left by now, or may stay in."""
        run.may_fail = True
        sizes = {symbol: size[:1] for symbol, size in run.sizes.items()}
        plain = Run(reference, 0, run.allowance, may_fail=True, sizes=sizes)
        state, _, more = self.run(plain, [x[:1] for x in inputs], most and most - taken)
        return list(map(doubted, state)), [], taken + more

    def slacks(self, inputs: Sequence[int], traits: Traits) -> list[int]:
        slacks, carried = list(inputs), self.carried
        while True:
            found = self._body.slacks(slacks, traits)
            state = list(map(max, slacks[:carried], found[:carried]))
            if self._test and self._test.slacks(slacks, traits) != [SAME_BITS]:
                traits.steering, state = ROUNDED, [JUMPY] * carried
            if state == slacks[:carried]:
                return state + found[carried:]
            slacks[:carried] = state
