"""The simulator runs small kernels, written here by hand, as NumPy says they should run."""

import numpy as np
import pytest
from simulated_launch import run_kernel

from assay.ir.dtypes import BOOL, F32, I32, I64, U8, U32, U64
from assay.loops.code import Type
from assay.loops.gpu_builder import GLOBAL, GpuBuilder
from assay.target import GPU_TARGETS


@pytest.fixture(params=["sm_80", "gfx906"])
def target(request):
    return GPU_TARGETS[request.param]


def kernel(target, threads, pointers, sizes=0):
    b = GpuBuilder(target, "kernel", [GLOBAL] * pointers + [Type(I64)] * sizes, threads=threads)
    return b, b.block().to(I64) * threads + b.thread().to(I64), *b.arguments


def test_a_map_over_a_ragged_grid(target):
    b, i, x, y, n = kernel(target, 80, 2, 1)
    with b.when(i < n):
        b.store(y, i, b.fma(b.load(x, i, F32), 2.0, 13.0))
    data, out = np.arange(1000, dtype="f4"), np.zeros(1000, "f4")
    run_kernel(b.function, target, 13, data, out, 1000)
    np.testing.assert_array_equal(out, data * 2 + 13)


def test_a_sum_with_shuffles_shared_memory_and_an_atomic(target):
    b, i, x, out, n = kernel(target, 256, 2, 1)
    total, thread = b.variable(b.constant(0, I32)), b.thread()
    with b.loop(i, n, 7 * 256) as j:
        total.set(total.get() + b.load(x, j, I32))
    value, lane = total.get(), thread % target.warp
    for bit in range(target.warp.bit_length() - 1):
        value += b.from_lane(value, lane ^ (1 << bit))
    sums = b.shared_array(4 * 256 // target.warp)
    with b.when(lane.eq(0)):
        b.store(sums, thread // target.warp, value)
    b.barrier()
    with b.when(thread < 256 // target.warp):
        b.atomic_update("add", out, b.load(sums, thread, I32))
    data, result = np.random.default_rng(0).integers(-99, 99, 10_007, "i4"), np.zeros(1, "i4")
    run_kernel(b.function, target, 7, data, result, data.size)
    assert result[0] == data.sum()


def test_threads_leave_loops_and_calls_on_their_own(target):
    f = GpuBuilder(target, "collatz", [Type(I64)], Type(I64))
    n, steps = f.variable(f.arguments[0]), f.variable(0)
    with f.repeat():
        with f.when(n.get().eq(1)):
            f.ret(steps.get())
        f.break_if(steps.get() >= 30)
        with f.when((n.get() % 2).eq(0)):
            n.set(n.get() // 2)
        with f.otherwise():
            n.set(n.get() * 3 + 1)
        steps.set(steps.get() + 1)
    f.ret(-1)

    b, i, out = kernel(target, 96, 1)
    with b.when((i % 7).eq(0)):
        b.ret()
    total = b.variable(0)
    with b.loop(0, i % 5, breaks=True) as j:
        b.break_if(j.eq(i % 3 + 1))
        total.set(total.get() + b.call(f.function, i + j))
    b.store(out, i, total.get())

    def collatz(n):
        for steps in range(31):
            if n == 1:
                return steps
            n = 3 * n + 1 if n % 2 else n // 2
        return -1

    result = np.full(192, 99)
    run_kernel(b.function, target, 2, result)
    sums = [sum(collatz(i + j) for j in range(min(i % 5, i % 3 + 1))) for i in range(192)]
    assert result.tolist() == [total if i % 7 else 99 for i, total in enumerate(sums)]


def test_vectors_tables_and_local_arrays(target):
    b, i, x, out, bytes_out = kernel(target, 64, 3)
    words, own = b.load(x, i * 4, U32, 4), b.local_array(16)
    b.store(own, 0, b.reverse(words) + b.load(b.table(np.arange(3, dtype="u4") * 10), i % 3, U32))
    b.store(out, i, b.load(own, i % 4, U32).to(U64) + b.lane(words.view(U64), i % 2))
    b.store(bytes_out, i * 16, words.view(U8))
    data = np.random.default_rng(0).integers(0, 1 << 31, (128, 4), "u4")
    result, as_bytes, at = np.zeros(128, "u8"), np.zeros((128, 16), "u1"), np.arange(128)
    run_kernel(b.function, target, 2, data, result, as_bytes)
    expected = (data[at, 3 - at % 4] + at % 3 * 10).astype("u8") + data.view("u8")[at, at % 2]
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(as_bytes, data.view("u1"))


def test_votes_and_shuffled_flags(target):
    b, i, x, votes, flags = kernel(target, 128, 3)
    flag = b.load(x, i, BOOL)
    b.store(votes, i, b.ballot(flag))
    b.store(flags, i, b.from_lane(flag, (b.thread() + 1) % target.warp))
    data = np.random.default_rng(0).random((128 // target.warp, target.warp)) < 0.5
    voted, shuffled = np.zeros(data.shape, "u8"), np.zeros_like(data)
    run_kernel(b.function, target, 1, data, voted, shuffled)
    assert voted.tolist() == [[sum(int(x) << n for n, x in enumerate(row))] * target.warp for row in data]
    np.testing.assert_array_equal(shuffled, np.roll(data, -1, 1))


def test_a_compare_and_swap_fails_and_is_tried_again(target):
    b, _, total, tries = kernel(target, 128, 2)
    seen = b.variable(b.atomic_load(total, Type(U32)))
    with b.repeat():
        b.atomic_update("add", tries, b.constant(1, I32))
        expected = seen.get()
        seen.set(b.compare_and_swap(total, expected, (expected.view(F32) + 1.0).view(U32)))
        b.break_if(seen.get().eq(expected))
    result, count = np.zeros(1, "f4"), np.zeros(1, "i4")
    run_kernel(b.function, target, 5, result, count)
    assert result[0] == 640
    assert count[0] > 2 * 640


def test_the_seed_decides_the_order_of_blocks_warps_and_threads(target):
    b, i, counter, order = kernel(target, 128, 2)
    b.store(order, b.atomic_update("add", counter, b.constant(1, I32)), i)

    def arrivals(seed):
        result = np.zeros(128 * 8, "i8")
        run_kernel(b.function, target, 8, np.zeros(1, "i4"), result, seed=seed)
        assert sorted(result) == list(range(128 * 8))
        return result

    np.testing.assert_array_equal(arrivals(1), arrivals(1))
    runs = np.array([arrivals(seed) for seed in range(8)])
    first = runs[:, 0]
    assert len({*first // 128}) > 2 and len({*first % 128 // target.warp}) > 1
    assert len({*first % target.warp}) > 2
    assert (np.diff(runs // 128) != 0).sum() > 8 * 7, "blocks should overlap in time"


def test_products_of_bytes(target):
    b, i, a, w, out = kernel(target, 64, 3)
    total = b.pure("byte_dot", Type(I32), b.load(out, i, I32), b.load(a, i, U32), b.load(w, i, U32))
    b.store(out, i, total)
    rng = np.random.default_rng(0)
    left, right = rng.integers(0, 256, (64, 4), "u1"), rng.integers(-128, 128, (64, 4), "i1")
    result = np.arange(64, dtype="i4")
    run_kernel(b.function, target, 1, left, right, result)
    np.testing.assert_array_equal(result, np.arange(64) + (left.astype(int) * right).sum(1))


def test_only_a_flushing_add_loses_subnormals():
    target, tiny = GPU_TARGETS["sm_80"], 2.0**-126
    b, i, x, flushed, kept = kernel(target, 4, 3)
    term, sums = b.load(x, i, F32), b.shared_array(16)
    b.atomic_update("flushing_add", b.offset(flushed, i, F32), term)
    b.store(sums, i, b.load(kept, i, F32))
    b.atomic_update("add", b.offset(sums, i, F32), term)
    b.store(kept, i, b.load(sums, i, F32))
    start, terms = np.array([[tiny, tiny / 2, tiny, 1], [tiny / 2, tiny, -1.5 * tiny, 2]], "f4")
    results = start.copy(), start.copy()
    run_kernel(b.function, target, 1, terms, *results)
    assert results[0].tobytes() == np.array([tiny, tiny, -0.0, 3], "f4").tobytes()
    np.testing.assert_array_equal(results[1], start + terms)
