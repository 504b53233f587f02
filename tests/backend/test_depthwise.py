"""The depthwise algorithm, beside the reference and PyTorch."""

import re

import numpy as np
import pytest
from algorithm_cases import assembly_for, candidates_of, check_any_size, digests, laid_out, torch_conv
from conv_cases import conv_program

import assay
from assay import ops
from assay.interpret import interpret


def check_random_case(seed, check, channels=1):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def array(*shape):
        return laid_out(rng, rng.integers(-3, 4, shape).astype(dtype))

    dtype, rank = pick(np.float32, np.float32, np.float64, np.int32), pick(1, 2, 2, 3)
    groups, multiplier = pick((3, 1), (16, 1), (37, 1), (24, 2), (2, 19), (1, 8))
    if channels > 1:
        groups, multiplier = pick((5, 4), (3, 8), (2, 19), (17, 1), (9, 2))
    taps = tuple(pick(1, 2, 3, 3, 5, 9 if rank < 3 else 2) for _ in range(rank))
    strides, dilations = (tuple(pick(1, 1, 2, 3) for _ in taps) for _ in range(2))
    before = tuple(pick(0, k // 2, k // 2, 4, -1) for k in taps)
    space = tuple(pick(1, 4, 7, *[14, 23][: 3 - rank]) for _ in taps)
    shape = tuple(max(n // s + pick(-2, 0, 1), 1) for n, s in zip(space, strides, strict=True))
    op, batch, outputs = ops.Conv(shape, strides, dilations, before, groups), pick(1, 3), groups * multiplier
    x, w = array(batch, *space, groups * channels), array(*taps, channels, outputs)
    residual = array(batch, *shape, outputs) if rng.random() < 0.5 else None
    order = (0, rank + 1, *range(1, rank + 1)) if rng.random() < 0.3 else None
    graph, signature, args = conv_program(op, x, w, residual, rng.random() < 0.5, order)
    expected = interpret(graph, args)[0]
    np.testing.assert_array_equal(expected, torch_conv(op, x, w, residual))
    for config, compiled in candidates_of("depthwise", graph, signature, check):
        np.testing.assert_array_equal(compiled.call(*args)[0], expected, str(config), strict=True)


@pytest.mark.parametrize("seed", range(8))
def test_each_candidate_is_right(each_target, seed):
    check_random_case(seed + 100 * len(each_target), "first" if seed < 3 else "off")


@pytest.mark.full
@pytest.mark.parametrize("seed", range(60))
def test_many_cases_pass_their_checks(each_target, seed):
    check_random_case(seed, "first")


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.full) for n in range(2, 30))])
def test_groups_of_a_few_channels(each_target, seed):
    check_random_case(seed + 100 * len(each_target), "first", channels=2 + seed % 3)


def test_groups_of_a_few_channels_serve_every_size():
    w = np.float32(np.random.default_rng(1).integers(-3, 4, (3, 3, 4, 12)))
    check_any_size("depthwise", w, 3, 2)


@pytest.mark.parametrize("stride", [1, 2])
def test_one_program_serves_every_size(stride):
    w = np.float32(np.random.default_rng(1).integers(-3, 4, (3, 3, 1, 21)))
    check_any_size("depthwise", w, 21, stride)


@pytest.mark.parametrize(
    ("shape", "taps", "dilation", "multiplier"),
    [
        ((1, 1, 9, 300), (3, 3), 1, 1),
        ((2, 5, 7, 13), (2, 5), 2, 2),
        ((1, 1, 40_000), (31,), 3, 1),
        ((2, 3, 2, 3, 50), (2, 1, 9), 1, 1),
    ],
)
def test_vectors_along_rows(each_target, shape, taps, dilation, multiplier):
    rng, (_, groups, *space), rank = np.random.default_rng(3), shape, len(taps)
    x = np.moveaxis(np.float32(rng.integers(-3, 4, shape)), 1, -1)
    w = np.float32(rng.integers(-3, 4, (*taps, 1, groups * multiplier)))
    op = ops.Conv(tuple(space), (1,) * rank, (dilation,) * rank, tuple(k // 2 for k in taps), groups)
    residual = np.float32(rng.integers(-3, 4, (len(x), *space, w.shape[-1])))
    graph, signature, args = conv_program(op, x, w, residual, order=(0, rank + 1, *range(1, rank + 1)))
    ((config, compiled),) = candidates_of("depthwise", graph, signature, "first", "along a row")
    np.testing.assert_array_equal(compiled.call(*args)[0], torch_conv(op, x, w, residual), str(config))


def test_a_signal_of_any_length():
    w = np.float32([[[1, -2, 3, 5]]])
    smooth = assay.jit(lambda x: assay.nn.conv(x, w, padding=3), strict=True)
    for length in (500, 777, 1, 100_003):
        x = np.float32(np.random.default_rng(length).integers(-3, 4, (1, 1, length)))
        np.testing.assert_array_equal(smooth(x)[0, 0], np.convolve(x[0, 0], w[0, 0, ::-1]))
        assert "along a row" in assay.explain(smooth, x).kernels[0].chosen


def test_the_same_bits_with_any_number_of_threads():
    assert (
        len({digests(threads, "depthwise", ((3, 40, 40, 50), (3, 3, 1, 50)), 50) for threads in (1, 5)}) == 1
    )


@pytest.mark.parametrize(
    "finish",
    [
        lambda y: np.clip(y, 0, 6),
        lambda y: y / (1 + np.exp(-y)),
        lambda y: y > 1,
        lambda y: y.astype(np.float16),
    ],
)
def test_epilogues_of_an_image_that_is_prefetched(finish):
    rng = np.random.default_rng(2)
    x = np.float32(rng.integers(-3, 4, (9, 90, 90, 40))).transpose(0, 3, 1, 2)
    w, bias = np.float32(rng.integers(-2, 3, (40, 1, 3, 3))), np.float32(rng.integers(-2, 3, (40, 1, 1)))
    layer = assay.jit(lambda x: finish(assay.nn.conv(x, w, padding=1, groups=40) + bias), strict=True)
    op = ops.Conv((90, 90), (1, 1), (1, 1), (1, 1), 40)
    sums = np.float32(op.reference(x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0))).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(layer(x), finish(sums + bias), 1e-6, strict=True)
    assert [kernel.chosen.split(",")[0] for kernel in assay.explain(layer, x).kernels] == ["depthwise"]


@pytest.mark.parametrize(("target", "product"), [("avx512", r"vfmadd\d+ps"), ("neon", "fmla")])
def test_groups_of_a_few_channels_compile_for_other_targets(target, product):
    x, w = np.ones((1, 9, 9, 24), np.float32), np.ones((3, 3, 8, 24), np.float32)
    graph, signature, _ = conv_program(ops.Conv((9, 9), (1, 1), (1, 1), (1, 1), 3), x, w, x)
    assert re.search(product, next(assembly_for(target, "depthwise", graph, signature)))


def test_it_compiles_for_avx512():
    x, w = np.ones((2, 14, 14, 72), np.float32), np.ones((3, 3, 1, 72), np.float32)
    graph, signature, _ = conv_program(ops.Conv((14, 14), (1, 1), (1, 1), (1, 1), 72), x, w, x)
    texts = list(assembly_for("avx512", "depthwise", graph, signature))
    assert texts and all(re.search(r"vfmadd\d+ps\s.*zmm", text) for text in texts)
