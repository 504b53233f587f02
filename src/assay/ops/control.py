"""Branches, loops and run-time errors."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from dataclasses import dataclass

from assay.errors import Location, error
from assay.ir.dtypes import BOOL, I64
from assay.ir.graph import Array, Graph, Op, TensorType, Value
from assay.ir.size import Dim, Symbol

_FLAG = TensorType(BOOL, ())


def _types(values: Sequence[Value]) -> tuple[TensorType, ...]:
    return tuple(value.type for value in values)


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
        fits = all((_FLAG, *_types(region.inputs)) == inputs for region in self.regions)
        self.require(fits, "expected a 0-d bool and then the inputs of the branches", *inputs)
        results = _types(self.if_true.outputs)
        self.require(results == _types(self.if_false.outputs), "the branches give different types", *results)
        return results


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
        state = _types(self.body.outputs)
        fits = _types(self.test.inputs) == _types(self.body.inputs) == inputs
        self.require(fits and inputs[: len(state)] == state, "the state must keep its types", *inputs)
        self.require(_types(self.test.outputs) == (_FLAG,), "the test must give a 0-d bool", *inputs)
        return state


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

        taken, given = _types(self.body.inputs), _types(self.body.outputs)
        state, end = taken[: self.carried], self.carried + self.scanned
        fits = inputs == (*state, *stacked(taken[self.carried : end]), *taken[end:]) and end <= len(taken)
        self.require(fits, "the inputs don't suit the body", *inputs)
        self.require(given[: self.carried] == state, "the state must keep its types", *inputs)
        return (*state, *stacked(given[self.carried :]))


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
        fits = inputs[:1] == (_FLAG,) and not any(x.shape for x in inputs)
        self.require(fits, "expected a 0-d bool, and then 0-d numbers", *inputs)
        kind = getattr(builtins, self.raises, None)
        self.require(isinstance(kind, type) and issubclass(kind, Exception), "no such exception", *inputs)
        return ()

    def failure(self, location: Location | None = None, numbers: Sequence[Array] = ()) -> Exception:
        message = self.message
        for position, number in enumerate(numbers):
            message = message.replace(f"{{{position}}}", str(number.item()))
        return error(getattr(builtins, self.raises), message, location)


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

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        self.require(inputs == (TensorType(I64, ()),), "expected a 0-d i64", *inputs)
        return ()

    def defined_sizes(self, inputs: Sequence[Array], results: Sequence[Array]) -> dict[Symbol, int]:
        return {Symbol(self.symbol): int(inputs[0])}

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        return ()
