"""Each way to scatter on a GPU, against NumPy's `ufunc.at`."""

import lookup_cases
import numpy as np
import pytest
from scatter_cases import GRID, UFUNCS, expected_of, grid_arguments, grid_graph, scatter_graph

import assay
from assay.check.kernel.bounds import Arithmetic, Bounded, agrees
from assay.check.kernel.scattered import scatter
from assay.compile import compile_graph
from assay.gpu import atomics
from assay.ir.dtypes import F32, F64, I8, I64
from assay.ir.size import Symbol
from assay.kernels.expr import Buffer, Element, Scattered, new_axis

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

UPDATES, BINS = Symbol("updates"), Symbol("bins")
KINDS = {
    "histograms": ["sum", "max", "min"],
    "atomics": ["sum", "max", "min"],
    "claims": ["set"],
    "sorted": ["set", "prod", "sum"],
    "in order": ["set", "prod", "sum"],
}


def scatters(build):
    return [kernel for kernel in build.kernels if kernel.chosen.startswith("scatter")]


def check_grid(cases, check="off"):
    compiled = compile_graph(grid_graph(cases), check=check, strict=True)
    results = compiled.call(*grid_arguments(cases))
    for (dtype, kind), got, expected in zip(cases, results, expected_of(cases), strict=True):
        np.testing.assert_array_equal(got.astype(expected.dtype), expected, f"{kind} of {dtype}")
    return scatters(compiled.build)


def suits(method, dtype, kind):
    keeps_order = kind == "set" or (kind == "prod" and dtype.is_float)
    return {"histograms": not keeps_order, "atomics": not keeps_order, "claims": kind == "set"}.get(
        method, True
    )


def test_each_dtype_and_each_combiner(each_gpu):
    """The whole grid is in the next test."""
    kernels = check_grid(GRID["gfx" in each_gpu :: 4])
    assert {kernel.chosen for kernel in kernels} >= {
        "scatter, histograms",
        "scatter, claims",
        "scatter, sorted",
    }


@pytest.mark.full
@pytest.mark.parametrize("method", KINDS)
def test_every_method_has_the_whole_grid_and_passes_its_check(each_gpu, monkeypatch, method):
    lookup_cases.use_method(monkeypatch, method)
    kernels = check_grid([case for case in GRID if suits(method, *case)], "first")
    assert {(kernel.chosen, kernel.verdict) for kernel in kernels} == {(f"scatter, {method}", "passed")}


def index_patterns(rng, count, bins):
    spread = rng.integers(-2, bins + 2, count)
    return spread, np.sort(spread), np.full(count, bins - 1), np.where(rng.random(count) < 0.8, 0, spread)


def assert_right(compiled, kind, dtype, count, bins, row=()):
    rng = np.random.default_rng([count, bins])
    for indices in index_patterns(rng, count, bins):
        base, updates = (
            (rng.normal(1, 0.01, (n, *row)) if kind == "prod" else rng.integers(-99, 99, (n, *row))).astype(
                dtype.numpy
            )
            for n in (bins, count)
        )
        (got,) = compiled.call(base, updates, indices)
        inside = (indices >= 0) & (indices < bins)
        if kind == "set":
            base[indices[inside]] = updates[inside]
        else:
            UFUNCS[kind].at(base, indices[inside], updates[inside])
        np.testing.assert_array_equal(got, base, strict=True)


@pytest.mark.parametrize("method", KINDS)
@pytest.mark.parametrize("row", [(), (3,)], ids=["elements", "rows"])
def test_any_size_with_one_compile(each_gpu, monkeypatch, method, row):
    """The last table overflows a histogram."""
    lookup_cases.use_method(monkeypatch, method)
    kind = KINDS[method][(len(row) + ("gfx" in each_gpu)) % len(KINDS[method])]
    dtype = I8 if row and kind != "prod" else F32
    compiled = compile_graph(scatter_graph(kind, dtype, (BINS.dim, *row), (UPDATES.dim,)), check="off")
    for count, bins in [(0, 3), (5, 0), (1, 1), (257, 4), (2600, 70), (1100, 5000)]:
        assert_right(compiled, kind, dtype, count, bins, row)


@pytest.mark.parametrize(
    ("kind", "dtype", "count", "shape", "method"),
    [
        ("sum", F32, 10**7, (1000,), "histograms"),
        ("sum", F32, 10**7, (10**6,), "atomics"),
        ("sum", F32, 10**5, (10, 64), "histograms"),
        ("sum", F32, 4096, (50_000, 768), "atomics"),
        ("sum", F64, 3, (1000, 64), "in order"),
        ("set", F32, 10**6, (10**6,), "claims"),
        ("set", F32, 1000, (10**8,), "sorted"),
        ("set", F32, 16, (4096, 128), "in order"),
        ("prod", F32, 10**5, (1000,), "sorted"),
        ("prod", I64, 10**5, (1000,), "histograms"),
    ],
)
def test_the_formulas_choice(kind, dtype, count, shape, method):
    compiled = compile_graph(scatter_graph(kind, dtype, shape, (count,)), check="off", device="gpu-sim")
    assert [kernel.chosen for kernel in scatters(compiled.build)] == [f"scatter, {method}"]


@pytest.mark.parametrize("method", ["histograms", "atomics", "sorted", "in order"])
def test_the_range_of_the_bins_is_found_in_the_same_pass(each_gpu, monkeypatch, method):
    lookup_cases.use_method(monkeypatch, method)
    counts = assay.jit(lambda x: np.bincount(x, minlength=40), strict=True, check="off")
    x = np.random.default_rng(0).integers(0, 45, 3000).astype(np.int32)
    np.testing.assert_array_equal(counts(x), np.bincount(x), strict=True)
    x[2900] = -7
    with pytest.raises(ValueError, match="no negative elements, and it has -7"):
        counts(x)


@pytest.mark.parametrize("method", KINDS)
def test_batches_and_several_indices_in_a_reversed_view(each_gpu, monkeypatch, method):
    def update(table, i, j, values):
        key = np.arange(3)[:, None], i, j
        if method == "claims":
            table[key] = values
        else:
            np.add.at(table, key, values)

    lookup_cases.use_method(monkeypatch, method)
    rng = np.random.default_rng(0)
    i, j, values = rng.integers(-5, 5, (3, 400)), rng.integers(0, 7, 400), rng.integers(-9, 9, (3, 400))
    got, expected = (np.arange(210, dtype=np.int16).reshape(3, 5, 14) for _ in range(2))
    assay.jit(update, strict=True, check="off")(got[:, ::-1, ::2], i, j, values.astype(np.int16))
    update(expected[:, ::-1, ::2], i, j, values.astype(np.int16))
    np.testing.assert_array_equal(got, expected)


def test_a_histogram_keeps_subnormals_and_negative_zeros(each_gpu):
    compiled = compile_graph(scatter_graph("sum", F32, (4,), (3000,)), check="off")
    indices = np.arange(3000) % 3
    updates = np.array([1e-45, -0.0, 0.0], np.float32)[indices]
    (got,) = compiled.call(np.array([1e-44, -0.0, -0.0, -0.0], np.float32), updates, indices)
    assert got.tobytes() == np.array([1007 * 2.0**-149, -0.0, 0.0, -0.0], np.float32).tobytes()


def test_the_check_finds_an_update_that_is_not_atomic(monkeypatch):
    def plain(b, kind, dtype, pointer, value):
        b.store(pointer, 0, atomics.combined(b, kind, dtype, b.load(pointer, 0, dtype), value))

    monkeypatch.setattr(atomics, "update", plain)
    with pytest.warns(assay.AssayWarning, match="scatter, sorted"):
        compiled = compile_graph(scatter_graph("sum", F32, (20,), (300,)), check="first", device="gpu-sim")
        assert_right(compiled, "sum", F32, 300, 20)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_the_checks_bound_holds_for_any_order_of_a_sum_but_not_for_a_lost_term(dtype):
    """The worst order: after the large term, each small one is just rounded away."""
    count, roundoff = 2000, np.finfo(dtype.numpy).eps / 2
    terms = np.array([1, *[0.99 * roundoff] * (count - 1)], dtype.numpy)
    axis = new_axis(1)
    node = Scattered("sum", (axis,), Element(Buffer(dtype, 1), axis.dim))
    operands = Bounded(terms[::-1]), Bounded(np.zeros(count, np.int64))
    expected = scatter(
        node, Bounded(np.zeros(1, dtype.numpy)), operands, (1, count), Arithmetic(any_order=True)
    )
    for order in (terms, terms[::-1]):
        assert agrees(np.cumsum(order)[-1:], expected, dtype).all()
    assert not agrees(np.cumsum(terms[1:])[-1:], expected, dtype).any()
