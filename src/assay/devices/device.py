"""What the step runner, the checks and the tuner need from a GPU, real or simulated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from assay.errors import AssayError
from assay.ir.graph import Array
from assay.loops.code import Function
from assay.target import GpuTarget

ALIGNMENT = 256  # of every allocation


class DeviceFault(AssayError, RuntimeError):
    """A kernel could not be launched, or did something forbidden. It may be raised by a later call.

    After one that `is_fatal`, this process can't use the device again.
    """

    is_fatal = False
    status = "crashed"  # for the tuner; "launch_error" if the device refused the kernel


class Confined(int):
    """An address that may reach only part of its allocation. The simulator holds a kernel to that."""

    start: int
    stop: int

    def __new__(cls, address: int, start: int, size: int) -> Confined:
        self = super().__new__(cls, address)
        self.start, self.stop = start, start + size
        return self


class Module(Protocol):
    """Loaded kernels. They are unloaded when this object is freed."""

    def launch(self, name: str, blocks: int, threads: int, arguments: Sequence[int]) -> None:
        """`blocks` is positive. Each argument is a device address or a size, which may be negative."""


class Device(Protocol):
    """All work goes into one queue, whichever thread gives it, and takes effect in that order.

    Addresses are ints. No size of a copy or a fill is 0.
    """

    kind: str  # "cuda" or "gpu-sim"
    name: str  # as `jit` takes it, in full: "cuda:0" or "gpu-sim:sm_80:0"
    model: str  # such as "NVIDIA H100"; timings hold for one model
    target: GpuTarget

    def compile(self, functions: Sequence[Function]) -> bytes:
        """What `load` takes. It goes into the cache, so it depends only on the kind and the target."""

    def load(self, code: bytes) -> Module: ...

    def allocate(self, size: int) -> int:
        """At least one byte of undefined memory, from a pool if fresh memory is dear. Else a MemoryError."""

    def free(self, address: int) -> None:
        """Queued work may still use the memory. Finalisers call this: in any thread, inside any call."""

    def copy_in(self, address: int, source: Array) -> None:
        """From a contiguous array of bytes, which may change as soon as this returns."""

    def copy_out(self, target: Array, address: int) -> None:
        """Into a contiguous array of bytes. It waits for the copy."""

    def copy(self, target: int, source: int, size: int) -> None:
        """Between ranges that do not overlap."""

    def fill(self, address: int, byte: int, size: int) -> None: ...

    def synchronise(self) -> None:
        """Waits for all queued work."""

    def time(self, work: Callable[[], None]) -> float:
        """The seconds that the device takes for what `work` queues."""

    def call_native(self, function: Callable[[int], int]) -> int:
        """Calls a custom op with the queue's handle, while this device is the thread's current one."""
