"""Loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING

from assay.ir.dtypes import I64
from assay.ir.graph import Graph, Op, TensorType, Value
from assay.ir.layouts import RegionWay, Role, Way
from assay.ir.regions import active_outputs, all_nodes, fresh_symbol
from assay.ir.size import Dim
from assay.ops.control import FLAG, Cond, DefineSize, axes_of, cut, either, merged, types_of
from assay.ops.host import HostCall
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.emitter import Emitter
    from assay.ops.rules import Backward, Batching, Gradients, Split
    from assay.ops.sharding import Shard, Sharding


def _ever_active(body: Graph, carried: int, active: Sequence[bool]) -> tuple[list[bool], list[bool]]:
    """Which inputs of a loop's body, and which results of the loop, are active in some turn."""
    inputs = list(active)
    while True:
        outputs = active_outputs(body, inputs)
        state = either(inputs[:carried], outputs[:carried])
        if state == inputs[:carried]:
            return inputs, state + outputs[carried:]
        inputs[:carried] = state


def _batched_body(b: Batching, body: Graph, carried: int) -> tuple[Graph, list[bool], list[bool]]:
    """The body, and which of its inputs and outputs are batched. State is if it is in some turn."""
    inputs = list(b.is_batched)
    while True:
        graph, outputs = b.batch_region(body, inputs, inputs[:carried])
        if outputs[:carried] == inputs[:carried]:
            return graph, inputs, outputs
        inputs[:carried] = outputs[:carried]


def _sharded_body(
    s: Sharding, body: Graph, carried: int, roles: Sequence[Role], length: int
) -> RegionWay | None:
    """The state leaves each turn in the roles in which it came."""
    while way := s.follow(body, roles, length, roles[:carried]):
        if way.inputs[:carried] == way.outputs[:carried]:
            return way
        roles = [*merged(way.inputs[:carried], way.outputs[:carried]), *way.inputs[carried:]]
    return None


def _shifted(roles: Sequence[Role], first: int, end: int, by: int) -> tuple[Role, ...]:
    return tuple(x + by if isinstance(x, int) and first <= i < end else x for i, x in enumerate(roles))


@dataclass(frozen=True)
class While(Op):
    """While `test(*inputs)`, replaces the leading inputs by `body(*inputs)`; gives those in the end."""

    name = "while_loop"
    test: Graph
    body: Graph

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.test, self.body

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        state = types_of(self.body.outputs)
        fits = types_of(self.test.inputs) == types_of(self.body.inputs) == inputs
        self.require(fits and inputs[: len(state)] == state, "the state must keep its types", *inputs)
        self.require(types_of(self.test.outputs) == (FLAG,), "the test must give a 0-d bool", *inputs)
        return state

    def passes_gradient(self, active: Sequence[bool]) -> list[bool]:
        return _ever_active(self.body, len(self.body.outputs), active)[1]

    def gradient(self, b: Backward, *gradients: Value | None) -> Gradients:
        """Counts the turns, and runs them again as a `Loop`, which can store what each of them needs."""
        for node in all_nodes([b.node]):
            if isinstance(node.op, HostCall):
                raise b.refusal(
                    f"its gradient runs the loop again, which would repeat the host call {node.op.label}; "
                    "use assay.scan"
                )
        carried, turns = len(gradients), fresh_symbol()
        b.add_node(DefineSize(turns.name), self._count_turns(b))
        loop = Loop(self.body, turns.dim, carried, 0)
        again = b.region(types_of(b.node.inputs), lambda e, *inputs: e.add_node(loop, *inputs))
        return b.pull_back(again, gradients)

    def _count_turns(self, b: Backward) -> Value:
        def body(e: Emitter, count: Value, *inputs: Value) -> list[Value]:
            return [e.apply("add", count, 1), *e.inline(self.body, inputs)]

        types = (TensorType(I64, ()), *types_of(b.node.inputs))
        test = b.region(types, lambda e, count, *inputs: e.inline(self.test, inputs))
        return b.add_node(While(test, b.region(types, body)), b.number(0, I64), *b.node.inputs)[0]

    def batched(self, b: Batching) -> Sequence[Value]:
        body, is_batched, _ = _batched_body(b, self.body, len(self.body.outputs))
        test, (differs,) = b.batch_region(self.test, is_batched)
        if differs:
            return self._until_all_end(b)
        inputs = [b.spread(i) if flag else b.inputs[i] for i, flag in enumerate(is_batched)]
        return b.add_node(While(test, body), *inputs)

    def _until_all_end(self, b: Batching) -> Sequence[Value]:
        """Each element carries the result of its own test, and keeps its state once that is false."""
        carried, types = len(self.body.outputs), types_of(self.body.inputs)

        def turn(e: Emitter, *inputs: Value) -> list[Value]:
            state = e.inline(self.body, inputs)
            return e.inline(self.test, [*state, *inputs[carried:]]) + state

        rest = b.region(types, lambda e, *inputs: [e.number(False, FLAG.dtype), *inputs[:carried]])
        step = b.region(
            (FLAG, *types), lambda e, *inputs: e.add_node(Cond(b.region(types, turn), rest), *inputs)
        )
        body, _ = b.batch_region(step, [True] * (1 + carried) + b.is_batched[carried:])
        test = b.region(types_of(body.inputs), lambda e, running, *inputs: [e.reduce("max", running)])
        running = b.broadcast(b.inline_batched(b, self.test, b.inputs)[0], (b.size,))
        return b.add_node(While(test, body), running, *map(b.spread, range(carried)), *b.inputs[carried:])[1:]

    def ways(self, s: Sharding) -> Iterator[Way]:
        """All ranks must take the same turns, so the test may depend on nothing that is split."""

        def attempt(roles: list[Role], length: int) -> Way | None:
            body = _sharded_body(s, self.body, len(s.node.outputs), roles, length)
            test = body and s.follow(self.test, body.inputs, length)
            if body is None or test is None or (test.inputs, test.outputs) != (body.inputs, (None,)):
                return None
            return Way(body.inputs, body.outputs, inner=(test, body))

        return s.through_regions(axes_of(s.node.inputs), attempt)

    def sharded(self, s: Shard) -> Sequence[Value]:
        return s.add_node(While(*s.regions()), *s.inputs)


@dataclass(frozen=True)
class Loop(Op):
    """Runs `body` once for each of `length` positions, from the last to the first if `reverse`.

    The inputs are `carried` values of state, then `scanned` arrays whose first axis has that length, then
    values that stay fixed. The body gets the state, one row of each scanned array and the fixed values. It
    gives the new state and then more values, which are stacked by position. The results are the last state
    and the stacks.
    """

    name = "loop"
    body: Graph
    length: Dim
    carried: int
    scanned: int
    reverse: bool = False

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        def stacked(types: Sequence[TensorType]) -> tuple[TensorType, ...]:
            return tuple(TensorType(type.dtype, (self.length, *type.shape)) for type in types)

        taken, given = types_of(self.body.inputs), types_of(self.body.outputs)
        state, end = taken[: self.carried], self.carried + self.scanned
        fits = inputs == (*state, *stacked(taken[self.carried : end]), *taken[end:]) and end <= len(taken)
        self.require(fits, "the inputs don't suit the body", *inputs)
        self.require(given[: self.carried] == state, "the state must keep its types", *inputs)
        return (*state, *stacked(given[self.carried :]))

    def passes_gradient(self, active: Sequence[bool]) -> list[bool]:
        return _ever_active(self.body, self.carried, active)[1]

    def gradient(self, b: Backward, *gradients: Value | None) -> Gradients:
        """A loop in the other direction. It carries the state's gradients, and the sums for fixed inputs."""
        operands, end = b.node.inputs, self.carried + self.scanned
        split, flowing = self._split(b, [g is not None for g in gradients])
        stacks = self._stack(b, split)

        def chosen(flags: Sequence[bool], start: int, stop: int) -> list[int]:
            return list(compress(range(start, stop), flags[start:stop]))

        state, stacked = chosen(flowing, 0, self.carried), chosen(flowing, self.carried, len(flowing))
        scattered, summed = (
            chosen(split.reached, self.carried, end),
            chosen(split.reached, end, len(operands)),
        )
        rows, fixed = chosen(split.reads, self.carried, end), chosen(split.reads, end, len(operands))

        def body(e: Emitter, *inputs: Value) -> list[Value]:
            totals, flows, stored, kept = cut(inputs, len(summed), len(state) + len(stacked), len(stacks))
            found = split.pull_back(
                e,
                dict(zip(rows + fixed, kept, strict=True)),
                stored,
                dict(zip(state + stacked, flows, strict=True)),
                dict(zip(summed, totals, strict=True)),
            )
            return [
                found.get(i) or e.full(0, b.gradient_type(operands[i])) for i in summed + state + scattered
            ]

        carried = [
            *(b.take_total(i) or b.zeros(i) for i in summed),
            *(gradients[i] or b.zeros(i) for i in state),
        ]
        scanned = [*filter(None, gradients[self.carried :]), *stacks, *(operands[i] for i in rows)]
        others = [operands[i] for i in fixed]
        types = [*types_of(carried), *(TensorType(x.dtype, x.shape[1:]) for x in scanned), *types_of(others)]
        loop = Loop(b.region(types, body), self.length, len(carried), len(scanned), not self.reverse)
        found = dict(
            zip(summed + state + scattered, b.add_node(loop, *carried, *scanned, *others), strict=True)
        )
        return [found.get(position) for position in range(len(operands))]

    def _split(self, b: Backward, flowing: list[bool]) -> tuple[Split, list[bool]]:
        """The split body, and which of its outputs have a gradient in some turn."""
        active, _ = _ever_active(self.body, self.carried, b.wanted)
        fixed = range(self.carried + self.scanned, len(active))
        while True:
            split = b.split(self.body, active, flowing, carried=self.carried, fixed=len(fixed), summed=fixed)
            state = either(flowing[: self.carried], split.reached[: self.carried])
            if state == flowing[: self.carried]:
                return split, flowing
            flowing = state + flowing[self.carried :]

    def _stack(self, b: Backward, split: Split) -> list[Value]:
        """Makes the forward loop stack the stored values, but for those that it stacks already."""
        own = split.forward.outputs[: len(self.body.outputs)]
        stacked = set(own[self.carried :])
        body = replace(split.forward, outputs=(*own, *(x for x in split.stored if x not in stacked)))
        b.extend(replace(self, body=body))
        stacks = dict(zip(body.outputs[self.carried :], b.node.outputs[self.carried :], strict=True))
        return [stacks[x] for x in split.stored]

    def batched(self, b: Batching) -> Sequence[Value]:
        body, taken, given = _batched_body(b, self.body, self.carried)
        inputs = [b.spread(i) if flag else b.inputs[i] for i, flag in enumerate(taken)]
        for i in range(self.carried, self.carried + self.scanned):
            inputs[i] = b.move_axis(inputs[i], 0, 1) if taken[i] else inputs[i]
        results = b.add_node(replace(self, body=body), *inputs)
        return [b.move_axis(x, 0, 1) if i >= self.carried and given[i] else x for i, x in enumerate(results)]

    def ways(self, s: Sharding) -> Iterator[Way]:
        start, end = self.carried, self.carried + self.scanned

        def attempt(roles: list[Role], length: int) -> Way | None:
            body = _sharded_body(s, self.body, start, _shifted(roles, start, end, -1), length)
            if body is None:
                return None
            results = _shifted(body.outputs, start, len(body.outputs), 1)
            return Way(_shifted(body.inputs, start, end, 1), results, inner=(body,))

        axes = [(i, axis) for i, axis in axes_of(s.node.inputs) if axis or not start <= i < end]
        yield from s.through_regions(axes, attempt)
        if not self.carried and s.node.outputs and not self.has_effect:  # the turns are independent
            yield Way((0,) * end + (None,) * (len(s.node.inputs) - end), (0,) * len(s.node.outputs))

    def sharded(self, s: Shard) -> Sequence[Value]:
        length = s.shape[0] if s.types and not self.carried else self.length
        return s.add_node(replace(self, body=s.regions()[0], length=length), *s.inputs)
