"""Linear algebra. Norms and powers compile, and LAPACK does the factorisations in host calls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy
from keras.src import tree

from assay.errors import error
from assay.tracing.control.gradients import stop_gradient
from keras_assay.ops import factorisations as lapack
from keras_assay.ops.common import array, floating, np, promoted, widened
from keras_assay.ops.hosted import on_host
from keras_assay.ops.table import LINALG, MATH, NUMPY, provides


def on_matrices(count: int = 1) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The op gets its first `count` arguments as floats that LAPACK has. Its results get their dtype back."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def op(*args: Any, **kwargs: Any) -> Any:
            given = promoted(*args[:count], to_float=True)
            if given[0].ndim < 2:
                raise error(ValueError, f"{function.__name__} needs a matrix, not the shape {given[0].shape}")
            result, wide = function(*map(widened, given), *args[count:], **kwargs), widened(given[0]).dtype
            return tree.map_structure(lambda x: x.astype(given[0].dtype) if x.dtype == wide else x, result)

        return op

    return decorate


def _symmetric(x: Any) -> Any:
    return (x + x.mT.conj()) / 2


def _solved(solver: Callable[..., Any], a: Any, b: Any) -> Any:
    """With one axis less than `a`, `b` holds vectors. The stacks broadcast."""
    is_vector = b.ndim in (1, a.ndim - 1)
    b = b[..., None] if is_vector else b
    if a.shape[-1] != b.shape[-2]:
        raise error(ValueError, f"a matrix of {a.shape[-1]} rows can't be solved for {b.shape[-2]} values")
    stack = (a[..., 0, 0] + b[..., 0, 0]).shape
    x = solver(*(np.broadcast_to(y, (*stack, *y.shape[-2:])) for y in (a, b)))
    return x[..., 0] if is_vector else x


provides(LINALG, "det")(on_matrices()(lapack.determinant))
provides(NUMPY, "slogdet")(on_matrices()(lapack.signed_log_determinant))
provides(LINALG, "inv")(on_matrices()(lapack.inverse))


@provides(MATH)
@on_matrices()
def logdet(x: Any) -> Any:
    return lapack.signed_log_determinant(x)[1]


@provides(LINALG)
@on_matrices(2)
def solve(a: Any, b: Any) -> Any:
    return _solved(lapack.solution, a, b)


@provides(LINALG)
@on_matrices(2)
def solve_triangular(a: Any, b: Any, lower: bool = False) -> Any:
    return _solved(functools.partial(lapack.triangular_solution, lower=lower), a, b)


@provides(LINALG)
@on_matrices()
def cholesky(x: Any, upper: bool = False) -> Any:
    root = lapack.lower_root(_symmetric(x))
    return root.mT.conj() if upper else root


@provides(LINALG)
@on_matrices()
def cholesky_inverse(x: Any, upper: bool = False) -> Any:
    identity = np.broadcast_to(np.eye(x.shape[-1], dtype=x.dtype), x.shape)
    inverse = lapack.triangular_solution(x.mT if upper else x, identity, lower=True)
    return inverse.mT @ inverse


@provides(LINALG)
@on_matrices()
def eig(x: Any) -> Any:
    dtypes = [numpy.result_type(x.dtype, numpy.complex64)] * 2
    return on_host("numpy.linalg.eig", numpy.linalg.eig, [x], x.shape[:-1], x.shape, dtypes=dtypes)


@provides(LINALG)
@on_matrices()
def eigh(x: Any) -> Any:
    return lapack.symmetric_spectrum(_symmetric(x))


@provides(LINALG)
@on_matrices()
def lu_factor(x: Any) -> Any:
    return lapack.square_lu(x) if x.shape[-1] == x.shape[-2] else lapack.packed_lu(x)[:2]


@provides(LINALG)
@on_matrices()
def qr(x: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete"):
        raise error(ValueError, f'the mode of qr is "reduced" or "complete", not {mode!r}')
    *stack, rows, columns = x.shape
    if rows < columns:
        q, r = lapack.tall_qr(x[..., :rows])
        return q, np.concatenate([r, q.mT.conj() @ x[..., rows:]], -1)
    if mode == "reduced" or rows == columns:
        return lapack.tall_qr(x)
    shapes = (*stack, rows, rows), x.shape
    return on_host("numpy.linalg.qr", lambda x: numpy.linalg.qr(x, "complete"), [x], *shapes)


@provides(LINALG)
@on_matrices()
def svd(x: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    *stack, rows, columns = x.shape
    if not compute_uv:
        return lapack.singular_values(x)
    if not full_matrices or rows == columns:
        return lapack.thin_svd(x)
    shapes = (*stack, rows, rows), (*stack, min(rows, columns)), (*stack, columns, columns)
    return on_host("numpy.linalg.svd", numpy.linalg.svd, [x], *shapes)


def _rounding(x: Any) -> Any:
    """The share of the greatest singular value that rounding may account for."""
    return max(x.shape[-2:]) * float(numpy.finfo(x.dtype).eps)


@provides(LINALG)
@on_matrices()
def pinv(x: Any, rcond: Any = None) -> Any:
    return lapack.pseudoinverse(x, array(10 * _rounding(x) if rcond is None else rcond, "float64"))


@provides(LINALG)
@on_matrices(2)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    share = array(_rounding(a) if rcond is None else rcond, "float64")
    return lapack.pseudoinverse(a, np.where(share < 0, float(numpy.finfo(a.dtype).eps), share)) @ b


@provides(LINALG)
@on_matrices()
def matrix_rank(x: Any, tol: Any = None) -> Any:
    values = lapack.singular_values(stop_gradient(x))
    least = values[..., :1] * _rounding(x) if tol is None else array(tol)[..., None]
    return (values > least).sum(-1, numpy.int32)


@provides(LINALG)
def matrix_power(a: Any, n: int) -> Any:
    a = array(a) if n >= 0 else on_matrices()(lapack.inverse)(a)
    return np.linalg.matrix_power(widened(a), abs(n)).astype(a.dtype)


@provides(LINALG)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, axis = floating(x), tuple(axis) if isinstance(axis, list) else axis
    axes = tuple(range(x.ndim)) if axis is None else axis
    if isinstance(axes, tuple) and len(axes) == 2 and ord in (2, -2, "nuc"):
        values = lapack.singular_values(np.moveaxis(widened(x), axes, (-2, -1)))
        result = values.sum(-1) if ord == "nuc" else values[..., 0 if ord == 2 else -1]
        result = np.expand_dims(result, axes) if keepdims else result
    else:
        result = np.linalg.norm(widened(x), ord, axis, keepdims)
    return result if x.dtype.kind == "c" else result.astype(x.dtype)
