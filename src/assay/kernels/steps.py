"""A program is a list of steps over buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from assay.ir.graph import Node, TensorType
from assay.ir.size import Dim, Shape, Symbol, dense_strides, dot
from assay.kernels.expr import Buffer, Element
from assay.kernels.stage import Stage
from assay.records import dataclass


@dataclass(frozen=True)
class Place:
    """Where an array's elements lie in a buffer."""

    buffer: Buffer
    strides: Shape

    @staticmethod
    def new(type: TensorType, order: Sequence[int] | None = None) -> Place:
        return Place(Buffer(type.dtype, type.count), dense_strides(type.shape, order))

    def element(self, index: Shape) -> Element:
        return Element(self.buffer, dot(index, self.strides))


@dataclass(frozen=True)
class Launch:
    """Runs `function(arguments, task, worker)` for every task, on any threads.

    The arguments are the address of the workers' scratch memory, each worker's share of it in bytes, and
    then the `operands`: the address of an element, or a size.
    """

    function: str
    operands: tuple[Element | Dim, ...]
    tasks: Dim
    scratch: Buffer | None = None
    scratch_bytes: Dim = 0


@dataclass(frozen=True)
class RunOnHost:
    """Runs a node's NumPy reference."""

    node: Node
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]


@dataclass(frozen=True)
class CallPython:
    """Calls a function with an integer for each operand: the address of an element, or a size."""

    function: Callable[..., None]
    operands: tuple[Element | Dim, ...]


@dataclass(frozen=True)
class CallNative:
    """Calls the function of a `NativeCall` node on C-ordered buffers, and raises unless its `status` is 0."""

    node: Node
    buffers: tuple[Buffer, ...]
    status: Buffer


@dataclass(frozen=True)
class Raise:
    """Ends the call with the error of a `Require` node, whose message holds these numbers."""

    node: Node
    numbers: tuple[Buffer, ...]


@dataclass(frozen=True)
class ReadSize:
    symbol: Symbol
    source: Buffer


@dataclass(frozen=True)
class Allocate:
    """Finds memory for a buffer whose size was not known when the call began."""

    buffer: Buffer


@dataclass(frozen=True)
class Branch:
    flag: Buffer
    if_true: tuple[Step, ...]
    if_false: tuple[Step, ...]


@dataclass(frozen=True)
class Repeat:
    """Runs `test`, which sets `flag`, and then `body`, until the flag is false."""

    flag: Buffer
    test: tuple[Step, ...]
    body: tuple[Step, ...]


@dataclass(frozen=True)
class Count:
    """Runs `body` with `symbol` set to each number below `length`. Each turn fills a part of the `stacks`."""

    symbol: Symbol
    length: Dim
    reverse: bool
    body: tuple[Step, ...]
    stacks: tuple[Buffer, ...]


# Stages become kernels, and kernels become launches, as a program is compiled.
Step: TypeAlias = Any


@dataclass(frozen=True)
class Program:
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]  # one for each output of the graph; an updated input's place appears again
    steps: tuple[Step, ...]

    @property
    def callers_buffers(self) -> set[Buffer]:
        return {place.buffer for place in (*self.inputs, *self.outputs)}


def _blocks(step: Step) -> dict[str, tuple[Step, ...]]:
    if isinstance(step, Branch):
        return {"if_true": step.if_true, "if_false": step.if_false}
    if isinstance(step, Count):
        return {"body": step.body}
    return {"test": step.test, "body": step.body} if isinstance(step, Repeat) else {}


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in _blocks(step).values():
            yield from all_steps(block)


def map_blocks(steps: Sequence[Step], change: Callable[[Sequence[Step]], Sequence[Step]]) -> tuple[Step, ...]:
    """Apply `change` to a list of steps and to each list inside it."""

    def inside(step: Step) -> Step:
        blocks = {name: map_blocks(block, change) for name, block in _blocks(step).items()}
        return replace(step, **blocks) if blocks else step

    return tuple(change([inside(step) for step in steps]))


def buffers_used(step: Step) -> list[Buffer]:
    """What a step itself reads or writes, leaving out the steps inside it."""
    match step:
        case Stage():
            return [element.buffer for element in (*step.reads, step.target)]
        case Launch() | CallPython():
            buffers = [operand.buffer for operand in step.operands if isinstance(operand, Element)]
            return [*buffers, step.scratch] if isinstance(step, Launch) and step.scratch else buffers
        case RunOnHost():
            return [place.buffer for place in (*step.inputs, *step.outputs)]
        case CallNative():
            return [*step.buffers, step.status]
        case Raise(numbers=buffers) | Count(stacks=buffers):
            return list(buffers)
        case Branch(flag=buffer) | Repeat(flag=buffer) | ReadSize(source=buffer) | Allocate(buffer=buffer):
            return [buffer]
    return []
