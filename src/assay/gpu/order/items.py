"""What gets sorted, and the places that hold it.

An *item* is an unsigned key and, for all but a sort, the element's position, which makes the order stable.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from assay.gpu.expressions import Expressions
from assay.gpu.launch import LaunchBuilder
from assay.ir.dtypes import I64, U32, UNSIGNED, DType
from assay.ir.size import Dim
from assay.kernels.expr import Buffer, Element, new_axis
from assay.kernels.ordering import OrderedRows
from assay.loops.code import Value
from assay.loops.gpu_builder import GpuBuilder
from assay.loops.keys import from_key, key_dtype, to_key

Item: TypeAlias = tuple[Value, ...]


def item_dtypes(rows: OrderedRows, launch: LaunchBuilder) -> tuple[DType, ...]:
    key = UNSIGNED[key_dtype(rows.source.dtype).size]
    return (key,) if rows.kind == "sort" else (key, launch.index_dtype(rows.length))


def greatest(b: GpuBuilder, dtypes: Sequence[DType]) -> Item:
    """Padding. No element's item comes after it."""
    return tuple(b.constant((1 << dtype.bits - (dtype.kind == "i")) - 1, dtype) for dtype in dtypes)


def precedes(x: Item, y: Item) -> Value:
    return x[0] < y[0] if len(x) == 1 else (x[0] < y[0]) | (x[0].eq(y[0]) & (x[1] < y[1]))


def choose(condition: Value, x: Item, y: Item) -> Item:
    return tuple(condition.builder.select(condition, *pair) for pair in zip(x, y, strict=True))


class Ends:
    """Reads a row's elements as items, and writes items as its results."""

    def __init__(self, rows: OrderedRows) -> None:
        self.rows, self.dtype = rows, rows.source.dtype
        # A key uses only as many bits as its element has, so that a radix sort needs fewer passes.
        is_small = self.dtype.size < U32.size
        self.bias = 0 if is_small and self.dtype.kind in "ub" else 1 << self.dtype.bits - 1

    def element(self, launch: LaunchBuilder, row: Value, position: Value) -> Value:
        point = {**launch.point_at(row, self.rows.row_axes), self.rows.along: position}
        return Expressions(launch, {self.rows.target.buffer}).load(self.rows.source, point)

    def load(self, launch: LaunchBuilder, row: Value, position: Value) -> Item:
        key, *others = item_dtypes(self.rows, launch)
        signed = to_key(launch.b, self.element(launch, row, position), self.rows.kind)
        bits = (signed.to(key) ^ self.bias) & (1 << self.dtype.bits) - 1
        return bits, *(position.to(dtype) for dtype in others)

    def store(self, launch: LaunchBuilder, row: Value, rank: Value, item: Item) -> None:
        """Unless it is for a sort, only the item's last part counts."""
        rows, value = self.rows, item[-1].to(I64)
        if rows.kind == "sort":
            value = from_key((item[0] ^ self.bias).to(key_dtype(self.dtype)), self.dtype)
        point = launch.point_at(row, self.rows.row_axes) | ({rows.rank: rank} if rows.rank else {})
        Expressions(launch).store(rows.target, point, value)


class Spare:
    """Workspace for `length` items of each row. It takes no memory where `is_used` is 0."""

    def __init__(self, dtypes: Sequence[DType], rows: Dim, length: Dim, is_used: Dim) -> None:
        self.axes = row, position = new_axis(rows), new_axis(length)
        self.buffers = [Buffer(dtype, is_used * rows * length) for dtype in dtypes]
        self.elements = [Element(buffer, row.dim * length + position.dim) for buffer in self.buffers]

    def load(self, launch: LaunchBuilder, row: Value, position: Value) -> Item:
        point = dict(zip(self.axes, (row, position), strict=True))
        return tuple(Expressions(launch).load(element, point) for element in self.elements)

    def store(self, launch: LaunchBuilder, row: Value, position: Value, item: Item) -> None:
        point = dict(zip(self.axes, (row, position), strict=True))
        for element, value in zip(self.elements, item, strict=True):
            Expressions(launch).store(element, point, value)


class SharedItems:
    def __init__(self, b: GpuBuilder, dtypes: Sequence[DType], size: int) -> None:
        self.b, self.dtypes = b, dtypes
        self.arrays = [b.shared_array(size * dtype.size) for dtype in dtypes]

    def load(self, at: Value) -> Item:
        return tuple(
            self.b.load(array, at, dtype) for array, dtype in zip(self.arrays, self.dtypes, strict=True)
        )

    def store(self, at: Value, item: Item) -> None:
        for array, value in zip(self.arrays, item, strict=True):
            self.b.store(array, at, value)
