"""One launch of a GPU kernel: its function, and the buffers and sizes that are its parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from assay.gpu_target import GpuTarget
from assay.ir.dtypes import I64
from assay.ir.size import Dim, Symbol
from assay.loops.code import Type, Value
from assay.loops.gpu_builder import GLOBAL, GpuBuilder
from assay.loops.phase import Argument, Machine, Phase
from assay.loops.sizes import emit_size


class LaunchBuilder:
    """The function has a parameter for each of the phase's operands. The phase's tasks are its blocks."""

    def __init__(self, machine: Machine, threads: int) -> None:
        assert isinstance(machine.target, GpuTarget)
        self.machine, self.target, self.threads = machine, machine.target, threads
        self.b = GpuBuilder(self.target, "kernel", threads=threads)
        self.operands: dict[Argument, Value] = {}

    def operand(self, operand: Argument) -> Value:
        """A pointer into global memory, aligned only to one element, or a size."""
        if operand not in self.operands:
            type = Type(I64) if isinstance(operand, Symbol) else GLOBAL
            self.operands[operand] = self.b.add_parameter(type)
        return self.operands[operand]

    def size(self, dim: Dim, indices: Mapping[Symbol, Value] | None = None) -> Value:
        known = indices or {}
        return emit_size(self.b, dim, lambda s: known[s] if s in known else self.operand(s))

    def unflatten(self, flat: Value, extents: Sequence[Dim]) -> list[Value]:
        """The indices, outermost first, of a position in a grid."""
        indices = []
        for dim in reversed(extents[1:]):
            size = self.size(dim)
            outer = flat // size
            indices.append(flat - outer * size)
            flat = outer
        return [flat, *reversed(indices)][: len(extents)]

    def finish(self, blocks: Dim, choices: Mapping[Symbol, Dim] | None = None) -> Phase:
        return Phase(self.b.function, tuple(self.operands), blocks, 0, choices or {})
