import numpy as np
import pytest

import assay

from .against_numpy import agree_on_all, falls_back, numbers, raises_alike

HOST = {"host": True, "layout": False}


def test_functions_whose_shapes_follow_from_their_arguments():
    def function(m):
        return (
            *(
                np.linalg.inv(m + 9 * np.eye(len(m))) * 2,
                np.linalg.svd(m),
                np.linalg.det(m),
                np.fft.rfft(m, 6),
            ),
            *(
                np.sort(m, None),
                m.argsort(0, kind="stable"),
                np.tile(m, (2, 1)),
                np.median(m, 0),
                np.diag(m) + 1,
            ),
            *(
                np.percentile(m, [25, 50]),
                np.linalg.norm(m, 2),
                np.subtract.reduce(m),
                np.pad(m, 7, "reflect"),
            ),
            *(m.mean(where=m > -9), np.vecdot(m, m), np.roll(m, 1, 0), np.cov(m), m.repeat(2, 1), np.diff(m)),
        )

    agree_on_all(function, [(numbers(n, n),) for n in (2, 3, 4)], ulps=1, **HOST)


def test_sizes_stay_symbolic_where_the_rule_is_known():
    def function(x):
        return np.unwrap(x, axis=0) + x, np.linalg.norm(x * 1j, axis=1) + x[:, 0]

    assert agree_on_all(function, [(numbers(n, 3),) for n in (2, 4, 7, 1)], ulps=1, **HOST) == 2


def test_sizes_that_depend_on_the_data():
    def function(x, y):
        shared = np.intersect1d(x, y)
        return shared * 2, len(shared), shared[:2], np.setdiff1d(x, y), np.unwrap(x[x > 0]) + x[x > 0]

    calls = [(x, numbers(6)) for x in (numbers(6), -abs(numbers(6)), np.ones(6, np.float32))]
    assert agree_on_all(function, calls, ulps=1, **HOST) == 1


def test_functions_that_update_an_argument():
    def function(x, i, total):
        x[1:, i] = x[:1, :3]
        x[x > 2] += 1
        np.negative.at(x[0], i)
        x[2].sort()
        np.fill_diagonal(x, 0)
        np.put(x, i, [7, 8, 9])
        return np.sum(x, 0, out=total), np.take(x[0], i, out=x[1, :3])

    calls = [(numbers(3, 4, seed=k), np.array([0, k, k]), np.zeros(4)) for k in range(3)]
    assert agree_on_all(function, calls, **HOST) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda m, i: np.linalg.inv(m),
        lambda m, i: (np.linalg.inv(m), m)[1],
        lambda m, i: np.negative.at(m, i),
        lambda m, i: np.setdiff1d(m, 0).max(),
    ],
)
def test_errors_that_depend_on_the_data(function):
    jitted = assay.jit(function)
    with pytest.warns(assay.AssayWarning):
        jitted(np.eye(2), np.array([0, 1]))
    raises_alike(function, np.zeros((2, 2)), np.array([0, 2]), jitted=jitted)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda m: np.linalg.eigvals(m), "can't be traced"),
        (lambda m: np.emath.sqrt(m), "can't be traced"),
        (lambda m: np.apply_along_axis(np.sum, 0, m), "can't be traced"),
        (lambda m: np.percentile(m, 50, overwrite_input=True), "can't be traced"),
        (lambda m: np.median(m, overwrite_input=True), "can't be traced"),
        (lambda m: np.histogram(m, "auto"), "can't be traced"),
        (lambda m: np.allclose(m, m), "array data"),
        (lambda m: np.resize(m, m.argmax()), "a count or a shape"),
        (lambda m: np.rollaxis(m, 1), "may or may not be a view"),
        (lambda m: np.trim_zeros(m[0]).fill(0), "may or may not be a view"),
        (lambda m: m[:2] if len(m[m > 0]) else m, "depends on the data"),
        (lambda m: m.astype(np.longdouble), "dtype"),
        (lambda m: (m + 1).resize(9), "can't be traced"),
        (lambda m: m.strides, "strides"),
    ],
)
def test_what_can_not_be_a_host_call_falls_back(function, reason):
    falls_back(function, numbers(3, 3), reason=reason)


def test_files_are_read_in_each_call(tmp_path):
    path = str(tmp_path / "data.npy")
    jitted = assay.jit(lambda x: x + np.load(path))
    with pytest.warns(assay.AssayWarning):
        for value in (1, 2):
            np.save(path, np.array([value]))
            assert jitted(np.zeros(1)) == value


def negated_often(x, order):
    for _ in range(200):
        np.negative.at(x, order)


@pytest.mark.parametrize(
    ("function", "size"), [(negated_often, 3), (lambda x, i: np.negative.at(x, i), 4_000_000)]
)
def test_host_calls_that_cost_more_than_they_save_run_as_plain_python(function, size):
    arguments = np.zeros(size, np.float32), np.array([2, 0, 1])
    assert "would cost far more" in assay.explain(function, *arguments).fallback


def test_host_calls_beside_real_work_are_kept():
    assert (
        assay.explain(lambda x, i: np.negative.at(np.exp(x), i), np.zeros(4_000_000), np.arange(3)).fallback
        is None
    )
