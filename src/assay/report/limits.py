"""This machine's limits: its FMA peak and its memory bandwidth, measured without the compiler's schedules."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from assay.cache import Key, notes
from assay.ir.graph import Array
from assay.llvm.machine import Library, host, object_code
from assay.records import dataclass
from assay.target import Target

_QUICK_STEPS = 1_000_000
# For all threads together: past their caches, and yet filled in a moment.
_BYTES_A_THREAD, _LEAST_BYTES, _MOST_BYTES = 32 << 20, 256 << 20, 1 << 30
_KEPT_SECONDS = 24 * 3600  # so that a measurement on a busy machine does not stay for good
_STORED = struct.Struct("<ddd")


class Limits(NamedTuple):
    fma_peak: float  # float32 operations a second
    bandwidth: float  # bytes a second


@dataclass(frozen=True)
class _Machine:
    name: str
    cpu: str
    target: str
    threads: int


class _Span(NamedTuple):
    """One thread's part of a probe."""

    start: float
    end: float
    cpu_seconds: float


_Clock = Callable[[Sequence[_Span]], float]


def _wall_seconds(spans: Sequence[_Span]) -> float:
    return max(span.end for span in spans) - min(span.start for span in spans)


def _cpu_seconds(spans: Sequence[_Span]) -> float:
    """The same on a quiet machine. On a busy one, it leaves out the time that other programs took."""
    return max(span.cpu_seconds for span in spans) or _wall_seconds(spans)


def limits(target: Target, threads: int) -> Limits:
    """A quick measurement, which the cache keeps for a day."""
    machine = _Machine(os.uname().nodename, host().cpu, target.name, threads)
    key = Key.of("limits", "this machine's FMA peak and bandwidth", machine)
    if stored := notes.read(key):
        when, *found = _STORED.unpack(stored)
        if 0 <= time.time() - when < _KEPT_SECONDS:
            return Limits(*found)
    threads = min(threads, os.cpu_count() or 1)
    buffers = stream_buffers(min(max(threads * _BYTES_A_THREAD, _LEAST_BYTES), _MOST_BYTES), threads)
    peak = fma_peak(target, threads, _QUICK_STEPS, _cpu_seconds)
    measured = Limits(peak, max(bandwidth(buffers, _cpu_seconds) for _ in range(3)))
    notes.write(key, _STORED.pack(time.time(), *measured))
    return measured


def fma_peak(target: Target, threads: int, steps: int, clock: _Clock = _wall_seconds) -> float:
    """float32 operations a second: the best of five tries."""
    lanes = target.vector_bytes // 4
    chains = min(target.registers - 2, 24)  # enough to hide the latency on every port, and all in registers
    probe = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(_probe(target, lanes, chains)["probe"])
    # x / 2 + 1 / 2 settles at 1, so no chain overflows or turns subnormal.
    data = np.full((threads, chains + 2, lanes), 0.5, np.float32)
    seconds = min(clock(_together(threads, lambda k: probe(data[k].ctypes.data, steps))) for _ in range(5))
    return 2 * lanes * chains * steps * threads / seconds


def stream_buffers(size: int, threads: int) -> Array:
    """About `size` bytes of touched memory, in two halves for each thread."""
    return np.ones((threads, 2, size // (threads * 2 * 4)), np.int32)


def bandwidth(buffers: Array, clock: _Clock = _wall_seconds) -> float:
    """Bytes read plus bytes written a second: the better of a read and a copy."""
    read = _together(len(buffers), lambda k: buffers[k].max())
    copy = _together(len(buffers), lambda k: np.copyto(buffers[k, 0], buffers[k, 1]))
    return buffers.nbytes / min(clock(read), clock(copy))


@functools.cache
def _probe(target: Target, lanes: int, chains: int) -> Library:
    """Independent chains of x = x * a + b. All values come from memory, so LLVM can merge or fold none."""
    vector, fma = f"<{lanes} x float>", f"@llvm.fmuladd.v{lanes}f32"

    def each(line: str, count: int = chains) -> str:
        return "\n".join(line.replace("#", str(index)) for index in range(count))

    a, b = chains, chains + 1
    text = f"""
        target triple = "{target.triple}"
        declare {vector} {fma}({vector}, {vector}, {vector})
        define void @probe(ptr %data, i64 %steps) {{
        entry:
            {each(f"%at# = getelementptr {vector}, ptr %data, i64 #", b + 1)}
            {each(f"%first# = load {vector}, ptr %at#, align 4", b + 1)}
            br label %loop
        loop:
            %step = phi i64 [0, %entry], [%next_step, %loop]
            {each(f"%x# = phi {vector} [%first#, %entry], [%next#, %loop]")}
            {each(f"%next# = call {vector} {fma}({vector} %x#, {vector} %first{a}, {vector} %first{b})")}
            %next_step = add i64 %step, 1
            %done = icmp eq i64 %next_step, %steps
            br i1 %done, label %exit, label %loop
        exit:
            {each(f"store {vector} %next#, ptr %at#, align 4")}
            ret void
        }}
    """
    return Library([object_code(text, target)], ["probe"])


def _together(threads: int, work: Callable[[int], object]) -> list[_Span]:
    """`work` takes a thread's number and must release the GIL."""
    barrier = threading.Barrier(threads)

    def timed(index: int) -> _Span:
        if hasattr(os, "sched_setaffinity"):
            # New threads may otherwise share a core for the whole of a short probe.
            cores = sorted(os.sched_getaffinity(0))
            with suppress(OSError):  # a sandbox may forbid it, and the others wait at the barrier
                os.sched_setaffinity(0, [cores[index % len(cores)]])
        barrier.wait()
        start, used = time.perf_counter(), time.thread_time()
        work(index)
        return _Span(start, time.perf_counter(), time.thread_time() - used)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(timed, range(threads)))
