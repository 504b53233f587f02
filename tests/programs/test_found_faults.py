"""Faults that random programs have shown, each cut down to a line or two."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import assay


def test_einsum_computes_nothing_in_bfloat16():
    with pytest.raises(TypeError, match="invalid data type for einsum"):
        assay.jit(lambda x: np.einsum("ij->", x), strict=True)(np.ones((2, 2), bfloat16))


@pytest.mark.parametrize("number", [0.1, 3, True])
def test_where_promotes_bfloat16_as_numpy_does(number):
    def function(x, number):
        return np.where(x, number, x), np.where(x, x, number), np.where(x, number, x[0])

    x = np.array([0, 2], bfloat16)
    for got, expected in zip(assay.jit(function, strict=True)(x, number), function(x, number), strict=True):
        assert (got.dtype, got.tolist()) == (expected.dtype, expected.tolist())


def test_a_float64_with_a_copied_sign_narrows_to_float16():
    def function(x):
        return np.copysign(x + 3, -x).astype(np.float32).astype(np.float16)

    x = np.linspace(-1, 1, 15)
    np.testing.assert_array_equal(assay.jit(function, strict=True)(x), function(x), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_product_whose_two_sides_are_one_element(dtype):
    def function(x):
        ones = np.ones_like(x)
        return np.inner(np.swapaxes(ones, 0, 1), np.swapaxes(ones, 0, 1))

    fast = assay.jit(function, strict=True)
    for x in (np.zeros((7, 3), dtype), np.zeros((2, 17), dtype), np.zeros((40, 50), dtype)):
        np.testing.assert_array_equal(fast(x), function(x), strict=True)


def test_a_bool_element_takes_the_truth_of_an_array_of_size_1():
    def function(x, size):
        flags = x < 0
        flags[1] = x[None, :size] / 4
        return flags

    fast, x = assay.jit(function, strict=True), np.arange(1.0, 4.0)
    np.testing.assert_array_equal(fast(x, 1), function(x, 1), strict=True)
    with pytest.raises(ValueError):
        fast(x, 2)


def test_a_slice_that_is_flattened_is_checked_at_sizes_that_are_neither_empty_nor_huge():
    def function(x, start):
        return np.outer(x[start:], x)

    fast = assay.jit(function, strict=True)
    for shape, start in (((9, 9), 2), ((9, 9), 3), ((17, 7), 2)):
        x = np.arange(np.prod(shape), dtype=float).reshape(shape)
        np.testing.assert_array_equal(fast(x, start), function(x, start), strict=True)
