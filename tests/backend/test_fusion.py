"""What is stored and what is not, seen in the number of kernels and the size of the arena."""

import tracemalloc

import numpy as np
import pytest

import assay
from assay.compile import compile_graph
from assay.ir.signature import Parameter, Result, Signature
from assay.ir.text import parse_graph

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def group_norm(x):
    groups = x.reshape(len(x), 4, -1)
    return ((groups - groups.mean(-1, keepdims=True)) / groups.std(-1, keepdims=True)).reshape(x.shape) * 2


def nbody(p, m):
    d = p[None] - p[:, None]
    return (d * (m * ((d * d).sum(-1) + 0.1) ** -1.5)[..., None]).sum(1)


def nearest(p, c):
    return ((p[:, None] - c) ** 2).sum(-1).min(1)


def two_outputs(x):
    e = np.tanh(x)
    return e + 1, e * x


def extra_bytes(fn, *args):
    """Peak memory of a later call, besides its results."""
    tracemalloc.start()
    results = fn(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak - sum(x.nbytes for x in (results if isinstance(results, tuple) else (results,)))


@pytest.mark.parametrize(
    ("fn", "shapes"),
    [
        (softmax, [(2000, 500)]),
        (group_norm, [(64, 16, 30, 30)]),
        (nbody, [(1500, 3), (1500,)]),
        (nearest, [(20_000, 16), (50, 16)]),
        (two_outputs, [(1_000_000,)]),
        (lambda a, x: (a @ x) @ a, [(2000, 500), (500,)]),
        (lambda x, w, b: np.maximum(x @ w + b, 0).transpose(1, 0, 2), [(8, 500, 30), (30, 250), (250,)]),
    ],
)
def test_one_kernel_and_no_large_intermediate(fn, shapes):
    args = [normal(*shape) for shape in shapes]
    compiled = assay.jit(fn, strict=True)
    expected = np.asarray(fn(*(x.astype(np.float64) for x in args)))
    np.testing.assert_allclose(compiled(*args), expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())
    assert len(assay.explain(fn, *args).kernels) == 1
    assert extra_bytes(compiled, *args) < 1_000_000  # each intermediate would take 4 MB or more


def test_the_memory_measure_sees_a_stored_intermediate():
    def both_ways(x):
        y = np.exp(x)
        return y + y.T

    compiled, x = assay.jit(both_ways, strict=True), normal(1000, 1000)
    compiled(x)
    assert extra_bytes(compiled, x) >= x.nbytes


def smooth(a):
    for _ in range(5):
        a = np.maximum(a[:-2], a[2:]) - a[1:-1] + a[2:] * a[:-2] % 3
    return a


def test_chained_stencils_are_not_recomputed_for_each_use():
    kernels = assay.explain(smooth, normal(500)).kernels
    assert [len(kernel.ops) for kernel in kernels] == [5] * 5


@pytest.mark.parametrize("shape", [(600_001,), (1500, 401), (700, 40, 21)])
@pytest.mark.halved
def test_large_chained_stencils_stay_in_cache(each_target, shape):
    def sharpen(a):
        b = smooth(a)
        return b, b.sum(0), b.max(), b + a[3:-7]

    def in_place(a):
        a[5:-5] = smooth(a)

    for fn in (smooth, sharpen, in_place):
        compiled = assay.jit(fn, strict=True, check="off")
        for rows in (shape[0], shape[0] + 77, 11, shape[0] // 2):
            a = rng.integers(0, 9, (rows, *shape[1:])).astype(np.int32)
            expected = a.copy()
            np.testing.assert_equal((compiled(a), a), (fn(expected), expected))
    assert len(assay.explain(smooth, rng.integers(0, 9, shape, np.int32)).kernels) == 1


def test_updates_in_a_loop_work_in_place_and_share_their_code():
    def recurrence(x):
        for i in range(1, 100):
            x[i] = 0.5 * x[i - 1] + i * x[i]

    x = normal(100, 10_000)
    expected = x.copy()
    recurrence(expected)
    compiled = assay.jit(recurrence, strict=True)
    compiled(x)
    np.testing.assert_allclose(x, expected, rtol=1e-4, atol=1e-3)
    assert len({kernel.name for kernel in assay.explain(recurrence, x).kernels}) <= 10
    x[...] = 0
    tracemalloc.start()
    compiled(x)
    assert tracemalloc.get_traced_memory()[1] < x.nbytes // 8
    tracemalloc.stop()


def test_an_updated_argument_needs_no_arena():
    graph = parse_graph("""
def main(x: f32[n, 100], p: f32[3, 100]):
    a = elementwise(x, function='negative')
    b = transpose(a, axes=(1, 0))
    q = transpose(p, axes=(1, 0))
    c = update(b, q, starts=(0, 1), steps=(1, 2))
    d = transpose(c, axes=(1, 0))
    return d""")
    compiled = compile_graph(graph, Signature((Parameter(), Parameter()), (Result(into=0),)))
    x, p = normal(9, 100), normal(3, 100)
    expected = -x
    expected[1:7:2] = p
    assert compiled.call(x, p) == ()
    np.testing.assert_array_equal(x, expected)
    assert compiled.build.image.arena_bytes == 0


def test_a_reversed_view_of_merged_symbolic_axes():
    compiled = assay.jit(lambda x: (x.T.reshape(-1)[::-1] * 2)[::-1].cumsum()[::-1], strict=True)
    for rows in (3, 5, 40):
        x = np.arange(4 * rows).reshape(rows, 2, 2)
        np.testing.assert_array_equal(compiled(x), (x.T.reshape(-1) * 2).cumsum()[::-1])
    graph = parse_graph("""
def main(x: i64[n, 2, 2]):
    y = transpose(x, axes=(2, 1, 0))
    z = reshape(y, shape=(4 * n,))
    w = slice(z, starts=(4 * n - 1,), shape=(4 * n,), steps=(-1,))
    return w""")
    np.testing.assert_array_equal(compile_graph(graph).call(x)[0], x.ravel("F")[::-1])


def test_a_map_at_many_lengths_is_compiled_once():
    def step(weights, gradients):
        return [w - 0.5 * np.sqrt(abs(g)) for w, g in zip(weights, gradients, strict=True)]

    shapes = (2,), (7,), (5, 9), (300, 1001), (64,)
    weights, gradients = ([normal(*shape) for shape in shapes] for _ in range(2))
    compiled = assay.jit(step, strict=True)
    for got, expected in zip(compiled(weights, gradients), step(weights, gradients), strict=True):
        np.testing.assert_array_equal(got, expected)
    kernels = assay.explain(compiled, weights, gradients).kernels
    assert (len(kernels), len({kernel.name for kernel in kernels})) == (5, 1)


def test_small_stages_that_go_ahead_of_a_product_still_join():
    def step(a, m, v):
        product = a @ a.T[::-1]
        m = m + v
        return product, m, m * v

    assert len(assay.explain(step, normal(64, 64), normal(8192), normal(8192)).kernels) == 2


def test_a_relu_with_a_gradient_is_the_epilogue_of_its_product():
    def step(x, w, g):
        z = x @ w
        return np.where(z <= 0, 0, z), np.where(z <= 0, 0, g)

    x, w, g = np.rint(normal(40, 8)), np.rint(normal(8, 24)), normal(40, 24)
    x[0, 0] = np.nan
    compiled = assay.jit(step, strict=True)
    for got, expected in zip(compiled(x, w, g), step(x, w, g), strict=True):
        np.testing.assert_array_equal(got, expected)
    assert assay.explain(compiled, x, w, g).kernels[0].ops[-1] == "where"
    assert "matmul" in assay.explain(compiled, x, w, g).kernels[0].ops
