"""A card as a `Device`.

Its queue is CUDA's legacy default stream. PyTorch and CuPy use that one unless told otherwise, so arrays pass
between them and Assay with no event and no wait.
"""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from assay.devices.array import Allocation
from assay.devices.cuda.driver import Context, Refused
from assay.devices.cuda.pool import Pool
from assay.ir.graph import Array
from assay.llvm.machine import object_code
from assay.llvm.module import module_text
from assay.loops.code import Function

_STAGE_BYTES = 1 << 20
_MOST_STAGED_BYTES = 64 << 10
_LOG_BYTES = 4096


class CudaDevice:
    kind = "cuda"
    stream = 1  # the legacy default stream, in the driver, the runtime and DLPack alike

    def __init__(self, context: Context) -> None:
        self.context, self.name, self.ordinal = context, context.name, context.ordinal
        self.model, self.target = context.model, context.target
        self._api, self._call = api, call = context.api, context.call
        self._stream = api.CUstream(self.stream)
        self.pool = Pool(context)
        self.allocate, self.free = self.pool.allocate, self.pool.free
        self._cache_bytes = context.attribute("L2_CACHE_SIZE")
        self._lock = threading.RLock()  # for the stage and the event
        self._event = call(api.cuEventCreate, api.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
        self._stage_address, self._staged = int(call(api.cuMemHostAlloc, _STAGE_BYTES, 0)), 0
        self._stage = np.asarray((ctypes.c_uint8 * _STAGE_BYTES).from_address(self._stage_address))
        self._unused: deque[Any] = deque()  # modules whose objects are gone

    def compile(self, functions: Sequence[Function]) -> bytes:
        return object_code(module_text(functions, self.target), self.target)

    def load(self, code: bytes) -> Module:
        api, log = self._api, bytearray(_LOG_BYTES)
        self._unload()
        options = [
            api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
            api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        try:
            handle = self.pool.call(api.cuModuleLoadDataEx, code + b"\0", 2, options, [log, len(log) - 1])
        except Refused as refusal:
            told = " ".join(log.split(b"\0")[0].decode(errors="replace").split())
            raise Refused(f"{refusal}: {told}" if told else str(refusal)) from None
        return Module(self, handle)

    def copy_in(self, address: int, source: Array) -> None:
        """An asynchronous copy may read its source late. A small one reads a pinned copy instead."""
        copy, size = self._api.cuMemcpyHtoDAsync, source.nbytes
        if size > _MOST_STAGED_BYTES:
            self._call(copy, address, source.ctypes.data, size, self._stream)
            return self.synchronise()
        with self._lock:
            if self._staged + size > _STAGE_BYTES:
                self.synchronise()
                self._staged = 0
            start, self._staged = self._staged, self._staged + size + -size % 16
            self._stage[start : start + size] = source
            self._call(copy, address, self._stage_address + start, size, self._stream)

    def copy_out(self, target: Array, address: int) -> None:
        self._call(self._api.cuMemcpyDtoHAsync, target.ctypes.data, address, target.nbytes, self._stream)
        self.synchronise()

    def copy(self, target: int, source: int, size: int) -> None:
        self._call(self._api.cuMemcpyDtoDAsync, target, source, size, self._stream)

    def fill(self, address: int, byte: int, size: int) -> None:
        self._call(self._api.cuMemsetD8Async, address, byte, size, self._stream)

    def synchronise(self) -> None:
        self._call(self._api.cuStreamSynchronize, self._stream)

    def time(self, work: Callable[[], None]) -> float:
        """The level 2 cache is overwritten first. That keeps the card busy while Python queues `work`."""
        api, call, size = self._api, self._call, 2 * max(self._cache_bytes, 1)
        room, events = Allocation(self, size), list[Any]()
        try:
            for _ in range(2):
                events.append(call(api.cuEventCreate, api.CUevent_flags.CU_EVENT_DEFAULT.value))
            self.fill(room.address, 0, size)
            call(api.cuEventRecord, events[0], self._stream)
            work()
            call(api.cuEventRecord, events[1], self._stream)
            call(api.cuEventSynchronize, events[1])
            return float(call(api.cuEventElapsedTime, *events)) / 1e3
        finally:
            for event in events:
                call(api.cuEventDestroy, event)

    def call_native(self, function: Callable[[int], int]) -> int:
        return int(self.context.within(function, self.stream))

    def follow(self, stream: int) -> None:
        """Makes later work of this device wait for what another library has so far put in its stream."""
        if stream > self.stream:
            self._order(self._api.CUstream(stream), self._stream)

    def precede(self, stream: int) -> None:
        """Makes later work in another library's stream wait for this device's work so far."""
        if stream > self.stream:
            self._order(self._stream, self._api.CUstream(stream))

    def trim(self) -> None:
        """Gives back the memory and the modules that are not in use."""
        self._unload()
        self.pool.trim()

    def _order(self, first: Any, second: Any) -> None:
        with self._lock:  # a wait is for what the event holds at the time, so one event serves them all
            self._call(self._api.cuEventRecord, self._event, first)
            self._call(self._api.cuStreamWaitEvent, second, self._event, 0)

    def _unload(self) -> None:
        with self._lock:
            if count := len(self._unused):
                self.synchronise()  # their kernels may still be queued
            for _ in range(count):
                self._call(self._api.cuModuleUnload, self._unused.popleft())


class Module:
    def __init__(self, device: CudaDevice, handle: Any) -> None:
        self._handle, self._unused = handle, device._unused
        self._api, self._call, self._stream = device._api, device.pool.call, device._stream
        self._kernels: dict[str, Any] = {}

    def launch(self, name: str, blocks: int, threads: int, arguments: Sequence[int]) -> None:
        api, words = self._api, (tuple(arguments), (ctypes.c_longlong,) * len(arguments))
        try:
            if (kernel := self._kernels.get(name)) is None:
                kernel = self._kernels[name] = self._call(
                    api.cuModuleGetFunction, self._handle, name.encode()
                )
            self._call(api.cuLaunchKernel, kernel, blocks, 1, 1, threads, 1, 1, 0, self._stream, words, 0)
        except Refused as refusal:
            raise Refused(f"{refusal}, for {name} in {blocks:,} blocks of {threads} threads") from None

    def __del__(self) -> None:
        """It calls no driver, as it may run in a forked child, or while the process ends."""
        self._unused.append(self._handle)
