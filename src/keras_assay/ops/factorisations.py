"""LAPACK's routines for stacks of float32 or float64 matrices, each with its gradient."""

from __future__ import annotations

from typing import Any

import numpy
import scipy.linalg

from keras_assay.ops.common import np
from keras_assay.ops.hosted import differentiable, on_host


def _identity(x: Any) -> Any:
    return np.eye(x.shape[-1], dtype=x.dtype)


def _over(x: Any, gaps: Any) -> Any:
    """0 stays 0, so that equal values harm only a gradient that depends on their vectors."""
    return np.where(x == 0, 0, x / np.where(x == 0, 1, gaps))


def _off_diagonal(x: Any) -> Any:
    return np.where(_identity(x) == 1, 0, x)


@differentiable
def inverse(x: Any) -> Any:
    y = on_host("numpy.linalg.inv", numpy.linalg.inv, [x], x.shape)
    return y, lambda g: -(y.mT @ g @ y.mT)


@differentiable
def solution(a: Any, b: Any) -> Any:
    x = on_host("numpy.linalg.solve", numpy.linalg.solve, [a, b], b.shape)

    def backward(g: Any) -> Any:
        of_b = solution(a.mT, g)
        return -(of_b @ x.mT), of_b

    return x, backward


@differentiable
def triangular_solution(a: Any, b: Any, *, lower: bool) -> Any:
    def solve(a: Any, b: Any) -> Any:
        x = numpy.empty_like(b)
        for index in numpy.ndindex(a.shape[:-2]):
            x[index] = scipy.linalg.solve_triangular(a[index], b[index], lower=lower, check_finite=False)
        return x

    x = on_host("scipy.linalg.solve_triangular", solve, [a, b], b.shape)

    def backward(g: Any) -> Any:
        of_b = triangular_solution(a.mT, g, lower=not lower)
        return -(np.tril if lower else np.triu)(of_b @ x.mT), of_b

    return x, backward


def _cofactors(x: Any) -> Any:
    """By way of the singular values, since there may be no inverse."""
    u, s, vh = numpy.linalg.svd(x)
    others = numpy.where(numpy.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    return numpy.sign(numpy.linalg.det(u @ vh))[..., None, None] * (u * others[..., None, :]) @ vh


@differentiable
def determinant(x: Any) -> Any:
    def backward(g: Any) -> Any:
        return g[..., None, None] * on_host("the gradient of numpy.linalg.det", _cofactors, [x], x.shape)

    return on_host("numpy.linalg.det", numpy.linalg.det, [x], x.shape[:-2]), backward


@differentiable
def signed_log_determinant(x: Any) -> Any:
    result = on_host("numpy.linalg.slogdet", numpy.linalg.slogdet, [x], x.shape[:-2], x.shape[:-2])
    return result, lambda of_sign, g: g[..., None, None] * inverse(x).mT


@differentiable
def lower_root(x: Any) -> Any:
    """Cholesky's factor of a symmetric matrix."""
    root = on_host("numpy.linalg.cholesky", numpy.linalg.cholesky, [x], x.shape)

    def backward(g: Any) -> Any:
        inner = np.tril(root.mT @ g) * (1 - _identity(x) / 2)
        return triangular_solution(root.mT, triangular_solution(root.mT, inner, lower=False).mT, lower=False)

    return root, backward


@differentiable
def symmetric_spectrum(x: Any) -> Any:
    values, vectors = on_host("numpy.linalg.eigh", numpy.linalg.eigh, [x], x.shape[:-1], x.shape)

    def backward(of_values: Any, of_vectors: Any) -> Any:
        turn = _over(_off_diagonal(vectors.mT @ of_vectors), values[..., None, :] - values[..., None])
        return vectors @ (turn + _identity(x) * of_values[..., None]) @ vectors.mT

    return (values, vectors), backward


@differentiable
def thin_svd(x: Any) -> Any:
    *stack, rows, columns = x.shape
    rank = min(rows, columns)
    shapes = (*stack, rows, rank), (*stack, rank), (*stack, rank, columns)
    u, s, vh = on_host("numpy.linalg.svd", lambda x: numpy.linalg.svd(x, False), [x], *shapes)

    def backward(of_u: Any, of_s: Any, of_vh: Any) -> Any:
        left, right, down, across = u.mT @ of_u, vh @ of_vh.mT, s[..., None], s[..., None, :]
        turn = _over((left - left.mT) * across + down * (right - right.mT), across * across - down * down)
        result = u @ (turn + _identity(s) * of_s[..., None]) @ vh
        if rows > rank:
            result = result + _over(of_u - u @ left, across) @ vh
        if columns > rank:
            result = result + u @ _over(of_vh - right.mT @ vh, down)
        return result

    return (u, s, vh), backward


@differentiable
def singular_values(x: Any) -> Any:
    def backward(g: Any) -> Any:
        u, _, vh = thin_svd(x)
        return (u * g[..., None, :]) @ vh

    shape = *x.shape[:-2], min(x.shape[-2:])
    return on_host("numpy.linalg.svd", numpy.linalg.svdvals, [x], shape), backward


@differentiable
def tall_qr(x: Any) -> Any:
    q, r = on_host(
        "numpy.linalg.qr", numpy.linalg.qr, [x], x.shape, (*x.shape[:-2], x.shape[-1], x.shape[-1])
    )

    def backward(of_q: Any, of_r: Any) -> Any:
        inner = r @ of_r.mT - of_q.mT @ q
        symmetric = np.tril(inner) + np.tril(inner, -1).mT
        return triangular_solution(r, (of_q + q @ symmetric).mT, lower=False).mT

    return (q, r), backward


@differentiable
def pseudoinverse(x: Any, share: Any) -> Any:
    """Singular values up to this share of the greatest count as 0."""
    y = on_host("numpy.linalg.pinv", numpy.linalg.pinv, [x, share], x.mT.shape)

    def backward(g: Any) -> Any:
        left, right = g.mT @ y @ y.mT, y.mT @ y @ g.mT
        return left - x @ (y @ left) + right - (right @ y) @ x - y.mT @ g @ y.mT, None

    return y, backward


def _lu(x: Any) -> Any:
    """The factors in one matrix, the rows that were swapped, and the place that each row ends in."""
    packed, swaps = numpy.empty_like(x), numpy.empty((*x.shape[:-2], min(x.shape[-2:])), numpy.int32)
    order = numpy.broadcast_to(numpy.arange(x.shape[-2]), x.shape[:-1]).copy()
    for index in numpy.ndindex(x.shape[:-2]):
        packed[index], swaps[index], _ = scipy.linalg.get_lapack_funcs("getrf", [x])(x[index])
        for row, other in enumerate(swaps[index]):
            order[index][[row, other]] = order[index][[other, row]]
    return packed, swaps, numpy.argsort(order)


def packed_lu(x: Any) -> Any:
    shapes, dtypes = (x.shape, (*x.shape[:-2], min(x.shape[-2:])), x.shape[:-1]), (x.dtype, "int32", "int64")
    return on_host("scipy.linalg.lu_factor", _lu, [x], *shapes, dtypes=dtypes)


@differentiable
def square_lu(x: Any) -> Any:
    packed, swaps, places = packed_lu(x)

    def backward(g: Any, of_swaps: Any) -> Any:
        lower, upper = np.tril(packed, -1) + _identity(x), np.triu(packed)
        inner = np.tril(lower.mT @ np.tril(g, -1), -1) + np.triu(np.triu(g) @ upper.mT)
        inner = triangular_solution(upper, triangular_solution(lower.mT, inner, lower=False).mT, lower=False)
        return np.take_along_axis(inner.mT, places[..., None], -2)

    return (packed, swaps), backward
