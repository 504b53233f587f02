"""The device's own calls, and `jit` and the cache on top of them."""

import gc
import os
import threading
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import assay
from assay.devices.array import Allocation, DeviceArray
from assay.devices.cuda import pool

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

X = np.random.default_rng(0).standard_normal((5, 12)).astype(np.float32)
shifted = assay.jit(lambda x, by: x + by, device="cuda", strict=True)


def test_a_copy_has_read_its_source_when_it_returns(card):
    """Over a megabyte of small copies makes the pinned stage wrap round."""
    sizes, rng = [1, 65_537, *[60_001] * 20, 3], np.random.default_rng(0)
    memory, expected = Allocation(card, sum(sizes)), []
    for size in sizes:
        source = rng.integers(0, 256, size, np.uint8)
        card.copy_in(memory.address + sum(map(len, expected)), source)
        expected.append(source.copy())
        source[:] = 0
    expected, got = np.concatenate(expected), np.zeros(sum(sizes), np.uint8)
    card.fill(memory.address + 5, 7, 9)
    card.copy(memory.address + 100, memory.address, 20)
    expected[5:14] = 7
    expected[100:120] = expected[:20]
    card.copy_out(got, memory.address)
    assert_array_equal(got, expected)


def test_freed_memory_serves_again_and_is_aligned(card):
    first = Allocation(card, 123_457)
    address = first.address
    del first
    assert Allocation(card, 123_001).address == address and address % 256 == 0
    for size in (1, 511, 513, 5000, 2**20 + 1, 2**33 - 1):
        assert size <= pool.block_size(size) <= max(size + 511, size * 9 / 8)
    with pytest.raises(MemoryError, match="cuda:0 has no room for"):
        Allocation(card, 1 << 50)


def test_a_checked_call_with_every_kind_of_step(cache_dir):
    table = assay.constant(X)

    def program(rows, rate):
        picked = table[rows] * rate
        return assay.cond(rate > 0, lambda: picked, lambda: -picked)[::-1]

    rows, before = np.array([4, -5, 2]), assay.stats()
    for _ in range(2):
        fast = assay.jit(program, device="cuda", strict=True)
        assert_array_equal(fast(rows, -2.0), 2 * X[rows][::-1])
    assert [assay.stats()[x] - before[x] for x in ("compiles", "cache_hits")] == [1, 1]
    with pytest.raises(IndexError, match="5"):
        fast(rows + 1, 1.0)
    report = assay.explain(fast, rows, 1.0)
    assert report.kernels and "passed" in str(report) and "sm_" in str(report)


def test_threads_share_the_card():
    shifted(X, 0.0)
    results = {}
    threads = [
        threading.Thread(target=lambda n=n: results.update({n: shifted(X, n)})) for n in (1.0, 2.0, 3.0)
    ]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert_array_equal([results[n] for n in (1.0, 2.0, 3.0)], [X + 1, X + 2, X + 3])


def test_a_program_may_die_before_its_kernels_have_run(card):
    fast = assay.jit(lambda x: x * 3, device="cuda", check="off")
    result = fast(DeviceArray.of(card, X))
    del fast
    gc.collect()
    card.trim()
    assert_array_equal(result, X * 3)


def test_the_cards_clock_times_queued_work(card):
    memory = Allocation(card, 1 << 24)
    short, long = (
        min(card.time(lambda n=n: card.fill(memory.address, 1, n)) for _ in range(3)) for n in (1, 1 << 24)
    )
    assert 0 < short < long < 0.5


def test_a_forked_child_is_told_to_spawn(card):
    shifted(X, 0.0)
    kept = [DeviceArray.of(card, X)]
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        try:
            kept.clear()
            shifted(X, 0.0)
        except RuntimeError as refusal:
            os._exit(7 * ("'spawn'" in str(refusal)))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert_array_equal(kept[0], X)
