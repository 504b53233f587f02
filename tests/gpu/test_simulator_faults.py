"""Each report has a planted fault that must raise it, beside the right kernel that must not."""

import itertools

import numpy as np
import pytest
from simulated_launch import run_kernel

import assay
from assay.check.faults import CheckError
from assay.devices.device import DeviceFault
from assay.devices.simulator import (
    BadDivision,
    DivergentBarrier,
    Misaligned,
    OutOfRange,
    Race,
    Simulator,
    Uninitialised,
)
from assay.gpu.plain import PlainConfig
from assay.ir.dtypes import I32, I64, U8, U32, U64
from assay.loops.code import Type
from assay.loops.gpu_builder import GLOBAL, GpuBuilder
from assay.target import GPU_TARGETS

THREADS = 128


@pytest.fixture(params=["sm_80", "gfx906"])
def target(request):
    return GPU_TARGETS[request.param]


def built(target, write, *details):
    b = GpuBuilder(target, "planted", [GLOBAL, GLOBAL], threads=THREADS)
    write(b, b.thread(), *b.arguments, *details)
    return b.function


def run(target, function, blocks=1, seed=0):
    x, out = np.arange(THREADS * blocks, dtype="i4"), np.zeros(THREADS * blocks, "i4")
    run_kernel(function, target, blocks, x, out, seed=seed)
    return out


def own_place(b):
    return b.block() * THREADS + b.thread()


# Each takes whether to plant its fault.


def reads_past_the_end(b, t, x, out, wrong):
    b.store(out, t, b.load(x, b.minimum(t + 1, THREADS - 1 + wrong), I32))


def writes_before_the_start(b, t, x, out, wrong):
    b.store(out, t - wrong, t)


def overflows_32_bits(b, t, x, out, wrong):
    step = 1 << 25
    place = (t * step).to(I64) if wrong else t.to(I64) * step
    b.store(out, t, b.load(x, place // step, I32))


def has_a_wild_index(b, t, x, out, wrong):
    b.store(out, t, b.load(x, t.to(I64) + (wrong << 59), I32))


def overruns_a_shared_array(b, t, x, out, wrong):
    before, tile, after = (b.shared_array(4 * THREADS) for _ in range(3))
    for array in (before, after):
        b.store(array, t, t)
    b.barrier()
    b.store(tile, t + wrong, t)


def overruns_a_local_array(b, t, x, out, wrong):
    b.store(b.local_array(16), t % (4 + wrong), t)


def overruns_a_table(b, t, x, out, wrong):
    b.store(out, t, b.load(b.table(np.arange(4, dtype="i4")), t % (4 + wrong), I32))


def updates_past_the_end(b, t, x, out, wrong):
    b.atomic_update("add", b.offset(out, t + wrong, I32), t)


def loads_a_vector_askew(b, t, x, out, wrong):
    b.store(out, t, b.lane(b.load(x, t % 8 * (4 + wrong), I32, 4), 0))


def leaves_a_bin_unset(b, t, x, out, wrong):
    bins = b.shared_array(4 * 100)
    with b.when(t < 100 - wrong):
        b.store(bins, t, t * 0)
    b.barrier()
    b.atomic_update("add", b.offset(bins, t % 100, I32), t)


def reads_a_half_written_word(b, t, x, out, wrong):
    tile = b.shared_array(4 * THREADS)
    for byte in range(4 - wrong):
        b.store(tile, t * 4 + byte, t.to(U8))
    b.store(out, t, b.load(tile, t, I32))


def trusts_an_earlier_blocks_tile(b, t, x, out, wrong):
    tile = b.shared_array(4 * THREADS)
    with b.when(b.block().ne(5 if wrong else -1)):
        b.store(tile, t, t)
    b.store(out, own_place(b), b.load(tile, t, I32))


def has_a_barrier_for_part_of_a_warp(b, t, x, out, wrong):
    with b.when(t < THREADS - wrong):
        b.barrier()


def has_a_barrier_for_each_side(b, t, x, out, wrong):
    with b.when(t < 64 if wrong else b.block().eq(0)):
        b.barrier()
    with b.otherwise():
        b.barrier()


def returns_before_a_barrier(b, t, x, out, wrong):
    with b.when(t >= 64 if wrong else b.block().eq(0)):
        b.ret()
    b.barrier()


def has_a_barrier_in_a_ragged_loop(b, t, x, out, wrong):
    with b.loop(t.to(I64), 3 * THREADS + 64 * wrong, THREADS):
        b.barrier()


def shuffles_in_a_branch(b, t, x, out, wrong):
    with b.when(t < 64 + 16 * wrong):
        b.store(out, t, b.from_lane(t, 0))


def votes_in_a_branch(b, t, x, out, wrong):
    with b.when(t < 64 + 16 * wrong):
        b.store(out, t, b.ballot(t < 5).to(I32))


def lacks_the_barrier_after_a_fill(b, t, x, out, wrong):
    tile = b.shared_array(4 * THREADS)
    b.store(tile, t, t * 0)
    b.barrier()
    b.store(tile, t, t)
    if not wrong:
        b.barrier()
    b.store(out, t, b.load(tile, THREADS - 1 - t, I32))


def lacks_the_barrier_before_a_refill(b, t, x, out, wrong):
    tile, total = b.shared_array(4 * THREADS), b.variable(t)
    with b.loop(0, 2):
        b.store(tile, t, total.get())
        b.barrier()
        total.set(total.get() + b.load(tile, THREADS - 1 - t, I32))
        if not wrong:
            b.barrier()


def trusts_lockstep(b, t, x, out, wrong):
    tile = b.shared_array(4 * THREADS)
    b.store(tile, t, t)
    if not wrong:
        b.barrier()
    b.store(out, t, b.load(tile, t ^ 1, I32))


def counts_without_atomics(b, t, x, out, wrong):
    if wrong:
        b.store(out, t % 8, b.load(out, t % 8, I32) + 1)
    else:
        b.atomic_update("add", b.offset(out, t % 8, I32), b.constant(1, I32))


def peeks_at_an_atomic(b, t, x, out, wrong):
    seen = b.load(out, 0, I32) if wrong else b.atomic_load(out, Type(I32))
    b.atomic_update("max", out, seen + t)


def stores_different_values(b, t, x, out, wrong):
    b.store(out, 0, 1 + t * wrong)


def packs_bytes_by_rewriting_the_word(b, t, x, out, wrong):
    if wrong:
        b.store(out, t // 4, b.load(out, t // 4, I32) | (t << (t % 4 * 8)))
    else:
        b.store(out, t, t.to(U8))


def takes_a_barrier_for_the_whole_grid(b, t, x, out, wrong):
    b.store(x, own_place(b), t + 1)
    b.barrier()
    b.store(out, own_place(b), b.load(x, (b.block() ^ wrong) * THREADS + (t ^ 1), I32))


def clears_what_other_blocks_add_to(b, t, x, out, wrong):
    if wrong:
        with b.when(b.block().eq(0)):
            b.store(out, t, t * 0)
    b.barrier()
    b.atomic_update("add", b.offset(out, t, I32), t)


def races_through_a_chosen_pointer(b, t, x, out, wrong):
    b.store(b.select(t < 64, x, out), t >> wrong, t)


def divides_by_zero(b, t, x, out, wrong):
    with b.when(t >= 1 - wrong):
        b.store(out, t, b.binary("div", 1000, t))


PLANTED = [
    (reads_past_the_end, 1, OutOfRange, r"thread 127 of block 0 uses byte 512 of argument 0 \(512 bytes\)"),
    (writes_before_the_start, 1, OutOfRange, "thread 0 of block 0 uses byte -4 of argument 1"),
    (overflows_32_bits, 1, OutOfRange, "byte -.* in global load 1"),
    (has_a_wild_index, 1, OutOfRange, "far from all memory"),
    (overruns_a_shared_array, 1, OutOfRange, "byte 512 of a shared array .* in shared store 3"),
    (overruns_a_local_array, 1, OutOfRange, "byte 16 of a local array"),
    (overruns_a_table, 1, OutOfRange, "byte 16 of a table"),
    (updates_past_the_end, 1, OutOfRange, "byte 512 of argument 1 .* in global atomic 1"),
    (loads_a_vector_askew, 1, Misaligned, "byte 20 of argument 0"),
    (leaves_a_bin_unset, 1, Uninitialised, "thread 99 of block 0 uses byte 396 of a shared array"),
    (reads_a_half_written_word, 1, Uninitialised, "in shared load 1"),
    (trusts_an_earlier_blocks_tile, 16, Uninitialised, "of block 5"),
    (has_a_barrier_for_part_of_a_warp, 1, DivergentBarrier, "barrier 1 without thread 127"),
    (has_a_barrier_for_each_side, 2, DivergentBarrier, r"comes to barrier \d, but thread \d+ to barrier"),
    (returns_before_a_barrier, 2, DivergentBarrier, "the kernel's end"),
    (has_a_barrier_in_a_ragged_loop, 1, DivergentBarrier, "the kernel's end"),
    (shuffles_in_a_branch, 1, DivergentBarrier, "shuffle 1 without thread 80"),
    (votes_in_a_branch, 1, DivergentBarrier, "vote 1 without thread 80"),
    (lacks_the_barrier_after_a_fill, 1, Race, r"thread \d+ has (read|written) it since the last barrier"),
    (lacks_the_barrier_before_a_refill, 1, Race, "since the last barrier"),
    (trusts_lockstep, 1, Race, "thread .* has written it"),
    (counts_without_atomics, 1, Race, "several threads have read it"),
    (peeks_at_an_atomic, 4, Race, "have read it"),
    (stores_different_values, 4, Race, "has written it"),
    (packs_bytes_by_rewriting_the_word, 1, Race, "several threads have read it"),
    (takes_a_barrier_for_the_whole_grid, 4, Race, r"block \d has .* it in the same launch"),
    (clears_what_other_blocks_add_to, 8, Race, "in the same launch"),
    (races_through_a_chosen_pointer, 1, Race, "has written it"),
    (divides_by_zero, 1, BadDivision, "thread 0 of block 0 divides by 0"),
]


@pytest.mark.parametrize(("write", "blocks", "kind", "words"), PLANTED, ids=[x[0].__name__ for x in PLANTED])
def test_a_planted_fault_is_reported_whatever_the_seed(target, write, blocks, kind, words):
    right, wrong = built(target, write, 0), built(target, write, 1)
    for seed in range(4):
        run(target, right, blocks, seed)
        with pytest.raises(kind, match=words):
            run(target, wrong, blocks, seed)


def test_arguments_that_overlap_can_race(target):
    function = built(target, lambda b, t, x, out: b.store(out, t, b.load(x, t ^ 1, I32)))
    data = np.arange(THREADS, dtype="i4")
    run_kernel(function, target, 1, data, data.copy())
    with pytest.raises(Race):
        run_kernel(function, target, 1, data, data)


@pytest.mark.parametrize("skew", range(4))
def test_an_atomics_word_may_stick_out_if_it_changes_nothing_there(target, skew):
    def clear(b, t, x, out, count, bits):
        with b.when(t < count):
            byte = b.offset(out, t)
            place = (byte.to(U64) & 3).to(I32)
            b.atomic_update("and", b.offset(byte, -place), ~(b.constant(bits, U32) << place.to(U32) * 8))

    data = np.full(3, 7, "u1")
    run_kernel(built(target, clear, 3, 0x01), target, 1, data.copy(), data, skew=skew)
    assert data.tolist() == [6, 6, 6]
    with pytest.raises(OutOfRange):
        run_kernel(built(target, clear, 4, 0x01), target, 1, data.copy(), data, skew=skew)


def races_by_definition(accesses):
    """Whether any two accesses conflict, of (block, epoch, thread, kind, place)."""
    for x, y in itertools.combinations(accesses, 2):
        unordered = x[0] != y[0] or (x[1] == y[1] and x[2] != y[2])
        if unordered and x[4] == y[4] and (x[3] != y[3] or x[3] == "write"):
            return True
    return False


@pytest.mark.parametrize("space", ["global", "shared"])
def test_races_are_exactly_those_of_the_definition(target, space):
    def accessing(b, t, x, out, accesses):
        memory = out
        if space == "shared":
            b.store(memory := b.shared_array(4 * THREADS), t, t)
        for now in range(2):
            b.barrier()
            for number, (block, epoch, thread, kind, place) in enumerate(accesses):
                if epoch == now:
                    with b.when(b.block().eq(block) & t.eq(thread)):
                        if kind == "read":
                            b.load(memory, place, I32)
                        elif kind == "write":
                            b.store(memory, place, b.constant(1000 * (number + 1), I32))
                        else:
                            b.atomic_update("add", b.offset(memory, place, I32), b.constant(1, I32))

    rng, verdicts = np.random.default_rng(0), []
    choices = [0, 0, 0, 1], [0, 1], [0, 0, 1, 100], ["read", "read", "write", "atomic"], [0, 1]
    for seed in range(150):
        accesses = [[options[rng.integers(len(options))] for options in choices] for _ in range(4)]
        groups = [accesses] if space == "global" else [[x for x in accesses if x[0] == n] for n in (0, 1)]
        verdicts.append(any(map(races_by_definition, groups)))
        try:
            run(target, built(target, accessing, accesses), 2, seed)
        except Race:
            assert verdicts[-1], accesses
        else:
            assert not verdicts[-1], accesses
    assert 20 < sum(verdicts) < 130


def test_it_refuses_what_a_driver_would(target):
    device = Simulator(target)
    module = device.load(device.compile([built(target, reads_past_the_end, 0)]))
    x, out = device.allocate(4 * THREADS), device.allocate(4 * THREADS)
    module.launch("planted", 1, THREADS, [x, out])
    for launch, words in [
        (("absent", 1, THREADS, [x, out]), "no kernel called absent"),
        (("planted", 0, THREADS, [x, out]), "0 blocks"),
        (("planted", 1, 64, [x, out]), "128 threads, not 64"),
        (("planted", 1, THREADS, [x]), "takes 2 arguments"),
        (("planted", 1, THREADS, [0, out]), "out of range"),
    ]:
        with pytest.raises(DeviceFault, match=words):
            module.launch(*launch)
    with pytest.raises(OutOfRange):
        device.copy_in(x + 1, np.zeros(4 * THREADS, "u1"))
    device.free(x)
    with pytest.raises(OutOfRange):
        module.launch("planted", 1, THREADS, [x, out])
    with pytest.raises(DeviceFault, match="not allocated"):
        device.free(x)
    with pytest.raises(MemoryError):
        device.allocate(1 << 62)


# Faults planted in the real schedules


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def test_a_schedule_without_its_barriers_is_caught(target, monkeypatch):
    device, x = f"gpu-sim:{target.name}", np.random.default_rng(0).random((4, 4096), np.float32)
    monkeypatch.setattr(GpuBuilder, "barrier", lambda b: None)
    with pytest.raises((Race, Uninitialised)):
        assay.jit(softmax, device=device, check="off")(x)
    with pytest.raises(CheckError, match=r"race|uninitialised shared memory"):
        assay.jit(softmax, device=device, strict=True)(x)


def test_an_intermediate_may_not_spill_into_its_neighbour(monkeypatch):
    store = GpuBuilder.store
    monkeypatch.setattr("assay.generate.candidates", lambda kernel, machine: [PlainConfig()])
    monkeypatch.setattr(GpuBuilder, "store", lambda b, to, at, x: store(b, b.offset(to, 1, x.dtype), at, x))
    function = assay.jit(
        lambda x: x.cumsum()[::-1].cumsum()[::-1].cumsum()[:9] * 2, device="gpu-sim", check="off"
    )
    with pytest.raises(OutOfRange, match=r"kernel0.* byte 396 of argument . \(396 bytes\)"):
        function(np.ones(99, np.float32))
