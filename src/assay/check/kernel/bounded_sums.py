"""Reductions, scans and contractions in the reference's arithmetic. All work along the first axis."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from assay.check.floats import format_of
from assay.check.kernel.bounds import SLACK, Bounded, is_whole, rounded, unknown_where, wide
from assay.ir.dtypes import DType
from assay.ir.graph import Array
from assay.ops import Reduce, Scan

_SIDE = 64
_PIECE, _MOST_PIECES = _SIDE**3, 1024  # OpenBLAS leaves that many products to one thread


def combine(kind: str, x: Bounded, dtype: DType, whole_numbers: bool, running: bool = False) -> Bounded:
    def along(function: np.ufunc, terms: Array, **options: Any) -> Array:
        return np.asarray((function.accumulate if running else function.reduce)(terms, axis=0, **options))

    if kind.startswith("arg"):
        return _position(kind, x, dtype)
    if kind == "sum" and dtype.is_float:
        terms = wide(x.value)
        total = along(np.add, terms, dtype=np.longdouble if dtype.size == 8 else None).astype(dtype.numpy)
        count = len(terms)
        return bounded_sum(
            total,
            dtype,
            along(np.add, np.where(np.isfinite(terms), np.abs(terms), 0.0)),
            count,
            # A scan adds in order, as NumPy's does, and equal terms then round the same way each time.
            count if running else min(count, 64) + 8 * math.log2(max(count, 1)),
            whole_numbers and along(np.logical_and, is_whole(terms)),
            None if x.error is None else along(np.add, x.error),
        )
    value = np.asarray((Scan(kind, 0) if running else Reduce(kind, (0,))).reference(x.value))
    if not dtype.is_float:
        return Bounded(value, None if x.error is None else unknown_where(along(np.logical_or, x.error > 0)))
    roundoff, tiny, largest = format_of(dtype)
    if kind != "prod":
        worst = 0.0 if x.error is None or not x.error.size else along(np.maximum, x.error)
        return Bounded(value, np.asarray(worst + (value == 0) * tiny))  # a zero may have either sign
    # A product keeps its order, so it is exact if its factors are.
    if x.error is None:
        return Bounded(value)
    steps = np.abs(wide(np.multiply.accumulate(x.value, axis=0)))
    in_range = along(np.logical_and, (steps > tiny / roundoff) & (steps < largest / 2))
    share = along(np.add, x.error / np.abs(wide(x.value)) + 2 * roundoff)
    error = np.where(in_range & (share < 1 / 64), 2 * share * np.abs(wide(value)), np.inf)
    return Bounded(value, np.where(along(np.logical_or, x.error > 0), error, 0.0))


def bounded_sum(
    total: Array, dtype: DType, magnitude: Array, count: Any, chain: Any, whole: Any, carried: Array | None
) -> Bounded:
    """`magnitude` sums the sizes of the finite terms, and `chain` is the most additions in a row."""
    roundoff, tiny, largest = format_of(dtype)
    own = roundoff * (2 + chain / 8) * magnitude + np.maximum(chain, count) * tiny
    is_exact = (whole & (magnitude * roundoff < 1)) | ~np.isfinite(total)
    own = np.where(magnitude < largest / 2, np.where(is_exact, 0.0, own), np.inf)
    return rounded(total, dtype, carried, own)


def _position(kind: str, x: Bounded, dtype: DType) -> Bounded:
    if not len(x.value):
        return Bounded(np.zeros(x.value.shape[1:], np.int64), np.array(np.inf))
    found = np.asarray(Reduce(kind, (0,)).reference(x.value))
    if x.error is None:
        return Bounded(found)
    doubt = (x.error == np.inf).any(axis=0)
    if dtype.is_float:
        best, best_error = (np.take_along_axis(array, found[None], 0) for array in (wide(x.value), x.error))
        margin = SLACK * (x.error + best_error)
        is_near = (margin > 0) & (np.abs(wide(x.value) - best) <= margin)
        np.put_along_axis(is_near, found[None], False, 0)
        doubt |= is_near.any(axis=0)
    return Bounded(found, unknown_where(doubt))


def contract(a: Array, b: Array, dtype: DType, whole_numbers: bool, is_padded: bool = False) -> Bounded:
    """The sum of `a * b`, which broadcast, without the products ever being stored.

    If `a` `is_padded`, a kernel may skip its zeros, and with them the NaN of 0 * inf.
    """
    if not dtype.is_float:
        largest = len(a) * math.prod(max(int(x.max(initial=0)), -int(x.min(initial=0))) for x in (a, b))
        if dtype.is_integer and largest < 2**53:  # exact in floats, which NumPy multiplies far sooner
            exact = np.float32 if largest < 2**24 else np.float64
            return Bounded(
                sum_of_products(a.astype(exact), b.astype(exact)).astype(np.int64).astype(dtype.numpy)
            )
        return Bounded(sum_of_products(a, b))
    a, b = _dense(a), _dense(b)
    whole = whole_numbers and bool(is_whole(a).all() and is_whole(b).all())
    largest_term = (
        math.prod(float(max(x.max(initial=0), -x.min(initial=0))) for x in (a, b)) if whole else math.inf
    )
    if largest_term * len(a) * format_of(dtype).roundoff < 1:  # every partial sum is exact
        return Bounded(sum_of_products(a, b) + dtype.numpy.type(0))
    a, b, doubt = wide(a), wide(b), None
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        # A BLAS may skip the zeros of one side, and with them the NaN of 0 * inf.
        total = np.einsum("k...,k...->...", a, b)
        if is_padded:
            doubt = unknown_where(sum_of_products(wide(a == 0), wide(~np.isfinite(b))) > 0)
        a, b = (np.where(np.isfinite(x), x, 0.0) for x in (a, b))
    else:
        total = sum_of_products(a, b) + 0.0
    magnitude = sum_of_products(np.abs(a), np.abs(b))
    chain = len(a) if dtype.size == 8 else min(len(a), 512)  # in float64 the reference rounds too
    return bounded_sum(np.asarray(total).astype(dtype.numpy), dtype, magnitude, len(a), chain, whole, doubt)


def _dense(x: Array) -> Array:
    """NumPy takes several times as long for each pass over short rows that lie far apart."""
    return x if x.flags.forc else x.copy("K")


def contract_inexact(a: Array, error: Array, b: Array, dtype: DType) -> Bounded:
    """As `contract`, for a padded `a` of floats that may be off by `error`."""
    total, is_known, is_finite = contract(a, b, dtype, False, True), error < np.inf, np.isfinite(b)
    carried = sum_of_products(np.where(is_known, error, 0.0), np.where(is_finite, np.abs(wide(b)), 0.0))
    if not (is_known.all() and is_finite.all()):  # times an infinity, the sign of a small number counts
        doubt = ~is_known.all(0) | (sum_of_products(wide(SLACK * error > np.abs(a)), wide(~is_finite)) > 0)
        carried = np.where(doubt, np.inf, carried)
    own = np.where(np.isfinite(total.value) | (carried == np.inf), carried, 0.0)
    return rounded(total.value, dtype, None, own if total.error is None else own + total.error)


def sum_of_products(a: Array, b: Array) -> Array:
    """`(a * b).sum(0)`, as a matmul."""
    shape = np.broadcast_shapes(a.shape, b.shape)
    axes = range(1, len(shape))
    rows, columns = ([i for i in axes if x.shape[i] != 1 and y.shape[i] == 1] for x, y in ((a, b), (b, a)))
    batch = [axis for axis in axes if axis not in rows + columns]
    count, m, n = (math.prod(shape[axis] for axis in group) for group in (batch, rows, columns))
    left = a.transpose(*batch, *rows, 0, *columns).reshape(count, m, len(a))
    right = b.transpose(*batch, 0, *columns, *rows).reshape(count, len(b), n)
    order = batch + rows + columns
    return _in_pieces(left, right).reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _in_pieces(left: Array, right: Array) -> Array:
    """A BLAS shares a larger product among its threads, and then waits for a core that LLVM is using."""
    (count, m, depth), n = left.shape, right.shape[-1]
    if not _PIECE < m * depth * n <= _MOST_PIECES * _PIECE:
        return np.asarray(left @ right)
    height, width = min(m, _SIDE), min(n, _SIDE * max(_SIDE // m, 1))
    length = _PIECE // (height * width)
    result = np.zeros((count, m, n), left.dtype)
    for k, i, j in itertools.product(range(0, depth, length), range(0, m, height), range(0, n, width)):
        rows, terms, columns = slice(i, i + height), slice(k, k + length), slice(j, j + width)
        result[:, rows, columns] += left[:, rows, terms] @ right[:, terms, columns]
    return result
