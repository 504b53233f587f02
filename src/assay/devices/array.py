"""Memory and arrays that live on a device."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from assay.errors import error

if TYPE_CHECKING:
    from assay.devices.device import Device
    from assay.ir.graph import Array

_LARGEST_BYTES = 2**62
_WORD = 4  # an atomic update of a byte reads and writes the word round it


class Allocation:
    """Gives its memory back when it is freed."""

    __slots__ = ("__weakref__", "address", "device")

    def __init__(self, device: Device, size: int) -> None:
        self.device, self.address = device, 0
        if size > _LARGEST_BYTES:
            raise error(MemoryError, f"the program needs {size:.3g} bytes at once")
        self.address = device.allocate(max(size + -size % _WORD, _WORD))

    def __del__(self) -> None:
        if self.address:
            self.device.free(self.address)


class DeviceArray:
    """`address` is that of the first element, `strides` are in bytes, and `owner` keeps the memory alive."""

    __slots__ = ("__weakref__", "address", "device", "dtype", "is_writable", "owner", "shape", "strides")

    def __init__(
        self,
        device: Device,
        address: int,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        owner: object,
        is_writable: bool = True,
    ) -> None:
        self.device, self.address, self.owner, self.is_writable = device, address, owner, is_writable
        self.dtype, self.shape, self.strides = dtype, shape, strides

    @staticmethod
    def of(device: Device, array: Array) -> DeviceArray:
        """A copy in C order."""
        array = np.asarray(array, order="C")
        memory = Allocation(device, array.nbytes)
        if array.size:
            device.copy_in(memory.address, array.reshape(-1).view(np.uint8))
        return DeviceArray(device, memory.address, array.dtype, array.shape, array.strides, memory)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def numpy(self) -> Array:
        """A copy on the host, with the same strides."""
        low, high = span(self.shape, self.strides, self.dtype.itemsize)
        memory = np.empty(high - low, np.uint8)
        if high > low:
            self.device.copy_out(memory, self.address + low)
        return np.ndarray(self.shape, self.dtype, memory, -low, self.strides)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"an array on {self.device.name} can't become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on {self.device.name}>"


def span(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    """The range of bytes that an array lies in, counted from its first element."""
    if 0 in shape:
        return 0, 0
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + itemsize
