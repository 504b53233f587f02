"""An array that strided updates replace whole is not filled first. Any other is."""

import numpy as np
import pytest

import assay
from assay.passes.fusion import build_stages


def whole(x):
    y = np.full(12, 7.0)
    y[::2], y[1::2] = x[:6], x[6:]
    return y


def with_a_gap(x):
    y = np.full(12, 7.0)
    y[::2], y[1:-2:2] = x[:6], x[7:]
    return y


def twice_in_one_place(x):
    y = np.full(12, 7.0)
    y[::2], y[::2] = x[:6], x[6:]
    return y


def read_in_between(x):
    y = np.full(12, 7.0)
    y[::2] = x[:6]
    y[1::2] = x[6:] + y.sum()
    return y


@pytest.mark.parametrize("function", [whole, with_a_gap, twice_in_one_place, read_in_between])
def test_only_a_fill_that_nobody_sees_is_left_out(monkeypatch, function):
    answers, judge = [], build_stages.is_filled_by_updates
    monkeypatch.setattr(
        build_stages, "is_filled_by_updates", lambda *given: answers.append(judge(*given)) or answers[-1]
    )
    x = np.arange(12.0)
    np.testing.assert_array_equal(assay.jit(function, strict=True)(x), function(x))
    assert any(answers) == (function is whole)
