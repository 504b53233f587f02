"""What keeps a jitted function from being slower than a plain one. Work is counted here, and never timed."""

from types import SimpleNamespace

import numpy as np
import pytest
from call_watching import python_calls
from numpy.testing import assert_allclose, assert_array_equal
from warning_records import warned

import assay
from assay.tracing.dispatch import LONG_PLAIN_STREAK, PLAIN_STREAK

X = np.arange(4.0)


def clipped(x, branches):
    return x if branches and x[0] < 5 else np.minimum(x, 5)


def test_a_function_that_stays_plain_has_no_frame_round_it(counted):
    fast = assay.jit(clipped)
    with pytest.warns(assay.AssayWarning, match="plain Python"):
        for _ in range(PLAIN_STREAK):
            assert fast(X, True) is X
    tested = [n for n in range(1, 1500) if python_calls(fast, X, True) != ["clipped"]]
    gaps = np.diff([0, *tested]).tolist()
    assert gaps == [PLAIN_STREAK] * (LONG_PLAIN_STREAK // PLAIN_STREAK) + [LONG_PLAIN_STREAK] * 2
    assert fast(X, branches=True) is X and counted("fallbacks") == PLAIN_STREAK + 1500


def test_a_streak_goes_on_where_no_native_code_can_be_made(counted, monkeypatch):
    def refuse():
        raise PermissionError("executable memory")

    monkeypatch.setattr("assay.tracing.dispatch.runtime", refuse)
    fast = assay.jit(clipped)
    with pytest.warns(assay.AssayWarning, match="plain Python"):
        assert all(fast(X, True) is X for _ in range(3 * PLAIN_STREAK))
    assert counted("fallbacks") == 3 * PLAIN_STREAK


def test_calls_that_can_be_compiled_end_a_streak_of_plain_ones(counted):
    fast = assay.jit(clipped)
    with pytest.warns(assay.AssayWarning, match="plain Python"):
        for branches in [True] * 3 * PLAIN_STREAK + [False] * 3 * PLAIN_STREAK:
            assert_array_equal(fast(X, branches), X)
    assert counted("compiles") == 1 and counted("fallbacks") < 4 * PLAIN_STREAK
    before = counted("fallbacks")
    for branches in [True, False] * 2 * PLAIN_STREAK:
        fast(X, branches)
    assert counted("fallbacks") - before == 2 * PLAIN_STREAK


@pytest.mark.parametrize("turns", [[True, False], [False, True], [True, True, True, False]])
def test_a_streak_ends_for_calls_that_take_turns(turns, counted):
    fast = assay.jit(clipped)
    with pytest.warns(assay.AssayWarning, match="plain Python"):
        for branches in [True] * PLAIN_STREAK + turns * 2 * PLAIN_STREAK:
            fast(X, branches)
    assert counted("compiles") == 1


def noisy(x, rng):
    return np.tanh(np.exp(x) + rng.normal())


def positive_mean(x, rng):
    return np.tanh(np.exp(x))[x > 0].mean()


@pytest.mark.parametrize(
    ("function", "reason"), [(noisy, "host calls would cost more"), (positive_mean, "size")]
)
@pytest.mark.parametrize(
    "sizes", [[4], [4, 5], [100_000, 100_001]], ids=["static", "symbolic", "large first"]
)
def test_small_calls_that_keep_losing_turn_plain_and_large_ones_stay_compiled(
    function, reason, sizes, counted
):
    fast, ours, theirs = assay.jit(function), np.random.default_rng(0), np.random.default_rng(0)

    def fallbacks(sizes):
        before = counted("fallbacks")
        for size in sizes:
            x = np.linspace(-1, 1, size)
            assert_allclose(fast(x, ours), function(x, theirs), 1e-12, 1e-14)
        return counted("fallbacks") - before

    with warned() as seen:
        assert fallbacks([*sizes, *[4] * 10]) == 0
        assert any(fallbacks([4]) for _ in range(2_000))
    (told,) = (str(warning.message) for warning in seen if "plain Python" in str(warning.message))
    assert reason in told and __file__ in told
    assert fallbacks([4] * 10) == 10
    assert fallbacks([100_000, 4, 100_000]) == 1


def test_plain_python_is_not_preferred_where_it_would_interpret_or_is_forbidden(counted):
    def gradient(x):
        return assay.grad(lambda x: (x * x).sum())(x) + np.random.rand()

    slope, strict = assay.jit(gradient), assay.jit(positive_mean, strict=True)
    layer = assay.jit(lambda x: assay.nn.softmax(x) + np.random.rand())
    with pytest.warns(assay.AssayWarning, match="as a host call"):
        for _ in range(1_000):
            slope(X), strict(X, None), layer(X)
    assert counted("fallbacks") == 0


@pytest.mark.parametrize(
    ("function", "argument", "name"),
    [
        (lambda log: X * sum(log.items), lambda n: SimpleNamespace(items=[1.0] * n), r"len\(log.items\)"),
        (lambda items: X * len(items), lambda n: (0.0,) * n, r"len\(items\)"),
        (lambda x: x * len(list(x)), np.ones, r"x.shape\[0\]"),
    ],
)
def test_a_size_that_python_needs_does_not_compile_for_ever(function, argument, name, counted):
    fast = assay.jit(function, check="off")
    with warned(f"`{name}`.*over 8 values") as seen:
        for size in range(2, 30):
            assert_array_equal(fast(argument(size)), function(argument(size)))
    assert len(seen) == 1 and counted("compiles") <= 9 and counted("traces") <= 10
    before = counted("fallbacks")
    fast(argument(5))
    assert counted("fallbacks") == before


def test_two_values_that_python_needs_do_not_multiply_the_compiles(counted):
    fast = assay.jit(lambda x, a, b: x + len(a) * len(b), check="off")
    with warned("over 8 values") as seen:
        for b in range(5):
            for a in range(12):
                assert_array_equal(fast(X, "-" * a, "-" * b), X + a * b)
    assert (len(seen), counted("compiles"), counted("traces")) == (1, 8, 10)


def test_a_flag_still_compiles_once_another_value_has_had_too_many(counted):
    fast = assay.jit(lambda x, text, flag: x + len(text) if flag else -x, check="off")
    with pytest.warns(assay.AssayWarning, match="over 8 values"):
        for length in range(10):
            fast(X, "-" * length, True)
    before = counted("fallbacks")
    assert_array_equal(fast(X, "-", False), -X)
    assert counted("fallbacks") == before


def test_complex_numbers_are_warned_of_once():
    with warned("complex") as seen:
        assert_allclose(assay.jit(lambda x: np.abs(np.exp(1j * x) + 1))(X), np.abs(np.exp(1j * X) + 1))
    assert len(seen) == 1
