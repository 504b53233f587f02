"""What the functions of one launch share: their arguments and their scratch memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from assay.ir.dtypes import I64
from assay.ir.size import Dim, Symbol, ceil_divide, substitute
from assay.kernels.expr import Buffer
from assay.loops.builder import Builder
from assay.loops.code import ADDRESS, POINTER, Operand, Type, Value
from assay.loops.phase import Argument, Phase
from assay.loops.sizes import emit_size
from assay.target import Target

INDEX = Type(I64)
CACHE_LINE = 64
# A task should take about ten microseconds: long enough to pay for handing it out, short enough that the
# threads finish together. In the cost model's units, which are roughly instructions.
TASK_COST = 60_000
TASKS_FOR_EACH_THREAD = 6  # in matmuls and attention, whose longer tasks reuse more of what they load

_SCRATCH, _SCRATCH_BYTES, _FIRST_OPERAND = range(3)


class PhaseBuilder:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.operands: dict[Argument, int] = {}
        self.scratch_bytes: Dim = 0
        self.local: dict[Buffer, Dim] = {}
        self.largest: dict[Symbol, Dim] = {}  # bounds on the sizes that differ from tile to tile
        b = Builder(target, "task", (POINTER, INDEX, INDEX), INDEX)
        arguments, self.task, worker = b.arguments
        share = worker * b.load(arguments, _SCRATCH_BYTES, I64, fixed=True)
        self.main = Scope(
            self, b, arguments, b.offset(b.load(arguments, _SCRATCH, ADDRESS, fixed=True), share), {}
        )

    def reserve(self, size: Dim) -> Dim:
        """The offset of `size` new bytes in each worker's scratch memory."""
        start = self.scratch_bytes
        self.scratch_bytes = start + CACHE_LINE * ceil_divide(substitute(size, self.largest), CACHE_LINE)
        return start

    def add_local(self, buffer: Buffer) -> Buffer:
        self.local[buffer] = self.reserve(buffer.size)
        return buffer

    def subroutine(self, name: str, symbols: Sequence[Symbol]) -> Scope:
        """A new function, whose caller gives values to these symbols."""
        b = Builder(self.target, name, (POINTER, POINTER, *(INDEX for _ in symbols)))
        arguments, scratch, *values = b.arguments
        return Scope(self, b, arguments, scratch, dict(zip(symbols, values, strict=True)))

    def finish(self, tasks: Dim, choices: Mapping[Symbol, Dim] | None = None) -> Phase:
        self.main.b.ret(0)
        return Phase(self.main.b.function, tuple(self.operands), tasks, self.scratch_bytes, choices or {})


@dataclass
class Scope:
    """One function of a phase, and the symbols that have a value in it."""

    phase: PhaseBuilder
    b: Builder
    arguments: Value
    scratch: Value
    values: dict[Symbol, Value]
    pointers: dict[Buffer, Value] = field(default_factory=dict)  # of buffers that the code itself finds

    def operand(self, operand: Argument) -> Value:
        position = _FIRST_OPERAND + self.phase.operands.setdefault(operand, len(self.phase.operands))
        return self.b.load(
            self.arguments, position, I64 if isinstance(operand, Symbol) else ADDRESS, fixed=True
        )

    def size(self, dim: Dim, indices: Mapping[Symbol, Value] | None = None) -> Value:
        known = {**self.values, **indices} if indices else self.values
        return emit_size(self.b, dim, lambda s: known[s] if s in known else self.operand(s))

    def pointer(self, buffer: Buffer) -> Value:
        if buffer in self.pointers:
            return self.pointers[buffer]
        local = self.phase.local.get(buffer)
        return self.operand(buffer) if local is None else self.scratch_at(local)

    def scratch_at(self, offset: Dim) -> Value:
        return self.b.offset(self.scratch, self.size(offset))

    def call(self, callee: Scope, values: Mapping[Symbol, Operand] | None = None) -> None:
        known = {**self.values, **(values or {})}
        self.b.call(callee.b.function, self.arguments, self.scratch, *(known[s] for s in callee.values))

    def unflatten(self, flat: Value, extents: Sequence[Dim]) -> list[Value]:
        """The indices, outermost first, of a position in a grid."""
        indices = []
        for dim in reversed(extents[1:]):
            size = self.size(dim)
            outer = flat // size
            indices.append(flat - outer * size)
            flat = outer
        return [flat, *reversed(indices)][: len(extents)]
