"""Builds the loop IR of one GPU thread.

A launch has one dimension: a number of blocks, each of `Function.threads` threads. Every pointer is typed
with one of the `SPACES`, and no instruction changes a pointer's space.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from assay.ir.dtypes import I32, I64, U8, U64, DType
from assay.ir.graph import Array
from assay.loops.builder import Builder
from assay.loops.code import ADDRESS, Operand, Type, Value
from assay.target import GpuTarget, Target

SPACES = "global", "shared", "private", "constant"
GLOBAL, SHARED, PRIVATE, CONSTANT = (Type(ADDRESS, 1, space) for space in SPACES)


class GpuBuilder(Builder):
    """With `threads` it builds a kernel, and without a function that kernels call."""

    target: GpuTarget

    def __init__(
        self,
        target: GpuTarget,
        name: str,
        parameters: Sequence[Type] = (),
        result: Type | None = None,
        *,
        threads: int = 0,
    ) -> None:
        super().__init__(target, name, parameters, result)
        self.function.threads = threads

    def add_parameter(self, type: Type) -> Value:
        function = self.function
        value = Value(self, self._blocks[0], "argument", type, (), len(function.parameters))
        function.parameters += (type,)
        self.arguments = function.arguments = (*function.arguments, value)
        return value

    def pure(
        self, op: str, type: Type, *args: Value, attribute: Hashable = None, traps: bool = False
    ) -> Value:
        """A `fixed` load says so, since a GPU has a cache for memory that does not change."""
        return super().pure(op, type, *args, attribute="fixed" if op == "load" else attribute, traps=traps)

    # Where this thread is

    def thread(self) -> Value:
        """Its number in the block, as an i32. Each `target.warp` consecutive threads are a warp."""
        return self.pure("thread", Type(I32))

    def block(self) -> Value:
        return self.pure("block", Type(I32))

    # Memory

    def at_entry(self, op: str, type: Type, attribute: Any) -> Value:
        """Variables and local arrays are the thread's own."""
        return super().at_entry(op, PRIVATE if type.space == "main" else type, attribute)

    def offset(self, pointer: Value, position: Operand, dtype: DType = U8) -> Value:
        """The instruction takes its position as signed, so a narrow unsigned one is widened first."""
        if isinstance(position, Value) and position.dtype.kind == "u" and position.dtype.size < 8:
            position = position.to(I64)
        return super().offset(pointer, position, dtype)

    def shared_array(self, size: int) -> Value:
        """A pointer to `size` bytes for each block, aligned to 16. They start undefined."""
        return self.at_entry("shared_array", SHARED, size)

    def table(self, data: Array) -> Value:
        content = data.tobytes()
        return self._literal("table", CONSTANT, content, content)

    def atomic_update(self, kind: str, pointer: Value, value: Value) -> Value:
        """One of `target.atomics`. It gives the old value, and orders no other access."""
        return self.effect("atomic_update", value.type, pointer, value, attribute=kind)

    def atomic_load(self, pointer: Value, type: Type) -> Value:
        """Reads a word of 32 or 64 bits that other threads may be updating atomically."""
        return self.effect("atomic_load", type, pointer)

    def compare_and_swap(self, pointer: Value, expected: Value, new: Value) -> Value:
        """On a u32 or u64. It gives the old value, which equals `expected` if `new` was stored."""
        return self.effect("compare_and_swap", new.type, pointer, expected, new)

    # Warps. All threads of the warp must come here together, as all of a block must come to a `barrier`.

    def barrier(self) -> None:
        """Orders all memory accesses before it with those after it, across the block."""
        self.effect("barrier", None)

    def from_lane(self, x: Value, lane: Operand) -> Value:
        """The scalar `x` of the thread at that place, modulo its width, in this warp."""
        return self.effect("from_lane", x.type, x, self.coerce(lane, Type(I32)))

    def ballot(self, flag: Value) -> Value:
        """A u64 with a bit for each thread of the warp, the first thread's lowest."""
        return self.effect("ballot", Type(U64), flag)


def builder_for(target: Target, name: str, parameters: Sequence[Type], result: Type) -> Builder:
    """The start of a function that kernels call, on a CPU or a GPU."""
    if isinstance(target, GpuTarget):
        return GpuBuilder(target, name, parameters, result)
    return Builder(target, name, parameters, result)
