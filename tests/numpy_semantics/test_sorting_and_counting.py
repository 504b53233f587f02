"""Taking, sorting, searching, counting and `ufunc.at`."""

import ml_dtypes
import numpy as np
import pytest

import assay

from .against_numpy import SPECIAL, agree, agree_on_all, numbers, raises_alike

DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", ml_dtypes.bfloat16, "float32", "float64"),
]
ODD = np.array(SPECIAL * 2, np.float32)


@pytest.fixture(autouse=True)
def compared_with_numpy_only(request, monkeypatch):
    """These tests compile many kernels, and Assay's own checks would double their time."""
    if not request.node.get_closest_marker("full"):
        monkeypatch.setenv("ASSAY_CHECK", "off")


def first_by_default(count, cases):
    return [*cases[:count], *(pytest.param(case, marks=pytest.mark.full) for case in cases[count:])]


def bins(count, below, dtype="int32", seed=0):
    return np.random.default_rng(seed).integers(0, below, count).astype(dtype)


def test_taking_and_putting():
    def function(x, i, far, rows):
        np.put(x.T, i, [7, 8])
        x.put(far, i, mode="wrap")
        np.put(x[1], far, 5, "clip")
        np.put_along_axis(x, rows, x[:, :2] * 2, 1)
        return (
            *(np.take(x, i), x.take(i[:, None], 1), np.take(x, far, 0, mode="wrap"), np.take(x, 1, -1)),
            *(
                np.take(x.T, far, 1, mode="clip"),
                np.take(x, i[0]),
                np.take(x, [], 1),
                np.take(x[0], i, out=x[1, :3]),
            ),
            *(
                np.take_along_axis(x, rows, 1),
                np.take_along_axis(x, rows[:1, :1], 0),
                np.take_along_axis(x, i, None),
            ),
        )

    calls = [
        (numbers(n, 4), np.array([2, -1, 2]), np.array([-9, 50, 1]), bins((n, 2), 2) - 1) for n in (3, 2, 5)
    ]
    assert agree_on_all(function, calls) == 2


def test_finding_positions():
    def function(x, flags):
        return (
            *(
                np.nonzero(x > 1),
                x[0].nonzero(),
                np.where(x[:, 1] > 0),
                np.flatnonzero(x.T),
                np.argwhere(x < 0),
            ),
            *(np.compress(flags, x, 1), x.compress(flags), np.extract(x > 0, x.T), np.argwhere(x[0, 0, 0])),
            *(np.repeat(x, flags * 2 + (flags[0] > 0), 1), np.repeat(x, [1, 0], 2), x.repeat(flags.sum())),
        )

    calls = [(numbers(n, 3, 2) * k, np.array([1, 0, 2]) * k) for n, k in ((2, 1), (3, 1), (1, 0), (7, 1))]
    assert agree_on_all(function, calls) == 2


@pytest.mark.parametrize("dtype", first_by_default(1, ["float16", "bool", "int8", "uint64", "float64"]))
def test_sorting(dtype):
    def function(x):
        x[1].sort()
        return np.sort(x, 0), np.sort(x.T), np.sort(x, None), x.argsort(0, kind="stable"), np.lexsort(x[:3])

    assert agree_on_all(function, [(numbers(n, 5, dtype=dtype) + False,) for n in (3, 4, 20)]) == 2


def test_a_stable_sort_keeps_the_order_of_zeros():
    agree(
        lambda x: (np.sort(x, kind="stable"), np.sort(x[::-1], stable=True), np.argsort(x, stable=True)), ODD
    )


def test_partitions():
    x = numbers(4, 9)
    values, order = assay.jit(lambda x: (np.partition(x, 3), np.argpartition(x, [3, -1])), strict=True)(x)
    for rows in (values, np.take_along_axis(x, order, 1)):
        np.testing.assert_array_equal(np.sort(rows), np.sort(x))
        assert (rows[:, :3] <= rows[:, 3:4]).all()
        assert (rows[:, 4:] >= rows[:, 3:4]).all()


@pytest.mark.parametrize("dtype", first_by_default(1, ["float32", "int16"]))
def test_median(dtype):
    def function(x):
        return np.median(x), np.median(x, 0), np.median(x, (0, 2), keepdims=True), np.median(x[x > 1])

    calls = [(numbers(n, 3, 2, dtype=dtype),) for n in (2, 3, 4, 1, 0)]
    if dtype == "float32":
        calls += [(ODD.reshape(4, 3, 2),), (np.full((3, 3, 2), 3e38, dtype),)]
    assert agree_on_all(function, calls) == 2


def test_unique():
    rows = [
        ODD[2:12].reshape(5, 2),
        np.full((3, 2), np.nan, np.float32),
        *(numbers(n, 2) + 9 for n in (30, 1, 0)),
    ]
    assert agree_on_all(lambda x: np.unique(x, True, True, True), [(x,) for x in rows]) == 2


@pytest.mark.parametrize("x", first_by_default(1, [np.tile(ODD[2:12], 2), numbers(4, 9, dtype="int8") // 8]))
def test_the_other_forms_of_unique(x):
    def function(x):
        return (
            np.unique(x),
            np.unique_all(x),
            np.unique_counts(x).counts,
            np.unique_inverse(x),
            np.sort(np.unique_values(x)),
        )

    agree(function, x)


@pytest.mark.full
def test_unique_rows():
    def function(x):
        return np.unique(x, True, True, True, axis=0), np.unique(x.T[:, None], axis=-1)

    rows = [numbers(n, 2, dtype="int8") // 30 for n in (9, 40, 1, 0)]
    assert agree_on_all(function, [(x,) for x in rows]) == 2


def test_searching():
    def function(table, x):
        ordered = np.sort(table)
        return (
            *(np.searchsorted(ordered, x), ordered.searchsorted(x, "right"), np.searchsorted(ordered, 0.1)),
            *(
                np.searchsorted(table, x, sorter=np.argsort(table)),
                np.isin(x, table),
                np.isin(x, [1, 3], invert=True),
            ),
            *(
                np.digitize(x, ordered),
                np.digitize(x, ordered[::-1]),
                np.digitize(x, ordered[::-1], right=True),
            ),
        )

    x = np.concatenate([ODD, numbers(40)]).reshape(8, 8)
    assert agree_on_all(function, [(numbers(n), x) for n in (3, 50, 1, 0)]) == 2


@pytest.mark.parametrize("dtype", first_by_default(1, ["float32", "uint8", "int64", "float64"]))
def test_histograms_match_bit_for_bit(dtype):
    def function(x, w, low):
        return (
            *(np.histogram(x), np.histogram(x, 7, (low, 2.1)), np.histogram(x, 30, (0, 3), weights=w)),
            *(np.histogram(x, [0, 0.3, 0.3, 1, 3], weights=w), np.histogram(x, 5, (1, 1))),
            *(np.histogram(x, 3, (0, 9), density=True), np.histogram_bin_edges(x[x > 2], 99)),
        )

    # Tenths fall on the edges, where the rounding of each step shows.
    samples = [(np.arange(n) * 7 % 41 / 10).astype(dtype) for n in (100, 333, 1, 0)]
    assert agree_on_all(function, [(x, numbers(len(x)), k / 10) for k, x in enumerate(samples)]) == 2


def test_a_histogram_with_limits_from_data_skips_what_is_not_finite():
    agree(lambda x, y: np.histogram(x, 4, (y.min(), y.max())), ODD, numbers(9))


def test_numpy_bincount():
    def function(i, w, n):
        return (
            np.bincount(i),
            np.bincount(i, w, minlength=n),
            np.bincount(i % 3, w),
            np.bincount(i > 2, minlength=1),
        )

    calls = [
        (bins(m, below), numbers(m), n) for m, below, n in ((9, 5, 5), (30, 9, 4), (7, 2, 40), (1, 900, 0))
    ]
    assert agree_on_all(function, calls) == 2
    for i, w in ((bins(0, 1), numbers(0)), (bins(9, 7, "uint64"), numbers(9, dtype="int8"))):
        agree(lambda i, w: np.bincount(i, w, 2), i, w)


def test_one_pass_over_the_indices_counts_and_checks():
    report = assay.explain(lambda i, w: np.bincount(i, w, 100), bins(100_000, 100), numbers(100_000))
    searches = [set(kernel.ops) for kernel in report.kernels if {"min", "max"} & set(kernel.ops)]
    assert len(searches) == 1
    assert {"scatter_sum", "min", "max"} <= searches[0]


def test_the_bincount_of_an_argmin_has_a_known_length():
    agree(lambda d: np.bincount(d.argmin(1), minlength=3).reshape(3, 1), numbers(20, 3))


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda i: np.bincount(i), [1, 2], [1, -2]),
        (lambda i: np.bincount(i, minlength=4), [1, 2], [-1, 9]),
        (lambda i: np.bincount(i), [1, 2], [1, 2**62]),
        (lambda i: np.bincount(i, np.ones(3)[i > 0]), [1, 2, 3], [1, 0, 3]),
        (lambda i: np.ones((3, 2)) / np.bincount(i, minlength=3)[:, None], [0, 1, 2], [0, 1, 3]),
        (lambda i: np.repeat(i, i), [1, 2], [1, -2]),
        (lambda i: np.digitize(1, i), [3, 3, 1], [1, 3, 2]),
        (lambda i: np.histogram(i, i), [1, 2], [2, 1]),
        (lambda i: np.histogram(i), [1.0, 2.0], [1.0, np.nan]),
        (lambda i: np.histogram(i), [1.0, 2.0], [1.0, 1 + 2**-52]),
        (lambda i: np.searchsorted(i, 1, sorter=i), [0, 1], [0, 2]),
        (lambda i: np.compress(i, i[:1]), [1, 0], [0, 1]),
        (lambda i: np.put(i, i, 0), [1, 0], [0, 2]),
        (lambda i: np.take(i[i > 0], [4], mode="wrap"), [1, 0], [0, 0]),
        (lambda i: np.zeros(i.max()), [1, 0], [-1, -2]),
    ],
)
def test_errors_that_depend_on_the_data(function, good, bad):
    jitted = assay.jit(function, strict=True)
    jitted(np.array(good))
    raises_alike(function, np.array(bad), jitted=jitted)


@pytest.mark.parametrize("dtype", DTYPES)
def test_ufunc_at(dtype):
    def function(x, i, v):
        for row, ufunc in zip(x, (np.add, np.multiply, np.minimum, np.maximum), strict=False):
            ufunc.at(row, i, v)
        (np.logical_and if dtype == "bool" else np.subtract).at(x, (4, i), v)
        if dtype != "bool":
            np.add.at(x[5], i, 1)

    # So small that no order of the updates rounds.
    x, v = (abs(numbers(*shape, dtype="int64")) % 3 for shape in ((6, 5), (12,)))
    agree(function, (x + 12).astype(dtype) if dtype != "bool" else x > 0, bins(12, 9) - 4, v.astype(dtype))


def test_ufunc_at_takes_a_python_number_as_this_numpy_does():
    def outcome(function, number):
        x = np.ones(2, np.uint8)
        try:
            function(x, np.array([0, 0]), number)
        except OverflowError:
            return "overflow"
        return x.tolist()

    jitted = assay.jit(lambda x, i, number: np.add.at(x, i, number), strict=True)
    for number in (300, 7, -1, 1.5):
        assert outcome(jitted, number) == outcome(np.add.at, number)


def test_ufunc_at_with_other_dtypes_and_keys():
    def function(x, n, i, v):
        np.add.at(x, (slice(None), i), v)
        np.maximum.at(x.T, i, 0.1)
        np.multiply.at(x, x > 3, 1.1)
        np.add.at(x, (0, slice(2)), 1)
        np.minimum.at(n, i, v)
        np.add.at(n, i, np.int64(2**40 + 3))
        np.maximum.at(n, i, np.arange(3))

    agree(
        function,
        numbers(2, 4),
        numbers(4, dtype="int32"),
        np.array([3, 0, 1]),
        np.array([0.1, -np.e, np.inf]),
    )


def test_ufunc_at_where_the_order_of_the_updates_matters():
    def function(x, n, i, v):
        np.divide.at(x, (slice(None), i), v)
        np.add.at(n, i, v)
        np.maximum.at(n, i, i * 100 + 99)
        np.bitwise_xor.at(n, i, 5)

    calls = [(numbers(2, 4), numbers(4, dtype="int8"), bins(m, 4), abs(numbers(m)) + 1) for m in (9, 5, 0)]
    assert agree_on_all(function, calls) == 2


BINS = [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 4, 4]


def both_ways(function, *arguments):
    return function(*arguments), assay.jit(function, strict=True)(*arguments)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_weights_keep_their_dtype(dtype):
    for sums in both_ways(lambda i, w: assay.bincount(i, w), np.array(BINS), np.arange(1, 16).astype(dtype)):
        assert sums.dtype == dtype
        assert sums.tolist() == [6, 15, 24, 21, 54]


def counted_one_by_one(x, weights=None, minlength=0, maxlength=None, axis=None, binary_output=False):
    length = min(max(x.max(initial=-1) + 1, minlength), 999 if maxlength is None else maxlength)
    table = np.zeros(
        (*(x.shape[:-1] if axis == -1 else ()), length), np.int32 if weights is None else weights.dtype
    )
    for place in np.ndindex(x.shape):
        if x[place] < length:
            table[(*place[: table.ndim - 1], x[place])] += 1 if weights is None else weights[place]
    return np.minimum(table, 1) if binary_output else table


@pytest.mark.parametrize(
    "options",
    first_by_default(
        2,
        [
            *(
                {"axis": -1, "minlength": 4},
                {"minlength": 3, "maxlength": 6},
                {},
                {"minlength": 4},
                {"maxlength": 4},
            ),
            *({"minlength": 6, "maxlength": 3}, {"axis": -1}, {"axis": 0, "maxlength": 5000, "minlength": 2}),
        ],
    ),
    ids=str,
)
def test_bincount_options(options):
    def function(x, w):
        return assay.bincount(x, w, **options), assay.bincount(x, binary_output=True, **options)

    jitted, compiles = assay.jit(function, strict=True), assay.stats()["compiles"]
    for count, below in ((5, 3), (6, 9), (9, 2), (0, 1), (30, 40)):
        x, w = bins((2, count), below), numbers(2, count)
        expected = counted_one_by_one(x, w, **options), counted_one_by_one(x, binary_output=True, **options)
        for got, wanted in zip((*function(x, w), *jitted(x, w)), expected * 2, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)
    assert assay.stats()["compiles"] == compiles + 2


def test_bincount_limits_may_change_or_come_from_data():
    def function(x, least, most):
        return assay.bincount(x, None, least, most, np.float32), assay.bincount(x, maxlength=x[0])

    x = np.array([3, 2**64 - 1, 0, 5, 3], np.uint64)
    assert agree_on_all(function, [(x, *limits) for limits in ((1, 2), (2, 7), (0, 4), (8, 9), (5, 1))]) <= 3


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda x: assay.bincount(x, x * 0.5, dtype=np.int32), TypeError, "conflicts with the weights"),
        (lambda x: assay.bincount(x, x, binary_output=True), ValueError, "exclude each other"),
        (lambda x: assay.bincount(x, x[1:]), ValueError, "the weights have the shape"),
        (lambda x: assay.bincount(x - 2, maxlength=2), ValueError, "no negative elements, and it has -2"),
        (lambda x: assay.bincount(x, minlength=-1), ValueError, "minlength must not be negative"),
        (lambda x: assay.bincount(x, axis=1), ValueError, "axis must be"),
        (lambda x: assay.bincount(x / 2), TypeError, "must hold integers"),
        (lambda x: assay.bincount(x, x > 0), TypeError, "integer or float"),
        (lambda x: assay.nn.top_k(x, 5), ValueError, "larger than the last axis"),
        (lambda x: assay.nn.top_k(x[x > 1], 3), ValueError, "larger than the last axis"),
        (lambda x: assay.nn.top_k(x, -1), ValueError, "must not be negative"),
        (lambda x: assay.nn.top_k(x[0], 1), ValueError, "must have an axis"),
    ],
)
def test_mistakes_are_named_with_and_without_jit(function, kind, words):
    for form in (function, assay.jit(function, strict=True)):
        with pytest.raises(kind, match=f"{words}.*{__file__}:") as raised:
            form(np.arange(4))
        assert isinstance(raised.value, assay.AssayError)


def test_top_k():
    def function(x, k):
        return assay.nn.top_k(x, k)

    calls = [(numbers(3, n), k) for n, k in ((5, 2), (40, 7), (9, 9), (4, 0))]
    assert agree_on_all(function, calls) == 2
    for x, k in calls:
        values, indices = function(x, k)
        np.testing.assert_array_equal(indices, np.argsort(-x, kind="stable")[:, :k], strict=True)
        np.testing.assert_array_equal(values, -np.sort(-x)[:, :k], strict=True)
    for _, indices in both_ways(function, np.array([1, np.nan, 9, 1]), 3):
        assert indices.tolist() == [1, 2, 0]


def means_by_mask(x, labels, centres):
    return np.array([x[labels == j].mean(axis=0) for j in range(len(centres))])


def means_by_assignment(x, labels, centres):
    for j in range(len(centres)):
        members = x[labels == j]
        centres[j] = np.where(len(members) > 0, members.sum(0) / np.maximum(len(members), 1), centres[j])
    return centres


def means_by_at(x, labels, centres):
    sums = np.zeros_like(centres)
    np.add.at(sums, labels, x)
    return sums / np.bincount(labels, minlength=len(centres))[:, None]


def means_by_bincount(x, labels, centres):
    counts = np.bincount(labels, minlength=len(centres))
    sums = np.stack([np.bincount(labels, x[:, d], len(centres)) for d in range(x.shape[1])], axis=1)
    centres[counts > 0] = sums[counts > 0] / counts[counts > 0, None]
    return centres


def means_by_one_hot(x, labels, centres):
    chosen = np.eye(len(centres))[labels]
    return chosen.T @ x / chosen.sum(0)[:, None]


@pytest.mark.parametrize(
    "means",
    first_by_default(
        2, [means_by_mask, means_by_at, means_by_assignment, means_by_bincount, means_by_one_hot]
    ),
)
def test_k_means(means):
    def step(x, centres):
        labels = ((x[:, None] - centres) ** 2).sum(-1).argmin(1)
        return means(x, labels, centres), ((x - centres[labels]) ** 2).sum()

    points = [numbers(n, 2, dtype="float64") for n in (20, 50, 33)]
    assert agree_on_all(step, [(x, x[:3].copy()) for x in points], ulps=8) == 2
    assert agree_on_all(means, [(x, bins(len(x), 3), x[:3].copy()) for x in points], ulps=8) == 2


def test_a_confusion_matrix():
    matrix = assay.jit(lambda y, p: np.bincount(3 * y + p, minlength=9).reshape(3, 3), strict=True)
    assert matrix(np.array([0, 2, 2]), np.array([1, 2, 2])).tolist() == [[0, 1, 0], [0, 0, 0], [0, 0, 2]]
    with pytest.raises(ValueError, match=r"cannot reshape array of size 12 into shape \(3,3\)"):
        matrix(np.array([0, 3, 2]), np.array([1, 2, 2]))
