"""Buffers of the real sizes, with plausible numbers in them and guard zones round them."""

from __future__ import annotations

import math
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from assay.check.kernel.grid import Grid, accesses
from assay.check.kernel.memory import POISON, aligned_bytes
from assay.check.kernel.trials import can_run
from assay.cpu.task import CACHE_LINE
from assay.ir.dtypes import DType
from assay.ir.graph import Array
from assay.ir.size import Symbol, symbols
from assay.kernels.expr import Buffer, Element, extent
from assay.kernels.kernel import Kernel

Uses = Sequence[tuple[Element, Grid]]

_MOST_BYTES = 512 << 20
_GUARD_BYTES = 16 << 10
_PERIOD = 65521  # a prime


def uses_of(kernel: Kernel, sizes: Mapping[Symbol, int]) -> dict[Buffer, Uses]:
    uses = defaultdict(list)
    for stage in kernel.stages:
        for element, grid in accesses(stage, sizes):
            if element.buffer not in kernel.local:
                uses[element.buffer].append((element, grid))
    return dict(uses)


def typical_sizes(kernel: Kernel, hints: Mapping[Symbol, int]) -> tuple[dict[Symbol, int], bool] | None:
    """The sizes to time at, and whether they were cut to bound the memory. None if it can't run at them."""
    guesses = ({symbol: hints.get(symbol, guess) for symbol in kernel.sizes} for guess in (256, 1))
    real = sizes = next((sizes for sizes in guesses if can_run(kernel, sizes)), None)
    if sizes is None:
        return None
    lengths = {s for stage in kernel.stages for axis in stage.all_axes for s in symbols(extent(axis))}

    def size(sizes: Mapping[Symbol, int]) -> int:
        uses = uses_of(kernel, sizes).items()
        return sum(buffer.dtype.size * max(math.prod(grid.shape) for _, grid in own) for buffer, own in uses)

    while lengths and size(sizes) > _MOST_BYTES:
        longest = max(sorted(lengths, key=repr), key=sizes.__getitem__)
        smaller = sizes | {longest: sizes[longest] // 2}
        if not smaller[longest] or not can_run(kernel, smaller):
            break
        sizes = smaller
    return sizes, sizes != real


def numbers(dtype: DType, seed: int, signed: bool) -> Array:
    """None is 0, subnormal or NaN. Positive ones keep roots and logarithms on their usual paths."""
    random = np.random.default_rng(seed)
    if dtype.kind == "b":
        return np.asarray(random.random(_PERIOD) < 0.5)
    values = random.uniform(0.1, 1.0, _PERIOD) if dtype.is_float else random.integers(1, 10, _PERIOD)
    return np.asarray(values * random.choice([-1, 1], _PERIOD) if signed else values).astype(dtype.numpy)


class RealBuffer:
    """Of a buffer with wide strides, only the parts in use take up memory."""

    def __init__(self, dtype: DType, uses: Uses) -> None:
        spans = [grid.span(element) for element, grid in uses] or [(0, 0)]
        low, high = min(span[0] for span in spans), max(span[1] for span in spans)
        self._uses, self._guard = uses, _GUARD_BYTES // dtype.size
        # Offset 0 starts a cache line, as it does in a program's own memory.
        self._first = self._guard + low % CACHE_LINE
        self.origin = self._first - low
        self._is_sparse = high - low > 4 * sum(math.prod(grid.shape) for _, grid in uses)
        count = self._first + high - low + 1 + self._guard
        self.data = aligned_bytes(count * dtype.size, self._is_sparse).view(dtype.numpy)
        self.inside = self.data[self._first : -self._guard]
        self.place = Element(Buffer(dtype, len(self.data), self.data), self.origin)
        self.address = self.data.ctypes.data + self.origin * dtype.size
        for guard in self.guards():
            guard[:] = POISON

    def guards(self) -> list[Array]:
        return [part.view(np.uint8) for part in (self.data[: self._first], self.data[-self._guard :])]

    def _parts(self) -> list[Array]:
        """Views that hold every element in use."""
        if not self._is_sparse or any(grid.strided(x) is None for x, grid in self._uses):
            return [self.inside]
        return [grid.select(self.data, self.origin, element)[0] for element, grid in self._uses]

    def fill(self, content: Array) -> None:
        for part in self._parts():
            if part is self.inside:
                for start in range(0, len(part), len(content)):
                    part[start : start + len(content)] = content[: len(part) - start]
            else:
                part[...] = np.resize(content, part.shape)

    def checksum(self) -> list[int]:
        return [
            zlib.crc32(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data) for part in self._parts()
        ]

    def breach(self) -> str | None:
        """On which side a guard zone was written: "before" or "after"."""
        sides = zip(("before", "after"), self.guards(), strict=True)
        return next((side for side, guard in sides if (guard != POISON).any()), None)
