"""Python numbers that come from array data."""

import math

import numpy as np
import pytest

import assay

from .against_numpy import agree, agree_on_all, falls_back, numbers, raises_alike


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_they_keep_their_python_types_and_follow_the_data(dtype):
    def function(x, rate):
        total, best = float(x.sum()), int(x.argmax())
        return (
            (total, best, x.max().item(), -total, abs(total), total**2, best / 4.0, 1 - total * rate),
            (max(total, 0.5), min(rate, total), math.sqrt(abs(x[0]) + 1), np.float32(total)),
            (x.astype(np.float32) * total, x[best], np.array([total, best]), np.full(2, best)),
        )

    assert agree_on_all(function, [(numbers(9, dtype=dtype, seed=k), k / 2) for k in range(4)]) == 1


def test_a_number_keeps_the_value_from_before_an_update():
    def function(x):
        before = float(x[0])
        x += 1
        return before

    agree(function, numbers(3))


def test_nan_and_infinity_are_no_errors():
    def function(x):
        nan, inf = float(x[0]), float(x[1])
        return math.sqrt(nan), math.exp(inf), math.log(inf), inf**3, max(nan, 1.0), max(1.0, nan), 1 / inf

    agree(function, np.array([np.nan, np.inf]))


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x: 1 / float(x[0]), 0.0),
        (lambda x: math.sqrt(x[0]), -1.0),
        (lambda x: math.log(x[0]), 0.0),
        (lambda x: math.sin(x[0]), np.inf),
        (lambda x: math.exp(x[0]), 1000.0),
        (lambda x: x[0].item() ** 2, 1e200),
    ],
)
def test_errors_are_those_of_python(function, bad):
    jitted = assay.jit(function, strict=True)
    assert jitted(np.ones(1)) == pytest.approx(function(np.ones(1)))
    raises_alike(function, np.array([bad]), jitted=jitted)


def test_a_long_loop_over_python_numbers_is_not_traced_to_its_end(monkeypatch):
    monkeypatch.setattr("assay.tracing.limits.USE_LIMIT", 100)
    falls_back(lambda x: x * sum(math.sin(i) for i in range(200)), numbers(3), reason="over 100 times")
    falls_back(lambda x: x * sum(max(i, 3) for i in range(200)), numbers(3), reason="over 100 times")
