"""The view behind diagonals and sliding windows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from numpy.lib.stride_tricks import as_strided

from assay.ir.graph import Array, TensorType, Value
from assay.ir.layouts import Way
from assay.ir.size import Dim, Shape, dense_strides
from assay.ops.movement import View
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.rules import Backward, Batching, Gradients
    from assay.ops.sharding import Shard, Sharding

Sums = tuple[tuple[int, ...], ...]


def summed_strides(strides: Shape, rank: int, sums: Sums) -> Shape:
    pairs = list(zip(strides, sums, strict=True))
    return tuple(sum(stride for stride, axes in pairs if axis in axes) for axis in range(rank))


def reshaped_strides(
    dims: Shape, strides: Shape, new: Shape, equal: Callable[[Dim, Dim], bool], may_join: bool = True
) -> Shape | None:
    """The strides of a view with the shape `new`, or None if NumPy must copy."""
    if 0 in dims:
        return dense_strides(new)
    runs: list[tuple[Dim, Dim]] = []  # the count and stride of evenly spaced elements, innermost first
    for dim, stride in zip(reversed(dims), reversed(strides), strict=True):
        if equal(dim, 1):
            continue
        if runs and may_join and equal(stride, runs[-1][0] * runs[-1][1]):
            runs[-1] = (runs[-1][0] * dim, runs[-1][1])
        else:
            runs.append((dim, stride))
    result: list[Dim] = []
    covered: Dim = 1
    for dim in reversed(new):
        if len(runs) > 1 and equal(covered, runs[0][0]):
            runs, covered = runs[1:], 1
        result.append(covered * runs[0][1] if runs else 1)
        covered = covered * dim
    return tuple(reversed(result)) if len(runs) <= 1 else None


def restrided(array: Array, shape: Any, sums: Sums) -> Array:
    strides: Any = summed_strides(array.strides, len(shape), sums)
    if hasattr(array, "strided"):  # it is on a device
        return array.strided(shape, strides, is_writable=False)  # type: ignore[no-any-return]
    # `as_strided` knows only NumPy's own dtypes.
    return as_strided(array.view(f"V{array.itemsize}"), shape, strides, writeable=False).view(array.dtype)


@dataclass(frozen=True)
class Restride(View):
    """The index on each axis of the input is the sum of the result's indices on the axes in `sums`.

    `((0,), (0,))` is the diagonal of a matrix and `((0, 1),)` the windows of a row. Every element must exist.
    """

    name = "restride"
    shape: Shape
    sums: Sums

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        used = {axis for axes in self.sums for axis in axes}
        fits = len(self.sums) == x.rank and all(self.sums) and used == set(range(len(self.shape)))
        self.require(fits, f"{self.sums} does not tie each axis to one of {self.shape}", x)
        return TensorType(x.dtype, self.shape)

    def reference(self, *inputs: Array) -> Array:
        (x,) = inputs
        shape: Any = self.shape
        ends = (sum(shape[axis] - 1 for axis in axes) for axes in self.sums)
        if 0 not in shape and any(end >= dim for end, dim in zip(ends, x.shape, strict=True)):
            raise IndexError(f"{self} is out of range for the shape {x.shape}")
        return restrided(x, shape, self.sums)

    def source_index(self, index: Shape, source: Shape) -> Shape:
        return tuple(sum(index[axis] for axis in axes) for axes in self.sums)

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        indices = []
        for first, *others in self.sums:
            indices.append(b.positions(self.shape, first))
            for axis in others:
                indices[-1] = b.apply("add", indices[-1], b.positions(self.shape, axis))
        return [lambda total: b.scatter("sum", total or b.zeros(0), g, *indices)]

    def batched(self, b: Batching) -> Value:
        sums = ((0,), *(tuple(axis + 1 for axis in axes) for axes in self.sums))
        return b.add(Restride((b.size, *self.shape), sums), *b.inputs)

    def ways(self, s: Sharding) -> Iterator[Way]:
        used = [axis for axes in self.sums for axis in axes]
        for old, (new, *others) in enumerate(self.sums):
            if not others and used.count(new) == 1 and self.shape[new] == s.node.inputs[0].shape[old]:
                yield Way((old,), (new,))

    def sharded(self, s: Shard) -> Value:
        return s.add(replace(self, shape=s.shape), *s.inputs)
