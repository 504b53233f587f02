"""Sorts, selections and gathers in NEON code."""

import numpy as np
import pytest
from test_neon_kernels import assert_equal, real, run, whole, with_nan

import assay

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")


def argsort(x):
    return np.argsort(x, kind="stable")


CASES = {
    "sort": (lambda x: np.sort(x), with_nan(real(3, 1003))),
    "argsort": (argsort, with_nan(whole(2003, dtype=float))),
    "nonzero": (lambda x: np.flatnonzero(x > 1), real(1003)),
    "short rows": (lambda x: np.sort(x), real(101, 5)),
}
MORE_CASES = {
    "long row": (lambda x: np.sort(x), real(100_003, dtype=float)),
    "columns": (lambda x: np.sort(x, axis=0), whole(101, 37, dtype=np.int32)),
    "top-k": (lambda x: assay.nn.top_k(x, 7)[1], real(2, 1003)),
    "gather": (lambda x, i: x[i], real(9), whole(1003, dtype=np.int64)),
}


@pytest.mark.parametrize(
    "kind", [*CASES, *(pytest.param(name, marks=pytest.mark.full) for name in MORE_CASES)]
)
def test_an_ordering_gives_numpys_result(neon, kind):
    function, *arguments = (CASES | MORE_CASES)[kind]
    assert_equal(run(neon, assay.jit(function, strict=True), *arguments), function(*arguments))


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_close_values_walk_through_a_table(neon, dtype):
    rng = np.random.default_rng(0)
    table = np.sort(rng.integers(0, 1500, 1500)).astype(dtype)
    values = (750 + 800 * np.sin(np.linspace(0, 7, 9001))).astype(dtype)
    found = assay.jit(lambda a, v: np.searchsorted(a, v), strict=True)(table, values)
    np.testing.assert_array_equal(found, np.searchsorted(table, values))
    assert neon.launches
