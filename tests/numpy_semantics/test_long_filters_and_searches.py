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


def close_values(rng, count):
    """Places along a table of `count` entries: rising, falling, wandering and jumping, and past both ends."""
    line = np.linspace(-20, count + 20, 4000)
    wandering = count / 2 + np.cumsum(rng.normal(0, 3, line.size))
    return line, line[::-1], wandering, rng.permutation(line.reshape(-1, 100)).ravel()


@pytest.mark.parametrize(
    ("dtype", "side"),
    [
        pytest.param(dtype, side, marks=() if (dtype, side) == ("f8", "left") else pytest.mark.full)
        for dtype in ("f8", "f4", "i4", "u8")
        for side in ("left", "right")
    ],
)
def test_close_values_walk_to_the_places_that_a_search_finds(dtype, side):
    rng = np.random.default_rng(0)
    search = assay.jit(lambda a, v: np.searchsorted(a, v, side), strict=True, check="off")
    for count in (700, 2, 5, 128, 129, 257, 3000):
        table = np.sort(rng.integers(0, count, count)).astype(dtype)
        for line in close_values(rng, count):
            values = line.round().clip(0 if dtype == "u8" else -np.inf).astype(dtype)
            if table.dtype.kind == "f" and count > 128:
                table[0], table[-3:] = -np.inf, [np.inf, np.nan, np.nan]
                values[rng.integers(0, values.size, 12)] = [np.nan, np.inf, -np.inf] * 4
            np.testing.assert_array_equal(search(table, values), np.searchsorted(table, values, side))
            # In a table that is not sorted, a value's place must not depend on the values before it.
            spoiled, order = table.copy(), rng.permutation(values.size)
            spoiled[rng.integers(0, count, 2 + count // 200)] = rng.choice(table, 2 + count // 200)
            np.testing.assert_array_equal(search(spoiled, values)[order], search(spoiled, values[order]))


@pytest.mark.full
def test_interp_on_a_fine_grid_that_hits_the_knots():
    rng = np.random.default_rng(0)
    knots, heights = np.sort(rng.integers(0, 900, 900)).astype(float), rng.normal(size=900)
    heights[rng.integers(0, 900, 30)] = [np.nan, np.inf, -np.inf] * 10
    interp = assay.jit(lambda x: np.interp(x, knots, heights), strict=True)
    for line in close_values(rng, 900):
        x = (4 * line).round() / 4
        np.testing.assert_allclose(interp(x), np.interp(x, knots, heights), atol=1e-14)
