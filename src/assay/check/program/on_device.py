"""The program check of a call whose arrays are on a device."""

from __future__ import annotations

from typing import Any

from assay.check.program import CheckedProgram
from assay.devices.array import DeviceArray
from assay.devices.mirror import Mirror, to_device
from assay.devices.program import DeviceProgram


class CheckedOnDevice(CheckedProgram):
    """The reference needs the arguments on the host, so a checked call is made on copies of them there."""

    def __call__(self, *args: Any) -> Any:
        if self._is_settled or not any(type(x) is DeviceArray for x in args):
            return super().__call__(*args)
        program: DeviceProgram = self.build.call.__self__  # type: ignore[attr-defined]
        if program.start(args) is None:
            return NotImplemented
        mirror = Mirror(args)
        try:
            results = super().__call__(*(mirror[x] for x in args))
        finally:
            mirror.write_back(args[number] for number in program.fitting.written)
        return results if results is NotImplemented else tuple(to_device(program.device, x) for x in results)
