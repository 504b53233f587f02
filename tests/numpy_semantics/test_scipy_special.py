"""Softmax and its kin from `scipy.special`."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import assay

X = np.array([[0, -50, -60], [3, 3, 1], [np.inf, 1, 2], [-np.inf] * 3, [np.nan, 1, 2], [1e4, -1e4, 9999]])


@pytest.mark.parametrize("function", [special.softmax, special.log_softmax, special.logsumexp])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_means_what_scipy_means(function, dtype):
    def forms(x):
        return function(x, axis=1), function(x[:2]), function(x[1::4], 0)

    x = X.astype(dtype)
    # Before 1.15, SciPy's logsumexp drops a term that is below the greatest one's last digit.
    least = 2 * np.exp(-50) if function is special.logsumexp else 0
    with np.errstate(all="ignore"):
        for got, expected in zip(assay.jit(forms, strict=True)(x), forms(x), strict=True):
            assert type(got) is type(expected)
            assert_allclose(got, expected, 8 * np.finfo(dtype).eps, least, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logsumexp_keeps_terms_far_below_the_greatest(dtype):
    got = assay.jit(lambda x: special.logsumexp(x, axis=1), strict=True)(X.astype(dtype))
    assert_allclose(got[0], math.log1p(math.exp(-50) + math.exp(-60)), 8 * np.finfo(dtype).eps)


def test_logsumexp_has_its_derivatives_at_a_tie():
    def slope(x):
        return assay.grad(lambda x: special.logsumexp(x, keepdims=True).sum())(x)

    x, p = X[1], special.softmax(X[1])
    assert_allclose(assay.jit(slope, strict=True)(x), p)
    assert_allclose(assay.grad(lambda x: slope(x)[0])(x), p[0] * (np.eye(3)[0] - p))
