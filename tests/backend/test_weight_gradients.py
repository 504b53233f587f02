"""The algorithms for weight gradients, and compiled gradients of `assay.nn.conv`."""

import hashlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from algorithm_cases import candidates_of
from weight_gradient_cases import KINDS, check_candidates

import assay
from assay import ops
from assay.cpu.convolution.weights import WeightsConfig
from assay.cpu.convolution.weights_depthwise import DepthwiseWeightsConfig
from assay.ir.dtypes import F32
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Parameter, Result, Signature
from assay.ir.size import symbol
from assay.target import TARGETS


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.halved
def test_some_candidates(each_target, seed):
    check_candidates(100 * len(each_target) + seed, most=2)


@pytest.mark.parametrize("seed", range(6))
def test_wider_vectors_and_more_registers(seed, monkeypatch):
    """LLVM splits the vectors that are wider than this CPU's."""
    for name, target in TARGETS.items():
        monkeypatch.setitem(TARGETS, name, replace(target, vector_bytes=64, registers=32))
    check_candidates(seed, most=1)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(30))
def test_every_candidate_passes_its_check(each_target, seed):
    check_candidates(seed, "first")


def gradients(**options):
    def loss(x, w, g):
        return (assay.nn.conv(x, w, **options) * g).sum()

    return assay.jit(assay.grad(loss, (0, 1)), strict=True)


def expected_gradients(x, w, g, **options):
    torch = pytest.importorskip("torch")
    x, w = (torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (x, w))
    getattr(torch.nn.functional, f"conv{x.ndim - 2}d")(x, w, **options).backward(torch.tensor(g).double())
    return x.grad.numpy(), w.grad.numpy()


def operands(image, filters, last=False, **options):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in (image, filters))
    arrays = x, w, rng.standard_normal(assay.nn.conv(x, w, **options).shape, np.float32)
    return [np.moveaxis(np.moveaxis(a, 1, -1).copy(), -1, 1) if last else a for a in arrays]


def assert_close(got, expected):
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=2e-5 * np.abs(b).max(initial=0))


LAYERS = {
    "first": ((4, 3, 40, 40), (24, 3, 7, 7), {"stride": 2, "padding": 3}),
    "3x3": ((5, 40, 18, 18), (20, 40, 3, 3), {"padding": 1}),
    "1x1 with a stride": ((3, 32, 14, 14), (48, 32, 1, 1), {"stride": 2}),
    "depthwise": ((4, 40, 30, 30), (40, 1, 3, 3), {"stride": 2, "padding": 1, "groups": 40}),
    "groups": ((2, 24, 400), (32, 12, 5), {"dilation": 2, "groups": 2}),
}


@pytest.mark.parametrize("last", [False, True], ids=["channels first", "channels last"])
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.halved
def test_a_layer_gets_its_gradients_from_these_algorithms(name, last):
    image, filters, options = LAYERS[name]
    args, function = operands(image, filters, last, **options), gradients(**options)
    assert_close(function(*args), expected_gradients(*args, **options))
    chosen = [kernel.chosen.partition(",")[0] for kernel in assay.explain(function, *args).kernels]
    assert chosen.count(KINDS[name == "depthwise"].algorithm) + chosen.count("winograd F(3x3") == 1


@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.halved
def test_sizes_may_change(groups):
    options = {"stride": 2, "padding": 1, "groups": groups}
    function = gradients(**options)
    for batch, side in ((2, 12), (9, 31), (3, 8), (40, 41)):
        args = operands((batch, 16, side, side + 2), (16, 16 // groups, 3, 3), True, **options)
        assert_close(function(*args), expected_gradients(*args, **options))


def digest():
    cases = [LAYERS["3x3"], LAYERS["depthwise"]]
    found = [gradients(**options)(*operands(*shapes, True, **options))[1] for *shapes, options in cases]
    return hashlib.sha256(b"".join(x.tobytes() for x in found)).hexdigest()


def test_threads_do_not_change_the_bits():
    command = [sys.executable, "-c", f"from {Path(__file__).stem} import digest; print(digest())"]
    for threads in ("1", "7"):
        environment = os.environ | {"ASSAY_NUM_THREADS": threads, "ASSAY_CHECK": "off"}
        printed = subprocess.check_output(command, env=environment, cwd=Path(__file__).parent, text=True)
        assert printed.strip() == digest()


@pytest.mark.parametrize("groups", [1, 8])
def test_a_long_sum_stays_accurate(groups):
    """One running sum of these million terms would be out by a hundredth."""
    x, g = np.full((16, 8, 250, 250), 0.1, np.float32), np.ones((16, 8, 250, 250), np.float32)
    function = assay.jit(
        assay.grad(lambda w, x, g: (assay.nn.conv(x, w, groups=groups) * g).sum()), strict=True
    )
    np.testing.assert_allclose(function(np.ones((8, 8 // groups, 1, 1), np.float32), x, g), 1e5, rtol=1e-5)


def test_a_forward_convolution_is_refused_with_the_reason():
    x, w, _ = operands((1, 8, 9, 9), (8, 8, 3, 3))
    report = assay.explain(lambda x, w: assay.nn.conv(x, w), x, w)
    reasons = {c.name: c.message for k in report.kernels for c in k.candidates if c.status == "disqualified"}
    assert "as in the gradient of weights" in reasons[WeightsConfig.algorithm]
    assert "needs groups" in reasons[DepthwiseWeightsConfig.algorithm]


def test_an_empty_sum_runs_its_epilogue_once():
    """Or an epilogue that updates its result in place would add to it for each tap."""
    b, batch = GraphBuilder(), symbol("batch")
    total, x, g = (b.input(TensorType(F32, shape)) for shape in ((3, 1, 2), (3, 4, batch), (4, batch, 2)))
    sums = b.add(ops.Conv((1,), (1,), (1,), (0,)), x, g)
    graph = b.finish([b.add(ops.Elementwise("add"), b.add(ops.Elementwise("add"), total, total), sums)])
    for _, compiled in candidates_of("direct", graph, Signature((Parameter(),) * 3, (Result(into=0),))):
        args = [np.ones(shape, np.float32) for shape in ((3, 1, 2), (3, 4, 0), (4, 0, 2))]
        compiled.call(*args)
        np.testing.assert_array_equal(args[0], 2)
