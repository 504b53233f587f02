"""Finds the driver and a card, makes calls in the card's context, and turns their statuses into errors."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from assay.devices.device import DeviceFault
from assay.errors import AssayError, error
from assay.target import GpuTarget, gpu_target

_ELSEWHERE = "device='gpu-sim' runs the same kernels without one"
_FORKED = "start processes with multiprocessing's 'spawn' method"
_NO_DRIVER = f"NVIDIA's driver is missing: {{}}. Install the driver; {_ELSEWHERE}"
_NO_CARD = f"NVIDIA's driver is installed, but the card is missing: {{}}. {_ELSEWHERE}"
# Why `cuInit` fails.
_AT_START = {
    "STUB_LIBRARY": _NO_DRIVER.format("the libcuda.so.1 that was found is only the toolkit's stub"),
    "NOT_INITIALIZED": f"the driver does not start, as after a fork of a process that used it; {_FORKED}",
    "SYSTEM_DRIVER_MISMATCH": "libcuda.so.1 and the kernel's driver have different versions; restart the "
    "machine if the driver has just been updated",
}
# The driver's documentation says of each that the process must be started again.
_FATAL = {
    *("ILLEGAL_ADDRESS", "MISALIGNED_ADDRESS", "INVALID_ADDRESS_SPACE", "ILLEGAL_INSTRUCTION", "INVALID_PC"),
    *("HARDWARE_STACK_ERROR", "LAUNCH_FAILED", "LAUNCH_TIMEOUT", "ASSERT", "CONTAINED", "TENSOR_MEMORY_LEAK"),
    *("MPS_CLIENT_TERMINATED", "EXTERNAL_DEVICE"),
}
# These are faults of the installation, so no other candidate of a kernel would fare better.
_ADVICE = {
    "UNSUPPORTED_PTX_VERSION": "The driver is too old: update it",
    "JIT_COMPILER_NOT_FOUND": "The driver's libnvidia-ptxjitcompiler.so is missing",
    "JIT_COMPILATION_DISABLED": "Assay's kernels are PTX: unset CUDA_DISABLE_JIT and CUDA_DISABLE_PTX_JIT",
    "DEVICE_UNAVAILABLE": "Another process may hold the card in an exclusive compute mode",
    "STREAM_CAPTURE_IMPLICIT": "Assay's calls can't be captured in a CUDA graph",
    "STREAM_CAPTURE_UNSUPPORTED": "Assay's calls can't be captured in a CUDA graph",
}
# The driver compiles PTX for its own target and for any later one.
_TARGETS = (((9, 0), "sm_90"), ((8, 0), "sm_80"), ((7, 5), "sm_75"))

_started_in: int | None = None  # the process that first called the driver


class Unavailable(AssayError, RuntimeError):
    """The driver or the card is missing, or can't be used. No kernel is at fault."""


class FatalFault(DeviceFault):
    is_fatal = True


class Refused(DeviceFault):
    status = "launch_error"


class Context:
    """A card's primary context, which PyTorch, CuPy and JAX use too. It is kept until the process ends."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.name = ordinal, f"cuda:{ordinal}"
        self._end: tuple[type[Exception], str] | None = None  # what every call raises from now on
        self.api = api = _started()
        if ordinal >= (count := self._checked(api.cuDeviceGetCount)):
            raise _no_card(f"there is no {self.name} among the {count} that it finds" if count else None)
        self._card = self._checked(api.cuDeviceGet, ordinal)
        title = self._checked(api.cuDeviceGetName, 256, self._card).split(b"\0")[0].decode(errors="replace")
        version = self._checked(api.cuDriverGetVersion)
        self.model = f"{title}, CUDA {version // 1000}.{version % 1000 // 10}"
        capability = self.attribute("COMPUTE_CAPABILITY_MAJOR"), self.attribute("COMPUTE_CAPABILITY_MINOR")
        self.target = _target_of(title, capability)
        self.total_bytes = self._checked(api.cuDeviceTotalMem, self._card)
        self._handle = self._checked(api.cuDevicePrimaryCtxRetain, self._card)
        self._number = int(self._handle)
        os.register_at_fork(after_in_child=self._after_fork)

    def attribute(self, name: str) -> int:
        which = getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._checked(self.api.cuDeviceGetAttribute, which, self._card))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The last result of a driver call, made in this context from any thread."""
        return self.within(self._checked, function, *arguments)

    def within(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._end:
            raise self._end[0](self._end[1])
        current = int(self._checked(self.api.cuCtxGetCurrent))
        if current == self._number:
            return function(*arguments)
        # A thread's context is also PyTorch's current device, which is card 0 in a thread that has none.
        if not current and not self.ordinal:
            self._checked(self.api.cuCtxSetCurrent, self._handle)
            return function(*arguments)
        self._checked(self.api.cuCtxPushCurrent, self._handle)
        try:
            return function(*arguments)
        finally:
            self.api.cuCtxPopCurrent()

    def _checked(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            results = function(*arguments)
        except RuntimeError as cause:  # the package looks each function up in the driver
            advice = "Update the driver, or install the cuda-bindings of its CUDA version"
            raise Unavailable(f"{self.name}: the driver lacks a function ({cause}). {advice}") from cause
        if results[0]:
            raise self._failure(function.__name__, results[0])
        return results[-1]

    def _failure(self, function: str, status: Any) -> Exception:
        name, message = _short_name(status), f"{self.name}: {function} failed with {_told(self.api, status)}"
        if name == "OUT_OF_MEMORY":
            return error(MemoryError, message)
        if name in _FATAL:
            cause = "An earlier kernel of Assay's or of another library may be the cause"
            message = f"{message}. {cause}. CUDA can't be used again in this process"
            self._end = FatalFault, message
            return FatalFault(message)
        if name in _ADVICE:
            return Unavailable(f"{message}. {_ADVICE[name]}")
        return Refused(message) if function.startswith(("cuModule", "cuLaunch")) else Unavailable(message)

    def _after_fork(self) -> None:
        self._end = Unavailable, str(_forked())


def _started() -> Any:
    """The package's module for the driver, after `cuInit`."""
    global _started_in
    if _started_in not in (None, os.getpid()):
        raise _forked()
    try:
        from cuda.bindings import driver as api
    except ImportError as cause:
        problem = "device='cuda' needs the package cuda-bindings: install Assay's extra `cuda`"
        raise error(ImportError, f"{problem} ({cause})") from cause
    try:
        (status,) = api.cuInit(0)
    except (RuntimeError, OSError) as cause:
        raise Unavailable("device='cuda': " + _NO_DRIVER.format("libcuda.so.1 can't be loaded")) from cause
    if _short_name(status) == "NO_DEVICE":
        raise _no_card()
    if status:
        problem = _AT_START.get(_short_name(status)) or f"cuInit failed with {_told(api, status)}"
        raise Unavailable(f"device='cuda': {problem}")
    _started_in = os.getpid()
    return api


def _forked() -> Unavailable:
    return Unavailable(f"device='cuda': CUDA can't be used after a fork of a process that used it; {_FORKED}")


def _no_card(problem: str | None = None) -> Unavailable:
    problem = problem or "it finds none"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        problem += f", with CUDA_VISIBLE_DEVICES={visible!r}"
    return Unavailable("device='cuda': " + _NO_CARD.format(problem))


def _target_of(title: str, capability: tuple[int, int]) -> GpuTarget:
    for least, name in _TARGETS:
        if capability >= least:
            return gpu_target(name)
    problem = f"{title} has compute capability {capability[0]}.{capability[1]}, and Assay needs 7.5 or later"
    raise Unavailable(f"device='cuda': the card is too old: {problem}")


def _short_name(status: Any) -> str:
    return str(status.name).removeprefix("CUDA_ERROR_")


def _told(api: Any, status: Any) -> str:
    failed, text = api.cuGetErrorString(status)
    return str(status.name) if failed else f"{status.name} ({text.decode(errors='replace')})"
