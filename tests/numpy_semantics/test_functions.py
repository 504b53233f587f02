"""Reductions, products, joining and creation."""

import numpy as np
import pytest

from .against_numpy import IS_NUMPY_2_0, agree, agree_on_all, numbers, raises_alike


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16", "float32", "float64"])
def test_reductions(dtype):
    def function(x):
        return (
            *(x.sum(), x.sum((0, 2)), np.sum(x, -1, keepdims=True), x.sum(()), x.sum(0, float), x.prod(0)),
            *(x.max(), np.min(x, 1), x.argmax(), np.argmin(x, 1, keepdims=True), x.argmax(keepdims=True)),
            *(x.any(), np.all(x, axis=(0, 1)), x.mean(), x.mean(1), x.var(0), np.std(x, (1, 2), ddof=1)),
            *(x.cumsum(), np.cumsum(x, 1), x.cumprod(0), np.maximum.accumulate(x, 2), np.add.reduce(x)),
            *(x.sum(1, where=x > 0, initial=1), x.max(0, where=x < 1, initial=0), x[0, 0, 0].sum()),
        )

    agree(function, numbers(2, 3, 4, dtype=dtype), ulps=4)


def test_reductions_of_nothing():
    def function(x):
        return x.sum(), x.prod(0), x.any(0), x.all(0), x.max(1), x.argmax(1), x.mean(0), x.var(0), x.cumsum(0)

    agree(function, numbers(0, 3))


def test_a_float16_mean_does_not_overflow():
    agree(lambda x: x.mean(), np.full(70000, 2, np.float16))


def test_reducing_into_out():
    def function(x, out):
        return np.sum(x, 0, out=out[0]), x.mean(0, out=out[1]), np.cumsum(x[0], out=out[2])

    agree(function, numbers(2, 3), numbers(3, 3))


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_norms(dtype):
    def function(x):
        vectors = [np.linalg.norm(x, order, 1) for order in (None, 0, 1, 2, 3, np.inf, -np.inf)]
        matrices = [np.linalg.norm(x, order, (2, 0), True) for order in ("fro", 1, -1, np.inf)]
        return vectors, matrices, np.linalg.norm(x), np.linalg.norm(x[0, 0], 1)

    agree(function, numbers(2, 3, 4, dtype=dtype), ulps=4)


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32"])
def test_matrix_products(dtype):
    def function(s, m, v):
        return (
            *(
                m @ v,
                v @ m.T,
                v @ v,
                s @ m.T,
                m @ s.mT,
                s @ v,
                v @ s.mT,
                s[:, None] @ s.mT,
                m[:, :0] @ m.T[:0],
            ),
            *(np.dot(s, s.mT), m.dot(v), np.dot(v, v), np.dot(m, 2), np.inner(s, m), np.vdot(m, m.T)),
            *(
                np.tensordot(s, m),
                np.tensordot(m, v, 0),
                np.tensordot(s, s, ([2, 0], [2, 0])),
                np.outer(m, v),
            ),
            *(np.tensordot(m, m), m @ v.astype(float)),
        )

    agree(
        function, numbers(2, 3, 4, dtype=dtype), numbers(3, 4, dtype=dtype), numbers(4, dtype=dtype), ulps=1
    )


def test_einsum():
    def function(s, m, q):
        return (
            *(np.einsum("ij,kj", m, m), np.einsum("bij,bkj->bki", s, s), np.einsum("...j,ij->i...", s, m)),
            *(np.einsum("ij,ij->i", m, m), np.einsum("ij,ij", m, m), np.einsum("ij,kl->lj", m, q)),
            *(
                np.einsum("ii", q),
                np.einsum("ii,ij->j", q, q),
                np.einsum("ii->i", q) + 1,
                np.einsum("bij->j", s),
            ),
            np.einsum("bij,jk,lk,->bil", s, q, m, 2.0, optimize=True),
            np.einsum("...j,...j->...", s[:, :1], m),
            np.einsum(s, [0, 1, 2], m, [3, 2], [..., 3, 0]),
            np.einsum("aB,aC", m, m, dtype=float),
        )

    calls = [(numbers(2, n, k), numbers(n, k), numbers(k, k)) for n, k in ((3, 4), (5, 2), (1, 1), (4, 6))]
    assert agree_on_all(function, calls, ulps=1, layout=False) == 2


def test_joining():
    def function(x, i, rate):
        return (
            *(
                np.concatenate([x, i, x[:0]]),
                np.concatenate((x, i), None),
                np.concatenate(x),
                np.stack([x, i], -1),
            ),
            *(np.hstack([x, i]), np.hstack([x[0], 1]), np.vstack([x, x[0]]), np.dstack([x, x])),
            *(
                np.column_stack([x[:, 0], x]),
                np.concatenate([i, i], 1, dtype=float),
                np.r_[x[0], 0],
                np.c_[x, x[:, 0]],
            ),
            *(
                np.array([x[0], x[1]]),
                np.array([[x[0, 0], 1], [rate, i[0, 0]]]),
                np.array([x.sum(), x.max()]),
            ),
            *(
                np.array([rate, 2]),
                np.array([[rate], [1]], np.float16),
                np.asarray(rate),
                np.array(x, ndmin=3),
            ),
        )

    agree(function, numbers(2, 3), numbers(2, 3, dtype="int8"), 0.5)


def test_c_joins_along_the_last_axis():
    agree(lambda x: (np.c_[x, x], np.c_[x[0, 0, 0], 1]), numbers(2, 3, 4))


def test_pad():
    def function(x, value):
        modes = [
            np.pad(x, ((1, 2), (0, 2)), mode) for mode in ("constant", "edge", "reflect", "symmetric", "wrap")
        ]
        return modes, np.pad(x, 1, constant_values=value), np.pad(x, (2, 1), constant_values=((1, 2), (3, 4)))

    assert agree_on_all(function, [(numbers(n, 4), n / 2) for n in (3, 5, 4)]) == 2


def test_creation():
    def function(x):
        return (
            *(
                np.zeros(3),
                np.ones((2, 0), int),
                np.full((2, 2), 1.5),
                np.full(4, x, "int8"),
                np.full((), True),
            ),
            *(
                np.empty((2, 3), np.float16).shape,
                np.ones_like(x, shape=(2, 2)),
                np.zeros_like(x.sum(), bool),
            ),
            *(
                np.arange(5),
                np.arange(9, 2, -3),
                np.arange(3, 1),
                np.arange(0, 1, 0.1),
                np.arange(4, dtype="f4"),
            ),
            *(
                np.arange(stop=3),
                np.arange(2, stop=5),
                np.linspace(-1, 1, 7),
                np.linspace(0, 9, 4, dtype=int),
            ),
            *(
                np.eye(3, k=1),
                np.arange(4)[[3, 0]],
                np.tril(np.ones((3, 3))),
                np.meshgrid(np.arange(2), [1.0, 2.0]),
                np.mgrid[:2, :3],
            ),
            *(
                np.float32(x[0]),
                np.int8(3),
                np.sqrt(2.0),
                np.result_type(x, 1.0).name,
                np.ndim(x),
                np.size(x),
            ),
        )

    agree(function, numbers(4))


def test_ranges_with_run_time_bounds_have_numpys_values():
    def function(x, start, stop):
        n = len(x)
        spaced = np.linspace(start, stop, n), np.linspace(-1, 1, n, False), np.linspace(x[0], x[1], 9)
        return spaced, np.arange(start, stop, 0.1), np.arange(n, dtype=x.dtype), np.arange(n, -3, -2)

    calls = [(numbers(n), start, stop) for n, start, stop in ((3, 0.3, 1.7), (11, -0.7, 0.7), (99, 2.0, 1.0))]
    assert agree_on_all(function, calls) == 2


def test_a_made_array_is_new_in_each_call():
    def function(x):
        table = np.array([1.0, 2.0, 3.0])
        table[1:] += x
        return table, np.eye(2)

    agree_on_all(function, [(numbers(2),)] * 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(2),
        lambda x: x.sum((0, 0)),
        lambda x: x.mean(axis=0.5),
        lambda x: x[:0].max(),
        lambda x: x[:, :0].argmin(1),
        lambda x: x @ x,
        lambda x: x @ 2,
        lambda x: np.dot(x, x),
        lambda x: np.tensordot(x, x, 1),
        lambda x: np.einsum("ij,ji", x, x),
        lambda x: np.einsum("i", x),
        lambda x: np.einsum("ij->k", x),
        lambda x: np.concatenate([x, x.T]),
        lambda x: np.concatenate([x, x[0]]),
        lambda x: np.stack([x, x.T]),
        lambda x: np.split(x, 2, 1),
        lambda x: np.array([x[0], x[:, 0]]),
        lambda x: np.pad(x, -1),
        lambda x: np.zeros(-1),
        lambda x: np.zeros(2.5),
        lambda x: np.zeros((2**40, 2**40)),
        pytest.param(
            lambda x: np.full(2, 1000, np.int8),
            marks=pytest.mark.skipif(IS_NUMPY_2_0, reason="NumPy 2.0 wraps round"),
        ),
        lambda x: np.copyto(x.astype(int), x),
        lambda x: np.sum(x, no_such_argument=1),
    ],
)
def test_mistakes(function):
    raises_alike(function, numbers(2, 3))


def test_means_and_spreads_of_selected_elements():
    def function(x):
        known = ~np.isnan(x)
        means = x.mean(where=known), np.mean(x, 0, where=known), x.mean(1, where=known[0], keepdims=True)
        return means, x.var(1, where=known, ddof=1), np.std(x, 0, where=known), np.var(x[1], correction=1)

    x = numbers(3, 5)
    x[0, 1] = x[:, 3] = np.nan
    x[1, 3] = 2
    agree(function, x, ulps=4)
    agree(function, x * np.nan)


def test_rounding_into_an_argument():
    agree(lambda x: np.round(x, 1, out=x), numbers(5))
    agree(lambda x, out: np.round(x[0], 1, out=out), numbers(5), numbers(), host=True)
