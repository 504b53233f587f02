"""Arrays of any strides on their way to a device and back, and the constants that stay there."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from assay.devices.array import Allocation, span
from assay.devices.device import Device
from assay.ir.graph import Array


def memory_of(x: Array) -> tuple[Array, int]:
    """The bytes that an array lies in, gaps included, and where among them its first element is."""
    if x.flags.c_contiguous:
        return x.reshape(-1).view(np.uint8), 0
    low, high = span(x.shape, x.strides, x.itemsize)
    return np.asarray(_Bytes(x, x.ctypes.data + low, high - low)), -low


class _Bytes:
    def __init__(self, owner: Array, address: int, size: int) -> None:
        self.owner = owner
        data = address, not owner.flags.writeable
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": data}


class Upload(Allocation):
    """A copy of an array with the same strides. `first` is the address of its first element."""

    __slots__ = ("first", "kept")

    def __init__(self, device: Device, x: Array, is_read: bool = True) -> None:
        self.address = 0
        memory, start = memory_of(x)
        super().__init__(device, len(memory))
        self.first = self.address + start
        self.kept: Any = None
        if is_read and len(memory):
            device.copy_in(self.address, memory)


def download(device: Device, x: Array, first: int) -> None:
    """Fills an array from its like on the device. The gaps between its elements are not written."""
    if not x.size:
        return
    memory, start = memory_of(x)
    if len(memory) == x.nbytes:
        device.copy_out(memory, first - start)
    else:
        device.copy_out(room := np.empty_like(memory), first - start)
        x[...] = np.ndarray(x.shape, x.dtype, room, start, x.strides)


# By the device and the memory on the host, which no other array can have while the copy keeps its source.
_constants: weakref.WeakValueDictionary[tuple[str, int, int, int], Upload] = weakref.WeakValueDictionary()


def resident(device: Device, constant: Array) -> Upload:
    """The one copy of a constant, for as long as any program uses it."""
    key = device.name, constant.ctypes.data, *span(constant.shape, constant.strides, constant.itemsize)
    if (found := _constants.get(key)) is None:
        found = Upload(device, constant)
        found.kept, _constants[key] = constant, found
    return found
