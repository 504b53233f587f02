"""What building or linking a large program leaves in this process, and what it costs to clear that away."""

from __future__ import annotations

import ctypes
import gc
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# A mapping of LLVM's library that can't be written and has no page of its own, so the file has every byte.
_UNCHANGED_LLVM = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) r-.p .*/lib(?:llvmlite|LLVM)[^/\n]*\n"
    rb"(?:[A-Z].*\n)*?Anonymous: +0 kB\n(?:[A-Z].*\n)*?Swap: +0 kB$",
    re.MULTILINE,
)
_YOUNG_OBJECTS = 50_000  # between collections, since most of what a build makes lives until it ends
_LARGEST_REUSED_BYTES = 31 << 20  # glibc learns from no block above 32 MiB


@contextmanager
def old_objects_set_aside() -> Iterator[None]:
    """Keeps the collector to new objects. A framework has millions, and each look at them takes 0.25 s."""
    is_ours, (young, *older) = not gc.get_freeze_count(), gc.get_threshold()
    if is_ours:
        gc.collect(1)
        gc.freeze()
        gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
    try:
        yield
    finally:
        if is_ours:
            gc.set_threshold(young, *older)
            gc.unfreeze()


def reuse_freed_memory() -> None:
    """Spares the checks a page fault for each page of each temporary array.

    glibc hands freed memory back to the system, until it has seen a block so large come and go.
    """
    bytes(_LARGEST_REUSED_BYTES)


def shrink(*, collect: bool) -> None:
    """`collect` if graphs have been let go: their values and nodes refer to each other."""
    if collect:
        gc.collect()
    libc = ctypes.CDLL(None)
    if trim := getattr(libc, "malloc_trim", None):
        trim(0)
    # Compiled code needs none of LLVM's 70 MB. The next build finds its pages in the system's file cache.
    with suppress(OSError), open("/proc/self/smaps", "rb") as file:
        for start, stop in _UNCHANGED_LLVM.findall(file.read()):
            address, length = int(start, 16), int(stop, 16) - int(start, 16)
            libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
