"""What the process holds, and whether that has levelled off. It needs Linux's /proc and glibc 2.33."""

import ctypes
import functools
import gc
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from assay.cache import space
from assay.runtime.shared import runtime


class Holdings(NamedTuple):
    resident_kib: int
    python_blocks: int  # only shown: garbage moves it by 40,000, which would hide a leak
    kept_blocks: int
    kept_heap_kib: int
    memory_maps: int
    descriptors: int
    threads: int
    cache_kib: int  # has a limit of its own


class Limit(NamedTuple):
    since: int  # a quarter of the run, from 1
    rise: int  # from that quarter to the last


# In a whole run, the second quarter and the last are 5,000 compiles apart.
LIMITS = {
    "resident_kib": Limit(3, 4096),  # the gaps in malloc's arenas grow for the first half
    "kept_blocks": Limit(2, 2000),  # 0.4 for each compile
    "kept_heap_kib": Limit(2, 1024),  # 210 bytes for each compile, of which llvmlite loses about 70
    "memory_maps": Limit(2, 100),
    "descriptors": Limit(2, 0),
    "threads": Limit(2, 0),
}


def holdings(cache: Path, let_go: Callable[[], None]) -> Holdings:
    """Nothing in this process is collected or trimmed, since a user's process does neither."""
    return Holdings(
        int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024,
        sys.getallocatedblocks(),
        *kept(let_go),
        len(Path("/proc/self/maps").read_text().splitlines()),
        len(os.listdir("/proc/self/fd")),
        len(os.listdir("/proc/self/task")),
        sum(file.size for file in space.scan(cache)) // 1024,
    )


def kept(let_go: Callable[[], None]) -> tuple[int, int]:
    """Python's blocks and malloc's KiB that are neither garbage nor in a cache of bounded length.

    A forked child counts them, after `let_go` has dropped what the caller holds for only a while.
    """
    allocator = runtime().allocator
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            let_go()
            _reset_bounded_caches()
            while gc.collect():
                pass
            heap = _heap_bytes() - allocator.pooled_bytes  # the pool of arrays is bounded too
            os.write(writer, f"{sys.getallocatedblocks()} {heap // 1024}".encode())
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        counts = pipe.read().split()
    os.waitpid(child, 0)
    if not counts:
        raise ChildProcessError("the child that counts memory failed")
    return int(counts[0]), int(counts[1])


def _reset_bounded_caches() -> None:
    for item in gc.get_objects():
        if type(item) is functools._lru_cache_wrapper and item.cache_info().maxsize is not None:
            item.cache_clear()
    # It holds up to 4,096 names of attributes.
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    # NumPy keeps 7 freed blocks of each size under 1 KiB. They can't be freed, so they are made up to that.
    for size in range(1, 1024):
        [np.empty(size, np.uint8) for _ in range(7)]


class _MallocInfo(ctypes.Structure):
    _fields_ = (
        ("_before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("_between", ctypes.c_size_t * 2),
        ("in_arenas", ctypes.c_size_t),
        ("_after", ctypes.c_size_t * 2),
    )


def _heap_bytes() -> int:
    """In use, so without the gaps. LLVM's leaks would be here."""
    info = ctypes.CFUNCTYPE(_MallocInfo)(("mallinfo2", ctypes.CDLL(None)))()
    return int(info.mapped + info.in_arenas)


def floors(samples: Sequence[Holdings], name: str) -> list[int]:
    """The least in each quarter. What is in use comes and goes, but a leak lifts the floor."""
    values, count = [getattr(sample, name) for sample in samples], len(samples)
    return [min(values[count * quarter // 4 : count * (quarter + 1) // 4]) for quarter in range(4)]


def problems(samples: Sequence[Holdings], cache_limit_kib: int) -> list[str]:
    found = []
    for name, limit in LIMITS.items():
        least = floors(samples, name)
        if (late := least[-1]) - (early := least[limit.since - 1]) > limit.rise:
            found.append(f"{name} did not level off: it rose from {early:,} to {late:,}")
    if (most := max(sample.cache_kib for sample in samples)) > cache_limit_kib:
        found.append(f"the cache held {most:,} KiB, over its limit of {cache_limit_kib:,}")
    return found
