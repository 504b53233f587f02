"""Inputs of kinds that tensor compilers are known to get wrong, each with the right answer."""

import numpy as np
import pytest

import assay

from .against_numpy import counted

inf, nan = np.inf, np.nan


def run(function, *arguments):
    return assay.jit(function, strict=True)(*arguments)


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("length", [1, 17, 64])
def test_elementwise(length):
    def function(byte, a, b, lowest, three, missing, odd, minus_infinity, one):
        return (
            (byte + byte).astype(np.int16),
            *(a // b, -a // -b, a // (b - b), lowest // (b // -4)),
            three**39,
            *(np.maximum(missing, 0), np.maximum(-one, 0)),
            odd.astype(np.float16).astype(np.float32),
            np.logaddexp(minus_infinity, minus_infinity),
        )

    values = np.uint8(200), np.int32(-9), np.int32(4), np.int32(-(2**31)), 3, *floats(nan, 2049, -inf, 1)
    results = run(function, *(np.full(length, value) for value in values))
    expected = [144, -3, -3, 0, -(2**31), 4052555153018976267, nan, 0, 2048, -inf]
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, np.full(length, value))


def test_nan_wins_argmax():
    assert run(lambda x: np.argmax(x), floats(1, nan, 9)) == 1


def test_cancellation_in_layer_norm():
    result = run(lambda x: (x - x.mean()) / np.sqrt(x.var() + 1e-5), floats(50000, 50002))
    np.testing.assert_allclose(result, [-0.999995, 0.999995], rtol=1e-6)


def test_softmax_of_huge_values():
    def softmax(x):
        e = np.exp(x - x.max())
        return e / e.sum()

    assert run(softmax, floats(3e14, 1e14)).tolist() == [1, 0]


def test_no_unsafe_algebra():
    def function(x, m):
        s = x - 1e30 * (1 - m)
        return s - s.max()

    assert run(function, floats(3, 1), 1.0).tolist() == [0, -2]


def test_copies_and_aliasing():
    def function():
        x = np.arange(8).reshape(4, 2)
        x[1:] = x[:-1].copy()
        return x[:, 0]

    assert run(function).tolist() == [0, 0, 2, 4]


def test_duplicate_indices_add_once():
    def function(x):
        x[[0, 0]] += x[[0, 0]]
        return x

    assert run(function, floats([3, 5])).tolist() == [[6, 10]]


def test_empty_argmax_raises():
    with pytest.raises(ValueError, match="empty sequence"):
        run(lambda: np.argmax(np.zeros(0)))


def test_offsets_past_two_to_the_31():
    x = np.zeros((65537, 32768), np.uint8)  # never touched, so it takes no memory
    x[-1, -1] = 7
    assert run(lambda x: x[-1, -1], x) == 7
    assert run(lambda x: x[[65536], [32767]], x).tolist() == [7]
    assert run(lambda x, i, j: x[i, j], x, np.int32([65536, 0]), np.int32([32767, 0])).tolist() == [7, 0]


def test_floats_are_run_time_values():
    jitted, results = assay.jit(lambda x, s: x * s, strict=True), []
    assert counted("compiles", lambda: results.extend(jitted(floats(2), s)[0] for s in (1.0, 2.0, 3.0))) == 1
    assert results == [2, 4, 6]


def test_every_lane():
    np.testing.assert_allclose(run(lambda x: np.exp(x), np.ones((3, 3), np.float32)), 2.7182817, rtol=2e-7)
