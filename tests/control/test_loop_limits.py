"""Loops without `strict`, and of complex numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import assay


def thrice(step, x):
    return assay.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, step(s[1])), (0, x))[1]


def test_the_gradient_of_a_while_loop_needs_no_strict():
    slope, before = assay.jit(assay.grad(lambda x: thrice(np.square, x).sum())), assay.stats()["fallbacks"]
    assert_allclose(slope(np.array([1.0, 2.0])), [8, 8 * 2**7])
    assert assay.stats()["fallbacks"] == before


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_complex_state_costs_only_host_calls(dtype):
    z, before = np.array([1 + 1j, 0.5j], dtype), assay.stats()["fallbacks"]

    def both(z):
        return thrice(lambda z: z * z, z), assay.scan(lambda c, x: (c * x, c), dtype(2 - 1j), z)[1]

    with pytest.warns(assay.AssayWarning, match="complex numbers are not compiled"):
        powers, products = assay.jit(both)(z)
    assert_allclose(powers, z**8, 1e-5, strict=True)
    assert_allclose(products, [2 - 1j, 3 + 1j])
    assert assay.stats()["fallbacks"] == before
