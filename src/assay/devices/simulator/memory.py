"""The simulator's global memory. Its addresses are this process's own."""

from __future__ import annotations

import bisect
import mmap
import sys
from typing import NamedTuple

import numpy as np

from assay.devices.device import ALIGNMENT, DeviceFault
from assay.devices.simulator.faults import OutOfRange
from assay.errors import error
from assay.ir.graph import Array

POISON = 0xFF  # a NaN of every float dtype
_LARGE = 4 << 20  # from here on, pages cost nothing until they are touched
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # the mmap module lacks the name before Python 3.13


def aligned_bytes(size: int, byte: int, *, may_exceed_memory: bool = False) -> Array:
    """Filled with `byte`, or with 0 if there are many. Spare bytes follow them."""
    if size < _LARGE:
        memory = np.full(size + 2 * ALIGNMENT, byte, np.uint8)
        return memory[-memory.ctypes.data % ALIGNMENT :][:size]
    flags = mmap.MAP_PRIVATE | (_NO_RESERVE if may_exceed_memory else 0)
    try:
        return np.frombuffer(mmap.mmap(-1, size + ALIGNMENT, flags), np.uint8)[:size]
    except (OSError, OverflowError):
        raise error(MemoryError, f"the simulator can't get {size:.3g} bytes of memory") from None


class Buffer(NamedTuple):
    start: int
    data: Array


class Memory:
    """It takes no lock, since a finaliser may free a buffer at any time. Each step is atomic in CPython."""

    def __init__(self) -> None:
        self._buffers: dict[int, Buffer] = {}
        self._starts: list[int] = []

    def allocate(self, size: int, skew: int = 0) -> int:
        """The address lies `skew` bytes past a multiple of the alignment."""
        data = aligned_bytes(skew + size, POISON)[skew:]
        start = data.ctypes.data
        self._buffers[start] = Buffer(start, data)
        bisect.insort(self._starts, start)
        return int(start)

    def free(self, address: int) -> None:
        if self._buffers.pop(address, None) is None:
            raise DeviceFault(f"the address {address:#x} is freed, but it is not allocated")
        self._starts.remove(address)

    def find(self, address: int) -> Buffer | None:
        """The buffer that the address is in, or at the end of."""
        if buffer := self._buffers.get(address):
            return buffer
        starts = self._starts.copy()
        position = bisect.bisect(starts, address)
        buffer = self._buffers.get(starts[position - 1]) if position else None
        return buffer if buffer and address <= buffer.start + len(buffer.data) else None

    def view(self, address: int, size: int) -> Array:
        buffer = self.find(address)
        if buffer is None or address + size > buffer.start + len(buffer.data):
            raise OutOfRange(f"a copy or a fill of {size} bytes at {address:#x} is not within an allocation")
        return buffer.data[address - buffer.start :][:size]
