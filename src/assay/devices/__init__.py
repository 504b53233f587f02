"""GPUs, real and simulated, and the one step runner that serves them all."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from assay.errors import error
from assay.target import gpu_target

if TYPE_CHECKING:
    from assay.devices.device import Device

_SIMULATED_TARGET = "sm_80"
_simulators: dict[str, Device] = {}


def full_name(name: object) -> str:
    """A GPU's name with the defaults written out. It opens nothing."""
    text = name if isinstance(name, str) else ""
    if found := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", text):
        return f"cuda:{int(found[1] or 0)}"
    if found := re.fullmatch(r"gpu-sim(?::(\w+)(?::([0-9]{1,18}))?)?", text):
        return f"gpu-sim:{gpu_target(found[1] or _SIMULATED_TARGET).name}:{int(found[2] or 0)}"
    forms = "'cpu', 'cuda', 'cuda:NUMBER', 'gpu-sim', 'gpu-sim:TARGET' or 'gpu-sim:TARGET:SEED'"
    raise error(ValueError, f"device must be {forms}, not {name!r}")


def open_device(name: str) -> Device:
    """The process has one object for each device."""
    name = full_name(name)
    kind, *details = name.split(":")
    if kind == "cuda":
        from assay.devices.cuda import open_cuda

        return open_cuda(int(details[0]))
    from assay.devices.simulator import Simulator

    target, seed = gpu_target(details[0]), int(details[1])
    return _simulators.get(name) or _simulators.setdefault(name, Simulator(target, seed))
