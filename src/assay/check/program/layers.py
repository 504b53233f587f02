"""What the check holds of an array, and how an op is applied to that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from assay.ir.graph import Array, Op
from assay.ops import Scan, Scatter, SearchSorted
from assay.ops.indexing import bisect

# One array or, in a noisy run, three: the value, the value with noise, and where it may be anything.
Layers: TypeAlias = tuple[Array, ...]
# Takes an op, its inputs, and a number that tells this use of the op from others.
Apply: TypeAlias = Callable[[Op, Sequence[Layers], int], Layers]

_LONG_TABLE = 1 << 22


class ScanEnd(Scan):
    """Only the last of the running results, which spares a noisy run the noise of all the others."""

    def reference(self, *inputs: Array) -> Array:
        return super().reference(*inputs).take([-1], self.axis)


def reference(op: Op, values: Sequence[Layers], number: int) -> Layers:
    if isinstance(op, Scatter):
        return (scattered(op, *[value[0] for value in values]),)
    if isinstance(op, SearchSorted):
        return (searched(op, values[0][0], values[1][0]),)
    return (np.asarray(op.reference(*[value[0] for value in values])),)


def scattered(op: Scatter, base: Array, updates: Array, *indices: Array) -> Array:
    """`np.add.at` adds in sequence, which in float32 loses digits that compiled code may keep."""
    if op.kind == "sum" and base.dtype == np.float32:
        return op.reference(base.astype(np.float64), updates.astype(np.float64), *indices).astype(base.dtype)
    return op.reference(base, updates, *indices)


def searched(op: SearchSorted, table: Array, values: Array) -> Array:
    """The reference first reads all of a table, to see whether it is sorted."""
    if table.ndim == 1 and table.size > _LONG_TABLE and table.dtype.kind != "c":
        return bisect(table.reshape(-1, *[1] * values.ndim), values, op.side)
    return op.reference(table, values)


def three_layers(value: Layers) -> Layers:
    return value if len(value) == 3 else (value[0], value[0], np.broadcast_to(False, value[0].shape))


def doubted(value: Layers, where: Any = True) -> Layers:
    x, noisy, doubt = three_layers(value)
    return x, noisy, np.broadcast_to(doubt | where, x.shape)


def unsure(value: Layers) -> Any:
    """Of integers or bools: where compiled code may have another value."""
    if len(value) == 1 or (value[0] is value[1] and not is_stored(value[2])):
        return np.False_
    return value[2] | (value[0] != value[1])


def is_stored(mask: Array) -> bool:
    """False for the masks that only repeat one False."""
    return any(mask.strides) or (mask.size > 0 and bool(mask.flat[0]))


def moved(move: Callable[..., Array], *values: Layers) -> Layers:
    if len({len(value) for value in values}) > 1:
        values = tuple(map(three_layers, values))
    return tuple([move(*layer) for layer in zip(*values, strict=True)])


def joined(axis: int, *values: Layers) -> Layers:
    return moved(lambda *parts: np.concatenate(parts, axis), *values)
