"""The scatter kernel against NumPy's `ufunc.at`, from graphs, so that every dtype meets every combiner."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest
from random_graphs import check_random_graph
from random_lookups import RandomLookups
from scatter_cases import GRID, expected_of, grid_arguments, grid_graph, scatter_graph

import assay
from assay import ops
from assay.compile import compile_graph
from assay.ir.dtypes import F32, F64, I64
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Signature
from assay.ir.size import Symbol, evaluate
from assay.kernels.distinct import find_distinct
from assay.kernels.expr import Scattered
from assay.llvm.machine import object_code
from assay.llvm.module import module_text
from assay.loops.phase import Machine
from assay.passes.fusion.build_stages import build_stages
from assay.passes.fusion.group_stages import group_stages
from assay.passes.pipeline import GRAPH_PASSES, run_pass
from assay.schedules import candidates, schedule
from assay.target import TARGETS

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

UPDATES, BINS = Symbol("updates"), Symbol("bins")


def check_grid(cases, choose=None, check="off"):
    graph, arguments = grid_graph(cases), grid_arguments(cases)
    compiled = compile_graph(graph, check=check, strict=True, choose=choose)
    for (dtype, kind), got, expected in zip(
        cases, compiled.call(*arguments), expected_of(cases), strict=True
    ):
        assert got.dtype == dtype.numpy
        np.testing.assert_array_equal(got.astype(expected.dtype), expected, f"{kind} of {dtype}")
    return [kernel for kernel in compiled.build.kernels if kernel.chosen.startswith("scatter")]


def test_every_dtype_with_every_combiner(each_target):
    assert len(check_grid(GRID)) == len(GRID)


def test_the_last_candidate_has_them_all_too():
    assert {kernel.chosen.endswith("serial") for kernel in check_grid(GRID, lambda c: c[-1])} == {True}


@pytest.mark.full
@pytest.mark.parametrize("position", range(5))
def test_every_candidate_is_right_and_passes_its_check(each_target, position):
    kernels = check_grid(GRID, lambda configs: configs[min(position, len(configs) - 1)], "first")
    assert {kernel.verdict for kernel in kernels} == {"passed"}


def scatter_phases(graph, target=TARGETS["avx2"], threads=8):
    """Of each scatter in a graph, as the first candidate has them."""
    for graph_pass in GRAPH_PASSES:
        graph = run_pass(graph_pass, graph)
    for distinct in find_distinct(group_stages(build_stages(graph, Signature.plain(graph), {}), {}), {})[1]:
        if isinstance(distinct.kernel.stages[0].value, Scattered):
            machine = Machine(target, threads, distinct.fixed, fixed=distinct.fixed)
            yield schedule(distinct.kernel, machine, candidates(distinct.kernel, machine)[0])


@pytest.mark.parametrize("target", ["avx512", "neon"])
@pytest.mark.halved
def test_targets_that_this_cpu_may_lack_compile(target):
    phases = [phase for found in scatter_phases(grid_graph(GRID), TARGETS[target]) for phase in found]
    for number, phase in enumerate(phases):
        phase.function.name = f"phase{number}"
    code = object_code(module_text([phase.function for phase in phases], TARGETS[target]), TARGETS[target])
    assert len(phases) >= len(GRID) and f"phase{len(phases) - 1}".encode() in code


class RandomScatters(RandomLookups):
    def own_moves(self):
        return [self.scatter]


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 600), marks=pytest.mark.full)], ids=str)
def test_random_graphs_however_they_are_cut_into_tasks(monkeypatch, seeds):
    rng = random.Random(0)
    monkeypatch.setattr("assay.cpu.scatter.sharing.affordable", lambda most, *_: most and rng.randrange(4))
    monkeypatch.setattr("assay.cpu.scatter.tasks._LEAST_UPDATES_TO_UNROLL", 0)
    monkeypatch.setattr("assay.cpu.scatter.LONGEST_TILE", 40)
    for seed in seeds:
        choose = rng.choice if seed % 4 == 0 else None
        check_random_graph(seed, choose, "first" if seed % 5 == 0 else "off", RandomScatters)


@pytest.fixture(scope="module")
def any_size():
    """A scatter of float32 for each combiner, with both sizes symbolic."""
    signature = Signature.plain(scatter_graph("sum", F32, (BINS.dim,), (UPDATES.dim,)))
    graphs = {
        kind: scatter_graph(kind, F32, (BINS.dim,), (UPDATES.dim,)) for kind in ("sum", "prod", "max", "set")
    }
    calls = {kind: compile_graph(graph, signature, strict=True).call for kind, graph in graphs.items()}

    def run(kind, base, updates, indices):
        sizes = {BINS: len(base), UPDATES: len(updates)}
        arrays = np.float32(base), np.float32(updates), np.int64(indices)
        return calls[kind](*arrays, *(sizes[symbol] for symbol in signature.sizes))[0]

    return run


@pytest.mark.parametrize(("count", "bins"), [(0, 5), (5, 0), (1, 1), (300_001, 7), (300_001, 1_200_003)])
@pytest.mark.parametrize("order", ["random", "sorted", "equal", "outside"])
def test_one_program_serves_every_size_and_order(any_size, count, bins, order):
    rng = np.random.default_rng(count)
    indices = rng.integers(-1, bins + 1, count)
    indices = {"sorted": np.sort(indices), "equal": indices * 0, "outside": indices * 0 + bins}.get(
        order, indices
    )
    inside = (indices >= 0) & (indices < bins)
    base, whole = np.float32(rng.integers(-9, 9, bins)), np.float32(rng.integers(-3, 4, count))
    near_one = np.float32(1 + rng.normal(0, 1e-3, count))
    for kind, ufunc, updates in (
        ("sum", np.add, whole),
        ("prod", np.multiply, near_one),
        ("max", np.maximum, near_one),
    ):
        expected = base.copy()
        ufunc.at(expected, indices[inside], updates[inside])
        np.testing.assert_array_equal(any_size(kind, base, updates, indices), expected, kind)
    last = np.full(bins, -1)
    np.maximum.at(last, indices[inside], np.flatnonzero(inside))
    np.testing.assert_array_equal(any_size("set", np.full(bins, -1), np.arange(count), indices), last)


def test_zeros_keep_their_signs(any_size):
    indices = np.repeat([1, 2, 3], 100_000)
    updates = np.repeat([-0.0, 0.0, -0.0], 100_000)
    result = any_size("sum", [-0.0, -0.0, -0.0, 0.0], updates, indices)
    assert np.signbit(result).tolist() == [True, True, False, False]


@pytest.mark.parametrize("place", [0, 150_000, 299_999])
def test_one_nan_wins_a_maximum(any_size, place):
    updates, indices = np.arange(300_000.0), np.arange(300_000) // 100_000
    updates[place] = np.nan
    result = any_size("max", [0, 0, 0, np.nan], updates, indices)
    assert np.flatnonzero(np.isnan(result)).tolist() == [indices[place], 3]


@pytest.mark.parametrize("bins", [1, 10])
def test_a_long_sum_is_more_accurate_than_numpys(any_size, bins):
    rng = np.random.default_rng(0)
    updates, indices = rng.random(2_000_000, np.float32), rng.integers(0, bins, 2_000_000)
    numpys, exact = np.zeros(bins, np.float32), np.bincount(indices, updates)
    np.add.at(numpys, indices, updates)
    assert (
        abs(any_size("sum", np.zeros(bins), updates, indices) - exact).max() < abs(numpys - exact).max() / 2
    )


def test_indices_that_count_along_two_axes_still_collide():
    def sliding(out, updates):
        rows = np.broadcast_to(np.arange(40), (40, 40)).reshape(-1)[: 20 * 41].reshape(20, 41)
        np.add.at(out, rows[:, :20], updates)  # row + column
        return out

    updates = np.arange(400.0).reshape(20, 20)
    result = assay.jit(sliding, strict=True)(np.zeros(40), updates)
    np.testing.assert_array_equal(result, sliding(np.zeros(40), updates))


@pytest.mark.parametrize("row", [(), (24,)])
def test_one_element_or_row_is_one_task_without_scratch(row):
    (((phase,)),) = scatter_phases(scatter_graph("set", F64, (10_000, *row), ()))
    assert (phase.tasks, phase.scratch_bytes, phase.choices) == (1, 0, {})


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(("count", "bins"), [(10**9, 10**3), (10**9, 10**6), (10**9, 10**8), (10**7, 10**8)])
def test_huge_scatters_use_all_threads_and_little_memory(count, bins, is_symbolic):
    shapes = ((BINS.dim,), (UPDATES.dim,)) if is_symbolic else ((bins,), (count,))
    ((phase, *_),) = scatter_phases(scatter_graph("sum", F64, *shapes))
    chosen = {s.name: evaluate(rule, {BINS: bins, UPDATES: count}) for s, rule in phase.choices.items()}
    parts = chosen.get("_parts", 1)
    assert parts * chosen.get("_owners", 1) >= 8
    assert (parts - 1) * bins * 8 + phase.scratch_bytes < 128 << 20


def test_reductions_of_the_indices_share_the_scatters_pass():
    b = GraphBuilder()
    base, weights, bins = (b.input(TensorType(t, (n,))) for t, n in ((F64, 50), (F64, 99_999), (I64, 99_999)))
    outputs = [b.add(ops.Scatter("sum"), base, weights, bins)]
    outputs += [b.add(ops.Reduce(kind, (0,)), bins) for kind in ("min", "max")]
    compiled = compile_graph(b.finish(outputs), check="first", strict=True)
    assert [kernel.ops for kernel in compiled.build.kernels][1:] == [("scatter_sum", "min", "max")]
    indices = np.arange(99_999) % 50
    indices[[777, 99_998]] = 60, -4
    sums, least, greatest = compiled.call(np.zeros(50), np.ones(99_999), indices)
    assert (sums.sum(), least, greatest) == (99_997, -4, 60)


SCRIPT = """
import hashlib
import numpy as np
import assay

def work(i, w, rows):
    few, many = np.zeros(50, w.dtype), np.zeros(2_000_000)
    last, wide = np.zeros((900, 40)), np.zeros((90, 4000))
    np.add.at(few, i % 50, w)
    np.add.at(many, i * 6, w)
    last[i[:9000] % 900] = rows
    np.add.at(wide, i[:90] % 90, rows.reshape(90, 4000))
    batches = assay.bincount(i.reshape(3, -1) // 4000, w.reshape(3, -1), minlength=75, maxlength=75, axis=-1)
    return few, many, last, wide, batches

rng = np.random.default_rng(0)
i = np.sort(rng.integers(0, 300_000, 300_000))
i[:100_000] = rng.permutation(i)[:100_000]
arguments = i, rng.random(300_000, np.float32), rng.random((9000, 40))
results = assay.jit(work, strict=True, check="off")(*arguments)
for got, expected in zip(results, work(*arguments), strict=True):
    np.testing.assert_allclose(got, expected, 1e-4)
print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
"""


def test_a_scatter_gives_the_same_bits_with_any_number_of_threads():
    digests = set()
    for threads in ("1", "7"):
        environment = os.environ | {"ASSAY_NUM_THREADS": threads, "PYTHONHASHSEED": threads}
        done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        digests.add(done.stdout)
    assert len(digests) == 1
