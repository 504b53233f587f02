"""Attention on the simulator, against NumPy."""

import itertools

import numpy as np
import pytest
from tile_cases import Choice, check_for, each_choice, jitted

# isort: split
import test_fused_attention as spelled
from test_fused_attention import added, arrays, causal, large_negative, plain, window, zeroed
from test_random_attention import random_attention

from assay.gpu.tiles import attention

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning", "ignore::RuntimeWarning")


def assert_close(compiled, function, arguments, tolerance=2e-5):
    np.testing.assert_allclose(compiled(*arguments), function(*arguments), atol=tolerance, strict=True)


@pytest.mark.parametrize(
    "name", ["in_float64", "divided_after", "halves", "merged", "shared_keys", "repeated_heads"]
)
def test_spellings(name, monkeypatch):
    function, choice = getattr(spelled, name), Choice()
    compiled = jitted(function, monkeypatch, choice, len(name))
    assert_close(compiled, function, arrays(), 4e-3 if name == "halves" else 1e-5)
    assert [type(config) for config in choice.taken] == [attention.AttentionConfig]


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.full) for n in range(3, 150))]
)
def test_random_attention_on_a_gpu(seed, monkeypatch):
    function, arguments, tolerance = random_attention(seed)
    compiled = jitted(function, monkeypatch, Choice(seed // 2), seed, check_for(seed))
    assert_close(compiled, function, arguments, tolerance)


def test_every_candidate(monkeypatch):
    for seed, choice in enumerate(each_choice()):
        compiled = jitted(large_negative, monkeypatch, choice, seed)
        assert_close(compiled, large_negative, arrays(1, 70, 90, 20, 13))


@pytest.mark.parametrize("function", [added, window])
def test_numbers_that_are_not_finite(function, monkeypatch):
    compiled = jitted(function, monkeypatch, Choice(), function is added)
    for which, number in itertools.product(range(3), (np.nan, np.inf, -np.inf)):
        arguments = arrays(1, 215, 200, 8)  # the last queries see nothing through the window
        arguments[which][0, 195, 3] = number
        assert_close(compiled, function, arguments)


def test_rows_of_nan_are_zeroed_at_any_length(monkeypatch):
    compiled = jitted(zeroed, monkeypatch, Choice())
    for queries, keys in ((10, 70), (33, 65), (9, 2), (17, 770)):
        q, k, v = arrays(3, queries, keys)
        k[0, :, 0], q[1, 5, 2], v[2, 0, 3] = 2, np.nan, np.inf
        assert_close(compiled, zeroed, (q, k, v))


@pytest.mark.parametrize("keys", [300, 1200], ids=["whole", "in parts"])
def test_extreme_weights_and_values(keys, monkeypatch):
    q, k, v = (np.zeros((1, n, 16), np.float32) for n in (16, keys, keys))
    q[..., 0], v[..., 0], v[0, 0, 1] = 4, 3e38, np.inf
    compiled = jitted(plain, monkeypatch, Choice())
    for rise in (0, 90, 200):  # the first weight is then ordinary, subnormal and 0
        k[0, :, 0] = np.linspace(0, rise, keys)
        np.testing.assert_allclose(compiled(q, k, v), plain(q, k, v), rtol=1e-5)


@pytest.mark.parametrize("function", [causal, added])
def test_hidden_keys_are_left_out(function, monkeypatch):
    """A planted fault spoils each block of keys from the third on, which the mask hides from all queries."""
    original = attention._Block.multiply_values

    def spoiled(self, weights, layout, key, count):
        original(
            self, [[self.b.select(key < 128, x, np.nan) for x in row] for row in weights], layout, key, count
        )

    monkeypatch.setattr(attention._Block, "multiply_values", spoiled)
    compiled = jitted(function, monkeypatch, Choice())
    assert_close(compiled, function, arrays(1, 128, 300))
    assert np.isnan(jitted(plain, monkeypatch, Choice())(*arrays(1, 16, 300))).all()


def test_any_sizes_pass_the_checks(monkeypatch):
    compiled = jitted(causal, monkeypatch, Choice(), check="first")
    for shape in ((2, 20, 30, 8, 9), (3, 40, 110, 20, 33), (2, 6, 200, 33, 7)):
        assert_close(compiled, causal, arrays(*shape, dtype="float64"), 1e-13)
