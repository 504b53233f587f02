"""One run of Keras code on traced tensors. Each variable that it touches becomes an input."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from assay.errors import Location
from assay.interpret import interpret
from assay.ir.graph import Array, Op, Value
from assay.ops import Constant, Elementwise, HostCall
from assay.passes.remove_dead_code import remove_dead_code
from assay.tracing.arrays import Trace, TracedArray, current_trace
from assay.tracing.arrays.examples import NOTHING
from assay.tracing.arrays.operands import as_array, frozen
from assay.tracing.arrays.state import running
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.control.eager import EagerTrace
from assay.transforms.expand_markers import without_markers
from keras_assay.tensor import Tensor

if TYPE_CHECKING:
    from keras_assay.variable import Variable


class Held(NamedTuple):
    variable: Variable
    traced: TracedArray
    initial: Value

    @property
    def is_written(self) -> bool:
        return self.traced.storage.written_at is not None


class KerasTrace(Trace):
    def __init__(self, place: str) -> None:
        super().__init__()
        self.tensors: list[weakref.ref[Tensor]] = []  # all that it has made
        self.held: dict[int, Held] = {}  # by the variable's id, in the order of the inputs
        self.differentiated: dict[int, TracedArray] = {}  # what is read in place of a variable; likewise
        self.reads: list[int] = []  # the ids of variables
        self.op: str | None = None  # the Keras op that is running
        self.has_made_variables = False
        self._place = place

    def __enter__(self) -> Self:
        self._outer_location, running.location = running.location, Location(self._place, 0)
        return super().__enter__()

    def __exit__(self, *raised: Any) -> None:
        running.location = self._outer_location
        super().__exit__(*raised)

    def captured(self, array: Array) -> TracedArray:
        """Every real array but a variable's is a constant, as on Keras's other compiling back ends."""
        return frozen(array)

    def add_node(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        if _makes_number(op, inputs):  # an optimiser works out the same ones for each variable
            if (key := (op, *inputs)) not in self.memo:
                (self.memo[key],) = super().add_node(op, *inputs)
            return (self.memo[key],)
        if not (isinstance(op, HostCall) and self.op):
            return super().add_node(op, *inputs)
        with placed(f"the op {self.op} in {running.location}"):
            return super().add_node(op, *inputs)

    def read(self, variable: Variable) -> TracedArray:
        self.reads.append(id(variable))
        source = self.differentiated.get(id(variable))
        return new_array((self._input(variable) if source is None else source).read())

    def write(self, variable: Variable, value: Any) -> None:
        self.differentiated.pop(id(variable), None)
        self._input(variable).write(as_array(value).read())

    def living(self, first: int = 0) -> list[Tensor]:
        """The tensors, from this one on, that something still refers to and that may still be used."""
        tensors = (reference() for reference in self.tensors[first:])
        traced = (x for x in tensors if x is not None and type(x.array) is TracedArray)
        return [x for x in traced if x.array.storage.value not in self.ended]

    def keep_constants(self) -> None:
        """Gives their values to the constants that outlive the trace, such as a table made in `build`."""
        tensors = [x for x in self.living() if self.values.dependence(x.array.storage.value) == NOTHING]
        for tensor, value in zip(
            tensors, self.values.evaluate([x.array.read() for x in tensors]), strict=True
        ):
            tensor.array = value

    def run_now(self) -> None:
        """Runs what has been traced in the interpreter. Variables and living tensors get their values."""
        tensors, written = self.living(), [x for x in self.held.values() if x.is_written]
        outputs = [x.array.read() for x in tensors] + [x.traced.read() for x in written]
        self.check_alive(outputs)
        if self.failure:
            raise self.failure
        graph = remove_dead_code(without_markers(self.builder.finish(outputs)))
        for held in () if self.is_eager else self.held.values():
            self.values.give(held.initial, held.variable.lend())
        results = interpret(graph, self.values.given(self.builder.inputs), self.sizes.examples)
        for tensor, result in zip(tensors, results, strict=False):
            tensor.array = result
        for held, result in zip(written, results[len(tensors) :], strict=True):
            held.variable.keep(result)

    def _input(self, variable: Variable) -> TracedArray:
        if id(variable) not in self.held:
            traced = self.array(variable.lend() if self.is_eager else variable.example())
            self.held[id(variable)] = Held(variable, traced, traced.storage.value)
        return self.held[id(variable)].traced


class EagerKerasTrace(KerasTrace, EagerTrace):
    """Serves one gradient outside a compiled step. Python may look at any value."""


def _makes_number(op: Op, inputs: tuple[Value, ...]) -> bool:
    if isinstance(op, Constant):
        return not op.value.ndim
    return isinstance(op, Elementwise) and not any(x.shape for x in inputs)


def keras_trace() -> KerasTrace | None:
    trace = current_trace()
    return trace if isinstance(trace, KerasTrace) else None


@contextlib.contextmanager
def placed(place: str) -> Iterator[None]:
    """Names the part of the model that is being traced, for reports and messages."""
    outer = running.location
    running.location = Location(place, 0) if keras_trace() else outer
    try:
        yield
    finally:
        running.location = outer


@contextlib.contextmanager
def outside_traces() -> Iterator[None]:
    outer, running.trace = running.trace, None
    try:
        yield
    finally:
        running.trace = outer
