"""Runs the kernel check's launches on a device, on copies of its regions of memory."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping, Sequence

from assay.check.kernel.script import Call
from assay.devices.array import Allocation
from assay.devices.device import Device
from assay.ir.graph import Array
from assay.loops.code import Function

Parts = Sequence[tuple[int, int]]  # the ranges of a region's bytes that hold data


class OnDevice:
    def __init__(self, device: Device, code: bytes, functions: Sequence[Function]) -> None:
        self.device, self._code, self.module = device, code, device.load(code)
        self.threads = {function.name: function.threads for function in functions}

    def run(
        self,
        calls: Sequence[Call],
        regions: Sequence[Array],
        parts: Mapping[int, Parts],
        shifts: Mapping[int, int],
    ) -> None:
        """A region with a shift starts that many bytes past an aligned address."""
        device = self.device
        rooms = [Allocation(device, len(x) + shifts.get(number, 0)) for number, x in enumerate(regions)]
        starts = [room.address + shifts.get(number, 0) for number, room in enumerate(rooms)]
        pieces = [
            (starts[number] + start, region[start:stop])
            for number, region in enumerate(regions)
            for start, stop in parts.get(number, [(0, len(region))])
            if start < stop
        ]
        for address, piece in pieces:
            device.copy_in(address, piece)
        for name, blocks, arguments in calls:
            if blocks > 0:
                words = [x if isinstance(x, int) else starts[x[0]] + x[1] for x in arguments]
                self.module.launch(name, blocks, self.threads[name], words)
        for address, piece in pieces:
            device.copy_out(piece, address)

    def script(self, shifts: Mapping[int, int]) -> str:
        """Source that does what `run` does, for `kernel_script`."""
        code = base64.b64encode(zlib.compress(self._code)).decode()
        return _SCRIPT.format(name=self.device.name, code=code, threads=self.threads, shifts=dict(shifts))


_SCRIPT = """\
from assay.devices import open_device

THREADS, SHIFTS = {threads!r}, {shifts!r}
device = open_device({name!r})
module = device.load(zlib.decompress(base64.b64decode({code!r})))  # CODE, compiled
starts = [device.allocate(len(x) + SHIFTS.get(n, 0)) + SHIFTS.get(n, 0) for n, x in enumerate(regions)]
for start, region in zip(starts, regions):
    device.copy_in(start, region)
for name, blocks, arguments in CALLS:
    if blocks > 0:
        words = [x if isinstance(x, int) else starts[x[0]] + x[1] for x in arguments]
        module.launch(name, blocks, THREADS[name], words)
device.copy_out(regions[REGION], starts[REGION])
"""
