"""A program's entry point: a native Python function that checks the arguments and runs the steps."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from assay.errors import InternalError
from assay.ir.dtypes import I32, I64, U8, DType
from assay.ir.graph import Graph, TensorType
from assay.ir.signature import Parameter, Result, Signature
from assay.ir.size import Dim, Shape, Size, Symbol, as_symbol
from assay.kernels.steps import Launch, Place, Program, RunOnHost, all_steps
from assay.loops.builder import Builder, null
from assay.loops.code import ADDRESS, POINTER, Function, Value
from assay.loops.sizes import emit_size, emit_size_bound
from assay.runtime import arrays, cpython, runner
from assay.runtime.allocator import FOR_ARENA, POOLED_FROM
from assay.runtime.cpython import WORD, field, is_null
from assay.runtime.frame import ARENA, FRAME, HELD, SELF, ZERO, Frame
from assay.runtime.table import Table
from assay.target import Target

NAME = "entry"
LARGEST_BYTES = 2**62
_LARGEST_STACK_ARENA = 4096
# Below this many bytes, handing the GIL over costs more than the program does.
_LEAST_BYTES_WITHOUT_GIL = 4096


def objects_used(graph: Graph) -> dict[str, object]:
    """The Python objects that the entry point names."""
    dtypes = {U8, *(value.dtype for value in (*graph.inputs, *graph.outputs))}
    return {f"dtype_{d}": d.numpy for d in dtypes} | {f"scalar_{d}_type": d.numpy.type for d in dtypes}


def entry_function(
    target: Target, graph: Graph, signature: Signature, program: Program, table: Table
) -> Function:
    return _Entry(target, graph, signature, program, table).emit()


class _Entry:
    def __init__(
        self, target: Target, graph: Graph, signature: Signature, program: Program, table: Table
    ) -> None:
        self.graph, self.signature, self.program, self.table = graph, signature, program, table
        self.frame: Frame = table.frame
        self.b = Builder(target, NAME, (POINTER, POINTER, WORD), POINTER)
        self.sizes: dict[Symbol, Value] = {}
        self.words: dict[Hashable, Value] = {}  # what goes into the frame
        self.owned: list[Value] = []  # references to drop at the end

    def emit(self) -> Function:
        b = self.b
        self.check_arguments()
        self.check_memory()
        returned = [
            (value.type, place, result)
            for value, place, result in zip(
                self.graph.outputs, self.program.outputs, self.signature.results, strict=True
            )
            if result.into is None
        ]
        results = self.checked(b.call(cpython.NEW_TUPLE, len(returned)))
        self.owned.append(results)
        for position, output in enumerate(returned):
            self.make_result(results, position, *output)
        self.make_arena()
        if self.frame.memory.late:
            self.words[HELD] = self.checked(b.call(cpython.NEW_DICT))
            self.owned.append(self.words[HELD])
        frame = self.run()
        for position, (type, place, result) in enumerate(returned):
            if result.scalar:
                scalar = b.call(cpython.NEW_SCALAR, self.words[place.buffer], self.dtype(type.dtype), null(b))
                b.call(cpython.SET_TUPLE_ITEM, results, position, self.checked(scalar))
            elif place.buffer in self.frame.memory.late:
                array = b.load(frame, self.frame.slots["owner", place.buffer], ADDRESS)
                b.call(cpython.INCREF, array)
                b.call(cpython.SET_TUPLE_ITEM, results, position, array)
        for reference in self.owned[1:]:
            b.call(cpython.DECREF, reference)
        b.ret(results)
        return b.function

    def size(self, dim: Dim) -> Value:
        def value_of(symbol: Symbol) -> Value:
            if symbol not in self.sizes:
                raise InternalError(f"no argument gives the size {symbol} a value")
            return self.sizes[symbol]

        return emit_size(self.b, dim, value_of)

    def dtype(self, dtype: DType) -> Value:
        return self.b.address(f"dtype_{dtype}")

    def refuse_unless(self, condition: Value) -> None:
        with self.b.when(~condition, rare=True):
            self.b.call(cpython.INCREF, self.b.address("not_implemented"))
            self.b.ret(self.b.address("not_implemented"))

    def fail_if(self, condition: Value) -> None:
        with self.b.when(condition, rare=True):
            for reference in self.owned:
                self.b.call(cpython.DECREF, reference)
            self.b.ret(null(self.b))

    def checked(self, instance: Value) -> Value:
        self.fail_if(is_null(instance))
        return instance

    # Arguments

    def check_arguments(self) -> None:
        b, signature = self.b, self.signature
        _, arguments, count = b.arguments
        self.refuse_unless(count.eq(len(signature.parameters) + len(signature.sizes)))
        written = signature.written
        # Each entry: a size, the number that it must equal, and whether that matters for this call.
        equations: list[tuple[Dim, Value, Value | None]] = []
        for position, symbol in enumerate(signature.sizes, len(signature.parameters)):
            equations.append((symbol.dim, self.read_int(b.load(arguments, position, ADDRESS)), None))
        inputs = zip(signature.parameters, self.graph.inputs, self.program.inputs, strict=True)
        for position, (parameter, value, place) in enumerate(inputs):
            instance = b.load(arguments, position, ADDRESS)
            if parameter.kind == "array":
                flags = 0 if parameter.may_be_unaligned else cpython.ALIGNED
                flags |= cpython.WRITABLE if position in written else 0
                self.refuse_unless(
                    b.call(arrays.IS_ARRAY, instance, self.dtype(value.dtype), value.type.rank, flags).ne(0)
                )
                equations += self.layout(instance, value.type, place.strides)
                self.words[place.buffer], self.words["owner", place.buffer] = (
                    field(b, instance, "data"),
                    instance,
                )
            else:
                self.words[place.buffer] = self.read_scalar(instance, parameter, value.dtype)
        self.solve(equations)
        for condition in signature.conditions:
            size = self.size(condition.size)
            self.refuse_unless({"==": size.eq(0), "!=": size.ne(0), ">=": size >= 0}[condition.relation])
        others = [i for i, p in enumerate(signature.parameters) if p.kind == "array" and i not in written]
        if written and len(written + others) > 1:
            pairs = np.array([(i, self.graph.inputs[i].dtype.size) for i in written + others], np.int64)
            room = b.local_array(pairs.nbytes)
            self.refuse_unless(
                b.call(arrays.OVERLAP, arguments, b.table(pairs), len(pairs), len(written), room).eq(0)
            )

    def read_int(self, instance: Value) -> Value:
        b = self.b
        self.refuse_unless(field(b, instance, "type").eq(b.address("int_type")))
        overflow = b.local_array(4)
        number = b.call(cpython.READ_INT, instance, overflow)
        self.refuse_unless(b.load(overflow, 0, I32).eq(0))
        return number

    def read_scalar(self, instance: Value, parameter: Parameter, dtype: DType) -> Value:
        """The address of a scalar argument's value."""
        b = self.b
        if parameter.kind == "int":
            return self.in_memory([self.read_int(instance)])
        expected = f"scalar_{dtype}_type" if parameter.kind == "scalar" else f"{parameter.kind}_type"
        self.refuse_unless(field(b, instance, "type").eq(b.address(expected)))
        if parameter.kind == "bool":
            return self.in_memory([instance.eq(b.address("true_object")).to(I64)])
        return b.offset(instance, cpython.HEADER)

    def in_memory(self, words: Sequence[Value]) -> Value:
        memory = self.b.local_array(8 * len(words))
        for position, word in enumerate(words):
            self.b.store(memory, position, word)
        return memory

    def layout(self, array: Value, type: TensorType, strides: Shape) -> list[tuple[Dim, Value, Value | None]]:
        b = self.b
        lengths = [b.load(field(b, array, "shape"), axis, I64) for axis in range(type.rank)]
        equations: list[tuple[Dim, Value, Value | None]] = [
            (d, n, None) for d, n in zip(type.shape, lengths, strict=True)
        ]
        has_elements = b.constant(1)
        for dim, length in zip(type.shape, lengths, strict=True):
            has_elements = b.minimum(has_elements, dim if isinstance(dim, int) else length)
        for axis, (dim, stride) in enumerate(zip(type.shape, strides, strict=True)):
            # NumPy may give any stride to an axis of one element, and to every axis of an empty array.
            matters = has_elements * (dim if isinstance(dim, int) else lengths[axis]) > 1
            step = b.load(field(b, array, "strides"), axis, I64)
            if type.dtype.kind == "c":  # aligned only to half of its size
                self.refuse_unless(~matters | (step % type.dtype.size).eq(0))
            equations.append((stride, step // type.dtype.size, None if matters.constant else matters))
        return equations

    def solve(self, equations: Sequence[tuple[Dim, Value, Value | None]]) -> None:
        b = self.b
        for dim, number, matters in sorted(equations, key=lambda equation: equation[2] is not None):
            for sign in (1, -1):
                if (symbol := as_symbol(sign * dim)) and (symbol not in self.sizes or matters is not None):
                    if matters is None:
                        self.sizes[symbol] = number * sign
                    elif not any(d == symbol.dim and m is None for d, _, m in equations):
                        self.sizes[symbol] = b.select(matters, number * sign, self.sizes.get(symbol, 0))
        fits = [size >= 0 for size in self.sizes.values()]
        for dim, number, matters in equations:
            agrees = self.size(dim).eq(number)
            fits.append(agrees if matters is None else agrees | ~matters)
        for start in range(0, len(fits), 16):  # a branch for each would be slow to compile, one for all too
            together = fits[start]
            for condition in fits[start + 1 : start + 16]:
                together = together & condition
            self.refuse_unless(together)

    # Memory

    def check_memory(self) -> None:
        """Sizes that overflow would otherwise ask for too little."""
        b, known = self.b, self.sizes
        sizes = [self.frame.memory.size, *(dim for value in self.graph.outputs for dim in value.shape)]
        for size in dict.fromkeys(sizes):
            if isinstance(size, Size) and as_symbol(size) is None and all(s in known for s in size.symbols):
                with b.when(emit_size_bound(b, size, known.__getitem__) > float(LARGEST_BYTES), rare=True):
                    b.ret(b.call(cpython.NO_MEMORY))

    def new_array(self, type: TensorType, strides: Shape | None, pooled: Value) -> Value:
        b = self.b
        shape = self.in_memory([self.size(dim) for dim in type.shape])
        steps = (
            self.in_memory([self.size(step * type.dtype.size) for step in strides]) if strides else null(b)
        )
        return self.checked(
            b.call(arrays.NEW_ARRAY, self.dtype(type.dtype), type.rank, shape, steps, pooled.to(I64))
        )

    def make_result(
        self, results: Value, position: int, type: TensorType, place: Place, result: Result
    ) -> None:
        b, buffer = self.b, place.buffer
        if result.scalar:
            self.words[buffer] = b.local_array(type.dtype.size)
        elif buffer not in self.frame.memory.late:
            array = self.new_array(
                type, place.strides if result.order else None, self.size(buffer.size) >= POOLED_FROM
            )
            b.call(cpython.SET_TUPLE_ITEM, results, position, array)
            self.words[buffer], self.words["owner", buffer] = field(b, array, "data"), array

    def make_arena(self) -> None:
        size = self.frame.memory.size
        # A host function may keep a view of the arena, which must then outlive the call.
        is_viewed = any(isinstance(step, RunOnHost) for step in all_steps(self.program.steps))
        if isinstance(size, int) and size <= _LARGEST_STACK_ARENA and not is_viewed:
            self.words[ARENA] = self.b.local_array(size)
        else:
            arena = self.new_array(TensorType(U8, (size,)), None, self.b.constant(FOR_ARENA))
            self.owned.append(arena)
            self.words[ARENA], self.words["owner", ARENA] = field(self.b, arena, "data"), arena

    # Running

    def is_brief(self) -> bool:
        steps = self.program.steps
        sizes = [self.frame.memory.size, *(buffer.size for buffer in self.program.callers_buffers)]
        small = all(isinstance(size, int) and size < _LEAST_BYTES_WITHOUT_GIL for size in sizes)
        return (
            small and len(steps) <= 8 and all(isinstance(step, Launch) and step.tasks == 1 for step in steps)
        )

    def run(self) -> Value:
        b, frame = self.b, self.frame
        memory = b.local_array(8 * len(frame.slots))
        words = self.words | {ZERO: b.constant(0), FRAME: memory, SELF: b.arguments[0]}
        for name, slot in frame.slots.items():
            is_known = isinstance(name, Size) and all(symbol in self.sizes for symbol in name.symbols)
            b.store(
                memory,
                slot,
                self.size(name) if is_known and isinstance(name, Size) else words.get(name, words[ZERO]),
            )
        thread = None if self.is_brief() else b.call(cpython.RELEASE_GIL)
        outcome = b.call(
            runner.RUN_STEPS, b.address(Table.symbol), memory, b.local_array(8 * self.table.most_operands)
        )
        if thread is not None:
            b.call(cpython.RESTORE_GIL, thread)
        self.fail_if(outcome.ne(runner.DONE))
        return memory
