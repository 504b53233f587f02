"""The distributions of Keras's random draws, and what the numbers may and may not depend on."""

import collections
import hashlib
import os
import subprocess
import sys
import tracemalloc

import keras
import numpy as np
import pytest
from keras import ops, random
from keras_cases import Function, compiled
from scipy import stats

import assay

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

N, LEVEL = (40_000,), 1e-4


@pytest.mark.parametrize(
    ("draw", "arguments", "law"),
    [
        (random.uniform, (-1, 3), stats.uniform(-1, 4)),
        (random.uniform, (-1, 3, "float64"), stats.uniform(-1, 4)),
        (random.normal, (2, 3), stats.norm(2, 3)),
        (random.truncated_normal, (2, 3), stats.truncnorm(-2, 2, 2, 3)),
        *((random.gamma, (alpha,), stats.gamma(alpha)) for alpha in (0.2, 1, 4.5, 1e6)),
        *((random.beta, (*pair, "float64"), stats.beta(*pair)) for pair in ((0.3, 0.4), (2, 5))),
    ],
)
def test_continuous_distributions(draw, arguments, law):
    assert stats.kstest(draw(N, *arguments, seed=1).numpy().astype(float), law.cdf).pvalue > LEVEL


def assert_follows(sample, law):
    """Pearson's test, in bins of about equal chance."""
    edges = np.unique(law.ppf(np.linspace(0.002, 0.998, 40)))
    edges = edges[law.sf(edges) > 1e-3]
    counts = np.bincount(np.searchsorted(edges, np.ravel(sample.numpy())), minlength=len(edges) + 1)
    assert stats.chisquare(counts, np.diff([0, *law.cdf(edges), 1]) * counts.sum()).pvalue > LEVEL


@pytest.mark.parametrize(
    ("n", "p"), [(1, 0.3), (12, 0.9), (21, 0.5), (300, 0.7), (10**9, 5e-9), (10**9, 0.4)]
)
def test_binomial(n, p):
    assert_follows(
        random.binomial(N, n, np.float32(p), "int32", seed=2), stats.binom(n, float(np.float32(p)))
    )


@pytest.mark.parametrize(("low", "high"), [(-3, 4), (-(2**31), 2**30)])
def test_randint(low, high):
    assert_follows(random.randint(N, low, high, seed=3), stats.randint(low, high))


def test_categorical():
    logits = np.array([[500, -np.inf, 501, 499.5]], "float32")
    counts = np.bincount(random.categorical(logits, N[0], seed=4).numpy()[0])
    chances = np.exp([0, 1, -0.5])
    assert counts[1] == 0
    assert stats.chisquare(counts[[0, 2, 3]], chances / chances.sum() * N[0]).pvalue > LEVEL


def test_every_order_is_as_likely():
    orders = random.shuffle(np.tile(np.arange(4), (6000, 1)), axis=1, seed=5).numpy()
    counts = collections.Counter(map(tuple, orders))
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > LEVEL


def test_the_tails_of_the_normal_distribution():
    sizes = np.abs(random.normal((2_000_000,), seed=6).numpy())
    for distance in (2.5, 3, 3.5, 4):
        assert (
            stats.binomtest(int((sizes > distance).sum()), sizes.size, 2 * stats.norm.sf(distance)).pvalue
            > LEVEL
        )


def test_dropout_keeps_the_mean():
    result = random.dropout(np.ones(N, "float32"), 0.2, seed=7).numpy()
    assert set(result) == {0, 1.25}
    assert stats.binomtest(int((result == 0).sum()), N[0], 0.2).pvalue > LEVEL


def test_extreme_parameters():
    assert random.uniform(N, dtype="bfloat16", seed=1).numpy().max() < 1
    assert set(np.round(random.beta((999,), 1e-6, 1e-6, seed=1).numpy(), 2)) == {0, 1}
    found = random.binomial((5,), [7, 7, 0, -1, 7], [0, 1, 0.5, 0.5, np.nan], seed=1)
    np.testing.assert_array_equal(found.numpy(), [0, 7, 0, np.nan, np.nan])
    np.testing.assert_array_equal(random.gamma((3,), [0, -0.5, np.nan], seed=1).numpy(), [0, np.nan, np.nan])


@pytest.mark.parametrize("alpha", [0.3, 5.0])
def test_the_gradient_of_gamma_is_unbiased(alpha):
    def moments(alpha):
        x = random.gamma(N, alpha, seed=8)
        return ops.mean(x), ops.mean(x * x)

    found = [ops.grad(lambda a, n=n: moments(a)[n])(ops.convert_to_tensor(alpha)) for n in range(2)]
    np.testing.assert_allclose(list(map(float, found)), [1, 2 * alpha + 1], rtol=0.05)


def test_steps_and_seeds_are_independent():
    generators = [random.SeedGenerator(seed) for seed in range(6)]
    rows = np.array([random.uniform((4096,), seed=x).numpy() for x in generators for _ in range(6)]) - 0.5
    spectra = np.fft.rfft(rows)
    one, other = np.triu_indices(len(rows), 1)
    # At every lag, since a counter that is merely added to the place would shift the sequence.
    scores = np.fft.irfft(spectra[one] * spectra[other].conj()) * 12 / 64
    assert np.abs(scores).max() < 6.5
    assert abs(scores.std() - 1) < 0.01


def test_one_element_is_uniform_over_steps_and_over_seeds():
    for states in ([[7, n] for n in range(500)], [[n, 0] for n in range(500)]):
        found = np.array([float(random.uniform((), seed=ops.array(x, "uint32"))) for x in states])
        assert stats.kstest(found, "uniform").pvalue > LEVEL
        assert stats.pearsonr(found[1:], found[:-1]).pvalue > LEVEL


def test_compiled_steps_continue_the_eager_sequence_at_any_batch_size():
    ours, theirs = random.SeedGenerator(9), random.SeedGenerator(9)
    model = Function(lambda x: random.dropout(x, 0.5, seed=ours))
    traces = assay.stats()["traces"]
    for batch in (3, 3, 900, 2, 700):  # large eager draws are made in blocks
        x = np.ones((batch, 101), "float32")
        longest = random.dropout(np.ones((1000, 101), "float32"), 0.5, seed=theirs).numpy()
        np.testing.assert_array_equal(model.predict_on_batch((x,)), longest[:batch])
    assert assay.stats()["traces"] == traces + 2


def digest():
    def draws(x):
        return (
            random.dropout(x, 0.3, seed=1),
            random.normal(x.shape, seed=2),
            random.gamma((99, 999), 2, seed=3),
        )

    return hashlib.sha256(
        b"".join(x.tobytes() for x in compiled(draws, np.ones((999, 999), "f4")))
    ).hexdigest()


@pytest.mark.full
def test_threads_change_nothing():
    def with_threads(count):
        settings = {"ASSAY_NUM_THREADS": str(count), "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        command = [sys.executable, "-c", "import test_keras_random; print(test_keras_random.digest())"]
        return subprocess.run(command, env=os.environ | settings, capture_output=True, check=True).stdout

    assert with_threads(1) == with_threads(3)


def test_a_large_initialiser_needs_little_more_than_its_result():
    keras.initializers.HeNormal(seed=1)((2000, 1000))  # what a process does only once is done
    tracemalloc.start()
    try:
        weights = keras.initializers.HeNormal(seed=1)((2000, 1000))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * 4 * weights.size


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: random.normal((2, -1), seed=1), r"shape \(2, -1\)"),
        (lambda: random.normal((None, 2), seed=1), r"shape \(None, 2\)"),
        (lambda: random.normal((2,), dtype="int32", seed=1), "floating dtype, not int32"),
        (lambda: random.normal((2,), seed=ops.zeros(3)), r"seed must have the shape \(2,\)"),
        (lambda: random.dropout(ops.ones(3), 1.5), "from 0 to 1, not 1.5"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()
