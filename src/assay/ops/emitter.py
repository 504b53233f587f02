"""Short ways to add common nodes, for the gradient and batching rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from assay.ir.dtypes import F32, DType
from assay.ir.graph import Graph, GraphBuilder, Op, TensorType, Value
from assay.ir.regions import inline
from assay.ir.size import Dim, Shape
from assay.ops.creation import Constant, Iota, SizeValue
from assay.ops.elementwise import Convert, Elementwise
from assay.ops.indexing import Gather, Scatter
from assay.ops.markers import Guarded
from assay.ops.movement import Broadcast, Concatenate, Reshape, Slice, Transpose
from assay.ops.reduction import Reduce
from assay.ops.repetition import Loop


class Emitter:
    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder

    def add(self, op: Op, *inputs: Value) -> Value:
        return self.builder.add(op, *inputs)

    def add_node(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        return self.builder.add_node(op, *inputs)

    def inline(self, region: Graph, inputs: Sequence[Value]) -> list[Value]:
        return inline(self.builder, region, inputs)

    def region(self, types: Sequence[TensorType], make: Callable[..., Sequence[Value]]) -> Graph:
        """The graph that `make(emitter, *inputs)` builds."""
        inner = GraphBuilder()
        inner.location = self.builder.location
        return inner.finish(make(Emitter(inner), *map(inner.input, types)))

    def number(self, number: float, dtype: DType) -> Value:
        return self.add(Constant.scalar(number, dtype))

    def size_value(self, size: Dim) -> Value:
        return self.add(Constant(np.array(size, np.int64)) if isinstance(size, int) else SizeValue(size))

    def full(self, number: float, type: TensorType) -> Value:
        return self.broadcast(self.number(number, type.dtype), type.shape)

    def apply(self, function: str, *operands: Value | float) -> Value:
        """An elementwise function. Numbers take the dtype of the last operand that is a value."""
        dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Value))
        values = [x if isinstance(x, Value) else self.number(x, dtype) for x in operands]
        return self.add(Elementwise(function), *values)

    def times(self, x: Value, factor: Value) -> Value:
        """The product in which 0 times anything is 0."""
        return self.add(Guarded("multiply"), x, factor)

    def over(self, x: Value, divisor: Value) -> Value:
        return self.add(Guarded("divide"), x, divisor)

    def convert(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype is dtype else self.add(Convert(dtype), x)

    def widen(self, x: Value) -> Value:
        return self.convert(x, F32) if x.dtype.is_half else x

    def reshape(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.add(Reshape(shape), x)

    def broadcast(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.add(Broadcast(shape), x)

    def stretch(self, x: Value, shape: Shape, new_axes: Sequence[int] | None = None) -> Value:
        """Repeats `x` along `new_axes` of `shape`, which by default are the last."""
        axes = range(x.type.rank, len(shape)) if new_axes is None else new_axes
        if x.shape:
            x = self.reshape(x, tuple(1 if axis in axes else dim for axis, dim in enumerate(shape)))
        return self.broadcast(x, shape)

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        return x if list(axes) == sorted(axes) else self.add(Transpose(tuple(axes)), x)

    def untranspose(self, x: Value, axes: Sequence[int]) -> Value:
        return self.transpose(x, sorted(range(len(axes)), key=axes.__getitem__))

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        axes = list(range(x.type.rank))
        axes.insert(destination % len(axes), axes.pop(source))
        return self.transpose(x, axes)

    def cut(self, x: Value, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
        def on_axis(item: Dim, others: Shape) -> Shape:
            return (*others[:axis], item, *others[axis + 1 :])

        rank = x.type.rank
        steps = tuple(step if a == axis else 1 for a in range(rank))
        return self.add(Slice(on_axis(start, (0,) * rank), on_axis(count, x.shape), steps), x)

    def flip(self, x: Value, axis: int) -> Value:
        return self.cut(x, axis, x.shape[axis] - 1, x.shape[axis], -1)

    def shift(self, x: Value, axis: int, fill: float, backwards: bool = False) -> Value:
        """Moves the elements one place along an axis."""
        edge = self.full(fill, TensorType(x.dtype, (*x.shape[:axis], 1, *x.shape[axis + 1 :])))
        joined = self.add(Concatenate(axis), *((x, edge) if backwards else (edge, x)))
        return self.cut(joined, axis, int(backwards), x.shape[axis])

    def reduce(self, kind: str, x: Value, axes: Sequence[int] | None = None) -> Value:
        axes = range(x.type.rank) if axes is None else axes
        return self.add(Reduce(kind, tuple(axes)), x) if axes else x

    def positions(self, shape: Shape, axis: int) -> Value:
        """Each element's index on one axis."""
        others = [other for other in range(len(shape)) if other != axis]
        return self.stretch(self.add(Iota(shape[axis])), shape, others)

    def gather(self, x: Value, *indices: Value) -> Value:
        return self.add(Gather(), x, *indices)

    def scatter(self, kind: str, base: Value, updates: Value, *indices: Value) -> Value:
        return self.add(Scatter(kind), base, updates, *indices)

    def put_along(self, kind: str, updates: Value, index: Value, axis: int) -> Value:
        """Scatters into zeros of the same shape, along one axis."""
        shape = updates.shape
        indices = [index if a == axis else self.positions(shape, a) for a in range(len(shape))]
        return self.scatter(kind, self.full(0, updates.type), updates, *indices)

    def attains(self, x: Value, extreme: Value) -> Value:
        """Which elements give a maximum or minimum its value. A NaN always does."""
        return self.apply("bitwise_or", self.apply("equal", x, extreme), self.apply("isnan", x))

    def recurrence(self, terms: Value, factors: Value, reverse: bool = False) -> Value:
        """`result[i] = terms[i] + factors[i] * result[i - 1]`, or with `i + 1` if `reverse`."""

        def step(b: Emitter, before: Value, term: Value, factor: Value) -> list[Value]:
            return [b.apply("add", term, b.times(before, factor))] * 2

        row = TensorType(terms.dtype, terms.shape[1:])
        loop = Loop(self.region([row] * 3, step), terms.shape[0], 1, 2, reverse)
        return self.add_node(loop, self.full(0, row), terms, factors)[1]
