"""Runs a kernel's reference on a program's memory, in place of code that has failed its check."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from assay.check.kernel.bounds import Arithmetic, Bounded
from assay.check.kernel.grid import Grid
from assay.check.kernel.reference import run_stages
from assay.ir.graph import Array
from assay.ir.size import Symbol, evaluate
from assay.kernels.expr import Buffer, Element
from assay.kernels.kernel import Kernel


class StandIn:
    """Runs in place of a kernel. Gets the address of each of `buffers`, then the value of each of `sizes`."""

    def __init__(self, kernel: Kernel, buffers: Sequence[Buffer], sizes: Sequence[Symbol]) -> None:
        self.kernel, self.buffers, self.sizes = kernel, buffers, sizes

    def __call__(self, *operands: int) -> None:
        sizes = dict(zip(self.sizes, operands[len(self.buffers) :], strict=True))
        local = {
            buffer: np.empty(evaluate(buffer.count, sizes), buffer.dtype.numpy)
            for buffer in self.kernel.local
        }
        addresses = dict(zip(self.buffers, operands, strict=False)) | {
            b: x.ctypes.data for b, x in local.items()
        }
        run_stages(self.kernel, sizes, _ProgramMemory(addresses), Arithmetic())


class _ProgramMemory:
    def __init__(self, addresses: Mapping[Buffer, int]) -> None:
        self.addresses = addresses

    def _select(self, element: Element, grid: Grid) -> tuple[Array, Any]:
        (low, high), size = grid.span(element), element.dtype.size
        raw = (ctypes.c_char * (size * (high - low + 1))).from_address(
            self.addresses[element.buffer] + size * low
        )
        return grid.select(np.frombuffer(memoryview(raw), element.dtype.numpy), -low, element)

    def read(self, element: Element, grid: Grid) -> Bounded:
        array, key = self._select(element, grid)
        return Bounded(np.array(array[key]))

    def write(self, element: Element, grid: Grid, result: Bounded) -> None:
        array, key = self._select(element, grid)
        array[key] = result.value
