"""Combines a value into memory that other threads are updating, for every dtype and combiner.

One instruction does it where the target has one that is exact. Otherwise a compare-and-swap loop does. That
compares bits, so a NaN can't keep it going.
"""

from __future__ import annotations

from assay.ir.dtypes import BOOL, F32, I32, I64, SIGNED, U32, U64, UNSIGNED, DType
from assay.loops.code import Type, Value
from assay.loops.combine import FUNCTION_OF
from assay.loops.conversion import convert, register_dtype
from assay.loops.elementwise import apply
from assay.loops.gpu_builder import GpuBuilder
from assay.ops.reduction import neutral

_INSTRUCTION_OF = {"sum": "add", "max": "max", "min": "min", "set": "exchange"}
# Beside a float32 of this size a subnormal is rounded away, and no sum with it is subnormal.
_ABSORBS_SUBNORMALS = 2.0**-101


def combined(b: GpuBuilder, kind: str, dtype: DType, old: Value, new: Value) -> Value:
    """What an update leaves in memory. For a maximum or minimum -0.0 is below 0.0, so order can't show."""
    if kind == "set":
        return new
    result = apply(b, FUNCTION_OF[kind], dtype, old, new)
    if not dtype.is_float or kind not in ("max", "min"):
        return result
    first, second = (x.view(SIGNED[dtype.size]) for x in (old, new))
    of_equals = (first & second if kind == "max" else first | second).view(result.dtype)
    return b.select(apply(b, "equal", dtype, old, new), of_equals, result)


def empty_update(b: GpuBuilder, kind: str, dtype: DType) -> Value:
    """The update that changes nothing."""
    number = neutral(kind, dtype)
    return convert(b, b.constant(number, F32), F32, dtype) if dtype.is_half else b.constant(number, dtype)


def bits_of(x: Value) -> Value:
    return x.to(UNSIGNED[1]) if x.dtype is BOOL else x.view(UNSIGNED[x.dtype.size])


def update(b: GpuBuilder, kind: str, dtype: DType, pointer: Value, value: Value) -> None:
    """`kind` is "sum", "prod", "max", "min" or "set". `value` holds the graph dtype `dtype`.

    An element of 8 or 16 bits must be in global memory. The other bytes of its aligned 32-bit word are
    accessed atomically too, and keep their values.
    """
    space, native = pointer.type.space, b.target.atomics
    if kind == "set" and dtype.size >= U32.size:
        value, dtype = bits_of(value), UNSIGNED[dtype.size]
    if dtype.size < U32.size:
        byte = pointer.to(U64).to(I32) & U32.size - 1
        _swap_until_done(b, kind, dtype, b.offset(pointer, (-byte).to(I64)), value, (byte * 8).to(U32))
    elif (_INSTRUCTION_OF.get(kind), dtype.name, space) in native:
        b.atomic_update(_INSTRUCTION_OF[kind], pointer, value)
    elif kind == "sum" and ("flushing_add", dtype.name, space) in native:
        with b.when(abs(value) < _ABSORBS_SUBNORMALS, rare=True):
            _swap_until_done(b, kind, dtype, pointer, value)
        with b.otherwise():
            b.atomic_update("flushing_add", pointer, value)
    else:
        _swap_until_done(b, kind, dtype, pointer, value)


def _swap_until_done(
    b: GpuBuilder, kind: str, dtype: DType, pointer: Value, value: Value, shift: Value | None = None
) -> None:
    """With a `shift`, the element starts at that bit of the word."""
    word, own = UNSIGNED[max(dtype.size, U32.size)], UNSIGNED[dtype.size]
    seen = b.variable(b.atomic_load(pointer, Type(word)))
    with b.repeat():
        old = seen.get()
        bits = old if shift is None else (old >> shift).to(own)
        element = bits.ne(0) if dtype is BOOL else bits.view(register_dtype(dtype))
        new = bits_of(combined(b, kind, dtype, element, value))
        b.break_if(new.eq(bits))  # so a maximum is mostly a load
        if shift is not None:
            new = old ^ (new ^ bits).to(word) << shift
        found = b.compare_and_swap(pointer, old, new)
        b.break_if(found.eq(old))
        seen.set(found)
