"""Everyday NumPy compiles with no host call, and means what NumPy means."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import assay

from .against_numpy import SPECIAL, agree, agree_on_all, numbers, raises_alike

CLOSE = {"ulps": 64}


def with_nans(*shape, dtype="float32"):
    """Every row and column keeps a number."""
    x = numbers(*shape, dtype=dtype)
    if x.dtype.kind == "f":
        x.flat[1::5] = np.nan
    return x


def splits(x):
    return (
        *(np.array_split(x, 3), np.array_split(x, 4, 1), np.split(x, [1, 3, 2]), np.hsplit(x, 3)),
        *(np.hsplit(x[0], [1]), np.vsplit(x, np.array([1, -1])), np.dsplit(x[None], 3)),
        np.unstack(x, axis=1) if hasattr(np, "unstack") else (),
    )


def joins(x):
    return (
        *(np.hstack([x, x]), np.vstack([x, x[0]]), np.dstack([x, x]), np.column_stack([x, x[:, 0]])),
        *(np.block([[x, x[:, :1]], [x[:1], 1]]), np.block([x[0], 2]), np.tile(x, (2, 1, 2)), np.tile(x, 1)),
        *(np.tile(x[0, 0], np.int64(2)), np.roll(x, np.array([1, 2]), (0, 1)), np.roll(x, (1, 2), 0)),
        *(np.diff(x, prepend=x[0, 0]), np.diff(x, 2, 0, x[:1], x[1:2]), np.diff(x, 0), np.fft.fftshift(x)),
        *(np.delete(x, 1, 0), np.delete(x, -1), np.insert(x, 1, x[0], 0), np.insert(x, -1, 1, 1)),
        *(np.insert(x[0], 3, x[1]), np.fft.ifftshift(x, 0), np.outer(x[0], x), np.kron(x[:2], x)),
    )


def triangles(x):
    n, m = x.shape
    return (
        *(
            np.eye(n),
            np.eye(n, m, 1, x.dtype, "F"),
            np.identity(n, x.dtype),
            np.tri(n),
            np.tri(m, n, -1, bool),
        ),
        *(
            np.triu(x, np.int8(1)),
            np.tril(x[0]),
            np.triu(x[None], -1),
            np.diag(x[:, 0], 2),
            np.diag(x[0], -1),
        ),
        *(np.diagflat(x[:2]), np.trace(x), x.trace(-1, dtype=float), np.linalg.trace(x[None], offset=1)),
    )


def diagonals(x):
    y = x.copy()
    return np.diag(x), x.diagonal(1), np.diagonal(x[::-1], -1), x.diagonal(5), y, y.T.diagonal()[::-1]


def grids(x):
    n, m = x.shape
    return (
        *(np.meshgrid(x[0], x[:, 0], sparse=True), np.meshgrid(x[0], x[:, 0], sparse=True, copy=False)),
        *(np.indices(x.shape), np.indices((n, 2), np.float32, sparse=True), np.mgrid[:n, 1:m], np.mgrid[:n]),
        *(np.ogrid[1:n:2, 0:1:3j], np.mgrid[0:n:0.5, :2], np.mgrid[0:n:5j], np.mgrid[-1:1:0.1, 0:1:4j]),
        *(np.unravel_index(x.argmax(), x.shape), np.diag_indices(n)),
    )


def skipping_nan(x):
    return (
        *(
            np.nansum(x),
            np.nansum(x, 0, float, keepdims=True),
            np.nanprod(x, 1),
            np.nanmax(x),
            np.nanmin(x, 0),
        ),
        *(np.nanmax(x, 1, keepdims=True, initial=1, where=x != 0), np.nanargmax(x), np.nanargmin(x, 1)),
        *(
            np.nanmean(x),
            np.nanmean(x, 0),
            np.nanmean(x * 1.0, 1, where=x != 0),
            np.nanvar(x),
            np.nanvar(x, 0, ddof=1),
        ),
        *(np.nanstd(x, 1, keepdims=True), np.nancumsum(x), np.nancumprod(x, 1), np.nanmedian(x)),
        np.nanmedian(x, 0, keepdims=True),
    )


def quantiles(x):
    return (
        *(np.percentile(x, 30), np.percentile(x, [0, 25, 100], 0), np.quantile(x, 0.75, 1, keepdims=True)),
        *(np.quantile(x, 1), np.nanpercentile(x, 62.5, 0), np.nanquantile(x, [0.25, 0.5])),
        *(np.quantile(x, [0.1, 0.5], 0, method=m) for m in ("lower", "higher", "nearest", "midpoint")),
    )


def statistics(x):
    weights = np.abs(x[:, 0]) + 1
    return (
        *(np.average(x), np.average(x, 0, returned=True), np.average(x, 0, weights, True, keepdims=True)),
        *(
            np.average(x, weights=np.abs(x) + 1),
            np.cov(x),
            np.cov(x, rowvar=False, bias=True),
            np.cov(x[:, 0]),
        ),
        *(np.cov(x[:, 0], x[:, 1], ddof=2), np.cov(x.T, fweights=np.ceil(weights), aweights=weights)),
        *(np.corrcoef(x.T), np.corrcoef(x[:, 0], x[:, 1]), np.corrcoef(x[:, 0])),
    )


def signals(x):
    line, taps, knots = x[:, 0], x[0], np.cumsum(np.abs(x[:, 1]) + 1.0)
    return (
        *(np.gradient(x), np.gradient(x, 0.5, axis=0, edge_order=2), np.gradient(line, knots)),
        *(np.gradient(x, knots, 2, edge_order=2), np.trapezoid(x), np.trapezoid(x, knots, axis=0)),
        *(np.polyval(taps, x), np.polyval([1, 2.5], line[0]), np.cross(x, taps), np.cross(x.T, taps, axis=0)),
        *(f(line, k, mode) for f in (np.convolve, np.correlate) for k in (taps, taps[:2]) for mode in MODES),
        *(np.correlate(taps[:2], line, "same"), np.convolve(taps, line), np.vander(line, 3)),
        *(
            sliding_window_view(x, (2, 2)),
            sliding_window_view(x * 2, 3, 0).max(-1),
            np.interp(x, knots, line),
        ),
    )


def cases(x):
    return (
        *(np.select([x > 1, x[0] < 0], [x, 2], -1), np.select([x > 0], [1.5]), np.isclose(x, x[0], atol=1)),
        *(np.isclose(x, 1), np.isclose(1, x, equal_nan=True), np.nan_to_num(x), np.nan_to_num(x[0, 0])),
        *(np.nan_to_num(x, nan=2, posinf=3, neginf=-4), np.isposinf(x), np.isneginf(x)),
    )


MODES = ("full", "same", "valid")
EXACT = [splits, joins, triangles, diagonals, grids, cases]
ROUNDED = [skipping_nan, quantiles, statistics, signals]


def example(function, rows, dtype="float32"):
    return (with_nans if function is skipping_nan else numbers)(rows, 3, dtype=dtype)


def options(function):
    return {} if function in EXACT else {"ulps": 64, "layout": function is not quantiles}


@pytest.mark.parametrize("function", EXACT + ROUNDED)
@pytest.mark.halved
def test_they_agree_and_sizes_stay_symbolic(function):
    calls = [(example(function, rows, "float64"),) for rows in (4, 9, 5, 14, 7)]
    assert agree_on_all(function, calls, **options(function)) == 2


@pytest.mark.parametrize("function", EXACT + ROUNDED)
@pytest.mark.parametrize(
    ("dtype", "order"),
    [
        ("float32", "F"),
        *(pytest.param(d, o, marks=pytest.mark.full) for d in ("int8", "int64", "float16") for o in "CF"),
    ],
)
def test_other_dtypes_and_orders(function, dtype, order):
    agree(function, example(function, 5, dtype).copy(order), **options(function))


@pytest.mark.parametrize("function", [splits, joins, triangles, diagonals, skipping_nan])
@pytest.mark.full
def test_booleans(function):
    agree(function, numbers(5, 3, dtype=bool), **options(function))


def test_special_numbers():
    x = np.array(SPECIAL, np.float32).reshape(4, 3)
    agree(lambda x: (cases(x), np.nan_to_num(x[1:], copy=False)), x)
    agree(
        lambda x: [np.convolve(x.ravel(), x[3, :2]), np.convolve(x[1], x[3, :2]), np.sinc(x[:2] / 4)],
        x,
        **CLOSE,
    )


def test_rows_of_nothing_but_nan():
    def reductions(x):
        functions = np.nansum, np.nanmax, np.nanmin, np.nanmean, np.nanstd, np.nanmedian
        return (
            [f(x, 1) for f in functions],
            np.nanvar(x, 1, ddof=1),
            np.nanquantile(x, 0.5, 1),
            np.quantile(x, 0, 1),
        )

    nan, inf = np.nan, np.inf
    agree(
        reductions,
        np.array([[nan, nan, nan], [nan, -inf, nan], [inf, 1, nan], [nan, 2, nan], [3, 1, 2]]),
        **CLOSE,
    )


def test_empty_and_0d_arrays():
    def of_empty(x):
        return (
            *(
                np.array_split(x, 2),
                np.diag(x),
                np.diag(x[:, 0], 1),
                np.trace(x),
                np.tri(*x.shape),
                np.triu(x),
            ),
            *(np.nansum(x, 0), np.nanmean(x, 0), np.nanmax(x, 1), np.nanargmax(x, 1), np.nanmedian(x, 0)),
            *(np.interp(x, [1, 2], [3, 4]), np.indices(x.shape), np.mgrid[: len(x), :2], np.kron(x, x)),
        )

    def of_0d(x):
        return (
            *(np.nansum(x), np.nanmax(x), np.nanmean(x), np.nanstd(x), np.nanargmin(x), np.nanmedian(x)),
            *(
                np.roll(x, 1),
                np.tile(x, 2),
                np.repeat(x, 2),
                np.interp(x, [-9, 9], [0, 18]),
                np.isclose(x, 1),
            ),
            *(np.percentile(x, 50), np.average(x), np.flip(x), np.nancumsum(x), np.select([x > 0], [x])),
        )

    agree(of_empty, numbers(0, 3))
    agree(of_0d, numbers())


def test_sizes_and_shifts_from_data():
    def function(x):
        y = x[x > 0]
        return (
            *(
                np.diff(y),
                np.roll(y, 2),
                np.roll(x, -x.argmax()),
                np.append(y, 1),
                np.tile(y, 2),
                np.flipud(y),
            ),
            *(
                np.array_split(y, 2),
                np.split(x, [x.argmin()]),
                np.nanmean(y),
                np.percentile(y, 25),
                np.cov(y),
            ),
            *(
                np.average(y, weights=y),
                np.interp(x, np.sort(y), y),
                np.diag(y),
                np.trapezoid(y),
                np.eye(len(y)),
            ),
        )

    assert (
        agree_on_all(function, [(numbers(12, dtype="float64", seed=seed),) for seed in range(4)], **CLOSE)
        == 1
    )


def test_ranges_and_stacks_of_sizes_from_data():
    def function(x):
        top, y = x.argmax(), x[x > 0]
        ranges = (
            np.arange(top + 1),
            np.arange(9, top, -2),
            np.arange(top - 5, 3, dtype=float),
            np.arange(1, len(y)),
        )
        return ranges, np.arange(top.astype(np.int8)), np.stack([y, x[-x < 0]]), np.vstack([x[-x < 0], y])

    assert agree_on_all(function, [(numbers(12, seed=seed),) for seed in range(8)]) == 1


def test_interp_at_its_edges():
    def function(x, xp, fp, left):
        return np.interp(x, xp, fp), np.interp(x, xp, fp, left, -7), np.interp(x, xp[:1], fp[:1], left, 5)

    nan, inf = np.nan, np.inf
    x = np.array([-inf, -1, 0, 0.5, 1, 1.25, 2, 2.5, 3, 3.5, 4, 9, inf, nan])
    tables = [
        ([0, 1, 2, 3, 4], [1, 5, -2, 0, 8]),
        ([0, 1, 2, 3, 4], [inf, inf, 1, -inf, nan]),
        ([0, 1, 1, 3, 3], [1, 2, 3, 4, 5]),
        ([-inf, 1, 2, 3, inf], [2, 2, 3, 4, 5]),
    ]
    calls = [(x, np.array(xp, float), np.array(fp, float), 0.5 + n) for n, (xp, fp) in enumerate(tables)]
    assert agree_on_all(function, calls, ulps=2) == 1


def test_interp_with_a_period():
    calls = [(numbers(20) * 4, np.array([7, -1, 2.5, 4]), numbers(4), period) for period in (6.0, -9.5)]
    assert agree_on_all(lambda x, xp, fp, period: np.interp(x, xp, fp, period=period), calls, **CLOSE) == 1


def test_a_diagonal_is_a_view():
    def function(x):
        seen, windows = np.diag(x), sliding_window_view(x[0], 2)
        x += 1
        np.fill_diagonal(x[1:], x[0, :2] * 9)
        return seen * 1, windows * 1

    assert agree_on_all(function, [(numbers(n, n),) for n in (3, 4, 6)]) == 2


@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (5, 2), (2, 2, 2), (0, 2)])
def test_fill_diagonal(shape):
    def function(x, y, z):
        np.fill_diagonal(x, np.inf)
        np.fill_diagonal(y, [1.5, 2])
        np.fill_diagonal(z.T, x)

    agree(function, numbers(*shape), numbers(*shape, dtype="int16"), numbers(*shape))


def test_large_arrays_and_long_kernels():
    def function(x, m):
        return (
            np.convolve(x, x[:5], "same"),
            np.correlate(x, x[:200]),
            np.diag(m @ m),
            np.trace(m),
            m.diagonal(3) + 1,
        )

    agree(function, numbers(100_000, dtype="float64"), numbers(300, 300, dtype="float64"), **CLOSE)


def test_the_program_check_follows_windows_and_diagonals():
    def function(x):
        return np.convolve(x.ravel(), x[0, :5], "same"), np.diag(x, 1) * 2

    jitted, x = assay.jit(function, strict=True), numbers(700, 700)
    jitted(x)
    (verdict,) = assay.explain(jitted, x).program_checks
    assert verdict.startswith("passed")


def test_powers_of_a_matrix():
    agree(lambda x: [np.linalg.matrix_power(x, n) for n in (0, 1, 2, 5)], numbers(2, 3, 3, dtype="int64"))


def test_bounds_of_a_grid_from_data():
    agree(lambda x: np.mgrid[x.min() : x.max() : 5j, 0 : x[0] : 3j], numbers(6, dtype="float64"), ulps=2)


MISTAKES = [
    lambda x: np.hsplit(x, 2),
    lambda x: np.dsplit(x, 1),
    lambda x: np.stack([x[x > 99], x[x < 99]]),
    lambda x: np.vstack([x[x < 99], x[0]]),
    lambda x: np.arange(x.argmax() + 2**61),
    lambda x: np.eye(len(x) - 3),
    lambda x: np.diag(x[None]),
    lambda x: np.diagonal(x, axis2=0),
    lambda x: np.diag(x).fill(0),
    lambda x: np.fill_diagonal(x[0], 1),
    lambda x: np.mgrid[3 : len(x), :2],
    lambda x: np.nanargmax(x * np.nan, 0),
    lambda x: np.nanmax(x[:0]),
    lambda x: np.nanmean(x, dtype=int),
    lambda x: np.percentile(x, x.max() + 100),
    lambda x: np.average(x, weights=x * 0),
    lambda x: np.average(x, weights=x[0]),
    lambda x: np.cov(x, aweights=-np.abs(x[0])),
    lambda x: np.interp(x, x[0], x[:, 0]),
    lambda x: np.interp(x, x[x > 99], x[x > 99]),
    lambda x: np.interp(x, x[0], x[1], period=x[0, 0] * 0),
    lambda x: np.gradient(x, edge_order=2),
    lambda x: np.convolve(x[0], x[0, :0]),
    lambda x: sliding_window_view(x, 4, 1),
    lambda x: np.unravel_index(x.argmax() + 6, x.shape),
    lambda x: np.delete(x, 2, 0),
    lambda x: np.select([x], [x]),
]


@pytest.mark.parametrize("function", MISTAKES)
def test_mistakes(function):
    raises_alike(function, numbers(2, 3))


SMOOTH = [
    lambda x: np.trace(x @ x.T) + np.sum(np.diag(x, 1) ** 3) + np.diag(x[0], 1).var(),
    lambda x: np.sum(np.convolve(x[:, 0], x[0]) ** 2) + sliding_window_view(x, (2, 2)).prod((2, 3)).sum(),
    lambda x: np.sum(np.interp(x[0] * 3, np.cumsum(x[:, 1] ** 2) - 2, x[:, 2]) ** 2),
    lambda x: np.nanstd(x * [1, np.nan, 1]) + np.nanmax(x + np.array([np.nan, 0, 0])) + np.percentile(x, 35),
    lambda x: (
        np.corrcoef(x.T)[0, 1] + np.sum(np.gradient(x, axis=0) ** 2) + np.sum(np.roll(x, 1) * np.triu(x))
    ),
]


@pytest.mark.parametrize("function", SMOOTH)
def test_gradients_match_finite_differences(function):
    x = np.random.default_rng(1).normal(size=(5, 3))
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    expected = np.reshape([function(x + step) - function(x - step) for step in steps], x.shape) / 2e-6
    np.testing.assert_allclose(assay.jit(assay.grad(function), strict=True)(x), expected, 1e-5, 1e-6)


def test_diagonals_and_windows_are_batched():
    def function(x):
        return np.diag(x) + np.convolve(x[0], x[1], "same")

    x = numbers(4, 3, 3)
    np.testing.assert_array_equal(assay.jit(assay.vmap(function), strict=True)(x), list(map(function, x)))
