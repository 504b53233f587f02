"""A kernel of each kind, from a NumPy function through `jit` and its checks to NEON code."""

import ml_dtypes
import numpy as np
import pytest

import assay
from assay.cpu.product import TileConfig
from assay.schedules import candidates

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")


def whole(*shape, dtype=np.float32):
    """Small integers, which sum exactly in any order, and often tie."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def real(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def with_nan(x):
    x.flat[::97] = np.nan
    return x


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def layer_norm(x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)


def double_in_place(x):
    x[1:, ::2] *= 2
    return x


WEIGHTS = whole(37, 29)
CONSTANT_WEIGHTS = assay.constant(WEIGHTS)
LARGE_WEIGHTS = assay.constant(whole(531, 101))

# No length is a multiple of a vector, so each kernel has a tail.
EXACT = {
    "map": (lambda x, y: np.where(x > y, x - y, abs(y) / 3), real(1003), real(1003)[::-1].copy()),
    "map on several threads": (lambda x: np.sqrt(abs(x)), real(600_001)),
    "map of float16": (lambda x, y: x / y, real(7, 19, dtype=np.float16), real(19, dtype=np.float16)),
    "map of bfloat16": (lambda x: x * x, real(131, dtype=ml_dtypes.bfloat16)),
    "map of mixed widths": (
        lambda x, y: (x // 3 + y, x > 0),
        whole(131, dtype=np.int8),
        real(131, dtype=float),
    ),
    "strided": (lambda x, y: x + y, real(21, 70)[:, ::2], real(21, 105)[::-1, ::-3]),
    "strided update": (double_in_place, real(9, 37)),
    "transposed": (lambda x, y: x + y.T, real(67, 45), real(45, 67)),
    "transposed float64": (lambda x, y: x + y.T, real(67, 45, dtype=float), real(45, 67, dtype=float)),
    "short last axis": (lambda x, y: x * y, real(101, 3), real(3)),
    "sum of a short axis": (lambda x: x.sum(axis=1), whole(101, 3)),
    "row sum": (lambda x: x.sum(axis=1), whole(13, 203)),
    "row maximum": (lambda x: x.max(axis=1), with_nan(real(13, 43))),
    "column sum": (lambda x: x.sum(axis=0), whole(203, 37, dtype=float)),
    "column minimum": (lambda x: x.min(axis=0), whole(5, 37, dtype=np.int16)),
    "full sum": (lambda x: x.sum(), whole(701, 903)),
    "any": (lambda x: (x > 2).any(axis=1), real(13, 43)),
    "row argmax": (lambda x: x.argmax(axis=1), with_nan(whole(13, 43))),
    "column argmin": (lambda x: x.argmin(axis=0), whole(43, 13, dtype=np.int32)),
    "full argmax": (lambda x: x.argmax(), real(5003, dtype=float)),
    "row scan": (lambda x: np.cumsum(x, axis=1), whole(13, 203)),
    "column scan": (lambda x: np.cumsum(x, axis=0), whole(43, 37, dtype=np.int32)),
    "matmul": (lambda x, y: x @ y, whole(131, 75), whole(75, 101)),
    "matmul of float64": (lambda x, y: x @ y, whole(43, 37, dtype=float), whole(37, 29, dtype=float)),
    "matmul transposed": (lambda x, y: x.T @ y.T, whole(37, 43), whole(29, 37)),
    "matmul with epilogue": (lambda x, y, z: np.maximum(x @ y + z, 0), whole(43, 37), WEIGHTS, whole(29)),
    "matmul by constant weights": (lambda x: x @ CONSTANT_WEIGHTS, whole(43, 37)),
    "matmul by streamed weights": (lambda x: x @ LARGE_WEIGHTS, whole(67, 531)),
    "matmul of one row": (lambda x: x @ LARGE_WEIGHTS, whole(1, 531)),
    "matmul with long K": (lambda x, y: x @ y, whole(19, 9001), whole(9001, 21)),
    "batched matmul": (lambda x, y: x @ y, whole(3, 19, 23), whole(3, 23, 21)),
    "matrix by vector": (lambda x, y: x @ y, whole(43, 203), whole(203)),
}
ROUNDED = {
    "softmax": (softmax, real(67, 203)),
    "layer norm": (layer_norm, real(67, 203)),
    "map of maths": (lambda x: np.tanh(x) * np.log1p(x * x) + np.sin(x), real(1003)),
}


def run(neon, jitted, *arguments):
    """The results, from kernels that all passed their check and ran in the emulator."""
    neon.launches.clear()
    results = jitted(*arguments)
    assert neon.launches
    assert {kernel.outcome.verdict for kernel in neon.kernels} == {"passed"}
    return results


def assert_equal(actual, expected):
    for pair in zip(*(x if isinstance(x, tuple) else [x] for x in (actual, expected)), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("kind", EXACT)
def test_a_kernel_gives_numpys_result(neon, kind):
    function, *arguments = EXACT[kind]
    expected = function(*(x.copy() for x in arguments))
    assert_equal(run(neon, assay.jit(function, strict=True), *arguments), expected)
    if "matmul" in kind:
        assert any(isinstance(kernel.config, TileConfig) for kernel in neon.kernels)
    if kind in ("map on several threads", "full sum"):
        assert max(call.tasks for call in neon.launches) > 1


@pytest.mark.full
@pytest.mark.parametrize("kind", EXACT)
def test_the_other_candidates_give_it_too(neon, monkeypatch, kind):
    function, *arguments = EXACT[kind]
    run(neon, assay.jit(function, strict=True), *arguments)
    for first in range(1, 1 + max(len(kernel.untried) for kernel in neon.kernels)):

        def later(*given, first=first):
            return candidates(*given)[first:] or candidates(*given)

        monkeypatch.setattr("assay.generate.candidates", later)
        expected = function(*(x.copy() for x in arguments))
        assert_equal(run(neon, assay.jit(function, strict=True), *arguments), expected)


@pytest.mark.parametrize("kind", ROUNDED)
def test_a_kernel_that_rounds_is_close_to_float64(neon, kind):
    function, x = ROUNDED[kind]
    actual, expected = run(neon, assay.jit(function, strict=True), x), function(x.astype(np.float64))
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=2e-7 * abs(expected).max())
    assert len(neon.kernels) == 1  # the stages take turns on each tile of rows


def test_symbolic_sizes(neon):
    def function(x, y):
        product = x @ y
        return product - product.max(axis=1, keepdims=True)

    jitted = assay.jit(function, strict=True)
    compiles = []
    for rows, depth, columns in [(20, 21, 22), (33, 18, 41), (3, 5, 2), (70, 301, 67), (16, 8, 32)]:
        x, y = whole(rows, depth), whole(depth, columns)
        assert_equal(run(neon, jitted, x, y), function(x, y))
        compiles.append(assay.stats()["compiles"])
    assert compiles[-1] == compiles[1]
