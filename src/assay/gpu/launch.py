"""One launch of a GPU kernel: its function, and the buffers and sizes that are its parameters.

A GPU has 32-bit registers, so indices are i32 wherever their bounds are known to allow it, and i64 elsewhere.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from assay.ir.dtypes import I32, I64, UNSIGNED, DType
from assay.ir.size import Atom, Dim, Symbol, never_negative, quotients, terms
from assay.kernels.expr import extent
from assay.loops.code import Operand, Type, Value
from assay.loops.gpu_builder import GLOBAL, GpuBuilder
from assay.loops.phase import Argument, Machine, Phase
from assay.loops.sizes import emit_size

UNBOUNDED = 1 << 63
_LARGEST_NARROW = 1 << 30  # which leaves an i32 room for the threads past the end of an array
_LARGEST_TRIED_CHOICE = 3


def largest(dim: Dim, bounds: Mapping[Symbol, int]) -> int:
    """A bound on the magnitude of `dim`, from those of some sizes. With any other it is `UNBOUNDED`."""

    def atom(part: Atom) -> int:
        if isinstance(part, Symbol):
            return bounds.get(part, UNBOUNDED) if part.extent is None else largest(part.extent, bounds)
        most = largest(part.numerator, bounds)
        if most == UNBOUNDED or not isinstance(part.divisor, int):
            return most
        return most // part.divisor + (not never_negative(part.numerator))

    parts = (abs(factor) * math.prod(map(atom, monomial)) for monomial, factor in terms(dim).items())
    return min(sum(parts), UNBOUNDED)


def are_narrow(dims: Sequence[Dim], bounds: Mapping[Symbol, int]) -> bool:
    """Whether these, and all that they divide, always fit an i32 with room to spare."""
    divided = [part for dim in dims for q in quotients(dim) for part in (q.numerator, q.divisor)]
    return all(largest(dim, bounds) <= _LARGEST_NARROW for dim in (*dims, *divided))


def choice_bound(rule: Dim, bounds: Mapping[Symbol, int]) -> int:
    """The check tries a few small values in place of the rule's."""
    return max(largest(rule, bounds), _LARGEST_TRIED_CHOICE)


def divide(numerator: Value, divisor: Value) -> Value:
    """For a numerator that is not negative and a positive divisor: an unsigned division is the quicker."""
    dtype = numerator.dtype
    if numerator.constant is not None and divisor.constant:
        return numerator.builder.constant(numerator.constant // divisor.constant, dtype)
    if divisor.constant == 1:
        return numerator
    return (numerator.to(UNSIGNED[dtype.size]) // divisor.to(UNSIGNED[dtype.size])).to(dtype)


class LaunchBuilder:
    """The function has a parameter for each of the phase's operands. The phase's tasks are its blocks.

    `choices` are those of the `Phase`. Given here, their bounds are known, so they may be narrow indices.
    """

    def __init__(self, machine: Machine, threads: int, choices: Mapping[Symbol, Dim] | None = None) -> None:
        self.machine, self.target, self.threads = machine, machine.gpu, threads
        self.b = GpuBuilder(self.target, "kernel", threads=threads)
        self.operands: dict[Argument, Value] = {}
        self.choices = dict(choices or {})
        self.bounds = dict(machine.fixed)  # the check only ever makes them smaller
        for symbol, rule in self.choices.items():
            self.bounds[symbol] = choice_bound(rule, machine.fixed)

    def operand(self, operand: Argument) -> Value:
        """A pointer into global memory, aligned only to one element, or a size."""
        if operand not in self.operands:
            type = Type(I64) if isinstance(operand, Symbol) else GLOBAL
            self.operands[operand] = self.b.add_parameter(type)
        return self.operands[operand]

    def index_dtype(self, *dims: Dim) -> DType:
        return I32 if are_narrow(dims, self.bounds) else I64

    def size(self, dim: Dim, indices: Mapping[Symbol, Value] | None = None, dtype: DType = I64) -> Value:
        """The `indices` may have any integer dtype."""
        known = indices or {}

        def value_of(symbol: Symbol) -> Value:
            return (known[symbol] if symbol in known else self.operand(symbol)).to(dtype)

        return emit_size(self.b, dim, value_of, dtype, divide)

    def index(self, dim: Dim, indices: Mapping[Symbol, Value] | None = None) -> Value:
        """Like `size`, in the `index_dtype` of `dim`."""
        return self.size(dim, indices, self.index_dtype(dim))

    def unflatten(self, flat: Value, extents: Sequence[Dim]) -> list[Value]:
        """The indices, outermost first, of a position in a grid. They have the dtype of `flat`."""
        indices = []
        for dim in reversed(extents[1:]):
            size = self.b.maximum(self.size(dim, dtype=flat.dtype), 1)
            outer = divide(flat, size)
            indices.append(self.b.constant(0, flat.dtype) if dim == 1 else flat - outer * size)
            flat = outer
        return [flat, *reversed(indices)][: len(extents)]

    def point_at(self, number: Value, axes: Sequence[Symbol]) -> dict[Symbol, Value]:
        """The point of some loops that has this number, in C order."""
        return dict(zip(axes, self.unflatten(number, [*map(extent, axes)]), strict=True))

    def thread_number(self, dtype: DType) -> Value:
        """Among those of the whole launch."""
        return self.b.block().to(dtype) * self.threads + self.b.thread().to(dtype)

    @contextmanager
    def loop(
        self, start: Operand, stop: Value, step: Operand = 1, *, rolled: bool = False, breaks: bool = False
    ) -> Iterator[Value]:
        """Like the builder's loop, with a counter in the dtype of `stop`."""
        b = self.b
        first, stride = b.coerce(start, stop.type), b.coerce(step, stop.type)
        numbers = first.constant, stop.constant, stride.constant
        if None not in numbers and len(range(*numbers)) == 1 and not breaks:
            yield first
            return
        counter = b.variable(first)
        with b.repeat(rolled=rolled):
            index = counter.get()
            b.break_if(index >= stop)
            yield index
            counter.set(index + stride)

    def finish(self, blocks: Dim, choices: Mapping[Symbol, Dim] | None = None) -> Phase:
        return Phase(self.b.function, tuple(self.operands), blocks, 0, {**self.choices, **(choices or {})})
