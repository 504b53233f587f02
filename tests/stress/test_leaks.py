"""Tables that last as long as the process must not keep what a user makes and drops."""

import functools
import gc
import weakref

import numpy as np
import pytest

import assay


def as_ufunc(function):
    return np.frompyfunc(function, 1, 1)


def named_as_numpys(function):
    return functools.wraps(np.sum)(lambda x: function(x))


@pytest.mark.parametrize("wrap", [as_ufunc, named_as_numpys])
def test_grad_does_not_keep_the_functions_that_it_calls(wrap):
    def differentiate():
        def double(number):
            return 2 * number

        wrapped, log = wrap(double), []

        def loss(x):
            log.append("called")  # so it runs on the real objects
            return (x * wrapped(3.0)).sum()

        np.testing.assert_array_equal(assay.grad(loss)(np.ones(2)), [6, 6])
        return weakref.ref(double)

    watched = differentiate()
    gc.collect()
    assert watched() is None
