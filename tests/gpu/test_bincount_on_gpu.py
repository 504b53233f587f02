"""`assay.bincount` on a GPU, for each dtype of weights, with few and many bins, whole and row by row."""

import numpy as np
import pytest
from numpy_semantics import test_sorting_and_counting as on_cpu
from numpy_semantics.test_sorting_and_counting import DTYPES

import assay

pytestmark = pytest.mark.usefixtures("each_gpu")

INDEX_DTYPES = ["int32", "int64", "uint16", "uint32", "uint64"]


def counted(x, weights, bins, axis):
    rows = zip(x, weights, strict=True) if axis == -1 else [(x.ravel(), weights.ravel())]
    sums = np.array([np.bincount(row.astype(int), own, bins)[:bins] for row, own in rows])
    return sums if axis == -1 else sums[0]


# A block's own table holds 7 bins and 1,000, but not 40,000.
@pytest.mark.parametrize(
    ("bins", "axis"),
    [
        *((7, None), (1000, -1), (40_000, None)),
        *(pytest.param(*case, marks=pytest.mark.full) for case in ((7, -1), (1000, None), (40_000, -1))),
    ],
)
@pytest.mark.halved
def test_the_grid(bins, axis):
    rng = np.random.default_rng(bins)
    x = rng.integers(0, bins + 3, (3, 4001)).astype(rng.choice(INDEX_DTYPES))
    x[1, 100:900] = 5  # whole warps that want one bin
    # Sums of small integers are exact in any order. Unsigned ones wrap round, as do those of int8.
    numbers = rng.integers(-3, 4, x.shape)
    weights = [numbers.astype(dtype) for dtype in DTYPES[1:]]

    def function(x, weights):
        options = {"minlength": bins, "maxlength": bins, "axis": axis}
        flags = assay.bincount(x, binary_output=True, **options)
        return flags, *(assay.bincount(x, w, **options) for w in (None, *weights))

    flags, counts, *sums = assay.jit(function, strict=True)(x, weights)
    expected = counted(x, np.ones(x.shape), bins, axis).astype(np.int32)
    np.testing.assert_array_equal(counts, expected, strict=True)
    np.testing.assert_array_equal(flags, np.minimum(expected, 1), strict=True)
    expected = counted(x, numbers, bins, axis).astype(np.int64)
    for got, w in zip(sums, weights, strict=True):
        np.testing.assert_array_equal(got, expected.astype(w.dtype), strict=True)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_a_length_that_comes_from_the_data(dtype):
    on_cpu.test_weights_keep_their_dtype(dtype)


@pytest.mark.full
def test_changing_sizes_and_limits():
    on_cpu.test_numpy_bincount()
    on_cpu.test_bincount_limits_may_change_or_come_from_data()
    for options in ({}, {"axis": -1, "minlength": 4}, {"minlength": 3, "maxlength": 6}):
        on_cpu.test_bincount_options(options)


def test_a_nan_stays_in_its_bin():
    x, weights = np.arange(3000) % 3, np.ones(3000)
    weights[[1, 5, 8]] = np.nan, np.inf, -np.inf
    every = [weights.astype(dtype) for dtype in DTYPES[-4:]]
    for sums in assay.jit(lambda x, every: [assay.bincount(x, w) for w in every], strict=True)(x, every):
        np.testing.assert_array_equal(sums.astype(float), [1000, np.nan, np.nan])


def test_a_negative_bin_raises():
    count = assay.jit(lambda x: assay.bincount(x, minlength=4, maxlength=4), strict=True)
    assert count(np.array([3, 0, 3])).tolist() == [1, 0, 0, 2]
    with pytest.raises(ValueError, match="negative"):
        count(np.array([3, -1, 3]))
