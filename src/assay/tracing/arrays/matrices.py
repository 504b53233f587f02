"""Triangles, diagonals, and the products that are built from slices."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from assay.ir.size import Dim, Shape
from assay.ops.restride import Restride, Sums, summed_strides
from assay.tracing.arrays.arguments import (
    as_axes,
    as_dim,
    comparable,
    counts_of,
    integer,
    known_integer,
    of_rank,
    run_time_integer,
)
from assay.tracing.arrays.axes import iota, stretched
from assay.tracing.arrays.contractions import outer, tensordot
from assay.tracing.arrays.creation import full
from assay.tracing.arrays.indexing import setitem
from assay.tracing.arrays.joining import concatenate, stack
from assay.tracing.arrays.keys import sliced
from assay.tracing.arrays.layout import is_plain, named_layout
from assay.tracing.arrays.operands import as_array, cast_value, common_type, element_type
from assay.tracing.arrays.reductions import reduce
from assay.tracing.arrays.shapes import flatten, moveaxis
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.taking import take
from assay.tracing.arrays.traced_array import TracedArray, new_array


def _band(dims: Shape, keeps: np.ufunc, k: Any) -> Any:
    """For each element of a matrix, how its column less its row compares with `k`."""
    return keeps(iota(dims[1]) - iota(dims[0])[:, None], integer(k))


def _ones_in_band(rows: Any, columns: Any, keeps: np.ufunc, k: Any, dtype: Any, order: Any) -> TracedArray:
    element = element_type(dtype)
    if element.kind == "c":
        raise NoLowering("complex numbers are not compiled")
    band = _band(counts_of([rows, rows if columns is None else columns]), keeps, k)
    return new_array(active().convert(band.read(), element), *named_layout(order, 2))


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> TracedArray:
    return _ones_in_band(N, M, np.equal, k, dtype, order)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> TracedArray:
    if any(run_time_integer(size) is not None for size in (N, M)):  # here a negative one would be no error
        raise NoLowering("a size depends on the data")
    return _ones_in_band(N, M, np.less_equal, k, dtype, "C")


implements(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))


def _triangle(m: Any, k: Any, keeps: np.ufunc) -> Any:
    x = of_rank(m)
    return np.where(_band((x.dims * 2)[-2:], keeps, k), x, x.dtype.type(0))


implements(np.triu)(lambda m, k=0: _triangle(m, k, np.greater_equal))
implements(np.tril)(lambda m, k=0: _triangle(m, k, np.less_equal))


def restrided_view(x: TracedArray, dims: Shape, sums: Sums) -> Any:
    view = x.derive(Restride(dims, sums), dims, summed_strides(x.element_strides(), len(dims), sums))
    view.is_read_only = True
    return view


def _least(one: Dim, other: Dim) -> Dim:
    return other if active().sizes.at_least(one, other) else one


@implements(np.diagonal, np.ndarray.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> TracedArray:
    x, sizes, k = of_rank(a, 2), active().sizes, as_dim(known_integer(offset))
    first, second = as_axes((axis1, axis2), x.ndim)
    row, column = (0, k) if sizes.at_least(k, 0) else (-k, 0)
    count = sizes.resolve(_least(x.dims[first] - row, x.dims[second] - column))
    if not sizes.at_least(count, 0) or count == 0:
        row = column = count = 0
    square = sliced(x, {first: (row, count, 1), second: (column, count, 1)})
    others = [axis for axis in range(x.ndim) if axis not in (first, second)]
    sums = tuple((others.index(axis) if axis in others else len(others),) for axis in range(x.ndim))
    return restrided_view(square, (*(x.dims[axis] for axis in others), count), sums)


@implements(np.trace, np.ndarray.trace)
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> TracedArray:
    return reduce(np.add, diagonal(a, offset, axis1, axis2), -1, dtype, out)


implements(np.linalg.diagonal)(lambda x, /, *, offset=0: diagonal(x, offset, -2, -1))
implements(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> TracedArray:
    x, k = of_rank(v), known_integer(k)
    if x.ndim > 2:
        raise NoLowering(UNSUPPORTED)
    if x.ndim == 2:
        return diagonal(x, k)
    is_above = k >= 0
    line: Any = concatenate([x, full(k if is_above else -k, 0, x.dtype)])
    entries = line[:, None] if is_above else line
    return new_array(as_array(np.where(_band(line.dims * 2, np.equal, k), entries, x.dtype.type(0))).read())


implements(np.diagflat)(lambda v, k=0: diag(flatten(v), k))


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    sizes, x = active().sizes, of_rank(a, 2)
    values = flatten(new_array(cast_value(val, x.element)))
    is_tall = x.ndim == 2 and wrap and sizes.at_least(x.dims[0], x.dims[1] + 2)
    is_uneven = x.ndim > 2 and not all(sizes.equal(dim, x.dims[0]) for dim in x.dims)
    if is_tall or is_uneven or not isinstance(a, np.ndarray):
        raise NoLowering(UNSUPPORTED)
    places = iota(_least(*x.dims[:2]))
    if values.dims[0] != 1 and not sizes.always_equal(values.dims[0], places.dims[0]):
        places = places if sizes.at_least(values.dims[0], 1) else iota(0)
        values = take(values, places, mode="wrap")
    setitem(x, (places,) * x.ndim, values)


@implements(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> tuple[TracedArray, ...]:
    return (iota(*counts_of([known_integer(n)])),) * operator.index(ndim)


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> tuple[TracedArray, ...]:
    x = as_array(arr)
    if x.ndim < 2:
        raise ValueError("input array must be at least 2-d")
    if not all(active().sizes.equal(dim, x.dims[0]) for dim in x.dims):
        raise ValueError("All dimensions of input must be of equal length")
    return (iota(x.dims[0]),) * x.ndim


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: Any = False) -> TracedArray:
    line: Any = comparable(x)
    if line.ndim != 1:
        raise NoLowering(UNSUPPORTED)
    (count,) = line.dims if N is None else counts_of([N])
    factors = np.where(iota(count) == 0, 1, line.astype(np.promote_types(line.dtype, int))[:, None])
    powers = np.cumprod(factors, axis=1)
    return new_array(as_array(powers if increasing else powers[:, ::-1]).read())


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    x, y = as_array(a), as_array(b)
    if not x.dims or not y.dims:
        return np.multiply(x, y)  # type: ignore[call-overload]
    rank = max(x.ndim, y.ndim)
    pairs = list(zip(*((1,) * (rank - z.ndim) + z.dims for z in (x, y)), strict=True))
    wide, dims = tuple(dim for pair in pairs for dim in pair), tuple(m * n for m, n in pairs)
    left = stretched(x, tuple(dim for m, _ in pairs for dim in (m, 1)), wide, wide)
    right = stretched(y, tuple(dim for _, n in pairs for dim in (1, n)), wide, wide)
    return new_array(active().reshape((left * right).read(), dims), None, is_plain(x) and is_plain(y))


@implements(np.cross)
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> TracedArray:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    pair = [moveaxis(of_rank(a), axisa, -1), moveaxis(of_rank(b), axisb, -1)]
    if not all(active().sizes.equal(x.dims[-1], 3) for x in pair):
        raise NoLowering("it has a lowering only for vectors of 3 elements")
    u, v = (x.astype(common_type(pair).numpy) for x in pair)
    parts = [u[..., i] * v[..., j] - u[..., j] * v[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return moveaxis(new_array(stack(parts, -1).read()), -1, axisc)


implements(np.linalg.cross)(lambda x1, x2, /, *, axis=-1: cross(x1, x2, axis=axis))
implements(np.linalg.tensordot)(lambda x1, x2, /, *, axes=2: tensordot(x1, x2, axes))


@implements(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any, /) -> TracedArray:
    if as_array(x1).ndim != 1 or as_array(x2).ndim != 1:
        raise NoLowering(UNSUPPORTED)
    return outer(x1, x2)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> TracedArray:
    x, n = of_rank(a, 2), operator.index(known_integer(n))
    if n < 0 or not active().sizes.equal(*x.dims[-2:]):
        raise NoLowering("it has no lowering for an inverse")
    if n == 0:
        result = np.empty_like(x)
        result[...] = eye(x.shape[-1], dtype=x.dtype)
        return as_array(result)
    squares = [x]
    while 2 ** len(squares) <= n:
        squares.append(squares[-1] @ squares[-1])
    return functools.reduce(operator.matmul, [square for bit, square in enumerate(squares) if n >> bit & 1])
