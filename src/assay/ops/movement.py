"""Ops that move elements without changing them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from assay.ir.graph import Array, Op, TensorType, Value
from assay.ir.layouts import Way
from assay.ir.size import Dim, Shape, dense_strides, dot, product
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.rules import Backward, Batching, Gradients
    from assay.ops.sharding import Shard, Sharding


@dataclass(frozen=True)
class View(Op):
    """An op that only renumbers the elements of its one input, so that fusion can dissolve it."""

    def source_index(self, index: Shape, source: Shape) -> Shape:
        """Where the result's element at `index` lies in an input whose shape is `source`."""
        raise NotImplementedError


def behind_views(x: Value) -> Value:
    """The value whose elements `x` shows."""
    while x.node and isinstance(x.node.op, View):
        x = x.node.inputs[0]
    return x


@dataclass(frozen=True)
class Reshape(View):
    """The same elements, in C order."""

    name = "reshape"
    shape: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        counts = x.count, product(self.shape)
        # Symbolic counts may be equal only under the signature's conditions, as in (n,) to (2, n // 2).
        differ = counts[0] != counts[1] and all(isinstance(count, int) for count in counts)
        self.require(not differ, f"can't take the shape {self.shape}", x)
        return TensorType(x.dtype, self.shape)

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].reshape(cast(tuple[int, ...], self.shape))

    def source_index(self, index: Shape, source: Shape) -> Shape:
        result: list[Dim] = [0] * len(source)
        for old_axes, new_axes in _matching_runs(source, self.shape):
            if len(old_axes) == len(new_axes) == 1:
                result[old_axes[0]] = index[new_axes[0]]
                continue
            strides = dense_strides(tuple(self.shape[axis] for axis in new_axes))
            flat = dot((index[axis] for axis in new_axes), strides)
            outer: Dim = 0
            for axis, stride in zip(old_axes, dense_strides(tuple(source[a] for a in old_axes)), strict=True):
                whole = flat // stride
                result[axis], outer = whole - outer * source[axis], whole
        return tuple(result)

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        return [b.reshape(g, b.node.inputs[0].shape)]

    def batched(self, b: Batching) -> Value:
        return b.reshape(b.inputs[0], (b.size, *self.shape))

    def ways(self, s: Sharding) -> Iterator[Way]:
        """Two axes go together if the same number of elements lies outside each."""
        source = s.node.inputs[0].shape
        new = {product(self.shape[:axis]): axis for axis, dim in enumerate(self.shape) if dim != 1}
        for axis, dim in enumerate(source):
            if dim != 1 and (outer := product(source[:axis])) in new:
                yield Way((axis,), (new[outer],))
        yield s.linear()

    def sharded(self, s: Shard) -> Value:
        return s.add(replace(self, shape=s.shape), *s.inputs)


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """Cut both shapes into the shortest runs of axes that hold equally many elements."""
    old_axes = [axis for axis, dim in enumerate(old) if dim != 1]
    new_axes = [axis for axis, dim in enumerate(new) if dim != 1]
    new_ends = {product(new[: axis + 1]): end for end, axis in enumerate(new_axes, 1)}
    runs = []
    old_start = new_start = 0
    for old_end, axis in enumerate(old_axes[:-1], 1):
        new_end = new_ends.get(product(old[: axis + 1]), 0)
        if new_end > new_start:
            runs.append((old_axes[old_start:old_end], new_axes[new_start:new_end]))
            old_start, new_start = old_end, new_end
    return [*runs, (old_axes[old_start:], new_axes[new_start:])]


@dataclass(frozen=True)
class Transpose(View):
    name = "transpose"
    axes: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        self.require(sorted(self.axes) == list(range(x.rank)), f"{self.axes} is no order of the axes", x)
        return TensorType(x.dtype, tuple(x.shape[axis] for axis in self.axes))

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.axes)

    def source_index(self, index: Shape, source: Shape) -> Shape:
        return tuple(index[self.axes.index(axis)] for axis in range(len(source)))

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        return [b.untranspose(g, self.axes)]

    def batched(self, b: Batching) -> Value:
        return b.transpose(b.inputs[0], (0, *(axis + 1 for axis in self.axes)))

    def ways(self, s: Sharding) -> Iterator[Way]:
        yield from (Way((old,), (new,)) for new, old in enumerate(self.axes))
        yield s.linear()


@dataclass(frozen=True)
class Broadcast(View):
    """`np.broadcast_to`. Only an axis whose size is the constant 1 stretches."""

    name = "broadcast"
    shape: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        pairs = zip(reversed(x.shape), reversed(self.shape), strict=False)
        fits = x.rank <= len(self.shape) and all(old in (1, new) for old, new in pairs)
        self.require(fits, f"can't stretch to {self.shape}", x)
        return TensorType(x.dtype, self.shape)

    def reference(self, *inputs: Array) -> Array:
        return np.broadcast_to(inputs[0], cast(tuple[int, ...], self.shape))

    def source_index(self, index: Shape, source: Shape) -> Shape:
        kept = index[len(index) - len(source) :]
        return tuple(0 if dim == 1 else position for position, dim in zip(kept, source, strict=True))

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        source = b.node.inputs[0].shape
        added = len(self.shape) - len(source)
        axes = [axis for axis, dim in enumerate(self.shape) if axis < added or source[axis - added] != dim]
        return [b.reshape(b.reduce("sum", g, axes), source)]

    def batched(self, b: Batching) -> Value:
        source = b.node.inputs[0].shape
        padded = b.reshape(b.inputs[0], (b.size, *(1,) * (len(self.shape) - len(source)), *source))
        return b.broadcast(padded, (b.size, *self.shape))

    def ways(self, s: Sharding) -> Iterator[Way]:
        source = s.node.inputs[0].shape
        for new, old in enumerate(range(len(source) - len(self.shape), len(source))):
            yield Way((old if old >= 0 and source[old] != 1 else None,), (new,))

    def sharded(self, s: Shard) -> Value:
        return s.add(replace(self, shape=s.shape), *s.inputs)


@dataclass(frozen=True)
class Slice(View):
    """On each axis, `shape` elements from `starts` on, `steps` apart. They must all exist."""

    name = "slice"
    starts: Shape
    shape: Shape
    steps: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        self.require(self.fits(x.shape), f"{self} is out of range", x)
        return TensorType(x.dtype, self.shape)

    def reference(self, *inputs: Array) -> Array:
        return inputs[0][self.numpy_key()]

    def source_index(self, index: Shape, source: Shape) -> Shape:
        return tuple(s + i * step for s, i, step in zip(self.starts, index, self.steps, strict=True))

    def fits(self, source: Shape) -> bool:
        """False if the slice is seen to be out of range. Symbolic bounds are the front end's to guard."""
        if not len(source) == len(self.starts) == len(self.shape) == len(self.steps) or 0 in self.steps:
            return False
        for dim, start, count, step in zip(source, self.starts, self.shape, self.steps, strict=True):
            if isinstance(count, int) and count > 0:
                last = start + (count - 1) * step
                margins = (start, last, dim - 1 - start, dim - 1 - last)
                if any(isinstance(margin, int) and margin < 0 for margin in margins):
                    return False
        return True

    def numpy_key(self) -> tuple[Any, ...]:
        key = []
        for start, count, step in zip(self.starts, self.shape, self.steps, strict=True):
            stop = cast(int, start + count * step)
            key.append(slice(start, stop if stop >= 0 else None, step) if count else slice(0))
        return (*key, ...)

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients

        def add_to(total: Value | None) -> Value:
            part = b.apply("add", b.add(self, total), g) if total else g
            return b.add(Update(self.starts, self.steps), total or b.zeros(0), part)

        return [add_to]

    def batched(self, b: Batching) -> Value:
        if not b.differs(*self.starts):
            return b.add(Slice((0, *self.starts), (b.size, *self.shape), (1, *self.steps)), *b.inputs)
        indices = self.element_indices(b)
        return b.gather(b.inputs[0], *indices[0 if b.is_batched[0] else 1 :])

    def element_indices(self, b: Batching) -> list[Value]:
        """The batch index and the index on each axis, for starts that differ between a batch's elements."""
        shape = (b.size, *self.shape)
        indices = [b.positions(shape, 0)]
        for axis, (start, step) in enumerate(zip(self.starts, self.steps, strict=True), 1):
            offsets = b.apply("multiply", b.positions(shape, axis), step)
            indices.append(b.apply("add", offsets, b.stretch(b.size_values(start), shape)))
        return indices

    def ways(self, s: Sharding) -> Iterator[Way]:
        """Also those of an `Update` of this window."""
        spans = zip(self.starts, self.shape, self.steps, s.node.inputs[0].shape, strict=True)
        yield from s.along(axis for axis, (*span, dim) in enumerate(spans) if span == [0, dim, 1])
        yield s.linear()

    def sharded(self, s: Shard) -> Value:
        return s.add(replace(self, shape=s.shape), *s.inputs)


@dataclass(frozen=True)
class Update(Op):
    """The first input, with a slice of it replaced by the second."""

    name = "update"
    starts: Shape
    steps: tuple[int, ...]

    def window(self, shape: Shape) -> Slice:
        return Slice(self.starts, shape, self.steps)

    def infer(self, *inputs: TensorType) -> TensorType:
        base, part = inputs
        self.require(base.dtype is part.dtype, "operands must have one dtype", *inputs)
        self.require(self.window(part.shape).fits(base.shape), f"{self} is out of range", *inputs)
        return base

    def reference(self, *inputs: Array) -> Array:
        base, part = inputs
        result = base.copy(order="K")
        result[self.window(part.shape).numpy_key()] = part
        return result

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        part = b.add(self.window(b.node.inputs[1].shape), g)
        return [b.add(self, g, b.zeros(1)) if b.wanted[0] else None, part]

    def batched(self, b: Batching) -> Value:
        if not b.differs(*self.starts):
            return b.add(Update((0, *self.starts), (1, *self.steps)), *b.spread_all())
        base, part = b.spread_all()
        return b.scatter("set", base, part, *self.window(part.shape[1:]).element_indices(b))

    def ways(self, s: Sharding) -> Iterator[Way]:
        return self.window(s.node.inputs[1].shape).ways(s)


@dataclass(frozen=True)
class Concatenate(Op):
    name = "concatenate"
    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        self.require(inputs and all(0 <= self.axis < x.rank for x in inputs), "no such axis", *inputs)
        rest = {(x.dtype, x.shape[: self.axis], x.shape[self.axis + 1 :]) for x in inputs}
        self.require(len(rest) == 1, "the dtypes and all other axes must match", *inputs)
        dtype, before, after = rest.pop()
        return TensorType(dtype, (*before, sum(x.shape[self.axis] for x in inputs), *after))

    def reference(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, axis=self.axis)

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        start: Dim = 0
        parts = []
        for x in b.node.inputs:
            parts.append(b.cut(g, self.axis, start, x.shape[self.axis]))
            start += x.shape[self.axis]
        return parts

    def batched(self, b: Batching) -> Value:
        return b.add(Concatenate(self.axis + 1), *b.spread_all())

    def ways(self, s: Sharding) -> Iterator[Way]:
        yield from s.along(axis for axis in range(s.node.output.type.rank) if axis != self.axis)
        yield s.linear()
