"""Ops that read or write at positions that come from data.

The indices are i64 arrays of one shape, one for each of the array's leading axes. No index is an error
here and none counts from the end: a front end adds the `Require` and the arithmetic that its users need.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from assay.ir.dtypes import BOOL, I64
from assay.ir.graph import Array, Op, TensorType, Value
from assay.ir.layouts import SUM, Partial, Role, Split, Way
from assay.ir.size import Dim, Shape, product
from assay.ops.counting import counted_axis
from assay.ops.creation import Iota
from assay.ops.movement import behind_views
from assay.ops.reduction import UFUNCS, widened
from assay.ops.sorting import Argsort
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.rules import Backward, Batching, Gradients
    from assay.ops.sharding import Shard, Sharding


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

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        x, *indices = b.node.inputs
        clipped = [_clipped(b, index, dim) for index, dim in zip(indices, x.shape, strict=False)]
        return [lambda total: b.scatter("sum", total or b.zeros(0), g, *clipped), *[None] * len(indices)]

    def batched(self, b: Batching) -> Value:
        indices = [b.spread(position) for position in range(1, len(b.inputs))]
        if b.is_batched[0]:
            indices.insert(0, b.positions(indices[0].shape, 0))
        return b.add(self, b.inputs[0], *indices)

    def ways(self, s: Sharding) -> Iterator[Way]:
        x, *indices = s.node.inputs
        for table, picked, index in _splits(x, indices):
            yield Way((table, *[index] * len(indices)), (SUM if picked is None else picked,))

    def sharded(self, s: Shard) -> Value:
        """Where a table's rows are split, each rank gives zeros for those that it lacks."""
        (x, *indices), whole = s.inputs, s.node.inputs[0]
        found = []
        for axis, counted in _split_rows(s, len(indices)):
            if counted is not None:
                indices[axis] = s.positions(indices[axis].shape, counted)
                continue
            clipped = s.apply(
                "maximum", s.apply("minimum", indices[axis], s.size_value(whole.shape[axis] - 1)), 0
            )
            own = indices[axis] = s.apply("subtract", clipped, s.start(whole, s.taken[0], axis))
            found += [s.apply("greater_equal", own, 0), s.apply("less", own, s.size_value(x.shape[axis]))]
        result = s.add(self, x, *indices)
        for holds in found:
            result = s.apply("where", s.stretch(holds, result.shape), result, 0)
        return result


def _splits(x: Value, indices: Sequence[Value]) -> Iterator[tuple[Role, Role, Role]]:
    """The axes of an array, of the elements picked from it and of the indices that can be split together."""
    rank, count = indices[0].type.rank, len(indices)
    counted = [counted_axis(index, dim) for index, dim in zip(indices, x.shape, strict=False)]
    # An index that counts along its axis, as in `x[arange(n), y]`, keeps each rank to its own rows.
    yield from ((axis, along, along) for axis, along in enumerate(counted))
    yield from ((None, axis, axis) for axis in range(rank) if axis not in counted)
    yield from ((axis, axis - count + rank, None) for axis in range(count, x.type.rank))


def _split_rows(s: Shard, count: int) -> Iterator[tuple[int, int | None]]:
    """Each indexed axis of the first input that is split, and any axis of the indices that goes with it."""
    places = zip(s.taken[0], s.taken[-1], strict=True)
    rows = {own.axis: index for own, index in places if isinstance(own, Split) and own.axis < count}
    return ((axis, index.axis if isinstance(index, Split) else None) for axis, index in rows.items())


def _clipped(b: Backward, index: Value, dim: Dim) -> Value:
    """An index that counts along the axis stays as it is, so that the back end still sees a plain axis."""
    source = behind_views(index)
    if source.node and source.node.op == Iota(dim):
        return index
    return b.apply("maximum", b.apply("minimum", index, b.size_value(dim - 1)), 0)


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

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        base, updates, *indices = b.inputs
        inside = b.full(True, TensorType(BOOL, indices[0].shape))
        for index, dim in zip(indices, base.shape, strict=False):
            fits = b.apply("greater_equal", index, 0), b.apply("less", index, b.size_value(dim))
            inside = b.apply("bitwise_and", inside, b.apply("bitwise_and", *fits))
        if self.kind == "sum":
            of_base, of_updates = g, b.gather(g, *indices)
        elif self.kind == "set":
            of_updates, of_base = b.gather(g, *indices), b.add(self, g, b.zeros(1), *indices)
            if inside.type.count != 1:
                inside = b.apply("bitwise_and", inside, _is_last(b, base.shape, indices))
        elif self.kind == "prod":
            of_base = b.times(g, b.add(self, b.full(1, base.type), updates, *indices))
            others = _product_of_others(b, base.shape, updates, indices, inside)
            of_updates = b.times(b.gather(b.times(g, base), *indices), others)
        else:
            of_base, of_updates = self._shared_among_ties(b, g)
        of_updates = b.apply("where", b.stretch(inside, updates.shape), of_updates, 0)
        return [of_base, of_updates, *[None] * len(indices)]

    def _shared_among_ties(self, b: Backward, g: Value) -> tuple[Value, Value]:
        base, updates, *indices = b.inputs
        extreme = b.add(self, *b.inputs)  # found again, as for a reduction
        in_base, in_updates = b.attains(base, extreme), b.attains(updates, b.gather(extreme, *indices))
        count = b.scatter("sum", b.convert(in_base, g.dtype), b.convert(in_updates, g.dtype), *indices)
        share = b.apply("divide", g, count)
        return b.apply("where", in_base, share, 0), b.apply("where", in_updates, b.gather(share, *indices), 0)

    def batched(self, b: Batching) -> Value:
        base, updates, *indices = b.spread_all()
        return b.add(self, base, updates, b.positions(indices[0].shape, 0), *indices)

    def ways(self, s: Sharding) -> Iterator[Way]:
        base, _, *indices = s.node.inputs
        for table, picked, index in _splits(base, indices):
            others = (picked, *[index] * len(indices))
            if table is not None:
                yield Way((table, *others), (table,))
            elif self.kind in ("sum", "max", "min"):
                yield Way((Partial(self.kind), *others), (Partial(self.kind),))

    def sharded(self, s: Shard) -> Value:
        """An update of a row that another rank has is outside this rank's part, and so is skipped."""
        base, updates, *indices = s.inputs
        for axis, counted in _split_rows(s, len(indices)):
            if counted is not None:
                indices[axis] = s.positions(indices[axis].shape, counted)
            else:
                indices[axis] = s.apply(
                    "subtract", indices[axis], s.start(s.node.inputs[0], s.taken[0], axis)
                )
        return s.add(self, base, updates, *indices)


def _is_last(b: Backward, shape: Shape, indices: Sequence[Value]) -> Value:
    """Which updates have no later one at the same place."""
    turns = b.reshape(b.positions((indices[0].type.count,), 0), indices[0].shape)
    last = b.scatter("set", b.full(0, TensorType(I64, shape[: len(indices)])), turns, *indices)
    return b.apply("equal", b.gather(last, *indices), turns)


def _product_of_others(
    b: Backward, shape: Shape, updates: Value, indices: Sequence[Value], inside: Value
) -> Value:
    """For each update, the product of the others at the same place. Sorting makes those neighbours."""
    count = product(inside.shape)
    places = indices[0]
    for index, dim in zip(indices[1:], shape[1:], strict=False):
        places = b.apply("add", b.apply("multiply", places, b.size_value(dim)), index)
    places = b.reshape(b.apply("where", inside, places, -1), (count,))
    order = b.add(Argsort(), places)
    places = b.gather(places, order)
    rows = b.gather(b.reshape(updates, (count, *shape[len(indices) :])), order)
    sides = []
    for backwards in (False, True):
        starts = b.stretch(b.apply("not_equal", places, b.shift(places, 0, -1, backwards)), rows.shape)
        factors = b.apply("where", starts, 0, b.shift(rows, 0, 0, backwards))
        sides.append(b.recurrence(b.convert(starts, rows.dtype), factors, backwards))
    return b.reshape(b.scatter("set", b.full(0, rows.type), b.times(*sides), order), updates.shape)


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

    def batched(self, b: Batching) -> Value:
        table, values = b.inputs
        if b.is_batched[0]:
            return b.add(self, *b.spread_all())
        rows = table.type.rank - 1
        return b.move_axis(b.add(self, table, b.move_axis(values, 0, rows)), rows, 0)

    def ways(self, s: Sharding) -> Iterator[Way]:
        table, values = s.node.inputs
        for axis in range(values.type.rank):
            yield Way((axis if axis < table.type.rank - 1 else None, axis), (axis,))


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
