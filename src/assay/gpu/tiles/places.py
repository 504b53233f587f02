"""Positions in a group of loops, and loads that may be out of range."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence

from assay.gpu.conditions import all_of
from assay.gpu.launch import LaunchBuilder
from assay.gpu.tiles.factors import Group
from assay.ir.dtypes import BOOL, I64, U32, U64, UNSIGNED, DType
from assay.ir.size import Dim, Symbol, product
from assay.kernels.expr import extent
from assay.loops.builder import Builder
from assay.loops.code import Value


def is_within(launch: LaunchBuilder, index: Value, size: Dim) -> Value:
    """One comparison for both ends: as an unsigned number, a negative index is huge."""
    dtype = I64 if index.dtype is I64 else launch.index_dtype(size)
    unsigned = UNSIGNED[dtype.size]
    return index.to(dtype).to(unsigned) < launch.size(size, dtype=dtype).to(unsigned)


def are_aligned(addresses: Sequence[Value], size: int) -> Value:
    bits = functools.reduce(operator.or_, (address.to(U64).to(U32) for address in addresses))
    return (bits & (size - 1)).eq(0)


def load_if(b: Builder, tests: Iterable[Value], address: Value, dtype: DType, lanes: int = 1) -> Value:
    """Zeros, without touching memory, unless all the tests hold. The memory must not change meanwhile."""
    value = b.variable(b.constant(0, dtype, lanes))
    with b.when(all_of(b, tests)):  # even if there are none: a load must not leave a loop of no turns
        value.set(b.load(address, 0, dtype, lanes, fixed=True))
    return value.get()


def block_indices(launch: LaunchBuilder, grid: Sequence[Dim]) -> list[Value]:
    """The number of blocks is narrow, but the sizes that it comes from need not be."""
    return launch.unflatten(launch.b.block().to(launch.index_dtype(*grid)), grid)


def point_at(launch: LaunchBuilder, group: Group, flat: Value) -> dict[Symbol, Value]:
    """The last index may lie in the padding, and the first past the end."""
    indices = launch.unflatten(flat, group.shape)
    return {a: x.to(launch.index_dtype(extent(a))) for a, x in zip(group.axes, indices, strict=False)}


def nearest_point(launch: LaunchBuilder, group: Group, flat: Value) -> dict[Symbol, Value]:
    """A point that exists. Threads past an edge repeat its work, so their loads need no test."""
    b = launch.b
    point = point_at(launch, group, b.minimum(flat, launch.size(group.size - 1, dtype=flat.dtype)))
    if group.is_padded:
        last = group.axes[-1]
        point[last] = b.minimum(point[last], launch.size(extent(last) - 1, dtype=point[last].dtype))
    return point


class Odometer:
    """A point that moves through a group in equal steps. It carries digits, so no step divides."""

    def __init__(self, launch: LaunchBuilder, group: Group, first: Value, step: Dim) -> None:
        self.launch, self.group = launch, group
        dtype = launch.index_dtype(product(group.shape) + step)
        start, stride = first.to(dtype), launch.size(step, dtype=dtype)
        # The first digit runs past its end, and a group with no loops has one that is 0 only once.
        dtypes = [launch.index_dtype(group.shape[0] + step), *map(launch.index_dtype, group.shape[1:])]
        digits, self.steps = (
            [digit.to(own) for digit, own in zip(launch.unflatten(x, group.shape), dtypes, strict=True)]
            for x in (start, stride)
        )
        self.digits = [launch.b.variable(digit) for digit in digits]
        self.sizes = [launch.size(size, dtype=own) for size, own in zip(group.shape, dtypes, strict=True)]

    def read(self) -> tuple[dict[Symbol, Value], Value]:
        """The point, and whether it is before the end."""
        digits = [digit.get() for digit in self.digits]
        return dict(zip(self.group.axes, digits, strict=False)), digits[0] < self.sizes[0]

    def advance(self) -> None:
        b = self.launch.b
        carry = b.constant(False, BOOL)
        for digit, step, size in reversed([*zip(self.digits, self.steps, self.sizes, strict=True)]):
            value = digit.get() + step + carry.to(step.dtype)
            if digit is not self.digits[0]:
                carry = value >= size
                value = b.select(carry, value - size, value)
            digit.set(value)
