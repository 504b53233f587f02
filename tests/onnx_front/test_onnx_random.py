"""Random ops: their distributions, and their streams."""

import numpy as np
import pytest
from onnx_cases import code_of, model_of, node, sample, session_of

COUNT = 20000
ERROR = 5 / COUNT**0.5  # five standard errors of the mean of numbers whose deviation is 1


def test_distributions():
    chances = np.array([[0.2, 0, 0.5, 0.3]], np.float32)
    nodes = [
        node("RandomNormal", "", "normal", shape=[COUNT], mean=3.0, scale=0.5, seed=1.0),
        node("RandomUniformLike", "x", "uniform", low=-1.0, high=2.0, dtype=code_of("f8"), seed=2.0),
        node("Bernoulli", "x", "coins", seed=3.0),
        node("Log", "chances", "logits"),
        node("Multinomial", "logits", "classes", sample_size=COUNT, seed=4.0),
        node("Dropout", "x ratio training", "dropped mask", seed=5),
    ]
    feed = {"x": np.full(COUNT, 0.25, np.float16)}
    weights = {"chances": chances, "ratio": np.float32(0.75), "training": np.True_}
    results = session_of(model_of(nodes, feed, weights)).run(None, feed)
    assert [y.dtype for y in results] == ["f4", "f8", "f2", "i4", "f2", bool]
    normal, uniform, coins, classes, dropped, mask = (y.astype(float) for y in results)
    assert [normal.mean(), normal.std()] == pytest.approx([3, 0.5], abs=ERROR / 2)
    assert [uniform.min(), uniform.mean(), uniform.max()] == pytest.approx([-1, 0.5, 2], abs=ERROR)
    assert set(coins) == {0, 1}
    assert [coins.mean(), mask.mean()] == pytest.approx([0.25, 0.25], abs=ERROR / 2)
    assert np.bincount(results[3][0]) / COUNT == pytest.approx(chances[0], abs=ERROR / 2)
    assert 1 not in classes
    np.testing.assert_array_equal(dropped, mask)


@pytest.mark.parametrize("check", ["off", "first"])
def test_a_seed_starts_a_stream_for_each_session(check):
    nodes = [node("RandomNormalLike", "x", "seeded", seed=7.0), node("RandomUniform", "", "free", shape=[9])]
    feeds = [{"x": sample(n)} for n in (5, 5, 8, 5)]
    first, second = (session_of(model_of(nodes, feeds), check=mode) for mode in (check, "off"))
    runs = [(first.run(None, feed), second.run(None, feed)) for feed in feeds]
    for (seeded, free), (again, other) in runs:
        np.testing.assert_array_equal(seeded, again)
        assert not np.array_equal(free, other)
    for output in (0, 1):
        assert len({tuple(results[output][:5]) for results, _ in runs}) == len(feeds)


def test_dropout_follows_the_mode_in_the_feed():
    feed = {"x": np.ones(64, np.float32), "training": np.array(False)}
    session = session_of(model_of([node("Dropout", ["x", "", "training"], "y", seed=0)], feed))
    assert set(session.run(None, feed)[0]) == {1}
    assert set(session.run(None, {**feed, "training": np.array(True)})[0]) == {0, 2}
