"""Reductions and scans. They keep their input's dtype; 16-bit floats accumulate in float32."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from assay.ir.dtypes import BOOL, I64, DType, from_numpy
from assay.ir.graph import Array, Op, TensorType, Value
from assay.ir.layouts import Partial, Way
from assay.ir.size import product
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.rules import Backward, Batching, Gradients
    from assay.ops.sharding import Sharding

UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_SEARCHES: dict[str, Any] = {"argmax": np.argmax, "argmin": np.argmin}


def identity(kind: str, dtype: DType) -> float:
    """The result of combining no elements."""
    kind = kind.removeprefix("arg")
    if kind in ("sum", "prod") or dtype is BOOL:
        return kind in ("prod", "min")
    if dtype.is_float:
        return -math.inf if kind == "max" else math.inf
    lowest = -(1 << (dtype.bits - 1)) if dtype.kind == "i" else 0
    return lowest if kind == "max" else lowest + (1 << dtype.bits) - 1


def neutral(kind: str, dtype: DType) -> float:
    """What changes no element when it is combined with one. In a sum, 0.0 would take the sign from -0.0."""
    return -0.0 if kind == "sum" and dtype.is_float else identity(kind, dtype)


def widened(x: Array) -> Array:
    """An array in the dtype that it accumulates in."""
    return x.astype(np.float32) if x.dtype.name in ("float16", "bfloat16") else x


@dataclass(frozen=True)
class Reduce(Op):
    """Removes `axes`. On bool, "max" is any and "min" is all; "argmax" and "argmin" take one axis.

    An empty max or min gives its `identity`. A front end refuses an empty argmax or argmin.
    """

    name = "reduce"
    kind: str
    axes: tuple[int, ...]

    @property
    def label(self) -> str:
        return self.kind

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        searches = self.kind in _SEARCHES
        self.require(self.kind in UFUNCS or searches, "is not a reduction", x)
        in_order = list(self.axes) == [axis for axis in range(x.rank) if axis in self.axes]
        self.require(in_order and (len(self.axes) == 1 or not searches), f"bad axes {self.axes}", x)
        shape = tuple(dim for axis, dim in enumerate(x.shape) if axis not in self.axes)
        return TensorType(I64 if searches else x.dtype, shape)

    def reference(self, *inputs: Array) -> Any:
        x = widened(inputs[0])
        if self.kind in _SEARCHES:
            return _SEARCHES[self.kind](x, axis=self.axes[0])
        ufunc = UFUNCS[self.kind]
        if x.dtype == bool:
            ufunc = np.logical_or if self.kind in ("sum", "max") else np.logical_and
        dtype = from_numpy(x.dtype)
        start: Any = {"initial": identity(self.kind, dtype)} if dtype and not x.size else {}
        return np.asarray(ufunc.reduce(x, axis=self.axes, dtype=x.dtype, **start)).astype(inputs[0].dtype)

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        (x,) = b.inputs

        def stretch(y: Value) -> Value:
            return b.stretch(y, x.shape, self.axes)

        if self.kind == "sum":
            return [stretch(g)]
        if self.kind == "prod":
            return [b.times(stretch(g), self._product_of_others(b, x))]
        # Not the forward result: in a region `x` may be computed again, and may then round differently.
        attains = b.attains(x, stretch(b.add(self, x)))
        count = b.reduce("sum", b.convert(attains, x.dtype), self.axes)
        return [b.apply("where", attains, stretch(b.apply("divide", g, count)), 0)]

    def _product_of_others(self, b: Backward, x: Value) -> Value:
        """With no division, so that zeros are no special case."""
        kept = [axis for axis in range(x.type.rank) if axis not in self.axes]
        moved = b.transpose(x, (*self.axes, *kept))
        count = len(self.axes)
        rows = b.reshape(moved, (product(moved.shape[:count]), *moved.shape[count:]))
        before, after = (b.add(Scan("prod", 0), b.shift(y, 0, 1)) for y in (rows, b.flip(rows, 0)))
        others = b.times(before, b.flip(after, 0))
        return b.untranspose(b.reshape(others, moved.shape), (*self.axes, *kept))

    def batched(self, b: Batching) -> Value:
        return b.add(Reduce(self.kind, tuple(axis + 1 for axis in self.axes)), *b.inputs)

    def ways(self, s: Sharding) -> Iterator[Way]:
        (x,) = s.node.inputs
        kept = [axis for axis in range(x.type.rank) if axis not in self.axes]
        yield from (Way((axis,), (position,)) for position, axis in enumerate(kept))
        if self.kind in ("sum", "max", "min"):
            partial = Partial("max" if self.kind == "sum" and x.dtype is BOOL else self.kind)
            yield from (Way((axis,), (partial,)) for axis in self.axes)
            yield Way((partial,), (partial,))


@dataclass(frozen=True)
class Scan(Op):
    """The running "sum", "prod", "max" or "min" along an axis, each element included."""

    name = "scan"
    kind: str
    axis: int

    @property
    def label(self) -> str:
        return f"cum{self.kind}"

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        self.require(self.kind in UFUNCS and 0 <= self.axis < x.rank, "no such scan or axis", x)
        return x

    def reference(self, *inputs: Array) -> Array:
        x = widened(inputs[0])
        return UFUNCS[self.kind].accumulate(x, axis=self.axis, dtype=x.dtype).astype(inputs[0].dtype)

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        (x,), axis = b.inputs, self.axis
        if self.kind == "sum":
            return [b.flip(b.add(self, b.flip(g, axis)), axis)]
        if self.kind == "prod":
            factors = b.shift(b.move_axis(x, axis, 0), 0, 0, backwards=True)
            later = b.recurrence(b.move_axis(g, axis, 0), factors, reverse=True)
            return [b.times(b.move_axis(later, 0, axis), b.shift(b.result, axis, 1))]
        # Of equal elements the latest gets the gradient, as in PyTorch.
        records = b.apply("where", b.attains(x, b.add(self, x)), b.positions(x.shape, axis), 0)
        return [b.put_along("sum", g, b.add(Scan("max", axis), records), axis)]

    def batched(self, b: Batching) -> Value:
        return b.add(Scan(self.kind, self.axis + 1), *b.inputs)

    def ways(self, s: Sharding) -> Iterator[Way]:
        return s.along(axis for axis in range(s.node.output.type.rank) if axis != self.axis)
