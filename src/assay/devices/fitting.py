"""Whether a call's arguments fit a program's signature, and the sizes that they give it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from assay.devices.array import DeviceArray, span
from assay.devices.device import Device
from assay.ir.graph import TensorType
from assay.ir.signature import Signature
from assay.ir.size import Dim, Symbol, as_symbol, evaluate
from assay.kernels.steps import Place

_HOST = 1 << 64  # added to the host's addresses, which have nothing to do with the device's

# An argument's number, its range of bytes, and whether it is written.
Spans: TypeAlias = list[tuple[int, int, int, bool]]


class Fitting:
    """The tests that `Signature` describes. `sizes` gives the same for all calls with equal `layouts`."""

    def __init__(
        self, device: Device, signature: Signature, types: Sequence[TensorType], places: Sequence[Place]
    ) -> None:
        self._device, self._signature, self._types, self._places = device, signature, types, places
        self.written = signature.written
        self.arrays = [n for n, parameter in enumerate(signature.parameters) if parameter.kind == "array"]
        self._scalars = {
            number: parameter.python_type(type.dtype)
            for number, (parameter, type) in enumerate(zip(signature.parameters, types, strict=True))
            if parameter.kind != "array"
        }
        self._scalars |= {len(types) + number: int for number in range(len(signature.sizes))}

    def layouts(self, args: Sequence[Any]) -> Hashable | None:
        """None if the call does not fit, whatever its shapes."""
        count, parameters = len(self._types), self._signature.parameters
        if len(args) != count + len(self._signature.sizes):
            return None
        for number, kind in self._scalars.items():
            if type(args[number]) is not kind or (kind is int and not -(2**63) <= args[number] < 2**63):
                return None
        found = [*args[count:]]
        for number in self.arrays:
            if type(x := args[number]) is DeviceArray:
                if x.device is not self._device or x.address % x.dtype.alignment:
                    return None
            elif type(x) is not np.ndarray or not (x.flags.aligned or parameters[number].may_be_unaligned):
                return None
            found += x.dtype, x.shape, x.strides
        return tuple(found)

    def spans(self, args: Sequence[Any]) -> Spans:
        """Where the arrays with elements lie, if the call updates any. It depends on the layouts alone."""
        filled = (number for number in self.arrays if self.written and 0 not in args[number].shape)
        return [
            (n, *span(args[n].shape, args[n].strides, args[n].itemsize), n in self.written) for n in filled
        ]

    def may_write(self, args: Sequence[Any], spans: Spans) -> bool:
        """Whether each array that is updated is writable, and overlaps no other."""
        for number in self.written:
            if not (x.is_writable if type(x := args[number]) is DeviceArray else x.flags.writeable):
                return False
        ranges = []
        for number, low, high, is_written in spans:
            address = x.address if type(x := args[number]) is DeviceArray else x.ctypes.data + _HOST
            ranges.append((address + low, address + high, is_written))
        ranges.sort()
        reach = reach_of_written = 0
        for low, high, is_written in ranges:
            if low < (reach if is_written else reach_of_written):
                return False
            if high > reach:
                reach = high
            if is_written:
                reach_of_written = high
        return True

    def sizes(self, args: Sequence[Any]) -> dict[Symbol, int] | None:
        signature = self._signature
        passed = zip(signature.sizes, args[len(self._types) :], strict=True)
        lengths: list[tuple[Dim, int]] = [(symbol.dim, size) for symbol, size in passed]
        strides: list[tuple[Dim, int]] = []
        idle: list[tuple[Dim, int]] = []  # NumPy gives any stride to an axis that is never stepped along
        for number in self.arrays:
            x, type = args[number], self._types[number]
            if x.dtype != type.dtype.numpy or len(x.shape) != type.rank:
                return None
            lengths += zip(type.shape, x.shape, strict=True)
            for dim, length, stride in zip(self._places[number].strides, x.shape, x.strides, strict=True):
                if length == 1 or 0 in x.shape:
                    idle.append((dim, 0))
                elif stride % type.dtype.size:
                    return None
                else:
                    strides.append((dim, stride // type.dtype.size))
        sizes: dict[Symbol, int] = {}
        for dim, value in (*lengths, *strides, *idle):
            for sign in (1, -1):
                if symbol := as_symbol(sign * dim):
                    sizes.setdefault(symbol, sign * value)
        fits = (
            all(size >= 0 for size in sizes.values())
            and all(evaluate(dim, sizes) == value for dim, value in (*lengths, *strides))
            and all(condition.holds(sizes) for condition in signature.conditions)
        )
        return sizes if fits else None
