"""The state of one call on a device: its sizes, and where its buffers are."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from assay.devices.array import Allocation, DeviceArray
from assay.devices.device import Device
from assay.ir.graph import Array, TensorType
from assay.ir.size import Size, Symbol, evaluate
from assay.kernels.expr import Buffer, Element
from assay.kernels.steps import Place
from assay.runtime.frame import Frame, Operand


class DeviceFrame(Frame):
    """A constant has a word too, as its address is that of its copy on the device."""

    def address(self, element: Element) -> Operand:
        if element.buffer.data is None:
            return super().address(element)
        _, slot, constant = self.size(element.offset * element.dtype.size)
        return self.slot(element.buffer), slot, constant

    def sizes(self) -> list[tuple[int, Size]]:
        return [(slot, name) for name, slot in self.slots.items() if isinstance(name, Size)]


class Call:
    __slots__ = ("device", "frame", "given", "held", "sizes", "words")

    def __init__(
        self, device: Device, frame: DeviceFrame, words: list[int], sizes: dict[Symbol, int]
    ) -> None:
        self.device, self.frame, self.words, self.sizes = device, frame, words, sizes
        self.held: dict[Hashable, Any] = {}  # what owns the memory that the words point to
        self.given: dict[Buffer, Any] = {}  # the arguments

    def address(self, buffer: Buffer) -> int:
        frame = self.frame
        offset = evaluate(frame.memory.offsets.get(buffer, 0), self.sizes)
        return self.words[frame.slots[frame.home(buffer)]] + offset

    def allocate(self, buffer: Buffer) -> None:
        """For a buffer whose size depends on data."""
        number = self.frame.memory.late[buffer]
        self.held.pop(number, None)  # first, so that its memory can serve again
        self.held[number] = memory = Allocation(self.device, evaluate(buffer.size, self.sizes))
        self.words[self.frame.slots[buffer]] = memory.address

    def view(self, place: Place, type: TensorType) -> DeviceArray:
        """It does not keep the memory alive."""
        shape = tuple(evaluate(dim, self.sizes) for dim in type.shape)
        strides = tuple(evaluate(stride, self.sizes) * type.dtype.size for stride in place.strides)
        return DeviceArray(self.device, self.address(place.buffer), type.dtype.numpy, shape, strides, None)

    def number(self, buffer: Buffer) -> Array:
        """The first element. It waits for the device, unless the host has that too."""
        known = self.given.get(buffer) if buffer.data is None else buffer.data.flat[0]
        if isinstance(known, np.generic | float | int):
            return np.asarray(known, buffer.dtype.numpy)
        room = np.empty(buffer.dtype.size, np.uint8)
        self.device.copy_out(room, self.address(buffer))
        return room.view(buffer.dtype.numpy).reshape(())
