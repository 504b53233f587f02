"""The direct, im2col and pointwise convolutions, and the layout that passes between layers."""

import numpy as np
import pytest
from algorithm_cases import candidates_of, check_any_size, digests, laid_out, torch_conv
from conv_cases import check_random_conv, conv_program

import assay
from assay import nn, ops
from assay.kernels.distinct import find_distinct
from assay.llvm.machine import object_code
from assay.llvm.module import module_text
from assay.loops.phase import Machine
from assay.passes.fusion.build_stages import build_stages
from assay.passes.fusion.group_stages import group_stages
from assay.schedules import candidates, schedule
from assay.target import TARGETS

ALGORITHMS = ("direct", "im2col", "pointwise")

# The input's shape, the window, the outputs, the stride, the dilation, the padding before, and the groups.
CASES = {
    "first layer": ((2, 20, 23, 3), (7, 7), 24, 2, 1, 3, 1),
    "one channel": ((3, 12, 11, 1), (5, 5), 10, 1, 2, 3, 1),
    "narrower than the window": ((2, 9, 2, 2), (3, 7), 16, 1, 1, 3, 1),
    "several taps in a pass": ((2, 7, 7, 100), (3, 3), 40, 1, 1, 1, 1),
    "a tap in several passes": ((1, 5, 1030), (2,), 19, 1, 1, 1, 1),
    "several blocks": ((3, 19, 17, 70), (3, 3), 300, 2, 1, 0, 1),
    "groups in a volume": ((2, 4, 5, 6, 18), (2, 3, 2), 51, 1, 2, 1, 3),
    "one tap": ((2, 14, 14, 24), (1, 1), 72, 1, 1, 0, 1),
    "one tap, strided": ((2, 14, 14, 600), (1, 1), 34, 2, 1, 0, 2),
}


def case(name, rng, dtype=np.float32):
    shape, taps, outputs, stride, dilation, before, groups = CASES[name]
    space, each = tuple(-(-size // stride) for size in shape[1:-1]), (1,) * len(taps)
    op = ops.Conv(space, *(tuple(n * one for one in each) for n in (stride, dilation, before)), groups)
    shapes = shape, (*taps, shape[-1] // groups, outputs), (shape[0], *space, outputs)
    return op, *(rng.integers(-3, 4, shape).astype(dtype) for shape in shapes)


def algorithms_for(name):
    return ALGORITHMS if name.startswith("one tap") else ALGORITHMS[:2]


def preferring(algorithm):
    """And anything before Winograd's, which rounds even whole numbers."""
    return lambda configs: min(configs, key=lambda c: (c.algorithm != algorithm, c.algorithm == "winograd"))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.halved
def test_every_candidate_agrees_with_pytorch(name):
    pytest.importorskip("torch")
    op, *arrays = case(name, np.random.default_rng(0))
    graph, signature, args = conv_program(op, *arrays, constant=True)
    for algorithm in algorithms_for(name):
        for config, compiled in candidates_of(algorithm, graph, signature):
            np.testing.assert_array_equal(compiled.call(*args)[0], torch_conv(op, *arrays), str(config))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 9))])
def test_other_layouts_and_dtypes(name, seed):
    rng = np.random.default_rng([seed, list(CASES).index(name)])
    op, x, w, residual = case(name, rng, rng.choice(["f4", "f8", "i4", "i8", "i2", "u1"]))
    first = np.moveaxis(np.moveaxis(x, -1, 1).copy(), 1, -1)
    by_output = np.moveaxis(np.moveaxis(w, (-1, -2), (0, 1)).copy(), (0, 1), (-1, -2))
    x, w, order = laid_out(rng, first), laid_out(rng, by_output), (0, x.ndim - 1, *range(1, x.ndim - 1))
    graph, signature, args = conv_program(op, x, w, residual, False, order if rng.random() < 0.5 else None)
    expected = np.maximum(op.reference(x, w) + residual, 0)
    for algorithm in algorithms_for(name):
        config, compiled = next(candidates_of(algorithm, graph, signature, "first"))
        np.testing.assert_array_equal(compiled.call(*args)[0], expected, str(config), strict=True)


@pytest.mark.parametrize("first", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(18, 360, 18))])
def test_random_convolutions(each_target, first):
    start = first + 1000 * list(TARGETS).index(each_target)
    for seed in range(start, start + 18):
        check_random_conv(seed, preferring(ALGORITHMS[seed % 3]))


@pytest.mark.parametrize(("algorithm", "channels", "stride"), [("direct", 9, 1), ("im2col", 1, 2)])
def test_any_batch_and_image_size(algorithm, channels, stride):
    w = np.float32(np.random.default_rng(0).integers(-3, 4, (3, 3, channels, 20)))
    check_any_size(algorithm, w, stride=stride)


@pytest.mark.parametrize("target", ["avx512", "neon"])
def test_targets_that_this_cpu_may_lack_compile(target):
    machine, functions = Machine(TARGETS[target], 4, {}), []
    for name, constant in (("first layer", True), ("one tap", False)):
        graph, signature, _ = conv_program(*case(name, np.random.default_rng(0)), constant=constant)
        (distinct,) = find_distinct(group_stages(build_stages(graph, signature, {}), {}), {})[1]
        own = Machine(machine.target, 4, distinct.fixed, fixed=distinct.fixed)
        for algorithm in algorithms_for(name):
            config = preferring(algorithm)(candidates(distinct.kernel, own))
            assert config.algorithm == algorithm
            functions += (phase.function for phase in schedule(distinct.kernel, own, config))
    for number, function in enumerate(functions):
        function.name = f"phase{number}"
    assert functions[-1].name.encode() in object_code(module_text(functions, machine.target), machine.target)


def test_thread_counts_give_the_same_bits():
    shapes = (2, 14, 14, 80), (3, 3, 80, 100)
    assert digests(1, "direct", shapes) == digests(5, "direct", shapes)


def test_a_long_sum_is_cut_into_blocks():
    x, w = np.full((1, 40, 9000), 0.1, np.float32), np.ones((9, 9000, 8), np.float32)
    graph, signature, args = conv_program(ops.Conv((32,), (1,), (1,), (0,)), x, w, constant=True)
    exact = 81_000 * float(x.flat[0])
    assert abs(np.cumsum(x[0, :9])[-1] / exact - 1) > 1e-4
    for algorithm in ALGORITHMS[:2]:
        _, compiled = next(candidates_of(algorithm, graph, signature))
        np.testing.assert_allclose(compiled.call(*args)[0], exact, 1e-5)


def test_a_result_may_replace_its_residual():
    rng = np.random.default_rng(0)
    x, y = (np.float32(rng.integers(-3, 4, (1, 7, 7, n))).transpose(0, 3, 1, 2) for n in (8, 16))
    w = assay.constant(np.float32(rng.integers(-3, 4, (16, 8, 3, 3))))
    expected = y + nn.conv(x, w, padding=1)

    @assay.jit(strict=True)
    def add(x, y):
        y += nn.conv(x, w, padding=1)

    add(x, y)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["channels first", "channels last"])
@pytest.mark.parametrize("window", [1, 3])
@pytest.mark.halved
def test_a_chain_has_one_kernel_for_each_convolution(order, window):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 24, 12, 12), np.float32).transpose(order).copy().transpose(np.argsort(order))
    first, second = (assay.constant(rng.standard_normal((24, 24, k, k), np.float32) / 8) for k in (window, 3))
    bias = assay.constant(rng.standard_normal((24, 1, 1), np.float32))

    def block(x):
        inner = np.maximum(nn.conv(x, first, padding=window // 2) + bias, 0)
        return np.maximum(nn.conv(inner, second, padding=1) + x, 0)

    fast = assay.jit(block, strict=True)
    np.testing.assert_allclose(fast(x), block(x), atol=1e-3)
    kernels = assay.explain(fast, x).kernels
    assert [sum("conv" in op for op in kernel.ops) for kernel in kernels] == [1, 1]
    assert not any(kernel.chosen.startswith("rows") for kernel in kernels)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_narrow_filters_are_transposed_within_their_memory(dtype):
    """A vector of them can have more lanes than a transposed copy has spare rows."""
    rng = np.random.default_rng(0)
    x, w = (rng.integers(0, 4, shape).astype(dtype) for shape in ((1, 5, 6, 6), (70, 5, 1, 1)))
    found = assay.jit(lambda x, w: assay.nn.conv(x, w, stride=2), strict=True)(x, w)
    expected = np.einsum("nchw,oc->nohw", x[:, :, ::2, ::2], w[:, :, 0, 0])
    np.testing.assert_array_equal(found, expected, strict=True)
