"""The GPU's schedules of maps, reductions and scans against NumPy. The simulator reports any race in them."""

import functools
import random

import numpy as np
import optree
import pytest
from row_cases import CASES, adam, layer_norm, noise, softmax, whole
from tile_cases import device_for

import assay
from assay.compile import compile_graph
from assay.devices.simulator import Simulator
from assay.generate import generated
from assay.gpu.launch import UNBOUNDED, largest
from assay.gpu.plain import PlainConfig
from assay.gpu.rows import cutting, layout, stage_phases
from assay.gpu.rows.sweep import Sweep
from assay.ir.dtypes import I8
from assay.ir.size import Symbol
from assay.kernels.expr import Buffer, Element, new_axis
from assay.kernels.stage import Stage
from assay.loops.code import Value, walk
from assay.loops.phase import Machine
from assay.target import GPU_TARGETS
from assay.tracing import attempt

CANDIDATES = 7


def jitted(function, seed=0, check="off"):
    return assay.jit(function, device=device_for(seed), strict=True, check=check)


def choosing(monkeypatch, choose):
    monkeypatch.setattr(attempt, "compile_graph", functools.partial(compile_graph, choose=choose))


def agrees(fast, function, *args):
    got, expected = (optree.tree_leaves(f(*(x.copy() for x in args))) for f in (fast, function))
    for ours, theirs in zip(got, expected, strict=True):
        is_whole = theirs.dtype.kind != "f" or np.all(theirs == np.round(theirs))
        tolerance = 0 if is_whole else 2e-3 if theirs.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance / 10, strict=True)


@pytest.fixture
def phases(monkeypatch):
    """Those of each kernel that is scheduled."""
    found, schedule = [], generated.schedule
    monkeypatch.setattr(generated, "schedule", lambda *args: found.append(schedule(*args)) or found[-1])
    return found


def plan_as_if_large(monkeypatch):
    """Small arrays then get the layouts of those that fill a card."""
    for module in (layout, cutting):
        monkeypatch.setattr(module, "ENOUGH_THREADS", 256)


def instructions(phase, op, space):
    found = (x for x in walk(phase.function.body) if isinstance(x, Value) and x.op == op)
    return [x for x in found if x.args[0].type.space == space]


@pytest.mark.parametrize("name", CASES)
def test_the_default_and_one_other_candidate(name, monkeypatch):
    (function, *args), seed = CASES[name], list(CASES).index(name)
    agrees(jitted(function, seed), function, *args)
    plan_as_if_large(monkeypatch)
    choosing(monkeypatch, lambda configs: configs[seed % len(configs)])
    agrees(jitted(function, seed + 1), function, *args)


@pytest.mark.full
@pytest.mark.parametrize("number", range(CANDIDATES))
@pytest.mark.parametrize("name", CASES)
def test_every_candidate_passes_the_checks(name, number, monkeypatch):
    function, *args = CASES[name]
    choosing(monkeypatch, lambda configs: configs[number % len(configs)])
    agrees(jitted(function, number + list(CASES).index(name), "first"), function, *args)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: x * 2 + x[:, :1], [(20, 32), (30, 64), (7, 1), (0, 5), (33, 131)]),
        (softmax, [(70, 64), (80, 96), (3, 1), (9, 128), (5, 1300), (0, 3)]),
        (lambda x: (x.sum(), x.sum(0)), [(3, 4), (5, 8), (700, 37), (0, 2), (2, 0)]),
        (lambda x: x.ravel().argmin(), [(3, 4), (5, 8), (300, 111), (1, 1)]),
        (lambda x: (x.cumsum(0), x.cumsum(1)), [(3, 40), (5, 48), (600, 9), (2, 9001), (0, 2), (2, 0)]),
        (lambda x: np.ascontiguousarray(x.T), [(40, 50), (64, 32), (1, 70), (33, 3), (0, 0)]),
    ],
)
@pytest.mark.halved
def test_one_program_serves_sizes_far_from_the_first(function, shapes, each_gpu):
    fast = assay.jit(function, strict=True, check="off")
    for number, shape in enumerate(shapes):
        agrees(fast, function, whole(*shape))
        if number == 1:
            compiles = assay.stats()["compiles"]
    assert assay.stats()["compiles"] - compiles <= sum(min(shape) < 2 for shape in shapes)


def test_the_kernel_check_reaches_the_loop_after_the_turn_that_is_held(monkeypatch):
    def first_turn_only(self, one):
        for batch, holds in turns(self, one):
            if holds or not self.layout.paces[one.shape].holds:
                yield batch, holds

    turns, fast = Sweep.turns, jitted(softmax, check="first")
    fast(noise(8, 4000))
    monkeypatch.setattr(Sweep, "turns", first_turn_only)
    with pytest.raises(assay.AssayError, match="on seeded data"):
        fast(noise(8, 4096))  # this very size has no second turn


@pytest.mark.parametrize("plain", [False, True])
def test_long_sums_are_as_accurate_as_pairwise_and_the_same_in_any_order_of_threads(plain, monkeypatch):
    choosing(monkeypatch, lambda configs: PlainConfig() if plain else configs[0])
    x = np.full((4000, 9), 0.1, "float32") + noise(4000, 9) / 1000
    results = [jitted(lambda x: (x.sum(), x.sum(0)), seed)(x) for seed in (0, 2)]
    for first, second, axis in zip(*results, (None, 0), strict=True):
        assert first.tobytes() == second.tobytes()
        np.testing.assert_allclose(first, x.sum(axis, "float64"), 3e-7)


def test_all_of_a_row_sees_one_sign_of_a_maximum_of_zeros(each_gpu):
    x = np.where(noise(40, 128) > 0, 0.0, -0.0).astype("float32")
    signs = assay.jit(lambda x: np.copysign(x + 1, x.max(1, keepdims=True)), strict=True, check="off")(x)
    assert np.all(signs == signs[:, :1])


@pytest.mark.parametrize(
    ("function", "args", "reads", "writes"),
    [
        (softmax, [noise(8, 1024)], 1, 1),
        (layer_norm, [noise(8, 1024), noise(8, 1024), noise(1024)], 3, 2),
        (adam, [noise(8192) + n for n in range(4)], 4, 3),
    ],
)
def test_fused_stages_move_each_array_once_in_wide_accesses(function, args, reads, writes, phases):
    agrees(jitted(function), function, *args)
    ((phase,),) = phases
    assert [x.lanes for x in instructions(phase, "load", "global") if x.lanes > 1] == [4] * reads
    assert [x.args[1].lanes for x in instructions(phase, "store", "global") if x.args[1].lanes > 1] == [
        4
    ] * writes


def test_a_transpose_goes_through_shared_memory_and_a_narrow_one_does_not(phases):
    for shape in (64, 64), (2048, 3):
        agrees(jitted(lambda x: np.ascontiguousarray(x.T)), lambda x: x.T, whole(*shape))
    assert [bool(instructions(phase, "store", "shared")) for (phase,) in phases] == [True, False]


def test_the_plain_candidate_runs_products_and_attention(monkeypatch):
    def function(q, k, image, w):
        return softmax(q @ k.T) @ k, q @ k.T + 1, assay.nn.conv(image, w, stride=2, padding=1)

    args = noise(40, 20), noise(37, 20), whole(2, 5, 9, 8), whole(6, 5, 3, 3)
    for position in (-1, -2):  # and the schedule of rows
        choosing(monkeypatch, lambda configs: configs[position])  # noqa: B023
        for ours, theirs in zip(jitted(function)(*args), function(*args), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5)


def test_a_gather_from_an_empty_table_is_an_error_and_reads_nothing(each_gpu):
    fast = assay.jit(lambda x, i: x[i], strict=True, check="off")
    for rows in (5, 6):
        agrees(fast, lambda x, i: x[i], whole(rows, 8), np.arange(-3, 3))
    with pytest.raises(IndexError):
        fast(whole(0, 8), np.arange(-3, 3))


@pytest.mark.parametrize("step", [1 << 29, (1 << 31) + 4, Symbol("step").dim])
def test_offsets_past_32_bits(step):
    i, j, distance = new_axis(3), new_axis(600), step if isinstance(step, int) else (1 << 31) + 1
    source, target = Buffer(I8, 3 * step), Buffer(I8, 1800)
    stage = Stage((i, j), Element(target, 600 * i.dim + j.dim), Element(source, step * i.dim + j.dim))
    device, rows = Simulator(GPU_TARGETS["sm_80"]), whole(3, 600, dtype="int8")
    (phase,) = stage_phases([stage], Machine(device.target, 1, {}))
    words = {
        source: device.allocate(2 * distance + 600),
        target: device.allocate(1800),
        Symbol("step"): distance,
    }
    for number, row in enumerate(rows):
        device.copy_in(words[source] + number * distance, row)
    module, got = device.load(device.compile([phase.function])), np.empty_like(rows)
    module.launch(
        phase.function.name, phase.tasks, phase.function.threads, [words[x] for x in phase.operands]
    )
    device.copy_out(got, words[target])
    np.testing.assert_array_equal(got, rows)


def test_bounds_of_sizes():
    n, m = Symbol("n"), Symbol("m")
    assert largest((n.dim + 3) // 4 * 5 - new_axis(n.dim).dim, {n: 10}) == 25
    assert largest(m.dim // 4, {n: 10}) == largest(n.dim * m.dim, {n: 10}) == UNBOUNDED


def random_program(seed):
    """Steps on the rows of a few arrays. Numbers stay small and whole, so every result is exact."""
    rng, steps = random.Random(seed), []
    main = rng.choice([-1, -1, -1, 0, 1])
    for number in range(rng.randint(2, 6)):
        axis = main if rng.random() < 0.85 else rng.choice([0, 1, -1, (0, 1), (1, 2), None])
        steps.append((rng.randrange(12), rng.randrange(number + 2), axis, rng.random() < 0.2))

    def program(x, y, bias):
        values, results = [x, y], []
        for step, other, axis, is_returned in steps:
            a, b, along = values[-1], values[other], axis if isinstance(axis, int) else -1
            if step == 0:
                new = a - b.max(axis, keepdims=True)
            elif step == 1:
                new = b + (a * b).sum(axis, a.dtype, keepdims=True) % 3
            elif step == 2:
                new = a + b.argmin(along, keepdims=True).astype(a.dtype) % 3
            elif step == 3:
                new = a.cumsum(along, a.dtype) % 5
            elif step == 4:
                new = np.flip(a, along) - b
            elif step == 5:
                new = np.concatenate([a[..., 2:] + 1, b[..., :2]], -1)
            elif step == 6:
                new = a * bias + b // 2
            elif step == 7:
                y += np.clip(a - a.min(axis, keepdims=True), 0, 2)
                new = y
            elif step == 8:
                new = np.take_along_axis(b, np.abs(a).astype(np.int64) % 2, along)
            elif step == 9:
                new = a * (b > 2).any(axis, keepdims=True)
            else:
                results.append((a * b).sum(axis if step == 10 else (0, 1), a.dtype))
                new = a - b
            values.append(np.clip(new, -4, 4))
            results += [values[-1]] * is_returned
        return values[-1], y, results

    return program


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.full) for n in range(12, 250))]
)
def test_random_programs(seed, monkeypatch):
    rng, program = np.random.default_rng([seed, 1]), random_program(seed)
    if rng.random() < 0.6:
        plan_as_if_large(monkeypatch)
    number = rng.integers(CANDIDATES) * (rng.random() < 0.5)
    choosing(monkeypatch, lambda configs: configs[number % len(configs)])
    fast, dtype = jitted(program, seed), rng.choice(["float32", "float32", "int32", "float64", "int16"])
    shape = [
        int(rng.choice(sizes)) for sizes in ([2, 3, 9, 16], [2, 4, 7, 33], [3, 4, 10, 32, 100, 257, 1028])
    ]
    shape = [int(size) for size in rng.permutation(shape)] if rng.random() < 0.3 else shape
    shape[-1], changing = max(shape[-1], 3), rng.integers(3)
    while np.prod(shape) > 40_000:
        shape[np.argmax(shape[:2])] //= 2
    for more in (0, 4, 37)[: 1 + 2 * (seed % 2 == 0 or seed % 3 == 0)]:
        now = [size + more * (axis == changing) for axis, size in enumerate(shape)]
        x, y = whole(2, *now, dtype=dtype)
        agrees(fast, program, x, y, whole(now[-1], dtype=dtype))
