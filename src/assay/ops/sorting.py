"""Ops that put the elements of the last axis in order. NaN is the greatest number."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from assay.ir.dtypes import BOOL, I64
from assay.ir.graph import Array, Op, TensorType, Value
from assay.ir.layouts import Way
from assay.ir.size import Dim
from assay.ops.reduction import widened
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.rules import Backward, Batching, Gradients
    from assay.ops.sharding import Sharding


@dataclass(frozen=True)
class Ordering(Op):
    """Each row of the result depends on the whole of one row of the input."""

    def row_of(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        self.require(x.rank >= 1, "needs an axis", x)
        return x

    def batched(self, b: Batching) -> Value:
        return b.add(self, *b.inputs)

    def ways(self, s: Sharding) -> Iterator[Way]:
        return s.along(range(s.node.output.type.rank - 1))


@dataclass(frozen=True)
class Sort(Ordering):
    """The elements in rising order, with -0.0 before 0.0. A NaN may change its sign and payload."""

    name = "sort"

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.row_of(*inputs)

    def reference(self, *inputs: Array) -> Array:
        x = widened(inputs[0])
        result = np.sort(x)
        if x.dtype.kind == "f" and (is_zero := result == 0).any():
            negative = np.count_nonzero((x == 0) & np.signbit(x), axis=-1, keepdims=True)
            result[is_zero] = np.where(np.cumsum(is_zero, axis=-1) <= negative, -0.0, 0.0)[is_zero]
        return result.astype(inputs[0].dtype, copy=False)

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        return [b.put_along("set", g, b.add(Argsort(), b.node.inputs[0]), g.type.rank - 1)]


@dataclass(frozen=True)
class Argsort(Ordering):
    """The positions that sort a row. Equal elements keep their order; so do zeros, and so do NaNs."""

    name = "argsort"

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(I64, self.row_of(*inputs).shape)

    def reference(self, *inputs: Array) -> Array:
        return np.argsort(widened(inputs[0]), kind="stable")


@dataclass(frozen=True)
class TopK(Ordering):
    """The positions of the `count` greatest elements, greatest first. Equal elements keep their order.

    The row must have that many.
    """

    name = "top_k"
    count: Dim

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(I64, (*self.row_of(*inputs).shape[:-1], self.count))

    def reference(self, *inputs: Array) -> Array:
        (x,) = inputs
        from_the_end = np.argsort(widened(x)[..., ::-1], kind="stable")
        return np.asarray(x.shape[-1] - 1 - from_the_end[..., ::-1][..., : self.count])


@dataclass(frozen=True)
class Nonzero(Ordering):
    """The positions of the first `count` true elements. Where there are fewer, the row's length follows."""

    name = "nonzero"
    count: Dim

    def infer(self, *inputs: TensorType) -> TensorType:
        x = self.row_of(*inputs)
        self.require(x.dtype is BOOL, "takes bools", x)
        return TensorType(I64, (*x.shape[:-1], self.count))

    def reference(self, *inputs: Array) -> Array:
        (x,) = inputs
        assert isinstance(self.count, int)
        result = np.full((*x.shape[:-1], self.count), x.shape[-1], np.int64)
        for row in np.ndindex(x.shape[:-1]):
            found = np.flatnonzero(x[row])[: self.count]
            result[row][: len(found)] = found
        return result
