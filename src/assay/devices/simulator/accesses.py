"""Handlers that touch memory, one thread at a time. Each access is checked before it happens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from assay.devices.simulator.handler import LANES, Handler, handles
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
from assay.ir.dtypes import DTYPES, F32, I64, U32, U64, UNSIGNED
from assay.loops.code import ADDRESS, Operand, Value
from assay.loops.gpu_builder import SPACES

_WORD = 4  # an atomic on a narrower value works on the word around it, which may stick out of the buffer


class _Access:
    """`width` bytes for each active thread."""

    def __init__(self, h: Handler, pointers: Value, space: str, width: int, use: Use) -> None:
        self.h, self.pointers, self.space, self.width, self.use = h, pointers, space, width, use
        self.may_stick_out = use in (Use.ATOMIC_READ, Use.ATOMIC_UPDATE) and width == _WORD
        launch, block = h.launch(), h.block()
        self.serial, self.block = launch["serial"], block["number"]
        self.epoch, self.first_epoch = block["epoch"], block["first_epoch"]
        self.first_thread = h.warp["first_thread"]

    @contextmanager
    def lanes(self) -> Iterator[tuple[Value, Value]]:
        """Each active thread and where its bytes really are; in a random order, if that can matter."""
        h, b = self.h, self.h.b
        random = draw(h.launch()) if self.use in (Use.WRITE, Use.ATOMIC_UPDATE) else b.constant(0)
        with self._regions() as mask:
            start, step = self.region["base"], b.constant(0)
            self._shadow, self._grain = self.region["shadow"], self.region["grain"]
            if self.space == "shared":
                start, self._shadow = start + h.block()["shared"], self._shadow + h.block()["shadow"]
            elif self.space == "private":
                start, step = start + h.warp["private"], h.launch()["private_bytes"]
            with b.loop(0, h.width) as turn:
                lane = (turn * (random | 1) + (random >> 8)) & (h.width - 1)
                with b.when(((mask >> lane) & 1).ne(0)):
                    self.distance = b.load(self.pointers, lane, I64) - self.origin
                    yield lane, (start + lane * step + self.distance).to(ADDRESS)

    @contextmanager
    def _regions(self) -> Iterator[Value]:
        """For each region in use, which is nearly always one, the threads that use it. All are in range."""
        h, b = self.h, self.h.b
        remaining = b.variable(h.warp["mask"])
        with b.repeat():
            rest, launch = remaining.get(), h.launch()
            b.break_if(rest.eq(0))
            number = b.load(self.pointers, b.unary("trailing_zeros", rest), U64) >> DISTANCE_BITS
            place = b.minimum(number.to(I64), launch["region_count"])  # that last one is empty
            self.region = Record(b, REGION, b.offset(launch.pointer("regions"), place * REGION.itemsize))
            self.origin = (number.to(I64) << DISTANCE_BITS) + MIDDLE
            slack = _WORD - 1 if self.may_stick_out else 0
            lowest, highest = self.region["low"] - slack, self.region["high"] + (slack - self.width)
            same, outside, askew = b.variable(0), b.variable(0), b.variable(0)
            with h.parts() as part:
                pointers = h.read(self.pointers, part, U64)
                distances = pointers.to(I64) - self.origin
                for bits, flags in (
                    (same, (pointers >> DISTANCE_BITS).eq(number)),
                    (outside, (distances < lowest) | (distances > highest)),
                    (askew, (distances & (self.width - 1)).ne(0)),
                ):
                    bits.set(bits.get() | b.bits(flags).to(I64) << (part * LANES))
            mask = rest & same.get()
            strays = b.select(self.region["space"].eq(SPACES.index(self.space)), outside.get(), -1) & mask
            for fault, guilty in ((Fault.OUT_OF_RANGE, strays), (Fault.MISALIGNED, askew.get() & mask)):
                self.fail_if(guilty.ne(0), fault, b.unary("trailing_zeros", guilty))
            yield mask
            remaining.set(rest & ~mask)

    def fail_if(self, condition: Value, fault: Fault, lane: Value, detail: Operand = 0) -> None:
        with self.h.b.when(condition, rare=True):
            self.h.fail(fault, lane, self.h.b.load(self.pointers, lane, I64), detail)

    def note(self, lane: Value, changes: Callable[[], Value] | None = None) -> None:
        """Enters a thread's access in the shadow. `changes` tells whether a store would change the bytes."""
        if self.space not in CELL_WORDS:
            return
        b = self.h.b
        threads = self.epoch, self.first_thread + lane, THREAD_BITS
        blocks = self.serial, self.block, BLOCK_BITS
        first, count = self.distance >> self._grain, b.constant(self.width) >> self._grain
        # Memory that the kernel only reads has no shadow.
        with b.when(self._shadow.ne(0)), b.loop(first, first + count) as position:
            cell = (self._shadow + position * (8 * CELL_WORDS[self.space])).to(ADDRESS)
            if self.space == "global":
                with b.when(b.load(cell, 1, I64) < _mark(self.serial, 0, BLOCK_BITS)):  # the first to come
                    b.store(cell, 0, _mark(*threads) | int(self.use))
                    b.store(cell, 1, _mark(*blocks) | int(self.use))
                with b.otherwise():
                    self._meet(b.offset(cell, 8), Fault.RACE_OF_BLOCKS, lane, changes, *blocks)
                    self._meet(cell, Fault.RACE_OF_THREADS, lane, changes, *threads)
            elif self.use is Use.WRITE:
                self._meet(cell, Fault.RACE_OF_THREADS, lane, changes, *threads)
            else:
                old, several = b.load(cell, 0, I64), _mark(self.epoch, (1 << THREAD_BITS) - 1, THREAD_BITS)
                with b.when(old.ne(several | int(self.use))):  # else one more changes nothing
                    self.fail_if(old < _mark(self.first_epoch, 0, THREAD_BITS), Fault.UNINITIALISED, lane)
                    self._meet(cell, Fault.RACE_OF_THREADS, lane, changes, *threads)

    def _meet(
        self,
        word: Value,
        fault: Fault,
        lane: Value,
        changes: Callable[[], Value] | None,
        scope: Value,
        who: Value,
        bits: int,
    ) -> None:
        b = self.h.b
        old, own = b.load(word, 0, I64), _mark(scope, who, bits)
        is_current = (old >> (bits + USE_BITS)).eq(scope)
        is_others = is_current & (old >> USE_BITS).ne(own >> USE_BITS)
        conflicts = old & int(CONFLICTS[self.use])
        with b.when(is_others & conflicts.ne(0), rare=True):
            # Stores of one and the same value leave it there in any order.
            matters = conflicts.ne(int(Use.WRITE)) | changes() if changes else conflicts.ne(0)
            self.fail_if(matters, fault, lane, old)
        several = b.select(is_others, ((1 << bits) - 1) << USE_BITS, 0)
        b.store(word, 0, b.select(is_current, old | several, own) | int(self.use))


def _mark(scope: Value, who: Operand, bits: int) -> Value:
    return (scope << (bits + USE_BITS)) | (scope.builder.index(who) << USE_BITS)


@handles("load")
def _load(h: Handler, space: str, size: int, count: int, is_atomic: bool) -> None:
    b, dtype = h.b, UNSIGNED[size]
    targets = [h.register() for _ in range(count)]
    access = _Access(h, h.register(), space, size * count, Use.ATOMIC_READ if is_atomic else Use.READ)
    with access.lanes() as (lane, address):
        access.note(lane)
        for position, target in enumerate(targets):
            b.store(target, lane, b.load(address, position, dtype))
    h.go_on(may_give_way=True)


@handles("store")
def _store(h: Handler, space: str, size: int, count: int) -> None:
    b, dtype = h.b, UNSIGNED[size]
    access = _Access(h, h.register(), space, size * count, Use.WRITE)
    sources = [h.register() for _ in range(count)]
    with access.lanes() as (lane, address):
        values = [b.load(source, lane, dtype) for source in sources]
        new = b.pack(values) if count > 1 else values[0]
        access.note(lane, lambda: b.any(b.load(address, 0, dtype, count).ne(new)))
        b.store(address, 0, new)
    h.go_on(may_give_way=True)


@handles("atomic")
def _atomic(h: Handler, space: str, kind: str, name: str) -> None:
    b, dtype = h.b, DTYPES[name]
    target, access = h.register(), _Access(h, h.register(), space, dtype.size, Use.ATOMIC_UPDATE)
    sources = [h.register() for _ in range(2 if kind == "compare_and_swap" else 1)]
    with access.lanes() as (lane, address):
        access.note(lane)
        old = b.load(address, 0, dtype)
        new = _updated(kind, old, *(b.load(source, lane, dtype) for source in sources))
        if access.may_stick_out:
            before = b.maximum(access.region["low"] - access.distance, 0)
            after = b.maximum(access.distance + _WORD - access.region["high"], 0)
            ones = b.constant((1 << 8 * _WORD) - 1)
            harmed = (old.view(U32) ^ new.view(U32)).to(I64) & ~((ones << before * 8) & (ones >> after * 8))
            access.fail_if(harmed.ne(0), Fault.OUT_OF_RANGE, lane)
        b.store(address, 0, new)
        b.store(target, lane, old)
    h.go_on(may_give_way=True)


def _updated(kind: str, old: Value, *operands: Value) -> Value:
    b = old.builder
    if kind == "exchange":
        return operands[0]
    if kind == "compare_and_swap":
        return b.select(old.eq(operands[0]), operands[1], old)
    if kind == "flushing_add":
        return _flushed(_flushed(old) + _flushed(operands[0]))
    return b.binary(kind, old, *operands)


def _flushed(x: Value) -> Value:
    """A subnormal float32 becomes the zero of its sign."""
    bits = x.view(U32)
    return x.builder.select((bits & 0x7F800000).eq(0), bits & 0x80000000, bits).view(F32)
