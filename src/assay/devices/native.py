"""Custom ops in CUDA, which take the device's memory and its stream."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from assay.devices import open_device
from assay.devices.device import Device
from assay.devices.transfer import Upload, download
from assay.ir.graph import Array
from assay.ops.native import C_FUNCTION, NativeFunction


class DeviceFunction(NativeFunction):
    takes_device_memory = True

    def __init__(self, device: str, address: int, reference: Callable[..., Any] | None) -> None:
        super().__init__(address, reference)
        self._device = device

    def __call__(self, *arrays: Array) -> int:
        """For the checks and plain Python, whose arrays are on the host. Guard zones round them go along."""
        device = open_device(self._device)
        wholes = [x.base if type(x.base) is np.ndarray and x.base.dtype == np.uint8 else x for x in arrays]
        copies = [Upload(device, whole) for whole in wholes]
        starts = [
            c.first + x.ctypes.data - w.ctypes.data for c, x, w in zip(copies, arrays, wholes, strict=True)
        ]
        status = call_on_device(self, starts, [dim for x in arrays for dim in x.shape], device)
        for copy, whole in zip(copies, wholes, strict=True):
            if whole.flags.writeable:
                download(device, whole, copy.first)
        return status


def call_on_device(
    function: NativeFunction, buffers: Sequence[int], sizes: Sequence[int], device: Device
) -> int:
    pointers, dims = (ctypes.c_void_p * len(buffers))(*buffers), (ctypes.c_int64 * len(sizes))(*sizes)
    return device.call_native(lambda stream: C_FUNCTION(function.words[1])(pointers, dims, stream))
