"""Memory and arrays that live on a device."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from assay.errors import error
from assay.ops.restride import reshaped_strides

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

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def copy(self) -> DeviceArray:
        """On the device, with the same strides."""
        low, high = span(self.shape, self.strides, self.itemsize)
        memory = Allocation(self.device, high - low)
        if high > low:
            self.device.copy(memory.address, self.address + low, high - low)
        layout = self.dtype, self.shape, self.strides
        is_writable = self.is_writable or high - low == self.size * self.itemsize
        return DeviceArray(self.device, memory.address - low, *layout, memory, is_writable)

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

    # An object's defaults would answer these without a look at the data.

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __eq__(self, other: object) -> Any:
        return self.numpy() == other

    def __ne__(self, other: object) -> Any:
        return self.numpy() != other

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> object:
        from assay.devices.dlpack import to_dlpack

        return to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        from assay.devices.dlpack import dlpack_device

        return dlpack_device(self.device)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on {self.device.name}>"

    # The views that a compiled function may return of its arrays.

    def strided(
        self, shape: Iterable[int], strides: Iterable[int], offset: int = 0, is_writable: bool = True
    ) -> DeviceArray:
        layout = self.address + offset, self.dtype, tuple(shape), tuple(strides)
        return DeviceArray(self.device, *layout, self.owner, self.is_writable and is_writable)

    def __getitem__(self, key: Any) -> DeviceArray:
        parts = [*key] if type(key) is tuple else [key]
        if parts and parts[-1] is Ellipsis:
            parts.pop()
        if len(parts) > self.ndim or not all(type(part) is slice for part in parts):
            raise error(TypeError, "an array on a device takes only slices; np.asarray copies it to the host")
        parts += [slice(None)] * (self.ndim - len(parts))
        kept = [range(length)[part] for length, part in zip(self.shape, parts, strict=True)]
        pairs = list(zip(kept, self.strides, strict=True))
        offset = sum(x.start * stride for x, stride in pairs) if all(kept) else 0
        return self.strided(map(len, kept), (x.step * stride for x, stride in pairs), offset)

    def transpose(self, axes: Sequence[int]) -> DeviceArray:
        if sorted(axes) != list(range(self.ndim)):
            raise error(ValueError, f"{axes} is not an order of the axes of {self}")
        return self.strided((self.shape[axis] for axis in axes), (self.strides[axis] for axis in axes))

    def reshape(self, shape: tuple[int, ...]) -> DeviceArray:
        steps = tuple(stride // self.itemsize for stride in self.strides)
        fits = math.prod(shape) == self.size and all(length >= 0 for length in shape)
        found: Any = reshaped_strides(self.shape, steps, shape, operator.eq) if fits else None
        if found is None:
            raise error(ValueError, f"{self} has no view of shape {shape}")
        return self.strided(shape, (step * self.itemsize for step in found))

    def view(self, dtype: np.dtype[Any]) -> DeviceArray:
        if np.dtype(dtype).itemsize != self.itemsize:
            raise error(ValueError, f"{self} has no view as {dtype}, whose size differs")
        view = self.strided(self.shape, self.strides)
        view.dtype = np.dtype(dtype)
        return view

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """All but `broadcast_to` work on copies on the host."""
        if function is not np.broadcast_to or kwargs or type(args[1]) is not tuple:
            return function(*_on_host(args), **{name: _on_host(x) for name, x in kwargs.items()})
        shape, added = args[1], len(args[1]) - self.ndim
        np.broadcast_to(np.broadcast_to(0, self.shape), shape)  # for its errors
        strides = (0 if length == 1 else step for length, step in zip(self.shape, self.strides, strict=True))
        return self.strided(shape, (*(0,) * added, *strides), is_writable=False)


def _on_host(item: Any) -> Any:
    if type(item) in (tuple, list):
        return type(item)(map(_on_host, item))
    if type(item) is DeviceArray:
        item = item.numpy()
        item.flags.writeable = False  # a write to the copy would be lost
    return item


def span(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    """The range of bytes that an array lies in, counted from its first element."""
    if 0 in shape:
        return 0, 0
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + itemsize
