"""Symbolic sizes, and Python scalars that are run-time values."""

import math

import numpy as np
import pytest

import assay

from .against_numpy import agree, agree_on_all, falls_back, numbers, raises_alike


def test_a_second_size_compiles_once_more():
    def function(x, y, w):
        n, width = x.shape
        heads = (x @ w).reshape(n, 2, width // 2).transpose(1, 0, 2)
        total = np.zeros((n + 1, width), x.dtype)
        total[1:] += x * y[:, None]
        return (
            *(total, heads.transpose(2, 1, 0).reshape(width, n).sum(0), x[::2] * 1, x[::-1], x.ravel()),
            *(x / math.sqrt(n + 1), y.sum() / (len(y) + 1), np.arange(len(x)) * n, np.concatenate([x, x])),
            *(n, x.size // 3, 2.5 * n, x.shape, float(n), np.float32(n)),
        )

    calls = [(numbers(n, 4), numbers(n), numbers(4, 4)) for n in (3, 5, 8, 1, 0, 33)]
    assert agree_on_all(function, calls, ulps=1) == 2


def test_sizes_that_differ_by_a_constant_are_merged():
    calls = [(numbers(n), numbers(n - 2)) for n in (4, 7, 2, 20)]
    assert agree_on_all(lambda x, y: x[2:] + x[:-2] - y * x[1:-1], calls) == 2


def test_sizes_that_are_equal_by_chance_are_not_merged():
    calls = [(numbers(n), numbers(m)) for n, m in ((2, 2), (3, 3), (4, 6))]
    assert agree_on_all(lambda x, y: x[:, None] * y, calls) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x[2:] * 1, x[-3:-1], x[: len(y)], x[5::-2] * 1, x[len(x) // 2 :]),
        lambda x, y: x[:, None] + y if len(x) > len(y) else -y,
        lambda x, y: (x[:, None] * y).squeeze(),
        lambda x, y: [v * 2 for v in x],
    ],
)
def test_sizes_on_which_the_meaning_turns(function):
    agree_on_all(
        function, [(numbers(n), numbers(m)) for n, m in ((9, 2), (7, 3), (2, 4), (1, 1), (0, 3), (8, 0))]
    )


def test_a_symbolic_size_of_one_broadcasts():
    calls = [(numbers(n), numbers(m)) for n, m in ((2, 2), (3, 3), (1, 4), (4, 1), (5, 5), (1, 1))]
    agree_on_all(lambda x, y: x + y, calls)


def test_a_reshape_that_is_a_view_for_some_sizes_only():
    def function(x):
        x.T.reshape(-1)[0] = 99
        return x[:, :2].ravel()

    agree_on_all(function, [(numbers(n, m),) for n, m in ((2, 3), (3, 4), (1, 4), (4, 1), (4, 2), (5, 5))])


def test_strides_become_symbolic():
    def function(x):
        x[0] += 1
        return x * 2, x.ravel()

    calls = [
        (numbers(n, m)[::step, 1:3],)
        for n, m, step in ((4, 5, 2), (6, 7, 2), (9, 4, 3), (4, 4, -1), (1, 4, 1))
    ]
    agree_on_all(function, calls)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[2],
        lambda x: x[-3],
        lambda x: x[2:].max(),
        lambda x: x[2:].argmin(),
        lambda x: x[1:].reshape(2, -1),
    ],
)
def test_a_later_size_raises(function):
    jitted = assay.jit(function, strict=True)
    for n in (3, 5, 7):
        assert np.array_equal(jitted(numbers(n)), function(numbers(n)))
    for _ in range(2):
        raises_alike(function, numbers(2), jitted=jitted)


def test_an_int_becomes_an_index_a_bound_and_a_size():
    def function(x, k):
        x[k] = k
        return x[k : k + 3] * 2, x[:k].sum(), np.ones(k), x[-k - 1], k + 1

    assert agree_on_all(function, [(numbers(9), k) for k in (1, 2, 5, 0, 6)]) == 2
    agree_on_all(lambda x, k: (x[k], x[k:], x[:k] * 2), [(numbers(4), k) for k in (1, 2, -1, 3, -4, 0)])


@pytest.mark.parametrize("kind", [int, np.int64, np.uint8])
def test_an_index_out_of_range_raises_in_every_call(kind):
    def function(x, k):
        return x[k] * 2

    jitted = assay.jit(function, strict=True)
    assert [jitted(np.arange(4), kind(k)) for k in (0, 1, 3)] == [0, 2, 6]
    raises_alike(function, np.arange(4), kind(4), jitted=jitted)


def test_an_index_from_the_data():
    def function(x, i):
        x[i[0], i[1]] = 0
        return x[x[:, 0].argmax()], x[:, i[1]] * 2

    calls = [(numbers(3, 4, seed=k), np.array([k, -k])) for k in range(3)]
    assert agree_on_all(function, calls) == 1
    raises_alike(function, numbers(3, 4), np.array([0, -5]))


def test_a_run_time_int_must_fit_the_dtype():
    def function(x, k):
        return x + k

    jitted = assay.jit(function, strict=True)
    assert [jitted(np.zeros(1, np.uint8), k)[0] for k in (1, 2, 255)] == [1, 2, 255]
    for k in (256, -1):
        raises_alike(function, np.zeros(1, np.uint8), k, jitted=jitted)


def test_arithmetic_on_python_scalars_is_pythons():
    def function(x, a, k):
        scalars = (
            a * 0.1,
            a // 0.3,
            -a,
            abs(a) ** 0.5,
            k * 2**70,
            k // -2,
            k % 3,
            k / 7,
            round(a),
            max(a, 0.0),
            int(a),
        )
        return scalars, x * (1 - a) / math.sqrt(k), x * math.exp(a), x + np.cos(a), math.floor(a)

    calls = [(numbers(3), a, k) for a, k in ((0.5, 1), (1.7, 2), (-2.5, 9), (1e-9, 4))]
    assert agree_on_all(function, calls, ulps=4) == 2


def test_a_size_is_guarded_when_a_function_is_folded():
    agree_on_all(
        lambda x: (np.eye(len(x)), np.zeros(len(x), device="cpu")), [(numbers(n),) for n in (2, 3, 4)]
    )


def test_a_branch_on_a_scalar_is_guarded_by_its_outcome():
    calls = [(numbers(3), rate) for rate in (0.1, 0.2, -0.3, 0.4, math.nan, -0.0)]
    assert agree_on_all(lambda x, rate: x * rate if rate > 0 else x - rate, calls) == 2


def test_a_value_that_python_needs_is_guarded():
    def function(x, a, n):
        return x * len(f"{a}"), sum(x for _ in range(n)), x[: int(np.sqrt(len(x)))], x * {0.0: 1, 1.5: 2}[a]

    calls = [(numbers(size), a, n) for size, a, n in ((4, 0.0, 1), (4, -0.0, 1), (9, 1.5, 2), (16, 1.5, 3))]
    agree_on_all(function, calls)
    agree_on_all(lambda x, s: x + 1 if s > 0 else x, [(numbers(2), np.float32(s)) for s in (1, -1, 1)])


def test_scalar_arithmetic_raises_in_a_later_call():
    def function(x, a):
        return x * (1 / a)

    jitted = assay.jit(function, strict=True)
    jitted(numbers(2), 2.0)
    raises_alike(function, numbers(2), 0.0, jitted=jitted)


def test_python_may_look_at_arrays_that_hold_no_data_of_the_arguments():
    agree(lambda x: [x[i] * int(np.prod(x.shape)) for i in np.arange(3)[::-1] if i != 1], numbers(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: float(x[0]) > 0,
        lambda x: int(x[0]),
        lambda x: x.astype(np.int64)[0].item() * 2,
        lambda x: x[:: int(x.argmax()) + 1],
        lambda x: abs(float(x[0])) ** 0.5,
        lambda x: x.tolist(),
        lambda x: f"{x}",
        lambda x: math.floor(x[0]),
        lambda x: [0, 1, 2][x.argmax()],
    ],
)
def test_python_may_not_look_at_data(function):
    falls_back(function, numbers(3), reason="array data")
