"""What every handler is built with.

An instruction is a row of 64-bit words: its handler's address, the places of its registers in the warp, and
then numbers. A handler takes the instruction and the warp, and gives the next instruction, or null to stop.
A register holds one scalar for each thread of the warp; a bool takes one bit.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from assay.devices.simulator.state import BLOCK, LAUNCH, WARP, Fault, Record, Stop
from assay.ir.dtypes import BOOL, I64, U16, DType
from assay.loops.builder import Builder, null
from assay.loops.code import POINTER, Function, Operand, Type, Value
from assay.target import Target

# A handler's name, and what it is specialised for.
Key: TypeAlias = tuple[Any, ...]
SIGNATURE = Function("handler", (POINTER, POINTER), POINTER)
LANES = 16  # at a time

WRITERS: dict[str, Callable[..., None]] = {}


def handles(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Registers what writes a handler, given a `Handler` and the rest of its key."""
    return lambda write: WRITERS.setdefault(name, write)


class Handler:
    def __init__(self, target: Target, name: str, width: int) -> None:
        self.b = b = Builder(target, name, SIGNATURE.parameters, SIGNATURE.result)
        self.width = width
        self.instruction, self.warp = b.arguments[0], Record(b, WARP, b.arguments[1])
        self._words = 1

    def launch(self) -> Record:
        return self.warp.follow("launch", LAUNCH)

    def block(self) -> Record:
        return self.warp.follow("block", BLOCK)

    # Operands, which must be taken in their order

    def number(self) -> Value:
        self._words += 1
        return self.b.load(self.instruction, self._words - 1, I64, fixed=True)

    def register(self) -> Value:
        return self.b.offset(self.warp.address, self.number())

    def label(self) -> Value:
        return self.b.offset(self.instruction, self.number(), I64)

    # Registers

    @contextmanager
    def parts(self) -> Iterator[Value]:
        with self.b.loop(0, self.width // LANES) as part:
            yield part

    def read(self, register: Value, part: Value, dtype: DType) -> Value:
        if dtype is BOOL:
            return self.b.pure("bitcast", Type(BOOL, LANES), self.b.load(register, part, U16))
        return self.b.load(register, part * LANES, dtype, LANES)

    def write(self, register: Value, part: Value, value: Value) -> None:
        if value.dtype is BOOL:
            self.b.store(register, part, self.b.bits(value).to(U16))
        else:
            self.b.store(register, part * LANES, value)

    def active(self, part: Value) -> Value:
        return self.read(self.warp.address, part, BOOL)  # the mask is the warp's first word

    # Leaving

    def following(self) -> Value:
        return self.b.offset(self.instruction, self._words, I64)

    def stop(self, reason: Stop, resume: Value) -> None:
        self.warp["stop"], self.warp["next"] = reason, resume
        self.b.ret(null(self.b))

    def go_on(self, where: Value | None = None, *, may_give_way: bool = False) -> None:
        where = self.following() if where is None else where
        if may_give_way:
            self.warp["fuel"] = fuel = self.warp["fuel"] - 1
            with self.b.when(fuel <= 0):
                self.stop(Stop.TURN, where)
        self.b.ret(where)

    def fail(self, fault: Fault, lane: Operand, pointer: Operand = 0, detail: Operand = 0) -> None:
        b = self.b
        b.call(_noting(b.target), self.warp.address, self.instruction, int(fault), lane, pointer, detail)
        b.ret(null(b))


@functools.cache
def _noting(target: Target) -> Function:
    b = Builder(target, "note_fault", (POINTER, POINTER, *[Type(I64)] * 4))
    address, instruction, fault, lane, pointer, detail = b.arguments
    warp = Record(b, WARP, address)
    launch = warp.follow("launch", LAUNCH)
    warp["stop"] = Stop.FAULT
    launch["fault"], launch["fault_at"] = fault, instruction
    launch["fault_block"] = warp.follow("block", BLOCK)["number"]
    launch["fault_thread"] = warp["first_thread"] + lane
    launch["fault_pointer"], launch["fault_detail"] = pointer, detail
    return b.function
