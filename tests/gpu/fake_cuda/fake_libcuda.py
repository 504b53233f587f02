"""A libcuda.so.1 for the real cuda-bindings to call. It runs kernels on the simulator.

It allows no more than NVIDIA's documentation promises. Queued work runs as late as it may, so a missing wait
gives a wrong result, and a device address is no valid pointer on the host. Misuse is noted in `complaints`.
"""

import base64
import ctypes
import functools
import inspect
import itertools
import os
import re
import threading
import time
import traceback
from collections import Counter, deque
from ctypes import c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64

import numpy as np

from assay.devices.cuda import CudaDevice
from assay.devices.device import DeviceFault
from assay.devices.simulator import Simulator
from assay.target import gpu_target

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_CONTEXT, INVALID_PTX = 1, 2, 3, 201, 218
INVALID_HANDLE, NOT_FOUND, NOT_READY, ILLEGAL_ADDRESS, UNKNOWN = 400, 500, 600, 700, 999
TAG = 1 << 56  # of every device address
_MARK = b"\n// simulated: "
_NEED_NO_CONTEXT = re.compile("cuInit|cuDriver|cuDevice|cuGetError|cuCtx(Get|Set|Push|Pop)")
_L2_BYTES, _MAJOR, _MINOR, _NON_BLOCKING, _NO_TIMING, _LOG, _LOG_SIZE = 38, 75, 76, 1, 2, 5, 6
Pointer = Handle = c_uint64


class Status(Exception):
    pass


def put(address, kind, value):
    kind.from_address(address).value = value


class Stream:
    def __init__(self):
        self.work, self.queued, self.done = deque(), 0, 0

    def add(self, action):
        self.work.append(action)
        self.queued += 1

    def finish(self, count=None):
        while self.done < (self.queued if count is None else count):
            self.done += 1
            self.work.popleft()()


class Event:
    def __init__(self, is_timed):
        self.is_timed, self.stream, self.count, self.time = is_timed, None, 0, None


class Card:
    def __init__(self, capability):
        self.capability, self.room, self.fault = capability, 1 << 30, 0
        self.simulator = Simulator(gpu_target("sm_80"))
        self.blocks, self.objects = {}, {1: Stream()}

    def bytes_at(self, address, size):
        return self.simulator.memory.view(address ^ TAG, size)

    def finish(self):
        for stream in [x for x in self.objects.values() if isinstance(x, Stream)]:
            stream.finish()


class Driver:
    def __init__(self):
        self.cards = [Card((8, 6)), Card((12, 0))]
        self.refusals = {}  # the status that each of these functions returns, once
        self.calls, self.complaints = Counter(), []
        self.started_in, self._handles = None, itertools.count(4096, 16)
        self._thread, self.lock, self._functions = threading.local(), threading.RLock(), {}

    @property
    def contexts(self):
        """This thread's stack. A context's handle is its card's number plus 1."""
        return self._thread.__dict__.setdefault("stack", [])

    @property
    def card(self):
        return self.cards[self.contexts[-1] - 1]

    def require(self, condition, problem, status=INVALID_VALUE):
        if not condition:
            self.complaints.append(problem)
            raise Status(status)

    def find(self, name):
        if (method := getattr(self, name.decode(), None)) is None:
            return None
        if name not in self._functions:
            kinds = (x.annotation for x in inspect.signature(method).parameters.values())
            self._functions[name] = ctypes.CFUNCTYPE(c_int, *kinds)(functools.partial(self._answer, method))
        return ctypes.cast(self._functions[name], ctypes.c_void_p).value

    def _answer(self, method, *arguments):
        name = method.__name__
        with self.lock:
            self.calls[name] += 1
            try:
                if name in self.refusals:
                    return self.refusals.pop(name)
                is_early = name in ("cuInit", "cuGetErrorString")
                self.require(is_early or self.started_in == os.getpid(), f"{name} too early", NOT_INITIALIZED)
                if not _NEED_NO_CONTEXT.match(name):
                    self.require(self.contexts, f"{name} with no context", INVALID_CONTEXT)
                    if self.card.fault:
                        return self.card.fault
                method(*arguments)
            except Status as status:
                return status.args[0]
            except DeviceFault:
                self.card.fault = ILLEGAL_ADDRESS
                return ILLEGAL_ADDRESS
            except BaseException:
                self.complaints.append(traceback.format_exc())
                return UNKNOWN
        return 0

    def _new(self, out, item):
        self.card.objects[handle := next(self._handles)] = item
        put(out, Handle, handle)

    def _get(self, handle, kind):
        item = self.card.objects.get(handle or 1)
        self.require(
            isinstance(item, kind), f"{handle} is no {kind.__name__} of this context", INVALID_HANDLE
        )
        return item

    def _memory(self, address, size):
        """What gives the bytes later, when they must still be allocated."""
        spans = self.card.blocks.items()
        is_inside = any(start <= address and address + size <= start + length for start, length in spans)
        self.require(size and is_inside, f"{size} bytes at {address:#x} are not in an allocation")
        return functools.partial(self.card.bytes_at, address, size)

    def cuInit(self, flags: c_uint):
        self.require(flags == 0, "cuInit takes no flags")
        self.started_in = os.getpid()

    def cuGetErrorString(self, status: c_int, out: Pointer):
        put(out, c_char_p, b"as the fake driver says")

    def cuDriverGetVersion(self, out: Pointer):
        put(out, c_int, 13010)

    def cuDeviceGetCount(self, out: Pointer):
        put(out, c_int, len(self.cards))

    def cuDeviceGet(self, out: Pointer, ordinal: c_int):
        self.require(0 <= ordinal < len(self.cards), "no such card")
        put(out, c_int, ordinal)

    def cuDeviceGetName(self, out: Pointer, length: c_int, card: c_int):
        ctypes.memmove(out, b"Fake card\0".ljust(length, b"?"), length)

    def cuDeviceTotalMem(self, out: Pointer, card: c_int):
        put(out, c_size_t, self.cards[card].room)

    def cuDeviceGetAttribute(self, out: Pointer, which: c_int, card: c_int):
        major, minor = self.cards[card].capability
        put(out, c_int, {_MAJOR: major, _MINOR: minor, _L2_BYTES: 4096}[which])

    def cuDevicePrimaryCtxRetain(self, out: Pointer, card: c_int):
        put(out, Handle, card + 1)

    def cuCtxGetCurrent(self, out: Pointer):
        put(out, Handle, self.contexts[-1] if self.contexts else 0)

    def cuCtxSetCurrent(self, context: Handle):
        self.contexts[-1:] = [context] if context else []

    def cuCtxPushCurrent(self, context: Handle):
        self.contexts.append(context)

    def cuCtxPopCurrent(self, out: Pointer):
        put(out, Handle, self.contexts.pop())

    def cuCtxSynchronize(self):
        self.card.finish()

    def cuMemAlloc(self, out: Pointer, size: c_size_t):
        self.require(size, "an allocation of no bytes")
        if size + sum(self.card.blocks.values()) > self.card.room:
            raise Status(OUT_OF_MEMORY)
        self.card.blocks[address := self.card.simulator.allocate(size) | TAG] = size
        put(out, Pointer, address)

    def cuMemFree(self, address: Pointer):
        self.require(self.card.blocks.pop(address, 0), "it frees what is not allocated")
        self.card.simulator.free(address ^ TAG)

    def cuMemHostAlloc(self, out: Pointer, size: c_size_t, flags: c_uint):
        self.card.objects[next(self._handles)] = memory = np.empty(size, np.uint8)
        put(out, Pointer, memory.ctypes.data)

    def cuMemcpyHtoDAsync(self, target: Pointer, source: Pointer, size: c_size_t, stream: Handle):
        memory = self._memory(target, size)
        self._get(stream, Stream).add(lambda: ctypes.memmove(memory().ctypes.data, source, size))

    def cuMemcpyDtoHAsync(self, target: Pointer, source: Pointer, size: c_size_t, stream: Handle):
        memory = self._memory(source, size)
        self._get(stream, Stream).add(lambda: ctypes.memmove(target, memory().ctypes.data, size))

    def cuMemcpyDtoDAsync(self, target: Pointer, source: Pointer, size: c_size_t, stream: Handle):
        self.require(abs(target - source) >= size, "a copy between ranges that overlap")
        to, of = self._memory(target, size), self._memory(source, size)
        self._get(stream, Stream).add(lambda: np.copyto(to(), of()))

    def cuMemsetD8Async(self, target: Pointer, byte: c_ubyte, size: c_size_t, stream: Handle):
        memory = self._memory(target, size)
        self._get(stream, Stream).add(lambda: memory().fill(byte))

    def cuStreamCreate(self, out: Pointer, flags: c_uint):
        self.require(flags == _NON_BLOCKING, "only streams that do not wait for the default one are modelled")
        self._new(out, Stream())

    def cuStreamSynchronize(self, stream: Handle):
        self._get(stream, Stream).finish()

    def cuStreamWaitEvent(self, stream: Handle, handle: Handle, flags: c_uint):
        event = self._get(handle, Event)
        self.require(event.stream and not flags, "a wait for an event that holds nothing")
        self._get(stream, Stream).add(functools.partial(event.stream.finish, event.count))

    def cuEventCreate(self, out: Pointer, flags: c_uint):
        self._new(out, Event(not flags & _NO_TIMING))

    def cuEventDestroy(self, handle: Handle):
        self._get(handle, Event)
        del self.card.objects[handle]

    def cuEventRecord(self, handle: Handle, stream: Handle):
        event = self._get(handle, Event)
        event.stream, event.time = self._get(stream, Stream), None
        event.stream.add(lambda: setattr(event, "time", time.perf_counter()))
        event.count = event.stream.queued

    def cuEventSynchronize(self, handle: Handle):
        event = self._get(handle, Event)
        event.stream.finish(event.count)

    def cuEventElapsedTime(self, out: Pointer, first: Handle, last: Handle):
        events = self._get(first, Event), self._get(last, Event)
        self.require(all(x.is_timed and x.stream for x in events), "events without a time", INVALID_HANDLE)
        self.require(all(x.time for x in events), "events that are not reached yet", NOT_READY)
        put(out, c_float, 1e3 * (events[1].time - events[0].time))

    def cuModuleLoadDataEx(
        self, out: Pointer, image: c_char_p, count: c_uint, keys: Pointer, values: Pointer
    ):
        options = dict(
            zip((c_int * count).from_address(keys), (Pointer * count).from_address(values), strict=True)
        )
        ptx, _, simulated = image.partition(_MARK)
        target = re.search(rb"^\.target sm_(\d+)(\d)$", ptx, re.MULTILINE)
        if not simulated or (int(target[1]), int(target[2])) > self.card.capability:
            message = b"ptxas fatal   : this is no PTX\nfor this card"[: options[_LOG_SIZE] - 1] + b"\0"
            ctypes.memmove(options[_LOG], message, len(message))
            raise Status(INVALID_PTX)
        self._new(out, Module(ptx, self.card.simulator.load(base64.b64decode(simulated))))

    def cuModuleUnload(self, handle: Handle):
        module = self._get(handle, Module)
        self.require(not module.pending, "a module is unloaded while its kernels are queued")
        module.kernels = None
        del self.card.objects[handle]

    def cuModuleGetFunction(self, out: Pointer, handle: Handle, name: c_char_p):
        module = self._get(handle, Module)
        pattern = rb"\.entry " + re.escape(name) + rb"\((.*?)\)\s*\.reqntid (\d+)"
        if (found := re.search(pattern, module.ptx, re.DOTALL)) is None:
            raise Status(NOT_FOUND)
        widths = re.findall(rb"\.param \.[ub](\d+)", found[1])
        self.require(set(widths) <= {b"64"}, "a parameter that is not 64 bits wide")
        self._new(out, (module, name.decode(), len(widths), int(found[2])))

    def cuLaunchKernel(
        self, handle: Handle, blocks: c_uint, y: c_uint, z: c_uint, threads: c_uint, j: c_uint, k: c_uint,
        shared: c_uint, stream: Handle, parameters: Pointer, extra: Pointer,
    ):  # fmt: skip
        module, name, count, required = self._get(handle, tuple)
        self.require(module.kernels, "a launch from a module that is unloaded", INVALID_HANDLE)
        self.require((y, z, j, k, shared, extra) == (1, 1, 1, 1, 0, 0), "a launch with more than is modelled")
        if not 0 < blocks < 2**31 or threads != required:
            raise Status(INVALID_VALUE)
        words = [ctypes.c_int64.from_address(x).value for x in (Pointer * count).from_address(parameters)]
        words = [x ^ TAG if x >> 56 == 1 else x for x in words]
        module.pending += 1

        def run():
            module.pending -= 1
            module.kernels.launch(name, blocks, threads, words)

        self._get(stream, Stream).add(run)


class Module:
    def __init__(self, ptx, kernels):
        self.ptx, self.kernels, self.pending = ptx, kernels, 0


driver = Driver()
_find = ctypes.CFUNCTYPE(ctypes.c_void_p, c_char_p)(driver.find)


def install(library):
    """The loader then gives this library to whoever asks for libcuda.so.1."""
    hook = ctypes.c_void_p.in_dll(ctypes.CDLL(library), "find_function")
    hook.value = ctypes.cast(_find, ctypes.c_void_p).value
    to_ptx = CudaDevice.compile

    def with_simulated_form(device, functions):
        return (
            to_ptx(device, functions) + _MARK + base64.b64encode(Simulator(device.target).compile(functions))
        )

    CudaDevice.compile = with_simulated_form
