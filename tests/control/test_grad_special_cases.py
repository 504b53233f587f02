"""Gradients of functions that are built from bits or cases, and of loops that pick single elements."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import assay


def test_the_mantissa_has_a_gradient():
    x = np.array([0.3, 12.0, -5e-300])
    slope = assay.jit(assay.grad(lambda x: np.frexp(x)[0].sum()), strict=True)
    assert_array_equal(slope(x), 2.0 ** -np.frexp(x)[1])


def test_sinc_curves_at_zero():
    assert_allclose(assay.jit(assay.grad(assay.grad(np.sinc)), strict=True)(np.float64(0)), -(np.pi**2) / 3)


def test_a_branch_in_a_loop_does_not_copy_the_gradient_in_each_turn():
    def total(x):
        def step(sum, i):
            return assay.cond(i % 2 == 0, lambda: sum + x[i] ** 2, lambda: sum), None

        return assay.scan(step, 0.0, np.arange(len(x)))[0]

    x = np.arange(4000.0)
    slope = assay.jit(assay.grad(total), strict=True)
    assert_array_equal(slope(x), 2 * x * (x % 2 == 0))
    # The backward loop begins by testing `i % 2` again. From there on, the gradient is updated in place.
    kernels = [kernel.ops for kernel in assay.explain(slope, x).kernels]
    start = max(number for number, ops in enumerate(kernels) if "remainder" in ops)
    assert ["copy"] not in kernels[start:] and "scatter_sum" in kernels[-1]


def test_a_gradient_is_laid_out_like_its_argument():
    x, slope = np.arange(6.0).reshape(2, 3).T, assay.grad(lambda x: (x * x).sum())
    for function in (slope, assay.jit(slope, strict=True)):
        assert_array_equal(function(x), 2 * x)
        assert function(x).flags.f_contiguous
