"""The buffers of one trial: real ones with guard zones, and the reference's copies of them."""

from __future__ import annotations

import math
import mmap
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from assay.check.kernel.bounds import Bounded
from assay.check.kernel.data import Trial, pattern
from assay.check.kernel.grid import Grid, accesses
from assay.cpu.task import CACHE_LINE
from assay.ir.graph import Array
from assay.ir.size import Symbol
from assay.kernels.expr import Buffer, Element
from assay.kernels.kernel import Kernel

GUARD = 1024  # elements on each side of a buffer
POISON = 0xE5  # as a float, a huge negative number: a NaN could pass for a right result
_BLOCK = 64
_JOINED_BLOCKS = 64  # a shorter gap is quicker to copy than to skip
# Small loops with the large strides of the real arrays touch little of what they span.
_LARGEST_DENSE_BYTES = 16 << 20
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0  # the mmap module lacks the name before Python 3.13


def lazy_zeros(count: int, dtype: np.dtype[Any]) -> Array:
    """Memory that costs nothing until it is touched."""
    if count * dtype.itemsize <= _LARGEST_DENSE_BYTES:
        return np.zeros(count, dtype)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    return np.frombuffer(mmap.mmap(-1, count * dtype.itemsize, flags), dtype)


def aligned_bytes(count: int, is_sparse: bool = False) -> Array:
    """NumPy's own memory has the huge pages of a real array, which a sparse one would fill in vain."""
    room = (lazy_zeros if is_sparse else np.zeros)(count + CACHE_LINE, np.dtype(np.uint8))
    return room[-room.ctypes.data % CACHE_LINE :][:count]


def shown(element: Any) -> Any:
    """A result's element, for a message."""
    return "nothing new" if element.tobytes() == bytes([POISON]) * element.itemsize else element


def _repeated(content: Array, length: int) -> Array:
    if len(content) >= length:
        return content[:length].copy()
    periods = np.empty((length // len(content) + 1, len(content)), content.dtype)
    periods[...] = content
    return periods.ravel()[:length]


class TrialBuffer:
    """Only the `watched` blocks hold data and are compared: all of them, unless the buffer is sparse."""

    def __init__(self, buffer: Buffer, uses: Sequence[tuple[Element, Grid]], content: Array | None) -> None:
        self.dtype = buffer.dtype
        spans = [grid.span(element) for element, grid in uses] or [(0, 0)]
        low, high = min(0, *(span[0] for span in spans)), max(0, *(span[1] for span in spans))
        self.origin = GUARD - low
        self.length = (high + self.origin + GUARD) // _BLOCK * _BLOCK + _BLOCK
        self.watched: Array | None = None
        poison = np.full(self.dtype.size, POISON, np.uint8).view(self.dtype.numpy)
        self.content = poison if content is None else content
        touched = sum(math.prod(grid.shape) for _, grid in uses)
        if self.length > 8 * touched + 64 * GUARD:
            is_watched = np.zeros(self.length // _BLOCK, bool)
            for element, grid in uses:
                is_watched[(grid.offsets(element.offset) + self.origin) // _BLOCK] = True
            used = np.flatnonzero(is_watched)
            is_watched[used - 1] = is_watched[used + 1] = True
            self.watched = np.flatnonzero(is_watched)
            bits = _repeated(self.content, len(self.content) + _BLOCK).view(f"u{self.dtype.size}")
            blocks = sliding_window_view(bits, _BLOCK)[self.watched * _BLOCK % len(self.content)]
            self.initial = blocks.ravel().view(self.content.dtype)
        else:
            self.initial = _repeated(self.content, self.length)
        self.reset()

    def positions(self) -> Array:
        """Where in the real buffer each watched element is."""
        if self.watched is None:
            return np.arange(self.length)
        return np.asarray(self.watched[:, None] * _BLOCK + np.arange(_BLOCK)).ravel()

    def parts(self) -> list[tuple[int, int]]:
        """Ranges of bytes that hold all watched elements, and not much else."""
        if self.watched is None:
            return [(0, self.length * self.dtype.size)]
        runs = np.split(self.watched, np.flatnonzero(np.diff(self.watched) > _JOINED_BLOCKS) + 1)
        size = _BLOCK * self.dtype.size
        return [(int(run[0]) * size, int(run[-1] + 1) * size) for run in runs if len(run)]

    def reset(self) -> None:
        self.expected = self.initial
        self.error: Array | None = None

    def make_real(self) -> Array:
        if self.watched is None:
            self.real = self.initial.copy()
        else:
            self.real = lazy_zeros(self.length, self.dtype.numpy)
            self.real.reshape(-1, _BLOCK)[self.watched] = self.initial.reshape(-1, _BLOCK)
        return self.real[self.origin :]

    def observed(self) -> Array:
        return self.real if self.watched is None else self.real.reshape(-1, _BLOCK)[self.watched].ravel()

    def select(self, array: Array, element: Element, grid: Grid) -> tuple[Array, Any]:
        """Picks an element's places from an array that has an entry for each watched element."""
        if self.watched is None:
            return grid.select(array, self.origin, element)
        block, inside = np.divmod(grid.offsets(element.offset) + self.origin, _BLOCK)
        return array, np.searchsorted(self.watched, block) * _BLOCK + inside

    def pick(self, array: Array, element: Element, grid: Grid) -> Array:
        source, key = self.select(array, element, grid)
        return np.asarray(source[key])


class TrialMemory:
    def __init__(self, kernel: Kernel, trial: Trial) -> None:
        self.kernel = kernel
        self.sizes: Mapping[Symbol, int] = trial.sizes
        uses: dict[Buffer, list[tuple[Element, Grid]]] = defaultdict(list)
        inputs: dict[Buffer, bool] = {}
        for stage in kernel.stages:
            # A buffer that is read is never poisoned: stages may have filled parts of it under another name.
            inputs |= {element.buffer: True for element in stage.reads}
            inputs.setdefault(stage.target.buffer, False)
            for element, grid in accesses(stage, trial.sizes):
                uses[element.buffer].append((element, grid))
        contents = {
            buffer: pattern(buffer.dtype, trial.data, seed, trial.spacing) if is_input else None
            for seed, (buffer, is_input) in enumerate(inputs.items())
        }
        self.buffers = {
            buffer: TrialBuffer(buffer, uses[buffer], trial.contents.get(buffer, content))
            for buffer, content in contents.items()
        }

    def reset(self) -> None:
        for buffer, memory in self.buffers.items():
            memory.reset()
            if buffer in self.kernel.local:  # at a smaller size a stage may read what none has written
                memory.error = np.full(len(memory.initial), np.inf)

    def read(self, element: Element, grid: Grid) -> Bounded:
        memory = self.buffers[element.buffer]
        error = None if memory.error is None else memory.pick(memory.error, element, grid)
        return Bounded(
            memory.pick(memory.expected, element, grid), error if error is not None and error.any() else None
        )

    def write(self, element: Element, grid: Grid, result: Bounded) -> None:
        memory = self.buffers[element.buffer]
        if memory.expected is memory.initial:
            memory.expected = memory.initial.copy()
        if memory.error is None and result.error is not None:
            memory.error = np.zeros(len(memory.initial))
        for array, part in ((memory.expected, result.value), (memory.error, result.error)):
            if array is not None:
                target, key = memory.select(array, element, grid)
                target[key] = 0 if part is None else part
