"""Long filters and close search values take quicker paths than short and scattered ones."""

import numpy as np
import pytest

import assay

from .against_numpy import agree_on_all, numbers


@pytest.mark.halved
@pytest.mark.parametrize(("function", "mode"), [(np.correlate, "full"), (np.convolve, "same")])
def test_taps_that_are_not_finite_spoil_only_the_outputs_that_they_reach(function, mode):
    signal, calls = numbers(150, dtype="float64"), []
    for odd in (1.0, np.inf, np.nan):
        calls.append((signal, taps := numbers(130, dtype="float64")))
        taps[20] = odd
    assert agree_on_all(lambda a, v: function(a, v, mode), calls, ulps=1) == 1


@pytest.mark.full
def test_a_long_filter_has_a_gradient_and_a_batch_and_any_length():
    def filtered(a, v):
        return np.convolve(a, v)

    signal, taps = numbers(150, dtype="float64"), numbers(3, 130, dtype="float64")
    slope = assay.grad(lambda v: filtered(signal, v).sum())
    for form in (slope, assay.jit(slope, strict=True)):
        np.testing.assert_allclose(form(taps[0]), np.full(130, signal.sum()))
    batched = assay.jit(assay.vmap(lambda v: filtered(signal, v)), strict=True)
    np.testing.assert_allclose(batched(taps), [filtered(signal, row) for row in taps])
    agree_on_all(filtered, [(numbers(n + 9), numbers(n)) for n in (200, 140, 300, 5)], ulps=1)


@pytest.mark.parametrize("side", ["left", "right"])
def test_sorted_values_with_ties_and_nans_find_their_places(side):
    table = np.sort(np.r_[numbers(300, dtype="float64"), np.nan, np.nan])
    grid = np.r_[np.repeat(np.arange(-48, 48) / 8, 21), [np.nan] * 37]
    calls = [(table, grid), (table, grid[::-1].copy()), (table, np.full_like(grid, 0.5))]
    agree_on_all(lambda a, v: np.searchsorted(a, v, side), calls)
