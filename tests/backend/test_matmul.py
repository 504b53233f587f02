"""Whole numbers make every order of summing exact, so one dropped or doubled term shows."""

import itertools

import numpy as np
import pytest

import assay

rng = np.random.default_rng(0)


def whole(shape, dtype=np.float32):
    return rng.integers(-3, 4, shape).astype(dtype)


SHAPES = [
    (2, 5, 2),
    (7, 33, 17),
    (64, 64, 64),
    (101, 1100, 131),
    (3, 700, 900),
    (900, 40, 3),
    (20, 9000, 11),
    (1, 600, 700),
    (700, 600, 1),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("m", "k", "n"), SHAPES)
@pytest.mark.halved
def test_every_transposition(each_target, dtype, m, k, n):
    a, b = whole((m, k), dtype), whole((k, n), dtype)
    args = [a, np.asfortranarray(a), b, np.asfortranarray(b)]

    def products(a, a_t, b, b_t):
        return a @ b, a_t @ b, a @ b_t, np.ascontiguousarray((a_t @ b_t).T).T

    for result in assay.jit(products, strict=True)(*args):
        np.testing.assert_array_equal(result, a @ b, strict=True)


def test_a_wide_transposed_operand_in_several_blocks_each_way():
    compiled = assay.jit(lambda a, b: a.mT @ b, strict=True)
    for m, k, n in [(403, 300, 790), (70, 131, 1203), (1100, 3, 99)]:
        a, b = whole((2, k, m)), whole((2, k, n))
        np.testing.assert_array_equal(compiled(a, b), a.mT @ b, strict=True)


def test_symbolic_sizes_reuse_one_program(each_target):
    def layer(x, w, b):
        return np.maximum(x @ w + b, 0)

    compiled, before = assay.jit(layer, strict=True), assay.stats()["compiles"]
    sizes = [
        (30, 40, 50),
        (31, 42, 53),
        *itertools.product([0, 1, 5, 70], [0, 1, 513, 1300], [0, 1, 15, 200]),
    ]
    for m, k, n in sizes:
        args = whole((m, k)), whole((k, n)), whole(n)
        np.testing.assert_array_equal(compiled(*args), layer(*args), strict=True)
    assert assay.stats()["compiles"] - before == 2


def test_a_long_symbolic_sum_is_split_at_any_length():
    compiled = assay.jit(lambda x, y: x.T @ y + 1, strict=True)
    for k in (5000, 6000, 0, 1, 511, 512, 513, 100_001):
        x, y = whole((k, 9)), whole((k, 20))
        np.testing.assert_array_equal(compiled(x, y), x.T @ y + 1)


@pytest.mark.parametrize("layout", [lambda w: w, lambda w: w[:, ::-1, 3:], lambda w: w[1].T[:600]])
def test_constant_weights(each_target, layout):
    w = layout(assay.constant(whole((2, 600, 600))))
    compiled = assay.jit(lambda x: x @ w, strict=True)
    for rows in (9, 40, 3):
        x = whole((2, rows, 600))
        np.testing.assert_array_equal(compiled(x), x @ w)


@pytest.mark.parametrize("shape", [(2, 300, 201), (1, 5000, 128), (1, 130, 700)])
def test_a_matrix_times_its_own_transpose(each_target, shape):
    def grams(x):
        return x.swapaxes(1, 2) @ x + x[:, :1], x[:, :400] @ x[:, :400].swapaxes(1, 2)

    compiled = assay.jit(grams, strict=True)
    for x in (whole(shape), whole((shape[0], shape[1] + 3, shape[2] + 1))):
        for result, expected in zip(compiled(x), grams(x), strict=True):
            np.testing.assert_array_equal(result, expected)


def test_a_product_is_added_to_an_argument_in_place():
    def accumulate(c, a, b):
        c += a @ b
        a[...] = a @ b

    args = [whole((600, 600)) for _ in range(3)]
    expected = [x.copy() for x in args]
    accumulate(*expected)
    assay.jit(accumulate, strict=True)(*args)
    np.testing.assert_array_equal(args, expected)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.int64])
def test_integers_wrap_and_bools_are_logical(each_target, dtype):
    a, b = (rng.integers(0, 2**62, shape) for shape in ((3, 37, 50), (50, 21)))
    a, b = ((x % 11 == 0 if dtype is bool else x.astype(dtype)) for x in (a, b))
    np.testing.assert_array_equal(assay.jit(np.matmul, strict=True)(a, b), a @ b, strict=True)


def test_infinities_stay_in_their_row_and_column():
    a, b = whole((13, 20)), whole((20, 19))
    a[12, 3], b[5, 18] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(assay.jit(lambda a, b: a @ b, strict=True)(a, b), a @ b)
