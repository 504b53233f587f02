"""Scatters in the reference's arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from assay.check.floats import format_of
from assay.check.kernel.bounded_sums import bounded_sum
from assay.check.kernel.bounds import Arithmetic, Bounded, is_whole, unknown_where, wide
from assay.ir.dtypes import DType
from assay.ir.graph import Array
from assay.kernels.expr import Lookup
from assay.ops.reduction import UFUNCS


def scatter(
    node: Lookup, old: Bounded, operands: Sequence[Bounded], shape: tuple[int, ...], arithmetic: Arithmetic
) -> Bounded:
    """`shape` is that of the node's own axes, which lead those of `old`, and then of the stage's loops."""
    (update, *indices), lengths, loops = operands, shape[: len(node.over)], shape[len(node.over) :]
    own = old.value.shape[len(lengths) :]
    bins: Any = 0
    inside: Any = True
    for index, length in zip(indices, lengths, strict=True):
        bins, inside = bins * length + index.value, inside & (index.value >= 0) & (index.value < length)
    slices = np.arange(math.prod(own)).reshape(own)
    inside = np.broadcast_to(inside, loops)

    def kept(x: Any) -> Array:
        return np.asarray(np.broadcast_to(x, loops)[inside])

    def flat(x: Array) -> Array:
        return np.broadcast_to(x, lengths + own).ravel()

    landing = _Landing(kept(bins * slices.size + slices), node.dtype, arithmetic.any_order)
    value, error = landing.combined(
        node.kind,
        Bounded(flat(old.value), None if old.error is None else flat(old.error)),
        Bounded(kept(update.value), None if update.error is None else kept(update.error)),
        arithmetic.whole_numbers,
    )
    for index in indices:
        if index.error is not None:  # its update may be anywhere in its slice of the target
            doubtful = np.isin(
                slices, np.broadcast_to(slices, loops)[np.broadcast_to(index.error > 0, loops)]
            )
            error = unknown_where(flat(doubtful), error)
    return Bounded(value.reshape(lengths + own), None if error is None else error.reshape(lengths + own))


class _Landing:
    """`places` has a position in the flat target for each update, in the order that counts."""

    def __init__(self, places: Array, dtype: DType, any_order: bool) -> None:
        self.places, self.dtype, self.any_order = places, dtype, any_order

    def at(self, kind: str, first: Array, updates: Any) -> Array:
        result = np.array(first)
        if kind == "set":
            result[self.places] = updates
        else:
            UFUNCS[kind].at(result, self.places, updates)
        return result

    def total(self, old: Array, new: Array) -> Array:
        return wide(old) + np.bincount(self.places, wide(new), len(old))

    def combined(self, kind: str, old: Bounded, new: Bounded, whole_numbers: bool) -> Bounded:
        carried = None
        if old.error is not None or new.error is not None:
            before, after = (np.zeros(len(x.value)) if x.error is None else x.error for x in (old, new))
            carried = self.at(kind if kind in ("set", "sum") else "max", before, after)
        if kind == "set":
            return Bounded(self.at(kind, old.value, new.value), carried)
        if not self.dtype.is_float:
            doubt = None if carried is None else unknown_where(carried > 0)
            return Bounded(self.at(kind, old.value, new.value), doubt)
        counts = np.bincount(self.places, minlength=len(old.value))
        if kind == "sum":
            value, error = self.sum(old.value, new.value, counts, carried, whole_numbers)
        elif kind == "prod":  # it keeps its order, so it is exact if its factors are
            value = self.at(kind, old.value, new.value)
            error = None if carried is None else np.where(carried > 0, self.product_error(old, new, value), 0)
        else:  # a zero may have either sign
            value = self.at(kind, old.value, new.value)
            error = (value == 0) * format_of(self.dtype).tiny + (0.0 if carried is None else carried)
        if error is not None:
            error = np.where(counts > 0, error, 0.0 if old.error is None else old.error)
        return Bounded(np.where(counts > 0, value, old.value), error)

    def sum(self, old: Array, new: Array, counts: Array, carried: Array | None, whole: bool) -> Bounded:
        total = self.at("sum", wide(old), wide(new)).astype(self.dtype.numpy)
        magnitude = self.total(*(np.where(np.isfinite(x), np.abs(x), 0) for x in (old, new)))
        all_whole = whole and self.total(~is_whole(old), ~is_whole(new)) == 0
        # Terms may be added one after another, and in float64 the reference then rounds as often.
        chain = counts * (2 if self.dtype.size == 8 else 1)
        if self.any_order:
            # If the largest comes first, every addition can err by a whole roundoff of the sum.
            chain = 2 * chain
        return bounded_sum(total, self.dtype, magnitude, counts + 1, chain, all_whole, carried)

    def product_error(self, old: Bounded, new: Bounded, value: Array) -> Array:
        roundoff, _, largest = format_of(self.dtype)
        sizes = [np.abs(wide(x.value)) for x in (old, new)]
        errors = [0.0 if x.error is None else x.error for x in (old, new)]
        share = self.total(*(e / size + 2 * roundoff for e, size in zip(errors, sizes, strict=True)))
        in_range = self.total(*(np.abs(np.log2(size)) for size in sizes)) < math.log2(largest * roundoff)
        return np.where(in_range & (share < 1 / 64), 2 * share * np.abs(wide(value)), np.inf)
