"""Handlers that touch memory, one thread at a time. Each access is checked before it happens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from assay.devices.simulator.handler import Handler, handles
from assay.devices.simulator.state import (
    BLOCK_BITS,
    CELL_WORDS,
    CONFLICTS,
    DISTANCE_BITS,
    MIDDLE,
    REGION,
    THREAD_BITS,
    USE_BITS,
    Fault,
    Record,
    Use,
    draw,
)
from assay.ir.dtypes import DTYPES, F32, I64, U32, U64, UNSIGNED, DType
from assay.loops.code import ADDRESS, Operand, Value
from assay.loops.conversion import convert, register_dtype
from assay.loops.gpu_builder import SPACES

_WORD = 4  # an atomic on a narrower value works on the word around it, which may stick out of the buffer


class _Access:
    """`width` bytes for each active thread. What is the same for all is read here, before the loop."""

    def __init__(self, h: Handler, pointers: Value, space: str, width: int, use: Use) -> None:
        self.h, self.pointers, self.space, self.width, self.use = h, pointers, space, width, use
        launch, block = h.launch(), h.block()
        self.regions, self.region_count = launch.pointer("regions"), launch["region_count"]
        self.private, self.private_bytes = h.warp["private"], launch["private_bytes"]
        self.shared, self.shadow = block["shared"], block["shadow"]
        self.block, self.epoch, self.first_epoch = block["number"], block["epoch"], block["first_epoch"]
        self.first_thread = h.warp["first_thread"]
        self.foreign_bits: Value | None = None  # of the latest address's word: those outside the buffer

    @contextmanager
    def lanes(self) -> Iterator[Value]:
        """The active threads; in a random order, if that can matter."""
        h, b = self.h, self.h.b
        mask = h.warp["mask"]
        random = draw(h.launch()) if self.use in (Use.WRITE, Use.ATOMIC_UPDATE) else b.constant(0)
        with b.loop(0, h.width) as turn:
            lane = (turn * (random | 1) + (random >> 8)) & (h.width - 1)
            with b.when(((mask >> lane) & 1).ne(0)):
                yield lane

    def address(self, lane: Value, changes: Callable[[Value], Value] | None = None) -> Value:
        """Where the thread's bytes really are. `changes` tells whether a store would change them."""
        h, b = self.h, self.h.b
        pointer = b.load(self.pointers, lane, I64)
        number = b.minimum(pointer.to(U64) >> DISTANCE_BITS, self.region_count.to(U64))  # the last is empty
        region = Record(b, REGION, b.offset(self.regions, number.to(I64) * REGION.itemsize))
        distance = (pointer & (2 * MIDDLE - 1)) - MIDDLE
        before, after = region["low"] - distance, distance + self.width - region["high"]
        outside = (before > 0) | (after > 0)
        if self.use in (Use.ATOMIC_READ, Use.ATOMIC_UPDATE) and self.width == _WORD:
            before, after = b.maximum(before, 0), b.maximum(after, 0)
            outside = before + after >= _WORD
            ones = b.constant((1 << 8 * _WORD) - 1)
            self.foreign_bits = ~((ones << before * 8) & (ones >> after * 8))
        h.fail_if(outside | region["space"].ne(SPACES.index(self.space)), Fault.OUT_OF_RANGE, lane, pointer)
        h.fail_if((distance & ((self.width & -self.width) - 1)).ne(0), Fault.MISALIGNED, lane, pointer)

        start = {"shared": self.shared, "private": self.private + lane * self.private_bytes}.get(
            self.space, 0
        )
        address = (region["base"] + distance + start).to(ADDRESS)
        if self.space in CELL_WORDS:
            cell_bytes = 8 * CELL_WORDS[self.space]
            shadow = region["shadow"] + (self.shadow if self.space == "shared" else 0)
            with b.when(shadow.ne(0)):  # memory that the kernel only reads has none
                grain = region["grain"]
                first = distance >> grain
                with b.loop(first, first + (b.constant(self.width) >> grain)) as position:
                    cell = (shadow + position * cell_bytes).to(ADDRESS)
                    self._note(cell, lane, pointer, changes and (lambda: changes(address)))
        return address

    def _note(self, cell: Value, lane: Value, pointer: Value, changes: Callable[[], Value] | None) -> None:
        h, b = self.h, self.h.b

        def meet(word: int, fault: Fault, scope: Operand, who: Value, bits: int) -> None:
            old, shift = b.load(cell, word, I64), bits + USE_BITS
            own = (b.index(scope) << shift) | (who << USE_BITS)
            if self.space == "shared" and self.use is not Use.WRITE:
                h.fail_if(old < self.first_epoch << shift, Fault.UNINITIALISED, lane, pointer)
            is_current = (old >> shift).eq(scope)
            is_others = is_current & (old >> USE_BITS).ne(own >> USE_BITS)
            conflicts = old & int(CONFLICTS[self.use])
            with b.when(is_others & conflicts.ne(0), rare=True):
                # Stores of one and the same value leave it there in any order.
                matters = conflicts.ne(int(Use.WRITE)) | changes() if changes else conflicts.ne(0)
                h.fail_if(matters, fault, lane, pointer, old)
            several = b.select(is_others, ((1 << bits) - 1) << USE_BITS, 0)
            b.store(cell, word, b.select(is_current, old | several, own) | int(self.use))

        if self.space == "global":
            meet(1, Fault.RACE_OF_BLOCKS, 1, self.block, BLOCK_BITS)
        meet(0, Fault.RACE_OF_THREADS, self.epoch, self.first_thread + lane, THREAD_BITS)


@handles("load")
def _load(h: Handler, space: str, size: int, count: int, is_atomic: bool) -> None:
    b, dtype = h.b, UNSIGNED[size]
    targets = [h.register() for _ in range(count)]
    access = _Access(h, h.register(), space, size * count, Use.ATOMIC_READ if is_atomic else Use.READ)
    with access.lanes() as lane:
        address = access.address(lane)
        for position, target in enumerate(targets):
            b.store(target, lane, b.load(address, position, dtype))
    h.go_on(may_give_way=True)


@handles("store")
def _store(h: Handler, space: str, size: int, count: int) -> None:
    b, dtype = h.b, UNSIGNED[size]
    access = _Access(h, h.register(), space, size * count, Use.WRITE)
    sources = [h.register() for _ in range(count)]
    with access.lanes() as lane:
        values = [b.load(source, lane, dtype) for source in sources]
        new = b.pack(values) if count > 1 else values[0]
        b.store(access.address(lane, lambda address: b.any(b.load(address, 0, dtype, count).ne(new))), 0, new)
    h.go_on(may_give_way=True)


@handles("atomic")
def _atomic(h: Handler, space: str, kind: str, name: str) -> None:
    b, dtype = h.b, DTYPES[name]
    target, access = h.register(), _Access(h, h.register(), space, dtype.size, Use.ATOMIC_UPDATE)
    sources = [h.register() for _ in range(2 if kind == "compare_and_swap" else 1)]
    with access.lanes() as lane:
        address = access.address(lane)
        old = b.load(address, 0, register_dtype(dtype))
        new = _updated(kind, dtype, old, *(b.load(x, lane, old.dtype) for x in sources))
        if access.foreign_bits is not None:
            harmed = (old.view(U32) ^ new.view(U32)).to(I64) & access.foreign_bits
            h.fail_if(harmed.ne(0), Fault.OUT_OF_RANGE, lane, b.load(access.pointers, lane, I64))
        b.store(address, 0, new)
        b.store(target, lane, old)
    h.go_on(may_give_way=True)


def _updated(kind: str, dtype: DType, old: Value, *operands: Value) -> Value:
    b = old.builder
    if kind == "exchange":
        return operands[0]
    if kind == "compare_and_swap":
        return b.select(old.eq(operands[0]), operands[1], old)
    if kind == "flushing_add":
        return _flushed(_flushed(old) + _flushed(operands[0]))
    if dtype.is_half:
        return convert(b, b.binary(kind, *(convert(b, x, dtype, F32) for x in (old, *operands))), F32, dtype)
    return b.binary(kind, old, *operands)


def _flushed(x: Value) -> Value:
    """A subnormal float32 becomes the zero of its sign."""
    bits = x.view(U32)
    return x.builder.select((bits & 0x7F800000).eq(0), bits & 0x80000000, bits).view(F32)
