"""The allocator of large results and arenas: a bounded pool of the blocks that were freed last.

Writing to fresh memory is much slower than to used memory, because of page faults. NumPy takes this
allocator as a memory handler, so a result owns its data like any other array.

An arena lives for one call, so it takes any arena's block that is large enough, and a larger block replaces a
smaller. There is then one for each concurrent caller, however the sizes vary.
"""

from __future__ import annotations

import ctypes
import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from assay.ir.dtypes import I64
from assay.llvm.machine import Library
from assay.loops.builder import Builder, null
from assay.loops.code import ADDRESS, POINTER, Function, Value
from assay.runtime.cpython import INT, WORD, is_null, new_capsule
from assay.target import Target

POOLED_FROM = 64 << 10  # bytes; malloc reuses smaller blocks well
MOST_POOLED_BYTES = 256 << 20
_MOST_POOLED_BLOCKS = 32
_HUGE_PAGE = 2 << 20
# A block's data starts on a page, after a page that ends with its capacity, address from malloc and use.
_PAGE = 4096
_CAPACITY, _ORIGIN, _USE = -1, -2, -3
FOR_RESULT, FOR_ARENA = 1, 2  # the uses; each has a handler, with the use as its context

_LOCKED, _COUNT, _BYTES, _BLOCKS = range(4)  # words of the state; the blocks are listed oldest first

_MALLOC = Function("malloc", (WORD,), POINTER)
_FREE = Function("free", (POINTER,))
_MOVE = Function("memmove", (POINTER, POINTER, WORD), POINTER)
_FILL = Function("memset", (POINTER, INT, WORD), POINTER)
_ADVISE = Function("madvise", (POINTER, WORD, INT), INT)

_NAMES = ("pool_malloc", "pool_calloc", "pool_realloc", "pool_free")


class _Handler(ctypes.Structure):
    """NumPy's PyDataMem_Handler."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_void_p),
        ("functions", ctypes.c_void_p * 4),
    )


class AllocatorState:
    symbol = "allocator_state"
    capsule_symbols = "result_capsule", "arena_capsule"

    def __init__(self) -> None:
        self._words = np.zeros(_BLOCKS + _MOST_POOLED_BLOCKS + 1, np.int64)
        self._handlers = [_Handler(b"assay", 1, use) for use in (FOR_RESULT, FOR_ARENA)]
        self._capsules = [new_capsule(ctypes.addressof(x), b"mem_handler") for x in self._handlers]
        self.addresses = dict(zip(self.capsule_symbols, map(id, self._capsules), strict=True))
        self.addresses[self.symbol] = self._words.ctypes.data

    def connect(self, library: Library) -> None:
        for handler in self._handlers:
            handler.functions[:] = [library[name] for name in _NAMES]

    @property
    def pooled_bytes(self) -> int:
        return int(self._words[_BYTES])

    def after_fork(self) -> None:
        if self._words[_LOCKED]:  # a thread that the child lacks was changing the list
            self._words[:] = 0


@contextmanager
def _locked(b: Builder) -> Iterator[Value]:
    state = b.address(AllocatorState.symbol)
    with b.repeat():
        b.break_if(b.atomic("exchange", state, 1).eq(0))
        b.effect("pause", None)
    yield state
    b.atomic("exchange", state, 0)


def _remove(b: Builder, state: Value, position: Value) -> Value:
    slot = b.offset(state, position + _BLOCKS, I64)
    block, count = b.load(slot, 0, ADDRESS), b.load(state, _COUNT, I64) - 1
    b.call(_MOVE, slot, b.offset(slot, 1, I64), (count - position) * 8)
    b.store(state, _COUNT, count)
    b.store(state, _BYTES, b.load(state, _BYTES, I64) - b.load(block, _CAPACITY, I64))
    return block


def allocator_functions(target: Target) -> list[Function]:
    take, give = _take(target), _give(target)

    zeros = b = Builder(target, _NAMES[1], (POINTER, WORD, WORD), POINTER)
    context, count, size = b.arguments
    block = b.call(take, context, count * size)
    with b.when(~is_null(block)):
        b.call(_FILL, block, 0, count * size)
    b.ret(block)

    resize = b = Builder(target, _NAMES[2], (POINTER, POINTER, WORD), POINTER)
    context, old, size = b.arguments
    block = b.call(take, context, size)
    with b.when(~is_null(block) & ~is_null(old)):
        b.call(_MOVE, block, old, b.minimum(size, b.load(old, _CAPACITY, I64)))
        b.call(give, context, old, 0)
    b.ret(block)
    return [take, zeros.function, resize.function, give]


def _take(target: Target) -> Function:
    b = Builder(target, _NAMES[0], (POINTER, WORD), POINTER)
    use, size = b.arguments[0].to(I64), b.arguments[1]
    found, outgrown, is_arena = b.variable(null(b)), b.variable(b.constant(-1)), use.eq(FOR_ARENA)
    with _locked(b) as state:
        count = b.load(state, _COUNT, I64)
        with b.loop(0, count) as age:  # the newest is the likeliest to be in cache
            position = count - 1 - age
            block = b.load(state, position + _BLOCKS, ADDRESS)
            spare, is_alike = b.load(block, _CAPACITY, I64) - size, b.load(block, _USE, I64).eq(use)
            with b.when(is_alike & (spare >= 0) & (is_arena | (spare <= (size >> 2) + _PAGE))):
                found.set(_remove(b, state, position))
                b.effect("break", None)
            outgrown.set(b.select(is_alike & is_arena, position, outgrown.get()))
        with b.when(is_null(found.get()) & (outgrown.get() >= 0) & (size <= MOST_POOLED_BYTES)):
            b.call(_FREE, b.load(_remove(b, state, outgrown.get()), _ORIGIN, ADDRESS))
    with b.when(~is_null(found.get())):
        b.ret(found.get())

    alignment = b.select(size >= 2 * _HUGE_PAGE, _HUGE_PAGE, _PAGE)
    # Room to grow, as in a decoder, whose arrays are a little larger in each call. Untouched, it is free.
    size = b.maximum(size, b.minimum(size + (size >> 3), MOST_POOLED_BYTES))
    origin = b.call(_MALLOC, size + alignment + _PAGE)
    with b.when(is_null(origin)):
        b.ret(origin)
    block = ((origin.to(I64) + 23 + alignment) & -alignment).to(ADDRESS)
    b.store(block, _CAPACITY, size)
    b.store(block, _ORIGIN, origin)
    b.store(block, _USE, use)
    if sys.platform == "linux" and hasattr(mmap, "MADV_HUGEPAGE"):
        with b.when(alignment.eq(_HUGE_PAGE)):
            b.call(_ADVISE, block, size, mmap.MADV_HUGEPAGE)
    b.ret(block)
    return b.function


def _give(target: Target) -> Function:
    b = Builder(target, _NAMES[3], (POINTER, POINTER, WORD))
    block = b.arguments[1]
    with b.when(is_null(block)):
        b.ret()
    capacity = b.load(block, _CAPACITY, I64)
    with b.when(capacity > MOST_POOLED_BYTES):
        b.call(_FREE, b.load(block, _ORIGIN, ADDRESS))
        b.ret()
    with _locked(b) as state:
        count = b.load(state, _COUNT, I64)
        b.store(state, count + _BLOCKS, block)
        b.store(state, _COUNT, count + 1)
        b.store(state, _BYTES, b.load(state, _BYTES, I64) + capacity)
        with b.repeat():
            few = b.load(state, _COUNT, I64) <= _MOST_POOLED_BLOCKS
            b.break_if(few & (b.load(state, _BYTES, I64) <= MOST_POOLED_BYTES))
            b.call(_FREE, b.load(_remove(b, state, b.constant(0)), _ORIGIN, ADDRESS))
    return b.function
