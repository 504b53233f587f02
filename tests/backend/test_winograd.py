"""Winograd's algorithm, beside the reference and PyTorch."""

import re

import numpy as np
import pytest
from algorithm_cases import assembly_for, candidates_of, check_any_size, digests, laid_out, torch_conv
from conv_cases import conv_program

import assay
from assay import ops
from assay.cpu.convolution import winograd_taps
from assay.interpret import interpret
from assay.kernels.steps import buffers_used
from assay.programs import making


@pytest.fixture(params=["stored transformed", "transformed as they are used"])
def each_form_of_weights(request, monkeypatch):
    if request.param != "stored transformed":
        monkeypatch.setattr(winograd_taps, "_MOST_ADDED_BYTES", 0)


def check_random_case(seed, check):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def array(*shape):
        return laid_out(rng, rng.standard_normal(shape).astype(dtype))

    dtype, batch, groups = pick(np.float32, np.float32, np.float64), pick(1, 1, 3), pick(1, 1, 1, 3)
    channels, outputs = pick(2, 8, 21, 32, 530 // groups), groups * pick(2, 16, 35, 80)
    space, before = (pick(1, 4, 7, 14), pick(2, 8, 19)), (pick(1, 1, 0, 2, -1), pick(1, 1, 0, 5))
    op = ops.Conv(tuple(max(n + pick(0, 0, -2, 3), 2) for n in space), (1, 1), (1, 1), before, groups)
    x, w = array(batch, *space, groups * channels), array(3, 3, channels, outputs)
    residual = array(batch, *op.shape, outputs) if rng.random() < 0.5 else None
    order = (0, 3, 1, 2) if rng.random() < 0.3 else None
    graph, signature, args = conv_program(op, x, w, residual, rng.random() < 0.5, order)
    tolerance = 200 * np.finfo(dtype).eps * np.sqrt(9 * channels)
    for config, compiled in candidates_of("winograd", graph, signature, check):
        for expected in (interpret(graph, args)[0], torch_conv(op, x, w, residual)):
            np.testing.assert_allclose(compiled.call(*args)[0], expected, 0, tolerance, err_msg=str(config))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.halved
def test_each_candidate_is_right(each_target, seed):
    check_random_case(seed + 100 * len(each_target), "first" if seed < 2 else "off")


@pytest.mark.full
@pytest.mark.parametrize("seed", range(40))
def test_many_cases_pass_their_checks(each_target, each_form_of_weights, seed):
    check_random_case(seed, "first")


@pytest.mark.halved
def test_one_program_serves_every_size(each_form_of_weights):
    w = np.float32(np.random.default_rng(1).integers(-3, 4, (3, 3, 11, 21)))
    check_any_size("winograd", w, tolerance=1e-3)


def test_the_same_bits_with_any_number_of_threads():
    assert len({digests(threads, "winograd", ((2, 14, 14, 64), (3, 3, 64, 200))) for threads in (1, 5)}) == 1


@pytest.mark.parametrize("constant", [True, False])
def test_an_outlier_spoils_only_the_windows_that_hold_it(constant):
    rng, op = np.random.default_rng(2), ops.Conv((13, 13), (1, 1), (1, 1), (1, 1))
    w = rng.standard_normal((3, 3, 16, 24), np.float32) / 64  # so that only the transforms overflow
    clean = rng.standard_normal((13, 13, 13, 16), np.float32)
    graph, signature, args = conv_program(op, clean, w, None, constant)
    for config, compiled in candidates_of("winograd", graph, signature):
        for outlier in (np.nan, np.inf, -np.inf, 3.4e38, 1e20, 1e8):
            x = clean.copy()
            x[range(13), range(13), np.arange(13) * 5 % 13, 3] = outlier
            with np.errstate(all="ignore"):
                expected = op.reference(np.float64(x), np.float64(w))
            np.testing.assert_allclose(
                compiled.call(x, *args[1:])[0], expected, 1e-3, 1e-5, err_msg=str(config)
            )


def test_a_window_of_zeros_gives_exactly_zero(each_form_of_weights):
    rng, op = np.random.default_rng(5), ops.Conv((14, 14), (1, 1), (1, 1), (1, 1))
    x, w = np.float32(rng.random((2, 14, 14, 64)) > 0.999), 0.5 + rng.random((3, 3, 64, 80), np.float32)
    x[1, :, :6] = rng.random((14, 6, 64))
    for config, compiled in candidates_of("winograd", *conv_program(op, x, w, None, True)[:2]):
        np.testing.assert_allclose(compiled.call(x)[0], op.reference(x, w), 1e-3, 0, err_msg=str(config))


@pytest.mark.parametrize("offset", [0, 3])
def test_the_error_is_as_documented(offset):
    rng, op = np.random.default_rng(3), ops.Conv((14, 14), (1, 1), (1, 1), (1, 1))
    x, w = (rng.standard_normal(shape, np.float32) for shape in ((2, 14, 14, 256), (3, 3, 256, 32)))
    x += offset
    exact = op.reference(np.float64(x), np.float64(w))
    for config, compiled in candidates_of("winograd", *conv_program(op, x, w, None, True)[:2]):
        error = np.abs(compiled.call(x)[0] - exact).max() / np.abs(exact).max()
        assert error < {2: 1e-6, 4: 5e-6}[config.size]


@pytest.mark.parametrize("scale", [1, 1e-40])
def test_a_wide_layer_takes_it_by_default_and_passes_both_checks(scale):
    rng = np.random.default_rng(4)
    x, w = (rng.standard_normal(shape, np.float32) for shape in ((1, 64, 12, 12), (64, 64, 3, 3)))
    x *= scale
    layer = assay.jit(lambda x: np.maximum(assay.nn.conv(x, w, padding=1), 0), strict=True)
    op = ops.Conv((12, 12), (1, 1), (1, 1), (1, 1))
    expected = torch_conv(op, x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0), 0).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(layer(x), expected, 0, 1e-3 * scale)
    (kernel,) = assay.explain(layer, x).kernels
    assert kernel.chosen.startswith("winograd") and kernel.verdict == "passed"


def test_large_weights_take_no_more_memory_and_outliers_stay_in_their_windows(monkeypatch):
    rng, op = np.random.default_rng(6), ops.Conv((7, 7), (1, 1), (1, 1), (1, 1), 2)
    x, w = (rng.standard_normal(shape, np.float32) for shape in ((3, 7, 7, 300), (3, 3, 150, 384)))
    x[0, 0, 6, 149], x[1, 3, 4, 150] = np.nan, 1e20
    programs, plan = [], making.plan_memory
    monkeypatch.setattr(making, "plan_memory", lambda *given: programs.append(given[0]) or plan(*given))
    config, compiled = next(
        candidates_of("winograd", *conv_program(op, x, w, None, True)[:2], "first", "F(4")
    )
    expected = op.reference(np.float64(x), np.float64(w))
    np.testing.assert_allclose(compiled.build.call(x)[0], expected, 1e-3, 1e-3, err_msg=str(config))
    (weights,) = {b for step in programs[0].steps for b in buffers_used(step) if b.data is not None}
    assert weights.size < 1.1 * w.nbytes


@pytest.mark.parametrize("target", ["avx512", "neon"])
def test_large_weights_compile_for_other_targets(target):
    x, w = np.ones((1, 7, 7, 200), np.float32), np.ones((3, 3, 200, 200), np.float32)
    graph, signature, _ = conv_program(ops.Conv((7, 7), (1, 1), (1, 1), (1, 1), 1), x, w, x, True)
    assert re.search(r"vfmadd\d+ps\s.*zmm|fmla\s", next(assembly_for(target, "winograd", graph, signature)))


def test_it_compiles_for_avx512():
    x, w = np.ones((2, 14, 14, 72), np.float32), np.ones((3, 3, 72, 72), np.float32)
    graph, signature, _ = conv_program(ops.Conv((14, 14), (1, 1), (1, 1), (1, 1), 1), x, w, x)
    texts = list(assembly_for("avx512", "winograd", graph, signature))
    assert texts and all(re.search(r"vfmadd\d+ps\s.*zmm", text) for text in texts)
