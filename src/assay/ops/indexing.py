"""Ops that read or write at positions that come from data.

The indices are i64 arrays of one shape, one for each of the array's leading axes. No index is an error
here and none counts from the end: a front end adds the `Require` and the arithmetic that its users need.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from assay.ir.dtypes import I64
from assay.ir.graph import Array, Op, TensorType
from assay.ir.size import Shape
from assay.ops.reduction import UFUNCS, widened


def _picked_shape(op: Op, x: TensorType, indices: Sequence[TensorType]) -> Shape:
    fits = 1 <= len(indices) <= x.rank and all(i == TensorType(I64, indices[0].shape) for i in indices)
    op.require(fits, "expected i64 indices of one shape, at most one for each axis", x, *indices)
    return (*indices[0].shape, *x.shape[len(indices) :])


@dataclass(frozen=True)
class Gather(Op):
    """`x[indices]`, with each index clipped to its axis. From an empty axis it gives unspecified values."""

    name = "gather"

    def infer(self, *inputs: TensorType) -> TensorType:
        x, *indices = inputs
        return TensorType(x.dtype, _picked_shape(self, x, indices))

    def reference(self, *inputs: Array) -> Any:
        x, *indices = inputs
        if 0 in x.shape[: len(indices)]:
            return np.zeros(indices[0].shape + x.shape[len(indices) :], x.dtype)
        return x[tuple(np.clip(index, 0, dim - 1) for index, dim in zip(indices, x.shape, strict=False))]


@dataclass(frozen=True)
class Scatter(Op):
    """Takes `base, updates, *indices`, and gives `base` with each update combined into `base[indices]`.

    `kind` is "sum", "prod", "max", "min" or "set". An update with an index outside its axis is skipped. Of
    several that "set" one element the last in C order wins, and a product of floats keeps that order too.
    16-bit floats accumulate in float32.
    """

    name = "scatter"
    kind: str

    @property
    def label(self) -> str:
        return f"scatter_{self.kind}"

    def infer(self, *inputs: TensorType) -> TensorType:
        base, updates, *indices = inputs
        self.require(self.kind == "set" or self.kind in UFUNCS, "is not a way to combine", *inputs)
        fits = updates == TensorType(base.dtype, _picked_shape(self, base, indices))
        self.require(fits, "the updates must have the type that a gather would give", *inputs)
        return base

    def reference(self, *inputs: Array) -> Array:
        base, updates, *indices = inputs
        inside = np.logical_and.reduce(
            [(i >= 0) & (i < n) for i, n in zip(indices, base.shape, strict=False)]
        )
        key, updates = tuple(index[inside] for index in indices), updates[inside]
        if self.kind == "set":
            result = np.array(base)
            result[key] = updates
            return result
        result = np.array(widened(base))
        UFUNCS[self.kind].at(result, key, widened(updates))
        return result.astype(base.dtype, copy=False)


@dataclass(frozen=True)
class SearchSorted(Op):
    """Takes `table, values`. Gives the place of each value in the table's last axis, as `np.searchsorted`.

    The table's other axes are the leading axes of the values. `side` is "left" or "right"; NaN is the
    greatest number. For a table that is not sorted the result is some place from 0 to its length.
    """

    name = "search_sorted"
    side: str

    def infer(self, *inputs: TensorType) -> TensorType:
        table, values = inputs
        fits = table.rank >= 1 and table.shape[:-1] == values.shape[: table.rank - 1]
        self.require(fits and table.dtype is values.dtype, "the operands don't match", *inputs)
        self.require(self.side in ("left", "right"), "no such side", *inputs)
        return TensorType(I64, values.shape)

    def reference(self, *inputs: Array) -> Array:
        table, values = map(widened, inputs)
        if table.dtype.kind == "c" or (table.ndim == 1 and (table[:-1] <= table[1:]).all()):
            return np.asarray(np.searchsorted(table, values, self.side))  # type: ignore[call-overload]
        rows = table.reshape(table.shape[:-1] + (1,) * (values.ndim - table.ndim + 1) + table.shape[-1:])
        return bisect(np.moveaxis(rows, -1, 0), values, self.side)


def bisect(table: Array, values: Array, side: str) -> Array:
    """Searches along the first axis; the others broadcast with the values.

    NumPy's own search starts from the place of the value before, so in a table that is not sorted its result
    can't be compared with any other. These steps are the ones that compiled code takes.
    """
    shape = np.broadcast_shapes(table.shape[1:], values.shape)
    table, found, length = (
        np.broadcast_to(table, table.shape[:1] + shape),
        np.zeros(shape, np.int64),
        len(table),
    )
    while length:
        half = length // 2
        entry = np.take_along_axis(table, found[None] + max(half - 1, 0), 0)[0]
        first, second = (entry, values) if side == "left" else (values, entry)
        is_before = (first < second) | ((second != second) & (first == first))
        found = found + np.where(is_before == (side == "left"), max(half, 1), 0)
        length -= max(half, 1)
    return np.asarray(found)
