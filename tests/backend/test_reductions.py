import math

import numpy as np
import pytest

import assay
from assay.compile import compile_graph
from assay.cpu import rows
from assay.interpret import interpret
from assay.ir.text import parse_graph

rng = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "axis"), [((3_000_001,), 0), ((300_001, 5), 0), ((40, 70_001), 1), ((9000, 200), 0)]
)
def test_sums_are_as_accurate_as_pairwise_ones(each_target, dtype, shape, axis):
    x = (0.1 + rng.random(shape) / 1000).astype(dtype)  # nearly equal terms round alike, so errors pile up
    exact = np.apply_along_axis(math.fsum, axis, x.astype(np.float64))
    result = assay.jit(lambda x: x.sum(axis), strict=True)(x)
    assert np.max(np.abs(result - exact) / exact) <= 2 * np.finfo(dtype).eps


def test_long_sums_keep_infinities_and_nan():
    x = np.ones((4, 5000), np.float32)
    x[0, 7], x[1, 4999], x[2, 100], x[2, 3000] = np.inf, -np.inf, np.inf, -np.inf
    result = assay.jit(lambda x: x.sum(1), strict=True)(x)
    np.testing.assert_array_equal(result, [np.inf, -np.inf, np.nan, 5000])


def test_products_of_floats_keep_their_order(each_target):
    x = np.tile(np.float32([2.0**100, 2.0**-100]), (3, 200_000))
    product, running = assay.jit(lambda x: (x.prod(1), x.cumprod(1)), strict=True)(x)
    np.testing.assert_array_equal(product, [1, 1, 1])
    np.testing.assert_array_equal(running, x.cumprod(1))


@pytest.mark.parametrize("length", [3, 17, 64, 1000])
def test_nan_and_ties_at_every_position(each_target, length):
    def extremes(x):
        return [f(x, axis) for f in (np.argmax, np.argmin, np.max, np.min) for axis in (0, 1)]

    compiled = assay.jit(extremes, strict=True)
    for filler, marker in [(0, np.nan), (0, 1), (-np.inf, -np.inf), (np.inf, 5)]:
        x = np.full((length, length), filler, np.float32)
        x[np.triu(rng.random(x.shape) < 0.1) | np.eye(length, dtype=bool)] = marker
        np.testing.assert_array_equal(compiled(x), extremes(x))


def test_signs_of_zero_sums():
    x = np.full(40, -0.0)
    total, running = assay.jit(lambda x: (x.sum(), x.cumsum()), strict=True)(x)
    assert np.signbit(total) == np.signbit(x.sum())
    assert np.signbit(running).all()


def test_symbolic_lengths_from_nothing_to_many_tasks(each_target):
    def summaries(x):
        return x.sum(), x.sum(0), x.sum(1), x.cumsum(0), x.cumsum(1), (x > 2).any(0)

    compiled, before = assay.jit(summaries, strict=True), assay.stats()["compiles"]
    for shape in [(5, 6), (7, 9), (0, 4), (4, 0), (1, 1), (100_000, 3), (3, 100_000), (700, 701)]:
        x = rng.integers(-3, 4, shape).astype(np.float32)
        for result, expected in zip(compiled(x), summaries(x), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)
    assert assay.stats()["compiles"] - before == 2


@pytest.mark.parametrize("length", ["0", "n"])
def test_an_empty_extreme_is_its_identity(length):
    graph = parse_graph(f"""
def main(x: i32[{length}], y: f32[3, {length}]):
    low = reduce(x, kind='min', axes=(0,))
    high = reduce(y, kind='max', axes=(1,))
    return low, high""")
    args = np.zeros(0, np.int32), np.zeros((3, 0), np.float32)
    for low, high in (interpret(graph, args), compile_graph(graph, check="first", strict=True).call(*args)):
        assert (low, high.tolist()) == (2**31 - 1, [-np.inf] * 3)


def test_the_few_results_of_a_dear_row_stay_in_one_task(monkeypatch):
    def pull(targets, sources):
        offset = sources - targets[:, None]
        return (offset / (1 + (offset * offset).sum(axis=-1, keepdims=True))).sum(axis=1)

    tilings, choose = [], rows.choose_tiling
    monkeypatch.setattr(rows, "choose_tiling", lambda *args: tilings.append(choose(*args)) or tilings[-1])
    targets, sources = np.split(np.random.default_rng(0).normal(size=(40_000, 3)), [70])
    got = assay.jit(pull, strict=True)(targets, sources)
    np.testing.assert_allclose(got[::23], pull(targets[::23], sources), 1e-9)
    assert {tiling.depth for tiling in tilings} == {1}
