"""The soak and the growth benchmark must be able to fail."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import growth
from benchmarks.answers import WrongAnswerError
from benchmarks.soak import work
from benchmarks.soak.__main__ import Soak
from benchmarks.soak.holdings import Holdings, problems

LEVEL = Holdings(100_000, 300_000, 220_000, 30_000, 500, 4, 2, 900)


def run(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )


def whole_run(name, excess):
    """120 samples of 10,000 compiles. `excess` is a function of the compiles so far."""
    return [
        LEVEL._replace(**{name: getattr(LEVEL, name) + int(excess(n * 10_000 // 120))}) for n in range(120)
    ]


@pytest.mark.parametrize(
    ("name", "for_each_compile"),
    [
        ("resident_kib", 2),
        ("kept_blocks", 0.5),
        ("kept_heap_kib", 0.25),
        ("memory_maps", 0.025),
        ("descriptors", 0.001),
        ("threads", 0.001),
        ("cache_kib", 0.02),
    ],
)
def test_a_steady_rise_is_a_leak_but_warming_up_and_garbage_are_not(name, for_each_compile):
    level = getattr(LEVEL, name)
    assert problems(whole_run(name, lambda n: level * (min(n / 2000, 1) - n % 3 / 10 - 1)), 1000) == []
    (problem,) = problems(whole_run(name, lambda n: n * for_each_compile), 1000)
    assert name.split("_")[0] in problem


def test_a_leak_is_counted_but_garbage_and_bounded_caches_are_not():
    script = """if True:
        import functools, gc
        from benchmarks.soak.holdings import kept

        def make(_):
            return [object() for _ in range(1000)], bytes(1 << 20)

        gc.disable()
        bounded, unbounded, passing = functools.lru_cache(8)(make), functools.cache(make), []
        print(*kept(passing.clear))
        bounded(1), passing.append(make(1)), (cycle := [make(1)]).append(cycle)
        del cycle
        print(*kept(passing.clear))
        unbounded(1)
        print(*kept(passing.clear))
    """
    first, harmless, leaked = np.loadtxt(run("-c", script).stdout.splitlines())
    np.testing.assert_allclose(harmless - first, [0, 0], atol=100)
    np.testing.assert_allclose(leaked - harmless, [1000, 1024], atol=100)


@pytest.mark.parametrize(
    "wrong",
    [lambda x: x + 1e-3, lambda x: x.astype(np.float64), lambda x: x[9], lambda x: np.abs(x, out=x) - [2, 0]],
)
def test_a_wrong_answer_is_noticed(wrong):
    with pytest.raises(WrongAnswerError):
        work.compare(wrong, lambda x: x, np.float32([-1, 1]))


def test_a_failure_in_a_thread_or_a_child_is_recorded(monkeypatch):
    monkeypatch.setattr(work, "run_steady", lambda number: 1 // (number != 1))
    monkeypatch.setattr(work.Restless, "overfill", lambda *_: None)
    (soak := Soak(1)).run_round(range(1), 0)
    assert sorted(soak.failures) == ["call 1 failed", "fork 0 failed"]


@pytest.mark.full
def test_a_short_soak():
    """It is too short to level off."""
    done = run("-m", "benchmarks.soak", "--minutes", "0", "--compiles", "60", "--rounds", "4")
    assert "60 compiles, 600 calls, 3 forks" in done.stdout
    assert not done.stderr and "failed" not in done.stdout and "not compiled" not in done.stdout


def test_growth_beyond_the_jobs_is_named():
    small = growth.Cost(1.0, 0.1, 10**9, 10**9, "passed")
    assert growth.excesses(small, growth.Cost(9.0, 2.0, 10**10, 10**10, "passed"), 10) == []
    quadratic = growth.Cost(100.0, 10.0, 10**11, 10**10, "passed")
    assert growth.excesses(small, quadratic, 10) == ["the first call", "a later call", "memory"]


@pytest.mark.full
def test_some_rows_grow_as_their_jobs_do():
    assert "Every row" in run("-m", "benchmarks.growth", "tiny", "top_50", "rnn_4", "small_128").stdout
