"""Native helpers with which entry points check their array arguments and make their results."""

from __future__ import annotations

from assay.ir.dtypes import I32, I64
from assay.loops.builder import Builder, null
from assay.loops.code import ADDRESS, POINTER, Function
from assay.runtime import cpython
from assay.runtime.allocator import FOR_ARENA, AllocatorState
from assay.runtime.cpython import WORD, field, is_null
from assay.target import Target

# (object, dtype, rank, flags) -> 1 if it is exactly an ndarray of that kind with those flags set
IS_ARRAY = Function("is_array", (POINTER, POINTER, WORD, WORD), WORD)
# (arguments, (position, item size) pairs, how many, how many of the first are written, room for as many
# pairs) -> 1 if a written array shares a range of memory with another
OVERLAP = Function("overlap", (POINTER, POINTER, WORD, WORD, POINTER), WORD)
# (dtype, rank, shape, strides in bytes, its use in the pool or 0) -> an array, or NULL with an error
NEW_ARRAY = Function("new_array", (POINTER, WORD, POINTER, POINTER, WORD), POINTER)


def array_functions(target: Target) -> list[Function]:
    def builder(function: Function) -> Builder:
        return Builder(target, function.name, function.parameters, function.result)

    return [_is_array(builder(IS_ARRAY)), _overlap(builder(OVERLAP)), _new_array(builder(NEW_ARRAY))]


def _is_array(b: Builder) -> Function:
    instance, dtype, rank, flags = b.arguments
    with b.when(field(b, instance, "type").ne(b.address("array_type"))):
        b.ret(0)
    with b.when(
        field(b, instance, "rank").to(I64).ne(rank) | (field(b, instance, "flags").to(I64) & flags).ne(flags)
    ):
        b.ret(0)
    actual = field(b, instance, "dtype")
    with b.when(actual.eq(dtype)):
        b.ret(1)
    # An unpickled array has its own dtype object.
    b.ret((b.call(cpython.SAME_DTYPE, actual, dtype) & 0xFF).to(I64))
    return b.function


def _overlap(b: Builder) -> Function:
    arguments, arrays, count, written, ranges = b.arguments
    with b.loop(0, count) as number:
        array = b.load(arguments, b.load(arrays, 2 * number, I64), ADDRESS)
        start = field(b, array, "data").to(I64)
        low, high = b.variable(start), b.variable(start + b.load(arrays, 2 * number + 1, I64))
        with b.loop(0, field(b, array, "rank").to(I64)) as axis:
            size = b.load(field(b, array, "shape"), axis, I64)
            span = (size - 1) * b.load(field(b, array, "strides"), axis, I64)
            low.set(low.get() + b.minimum(span, 0))
            high.set(b.select(size.eq(0), 0, high.get() + b.maximum(span, 0)))
            b.break_if(size.eq(0))
        b.store(ranges, 2 * number, low.get())
        b.store(ranges, 2 * number + 1, high.get())
    with b.loop(0, written) as first, b.loop(first + 1, count) as second:
        low_a, high_a, low_b, high_b = (
            b.load(ranges, 2 * n + end, I64) for n in (first, second) for end in (0, 1)
        )
        with b.when((low_a < high_b) & (low_b < high_a)):
            b.ret(1)
    b.ret(0)
    return b.function


def _new_array(b: Builder) -> Function:
    dtype, rank, shape, strides, pooled = b.arguments
    previous = b.variable(null(b))
    with b.when(pooled.ne(0)):
        for_result, for_arena = map(b.address, AllocatorState.capsule_symbols)
        previous.set(b.call(cpython.SET_ALLOCATOR, b.select(pooled.eq(FOR_ARENA), for_arena, for_result)))
        with b.when(is_null(previous.get())):
            b.ret(null(b))
    b.call(cpython.INCREF, dtype)  # the array takes this reference
    array = b.call(
        cpython.NEW_ARRAY, b.address("array_type"), dtype, rank.to(I32), shape, strides, null(b), 0, null(b)
    )
    with b.when(pooled.ne(0)):
        saved = b.local_array(24)
        b.call(cpython.SAVE_ERROR, *(b.offset(saved, 8 * part) for part in range(3)))
        b.call(cpython.DECREF, b.call(cpython.SET_ALLOCATOR, previous.get()))
        b.call(cpython.DECREF, previous.get())
        b.call(cpython.RESTORE_ERROR, *(b.load(saved, part, ADDRESS) for part in range(3)))
    b.ret(array)
    return b.function
