"""Branches, run-time errors, and sizes that come from data."""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, compress, pairwise
from typing import TYPE_CHECKING, Self

from assay.errors import Location, error
from assay.ir.dtypes import BOOL, I64
from assay.ir.graph import Array, Graph, Op, TensorType, Value
from assay.ir.layouts import Role, Way
from assay.ir.regions import active_outputs, all_nodes
from assay.ir.size import Symbol
from assay.ops.creation import Constant
from assay.ops.elementwise import Convert, Elementwise
from assay.ops.host import HostCall
from assay.ops.markers import StopGradient
from assay.ops.movement import View
from assay.ops.native import NativeCall
from assay.ops.sorting import Nonzero
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.emitter import Emitter
    from assay.ops.rules import Backward, Batching, Gradients, Split
    from assay.ops.sharding import Shard, Sharding

FLAG = TensorType(BOOL, ())


def types_of(values: Sequence[Value]) -> tuple[TensorType, ...]:
    return tuple(value.type for value in values)


def either(first: Sequence[bool], second: Sequence[bool]) -> list[bool]:
    return [x or y for x, y in zip(first, second, strict=True)]


def merged(first: Sequence[Role], second: Sequence[Role]) -> list[Role]:
    """The first roles, and the second where those are replicated."""
    return [y if x is None else x for x, y in zip(first, second, strict=True)]


def axes_of(values: Sequence[Value]) -> list[tuple[int, int]]:
    return [(position, axis) for position, x in enumerate(values) for axis in range(x.type.rank)]


def cut(values: Sequence[Value], *counts: int) -> list[Sequence[Value]]:
    """Runs of these lengths, and then the rest."""
    ends = [0, *accumulate(counts), len(values)]
    return [values[start:end] for start, end in pairwise(ends)]


@dataclass(frozen=True)
class Cond(Op):
    """Runs one of two regions on the inputs after the first, which is a 0-d bool."""

    name = "cond"
    if_true: Graph
    if_false: Graph

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.if_true, self.if_false

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        fits = all((FLAG, *types_of(region.inputs)) == inputs for region in self.regions)
        self.require(fits, "expected a 0-d bool and then the inputs of the branches", *inputs)
        results = types_of(self.if_true.outputs)
        self.require(
            results == types_of(self.if_false.outputs), "the branches give different types", *results
        )
        return results

    def passes_gradient(self, active: Sequence[bool]) -> list[bool]:
        return either(*(active_outputs(region, active[1:]) for region in self.regions))

    def gradient(self, b: Backward, *gradients: Value | None) -> Gradients:
        given = {position: g for position, g in enumerate(gradients) if g}
        flag, *operands = b.node.inputs
        totals = {i: total for i in range(len(operands)) if (total := b.take_total(1 + i))}
        flowing = [g is not None for g in gradients]
        yes, no = (b.split(region, b.wanted[1:], flowing, summed=totals) for region in self.regions)

        def forward(split: Split, e: Emitter, *inputs: Value) -> list[Value]:
            outputs = e.inline(split.forward, inputs)
            own, other = outputs[len(gradients) :], no if split is yes else yes
            unused = [e.full(0, x.type) for x in other.stored]
            return outputs[: len(gradients)] + (own + unused if split is yes else unused + own)

        stored = b.extend(
            Cond(*(b.region(types_of(operands), partial(forward, split)) for split in (yes, no)))
        )
        read = list(compress(range(len(operands)), either(yes.reads, no.reads)))
        reached = list(compress(range(len(operands)), either(yes.reached, no.reached)))
        summed = [position for position in reached if position in totals]

        def backward(split: Split, e: Emitter, *inputs: Value) -> list[Value]:
            kept, flows, sums, first, second = cut(
                inputs, len(read), len(given), len(summed), len(yes.stored)
            )
            so_far = dict(zip(summed, sums, strict=True))
            found = so_far | split.pull_back(
                e,
                dict(zip(read, kept, strict=True)),
                first if split is yes else second,
                dict(zip(given, flows, strict=True)),
                so_far,
            )
            return [found.get(i) or e.full(0, b.gradient_type(operands[i])) for i in reached]

        inputs = [*(operands[i] for i in read), *given.values(), *(totals[i] for i in summed), *stored]
        op = Cond(*(b.region(types_of(inputs), partial(backward, split)) for split in (yes, no)))
        totals.update(zip(reached, b.add_node(op, flag, *inputs), strict=True))
        return [None, *map(totals.get, range(len(operands)))]

    def batched(self, b: Batching) -> Sequence[Value]:
        flag, *operands = b.inputs
        if not b.is_batched[0]:
            branches, flags = zip(*(b.batch_region(x, b.is_batched[1:]) for x in self.regions), strict=True)
            if flags[0] != flags[1]:
                branches = tuple(b.batch_region(x, b.is_batched[1:], either(*flags))[0] for x in self.regions)
            return b.add_node(Cond(*branches), *b.inputs)
        if any(isinstance(node.op, HostCall | NativeCall) for node in all_nodes([b.node])):
            return b.one_by_one()
        yes = _branch_where(b, self.if_true, flag, operands)
        no = _branch_where(b, self.if_false, b.apply("invert", flag), operands)
        return [b.apply("where", b.stretch(flag, x.shape), x, y) for x, y in zip(yes, no, strict=True)]

    def ways(self, s: Sharding) -> Iterator[Way]:
        def attempt(roles: list[Role], length: int) -> Way | None:
            inputs, outputs = roles[1:], list[Role]([None] * len(s.node.outputs))
            while True:
                yes, no = (s.follow(region, inputs, length, outputs) for region in self.regions)
                if yes is None or no is None:
                    return None
                if (yes.inputs, yes.outputs) == (no.inputs, no.outputs):
                    return Way((None, *yes.inputs), yes.outputs, inner=(yes, no))
                inputs, outputs = merged(yes.inputs, no.inputs), merged(yes.outputs, no.outputs)

        return s.through_regions(axes_of(s.node.inputs), attempt)

    def sharded(self, s: Shard) -> Sequence[Value]:
        return s.add_node(Cond(*s.regions()), *s.inputs)


def _branch_where(b: Batching, branch: Graph, taken: Value, operands: Sequence[Value]) -> Sequence[Value]:
    """A branch for the whole batch, of which only the elements that have `taken` it count.

    The others borrow the operands of one that has. So they raise no error, loop no longer, and put no NaN
    into a gradient.
    """
    results = [TensorType(x.dtype, (b.size, *x.shape)) for x in branch.outputs]

    def run(e: Emitter, *inputs: Value) -> list[Value]:
        outputs = b.inline_batched(e, branch, inputs)
        return [e.broadcast(x, type.shape) for x, type in zip(outputs, results, strict=True)]

    def run_borrowing(e: Emitter, taken: Value, *inputs: Value) -> list[Value]:
        lender = _first(e, taken)

        def borrow(x: Value) -> Value:
            lent = e.broadcast(e.gather(e.add(StopGradient(), x), lender), x.shape)
            return e.apply("where", e.stretch(taken, x.shape), x, lent)

        return run(e, *(borrow(x) if flag else x for x, flag in zip(inputs, b.is_batched[1:], strict=True)))

    if all(isinstance(node.op, Elementwise | Convert | View | Constant) for node in branch.nodes):
        return run(b, *operands)  # these do no harm on any input, and they fuse
    types = types_of([taken, *operands])
    skip = b.region(types, lambda e, *inputs: [e.full(0, type) for type in results])
    return b.add_node(Cond(b.region(types, run_borrowing), skip), b.reduce("max", taken), taken, *operands)


def _first(b: Emitter, flags: Value) -> Value:
    return b.reshape(b.add(Nonzero(1), flags), ())


@dataclass(frozen=True)
class Require(Op):
    """Raises the built-in exception called `raises` unless its first input, a 0-d bool, is true.

    Any other inputs are 0-d numbers, which take the place of `{0}`, `{1}` and so on in the message.
    """

    name = "require"
    raises: str
    message: str

    @property
    def has_effect(self) -> bool:
        return True

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        fits = inputs[:1] == (FLAG,) and not any(x.shape for x in inputs)
        self.require(fits, "expected a 0-d bool, and then 0-d numbers", *inputs)
        kind = getattr(builtins, self.raises, None)
        self.require(isinstance(kind, type) and issubclass(kind, Exception), "no such exception", *inputs)
        return ()

    def failure(self, location: Location | None = None, numbers: Sequence[Array] = ()) -> Exception:
        message = self.message
        for position, number in enumerate(numbers):
            message = message.replace(f"{{{position}}}", str(number.item()))
        return error(getattr(builtins, self.raises), message, location)

    def batched(self, b: Batching) -> Sequence[Value]:
        holds, *numbers = b.spread_all()
        if numbers:
            culprit = _first(b, b.apply("invert", holds))
            numbers = [b.gather(x, culprit) for x in numbers]
        return b.add_node(self, b.reduce("min", holds), *numbers)


@dataclass(frozen=True)
class DefineSize(Op):
    """Gives a size symbol the value of a 0-d integer, so that slice bounds and shapes can depend on data.

    The front end must first `Require` that the value is at least 0, and in range wherever it is used.
    """

    name = "define_size"
    symbol: str

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return (Symbol(self.symbol),)

    def defining(self, symbols: Sequence[Symbol]) -> Self:
        return replace(self, symbol=symbols[0].name)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        self.require(inputs == (TensorType(I64, ()),), "expected a 0-d i64", *inputs)
        return ()

    def defined_sizes(self, inputs: Sequence[Array], results: Sequence[Array]) -> dict[Symbol, int]:
        return {Symbol(self.symbol): int(inputs[0])}

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        return ()

    def batched(self, b: Batching) -> Sequence[Value]:
        b.sizes[Symbol(self.symbol)] = b.inputs[0]
        return ()
