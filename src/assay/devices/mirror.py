"""Copies on the host of a call's device arrays, for the program check, the tracer and plain Python."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from assay.devices.array import DeviceArray, span
from assay.devices.device import Device
from assay.devices.transfer import Upload, memory_of
from assay.ir.graph import Array

_ALIGNMENT = 16


class Mirror:
    """Arrays that share memory on the device share it here too."""

    def __init__(self, items: Iterable[Any], *, is_blank: bool = False) -> None:
        """A blank one has only their layouts, until it is filled."""
        arrays = {id(x): x for x in items if type(x) is DeviceArray}
        groups: list[tuple[list[int], list[DeviceArray]]] = []
        for (low, high), x in sorted(((bounds(x), x) for x in arrays.values()), key=lambda pair: pair[0]):
            if not groups or low >= groups[-1][0][1] or x.device is not groups[-1][1][0].device:
                groups.append(([low, high], []))
            groups[-1][0][1] = max(groups[-1][0][1], high)
            groups[-1][1].append(x)
        self.pairs: dict[int, tuple[DeviceArray, Array]] = {}  # by the device array's id
        self._memories: list[tuple[Array, int, list[DeviceArray]]] = []  # with the address of each
        for (low, high), members in groups:
            skew = low % _ALIGNMENT
            memory = np.empty(skew + high - low, np.uint8)
            self._memories.append((memory, low - skew, members))
            for x in members:
                copy = np.ndarray(x.shape, x.dtype, memory, skew + x.address - low, x.strides)
                copy.flags.writeable = x.is_writable
                self.pairs[id(x)] = x, copy
        if not is_blank:
            self.fill()

    def fill(self) -> None:
        for memory, address, members in self._memories:
            low = bounds(members[0])[0]
            if len(part := memory[low - address :]):
                members[0].device.copy_out(part, low)

    def __getitem__(self, item: Any) -> Any:
        """The copy of a device array, and anything else itself."""
        return self.pairs[id(item)][1] if id(item) in self.pairs else item

    def write_back(self, items: Iterable[Any]) -> None:
        for x in items:
            if id(x) in self.pairs and x.size and x.is_writable:
                memory, start = memory_of(self[x])
                x.device.copy_in(x.address - start, memory)

    def back(self, device: Device, x: Array) -> DeviceArray:
        """A view of a copy becomes that view of the original. Any other array is copied to the device."""
        for memory, address, members in self._memories:
            if x.size and 0 <= (offset := x.ctypes.data - memory.ctypes.data) < len(memory):
                layout = x.dtype, x.shape, x.strides
                return DeviceArray(members[0].device, address + offset, *layout, members, x.flags.writeable)
        return cast(DeviceArray, to_device(device, x))


def to_device(device: Device, x: Any) -> Any:
    """A copy of an array with the same strides, and anything else itself."""
    if type(x) is not np.ndarray:
        return x
    upload = Upload(device, x)
    return DeviceArray(device, upload.first, x.dtype, x.shape, x.strides, upload)


def bounds(x: DeviceArray) -> tuple[int, int]:
    low, high = span(x.shape, x.strides, x.dtype.itemsize)
    return x.address + low, x.address + high
