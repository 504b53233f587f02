"""The machine's limits on all cores, measured without Assay: FMA peak and memory bandwidth."""

import ctypes
import functools
import os
import platform
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np


class Target(NamedTuple):
    cpu: str
    lanes: int  # of float32
    chains: int  # enough to hide the latency on every port, and few enough to stay in registers


TARGETS = {
    "avx512": Target("x86-64-v4", 16, 24),
    "avx2": Target("x86-64-v3", 8, 14),
    "x86-64": Target("x86-64", 4, 14),  # no FMA: a multiply and an add
    "neon": Target("generic", 4, 24),
}
FMA_STEPS = 4_000_000
STREAM_BYTES = 2**30  # over all cores; well past any cache
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def target_name() -> str:
    if platform.machine() in ("aarch64", "arm64"):
        offered = ["neon"]
    else:
        features = llvm.get_host_cpu_features()
        needs = {"avx512": "avx512vl", "avx2": "avx2", "x86-64": "sse2"}
        offered = [name for name, feature in needs.items() if features.get(feature)]
    name = os.environ.get("ASSAY_CPU") or offered[0]
    if name not in offered:
        raise ValueError(f"ASSAY_CPU is {name!r}, but this CPU runs only {', '.join(offered)}")
    return name


def describe() -> dict[str, str | int]:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name = model[1] if model else platform.machine()
    return {"cpu": f"{name} ({llvm.get_host_cpu_name()})", "cores": CORES, "target": target_name()}


def fma_source(target: Target) -> str:
    """Independent chains of x = x * a + b. All values come from memory, so LLVM can merge or fold none."""
    vector = f"<{target.lanes} x float>"
    fma = f"@llvm.fmuladd.v{target.lanes}f32"

    def each(line: str, count: int = target.chains) -> str:
        return "\n".join(line.replace("#", str(index)) for index in range(count))

    a, b = target.chains, target.chains + 1
    return f"""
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


@functools.cache
def compile_fma(target: Target) -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(cpu=target.cpu, opt=3)
    module = llvm.parse_assembly(fma_source(target))
    module.verify()
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


def time_on_all_cores(work: Callable[[int], object]) -> float:
    """From the first start to the last end. `work` takes a thread's number and must release the GIL."""
    barrier = threading.Barrier(CORES)

    def timed(index: int) -> tuple[float, float]:
        if hasattr(os, "sched_setaffinity"):
            # New threads may otherwise share a core for the whole of a short probe.
            os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[index]])
        barrier.wait()
        start = time.perf_counter()
        work(index)
        return start, time.perf_counter()

    with ThreadPoolExecutor(CORES) as pool:
        starts, ends = zip(*pool.map(timed, range(CORES)), strict=True)
    return max(ends) - min(starts)


def fma_peak() -> float:
    """float32 operations a second."""
    target = TARGETS[target_name()]
    address = compile_fma(target).get_function_address("probe")
    probe = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address)
    # x / 2 + 1 / 2 settles at 1, so no chain overflows or turns subnormal.
    data = np.full((CORES, target.chains + 2, target.lanes), 0.5, np.float32)
    seconds = min(
        time_on_all_cores(lambda index: probe(data[index].ctypes.data, FMA_STEPS)) for _ in range(5)
    )
    return 2 * target.lanes * target.chains * FMA_STEPS * CORES / seconds


@functools.cache
def stream_buffers() -> np.ndarray:
    return np.ones((CORES, 2, STREAM_BYTES // (CORES * 2 * 4)), np.int32)


def bandwidth() -> float:
    """Bytes read plus bytes written a second: the better of a read and a copy, in touched memory."""
    buffers = stream_buffers()
    read = time_on_all_cores(lambda index: buffers[index].max())
    copy = time_on_all_cores(lambda index: np.copyto(buffers[index, 0], buffers[index, 1]))
    return buffers.nbytes / min(read, copy)
