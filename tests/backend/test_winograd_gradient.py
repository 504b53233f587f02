"""The gradient of 3x3 filters by Winograd's algorithm."""

from dataclasses import replace

import numpy as np
import pytest
from algorithm_cases import assembly_for, candidates_of, laid_out, torch_conv
from conv_cases import conv_program

import assay
from assay import ops
from assay.target import TARGETS


def gradient_program(x, g, before=(1, 1), residual=None):
    """From images with their channels last."""
    op, operands = (
        ops.Conv((3, 3), (1, 1), (1, 1), before),
        (x.transpose(3, 1, 2, 0), g.transpose(1, 2, 0, 3)),
    )
    return op, *conv_program(op, *operands, residual, False, (1, 2, 0, 3))


def check_random_case(seed, check):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    dtype, batch, space = (
        pick(np.float32, np.float32, np.float64),
        pick(1, 2, 40),
        (pick(2, 7, 12), pick(5, 8, 19)),
    )
    inputs, outputs, before = pick(2, 8, 21, 150), pick(2, 16, 35, 130), (pick(1, 0, 2, -1), pick(1, 0, 5))
    x = rng.standard_normal((batch, *(n + pick(0, 2, 3, -1) for n in space), inputs)).astype(dtype)
    g = rng.standard_normal((batch, *space, outputs)).astype(dtype)
    residual = rng.standard_normal((inputs, 3, 3, outputs)).astype(dtype) if rng.random() < 0.5 else None
    op, graph, signature, args = gradient_program(laid_out(rng, x), laid_out(rng, g), before, residual)
    expected, tolerance = torch_conv(op, *args), 100 * np.finfo(dtype).eps * np.sqrt(g[..., 0].size)
    for config, compiled in candidates_of("winograd", graph, signature, check):
        np.testing.assert_allclose(compiled.call(*args)[0], expected, 0, tolerance, err_msg=str(config))


def test_each_candidate_is_right():
    check_random_case(4, "first")


@pytest.mark.full
@pytest.mark.parametrize("seed", range(12))
def test_many_cases_pass_their_checks(each_target, seed):
    check_random_case(seed + 100 * len(each_target), "first")


@pytest.mark.full
@pytest.mark.parametrize("seed", range(4))
def test_wider_vectors_and_more_registers(seed, monkeypatch):
    for name, target in TARGETS.items():
        monkeypatch.setitem(TARGETS, name, replace(target, vector_bytes=64, registers=32))
    check_random_case(seed, "first")


@pytest.mark.full
@pytest.mark.parametrize("target", ["avx512", "neon"])
def test_it_compiles_for_other_cpus(target):
    x = np.zeros((2, 9, 9, 21), np.float32)
    assert len(list(assembly_for(target, "winograd", *gradient_program(x, x)[1:3]))) == 2


def test_the_error_is_as_documented_and_an_outlier_spoils_nothing():
    rng = np.random.default_rng(0)
    x, g = (rng.standard_normal((40, 13, 13, channels), np.float32) for channels in (12, 20))
    x += 2
    g[3, 4:9, 4:9] = 0  # as under a masked loss
    op, graph, signature, args = gradient_program(x, g)
    for config, compiled in candidates_of("winograd", graph, signature):
        for outlier in (0, np.nan, np.inf, 1e20, 1e12):
            x[3, 6, 6, 5] = x[39, 12, 12, 11] = outlier
            with np.errstate(all="ignore"):
                exact = op.reference(*map(np.float64, args))
            bound = {2: 2e-6, 4: 5e-6}[config.size] * np.abs(exact[:5]).max()
            np.testing.assert_allclose(
                compiled.call(*args)[0][:11], exact[:11], 0, bound, err_msg=str(config)
            )
            np.testing.assert_array_equal(np.isfinite(compiled.call(*args)[0]), np.isfinite(exact))


@pytest.mark.parametrize("density", [pytest.param(1, marks=pytest.mark.full), 0.002])
def test_a_wide_layer_takes_it_by_default_at_any_size(density):
    """With sparse images many results are 0 but for rounding, which the program check must allow."""
    rng = np.random.default_rng(1)
    gradient = assay.jit(assay.grad(lambda w, x, g: (assay.nn.conv(x, w, padding=1) * g).sum()), strict=True)
    w, op = np.zeros((32, 32, 3, 3), np.float32), ops.Conv((3, 3), (1, 1), (1, 1), (1, 1))
    for shape in [(24, 12, 12), (25, 13, 11), (0, 5, 5), (3, 1, 2)][: 4 if density == 1 else 1]:
        x, g = (
            np.float32(rng.normal(size=(*shape, 32)) * (rng.random((*shape, 32)) < density)) for _ in "xg"
        )
        args = w, np.moveaxis(x, -1, 1), np.moveaxis(g, -1, 1)
        exact = op.reference(np.float64(x.transpose(3, 1, 2, 0)), np.float64(g.transpose(1, 2, 0, 3)))
        np.testing.assert_allclose(
            gradient(*args), exact.transpose(3, 0, 1, 2), 0, 5e-6 * np.abs(exact).max()
        )
        if shape[0] > 3:
            assert any("winograd F(3x3" in kernel.chosen for kernel in assay.explain(gradient, *args).kernels)
