"""NVIDIA cards, through the driver API of cuda-bindings."""

from __future__ import annotations

from assay.devices.cuda.device import CudaDevice
from assay.devices.cuda.driver import Context, Unavailable
from assay.locks import ProcessLock

__all__ = ["CudaDevice", "Unavailable", "open_cuda"]

_opened: dict[int, CudaDevice] = {}
_lock = ProcessLock()


def open_cuda(ordinal: int) -> CudaDevice:
    """One object for each card. Raises `Unavailable`, or an ImportError without the package."""
    with _lock():
        if ordinal not in _opened:
            _opened[ordinal] = CudaDevice(Context(ordinal))
        return _opened[ordinal]
