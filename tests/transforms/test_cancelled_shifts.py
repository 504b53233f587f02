"""A maximum gets no gradient only where the result does not depend on it."""

import numpy as np
import pytest

import assay


def shifted(x, axis=-1):
    return x - x.max(axis=axis, keepdims=True)


def normalised(e, axis=-1):
    return e / e.sum(axis=axis, keepdims=True)


def log_softmax(x):
    return (s := shifted(x)) - np.log(np.exp(s).sum(axis=-1, keepdims=True))


def logsumexp(x):
    return (top := x.max(axis=-1)) + np.log(np.exp(x - top[:, None]).sum(axis=-1))


CANCELLED = {
    "softmax": lambda x: normalised(np.exp(shifted(x))),
    "columns": lambda x: (e := np.exp(x - x.max(axis=0))) / e.sum(axis=0),
    "whole": lambda x: (e := np.exp(x - x.max())) / e.sum(),
    "weighted": lambda x: normalised(np.exp(shifted(x)) * (2 + np.sin(x))),
    "log_softmax": log_softmax,
    "logsumexp": logsumexp,
}
KEPT = {
    "not normalised": lambda x: np.exp(shifted(x)),
    "another axis": lambda x: normalised(np.exp(shifted(x)), axis=0),
    "sums turned round": lambda x: (e := np.exp(shifted(x))) / e.sum(axis=-1),
    "maxima turned round": lambda x: normalised(np.exp(x - x.max(axis=-1))),
    "a small term": lambda x: (e := np.exp(shifted(x))) / (e.sum(axis=-1, keepdims=True) + 0.5),
    "no exp": lambda x: normalised(shifted(x)),
    "squared": lambda x: (e := np.exp(shifted(x))) * e / e.sum(axis=-1, keepdims=True),
    "used again": lambda x: normalised(e := np.exp(shifted(x))) + e,
    "not added back": lambda x: np.log(np.exp(shifted(x)).sum(axis=-1)),
    "added to the scaled": lambda x: (top := x.max(axis=0)) + np.exp(x - top),
}


@pytest.mark.parametrize("name", [*CANCELLED, *KEPT])
def test_against_finite_differences(name):
    function, rng = (CANCELLED | KEPT)[name], np.random.default_rng(0)
    x, step = rng.standard_normal((2, 4, 4))
    weights = rng.standard_normal(function(x).shape)

    def loss(x):
        return (function(x) * weights).sum()

    gradient = assay.jit(assay.grad(loss), strict=True)
    expected = (loss(x + 1e-6 * step) - loss(x - 1e-6 * step)) / 2e-6
    assert (gradient(x) * step).sum() == pytest.approx(expected, rel=1e-6)
    looks_for_ties = any("equal" in kernel.ops for kernel in assay.explain(gradient, x).kernels)
    assert looks_for_ties == (name in KEPT)
