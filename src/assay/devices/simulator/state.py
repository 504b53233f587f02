"""The memory that Python, the scheduler and the handlers share during a launch."""

from __future__ import annotations

from enum import IntEnum, IntFlag, auto

import numpy as np

from assay.ir.dtypes import I64
from assay.loops.builder import Builder
from assay.loops.code import ADDRESS, Operand, Value

Layout = np.dtype[np.void]


def _words(names: str) -> Layout:
    return np.dtype([(name, np.int64) for name in names.split()])


# `entry` is the bytecode that fills a warp's constants, and `body` follows it. `ready` lists the warps that
# can run. `position` goes through the blocks' numbers in steps of `stride`. `epoch` counts the stretches
# between barriers, of all blocks together, and `serial` counts launches.
LAUNCH = _words(
    "random blocks started position stride threads warps warp_bytes private_bytes epoch serial entry body "
    "arguments regions region_count residents resident_count ready ready_count "
    "fault fault_at fault_block fault_thread fault_pointer fault_detail"
)
# Room for a running block. `waiting` warps are at the barrier `waits_at`; `waiter` is a thread of the first.
BLOCK = _words("number epoch first_epoch waiting waits_at waiter shared shadow private warps")
# The warp's registers follow. `full` has a bit for each thread, and `mask` for each that is active.
WARP = _words("mask full next fuel stop launch block first_thread private")
FIRST_REGISTER = 128
# What a pointer may reach: the bytes from `low` to `high` past `base`. A shadow has a cell for each
# 2**`grain` bytes. In shared and private memory, `base` and `shadow` count from the block's or the thread's.
REGION = _words("space base low high shadow grain")

# A simulated pointer is its region's number and a distance, so no index can lead it into other memory.
DISTANCE_BITS = 44
MIDDLE = 1 << (DISTANCE_BITS - 1)


def pointer_into(region: int, distance: int = 0) -> int:
    return (region << DISTANCE_BITS) + MIDDLE + distance


# A word of a shadow cell holds a scope, who touched the bytes in it (or all ones for several), and how.
USE_BITS, THREAD_BITS, BLOCK_BITS = 4, 12, 32
# The first word is for the threads of a block between two barriers, the second for the blocks of the launch.
CELL_WORDS = {"shared": 1, "global": 2}


class Use(IntFlag):
    READ = auto()
    WRITE = auto()
    ATOMIC_READ = auto()
    ATOMIC_UPDATE = auto()


CONFLICTS = {
    Use.READ: Use.WRITE | Use.ATOMIC_UPDATE,
    Use.WRITE: Use.READ | Use.WRITE | Use.ATOMIC_READ | Use.ATOMIC_UPDATE,
    Use.ATOMIC_READ: Use.WRITE,
    Use.ATOMIC_UPDATE: Use.READ | Use.WRITE,
}


class Stop(IntEnum):
    """Why a warp gave way."""

    TURN = auto()
    BARRIER = auto()
    END = auto()
    FAULT = auto()


class Fault(IntEnum):
    OUT_OF_RANGE = auto()
    MISALIGNED = auto()
    UNINITIALISED = auto()
    RACE_OF_THREADS = auto()
    RACE_OF_BLOCKS = auto()
    PART_OF_WARP = auto()
    PART_OF_BLOCK = auto()
    DIVISION = auto()


class Record:
    """One of the layouts above, as loop IR reads and writes it."""

    def __init__(self, b: Builder, layout: Layout, address: Value) -> None:
        self.b, self.address, self.names = b, address, layout.names or ()

    def __getitem__(self, name: str) -> Value:
        return self.b.load(self.address, self.names.index(name), I64)

    def __setitem__(self, name: str, value: Operand) -> None:
        is_pointer = isinstance(value, Value) and value.dtype is ADDRESS
        word = value if isinstance(value, Value) and is_pointer else self.b.index(value)
        self.b.store(self.address, self.names.index(name), word)

    def pointer(self, name: str) -> Value:
        return self.b.load(self.address, self.names.index(name), ADDRESS)

    def follow(self, name: str, layout: Layout) -> Record:
        return Record(self.b, layout, self.pointer(name))


def draw(launch: Record) -> Value:
    """31 random bits, from the top of Knuth's 64-bit linear congruential generator."""
    launch["random"] = state = launch["random"] * 6364136223846793005 + 1442695040888963407
    return (state >> 33) & 0x7FFFFFFF
