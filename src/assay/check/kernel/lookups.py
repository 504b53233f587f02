"""Gathers and searches in the reference's arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from assay.check.kernel.bounds import SLACK, Bounded, unknown_where, wide
from assay.ir.graph import Array
from assay.kernels.expr import Lookup, Padded, Search
from assay.ops.indexing import bisect


def look_up(node: Lookup, body: Bounded, operands: Sequence[Bounded], shape: tuple[int, ...]) -> Bounded:
    """`shape` is that of the node's own axes, which lead the body's, and then of the loops around it."""
    lengths = shape[: len(node.over)]

    def table(x: Array) -> Array:
        return np.broadcast_to(x, lengths + x.shape[len(lengths) :])

    if isinstance(node, Search):
        return _search(node.kind, table(body.value), body.error, operands[0])
    if 0 in lengths or 0 in body.value.shape:
        nothing = np.zeros((1,) * len(shape[len(lengths) :]), node.dtype.numpy)
        return Bounded(nothing, None if isinstance(node, Padded) else np.array(np.inf))
    if isinstance(node, Padded):  # one more element at the end of each axis holds the 0
        key = [
            np.where((x.value >= 0) & (x.value < n), x.value, n)
            for x, n in zip(operands, lengths, strict=True)
        ]
        widths = [(0, axis < len(lengths)) for axis in range(len(shape))]

        def padded(x: Array) -> Array:
            others = np.indices(x.shape[len(lengths) :], sparse=True)
            return _taken(np.pad(table(x), np.array(widths, int)), [*key, *others])

        return Bounded(padded(body.value), None if body.error is None else padded(body.error))
    key = [np.clip(x.value, 0, length - 1) for x, length in zip(operands, lengths, strict=True)]
    key += np.indices(body.value.shape[len(lengths) :], sparse=True)
    error = None if body.error is None else table(body.error)[tuple(key)]
    for index in operands:
        error = error if index.error is None else unknown_where(index.error > 0, error)
    return Bounded(np.asarray(table(body.value)[tuple(key)]), error)


def _taken(table: Array, key: Sequence[Array]) -> Array:
    """`table[*key]`. NumPy would step through every index for each element, however few values it has."""
    offsets = [x.astype(np.intp) * math.prod(table.shape[axis + 1 :]) for axis, x in enumerate(key)]
    return np.asarray(table.take(sum(sorted(offsets, key=np.size))))


def _search(side: str, table: Array, table_error: Array | None, value: Bounded) -> Bounded:
    found = bisect(table, value.value, side)
    if table_error is not None:
        return Bounded(found, np.array(np.inf))
    if value.error is None:
        return Bounded(found)
    # A search that ends in one place from both ends of a value's range took the same steps for all between.
    low, high = (bisect(table, wide(value.value) + sign * SLACK * value.error, side) for sign in (-1, 1))
    return Bounded(found, unknown_where((value.error > 0) & ((low != high) | (value.error == np.inf))))
