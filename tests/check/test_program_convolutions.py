"""The program check on convolutions: parts of them, their noise, and planted faults."""

import importlib.util
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import assay
import assay.programs.making
from assay import nn
from assay.check.faults import CheckError
from assay.check.program import evaluator
from assay.check.program.boxes import key_of
from assay.check.program.cells import Cell
from assay.check.program.noise import NoisyRun
from assay.ir.dtypes import F64
from assay.ir.graph import rewrite
from assay.ops import Conv, Elementwise

pytestmark = pytest.mark.usefixtures("script_folder")

_spec = importlib.util.spec_from_file_location("resnet", Path(__file__).parents[1] / "nn" / "resnet.py")
networks = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(networks)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def loss(weights, x):
    return -nn.log_softmax(networks.resnet(weights, x))[:, 3].mean()


def plant_shift(monkeypatch, which):
    """Makes one padded 3x3 convolution read one column too far to the right."""

    def planted(graph):
        victim = [node for node in graph.nodes if getattr(node.op, "before", None) == (1, 1)][which]
        wrong = replace(victim.op, before=(1, 0))
        return rewrite(graph, lambda b, node, inputs: b.add(wrong, *inputs) if node is victim else None)

    first, *rest = assay.programs.making.GRAPH_PASSES
    monkeypatch.setattr(assay.programs.making, "GRAPH_PASSES", (first, planted, *rest))


@pytest.mark.parametrize("working_bytes", [evaluator.WORKING_BYTES, 8192])
def test_any_box_equals_that_part_of_the_whole(monkeypatch, working_bytes):
    monkeypatch.setattr(evaluator, "WORKING_BYTES", working_bytes)
    rng = np.random.default_rng(0)
    for _ in range(150):
        rank, groups, channels, outputs = rng.integers(1, 4, 4).tolist()
        taps, strides, dilations, shape, space, before = (
            tuple(rng.integers(*limits, rank).tolist())
            for limits in ((1, 6), (1, 3), (1, 3), (1, 6), (1, 12), (-3, 5))
        )
        op = Conv(shape, strides, dilations, before, groups)
        x = rng.integers(-3, 4, (3, *space, groups * channels)).astype(float)
        w = rng.integers(-3, 4, (*taps, channels, groups * outputs)).astype(float)
        whole = op.reference(x, w)
        operands = [
            Cell(2, F64, a.shape, op=Elementwise("negative"), inputs=(Cell(0, F64, a.shape, data=-a),))
            if rng.random() < 0.7
            else Cell(0, F64, a.shape, data=a)
            for a in (x, w)
        ]
        operands[1].number += 1
        cell = Cell(4, F64, whole.shape, op=op, inputs=tuple(operands))
        ends = [sorted(rng.integers(n, size=2).tolist()) for n in whole.shape]
        box = tuple((first, last + 1) for first, last in ends)
        ((part,),) = evaluator.Evaluator(np.inf).read([(cell, box)])
        np.testing.assert_array_equal(part, whole[key_of(box)])


def winograd(x, w):
    """F(4x4, 3x3) of one 6x6 tile in float32, from the points 0, 1, -1, 2, -2 and infinity."""

    def powers(count):
        return np.vstack([np.vander([0.0, 1, -1, 2, -2], count, increasing=True), np.eye(count)[-1]])

    def transformed(matrix, tile):
        matrix = matrix.astype(np.float32)
        return np.einsum("jb,ib...->ij...", matrix, np.einsum("ia,ab...->ib...", matrix, tile))

    image, filters = transformed(np.linalg.inv(powers(6)).T, x[0]), transformed(powers(3), w)
    return transformed(powers(4).T, np.einsum("ijc,ijco->ijo", image, filters))[None]


@pytest.mark.parametrize("channels", [1, 4, 64])
def test_noise_covers_winograd_beside_a_large_element(channels):
    rng, op = np.random.default_rng(channels), Conv((4, 4), (1, 1), (1, 1), (0, 0))
    for place in np.ndindex(6, 6):
        x = rng.standard_normal((1, 6, 6, channels), np.float32)
        w = rng.standard_normal((3, 3, channels, 16), np.float32)
        x[0, *place, 0] *= 1e4
        runs = [NoisyRun(run)(op, [(x,), (w,)], 0) for run in range(6)]
        allowed = 4 * np.max([np.abs(noisy - result) for result, noisy, _ in runs], axis=0)
        assert (np.abs(winograd(x, w) - runs[0][0]) <= allowed).all()
        assert allowed.max() < 1e-3 * np.abs(runs[0][0]).max()


def test_a_network_and_its_gradient_pass(programs):
    weights, x = networks.resnet_weights((1, 1), 16, 10), normal(2, 3, 32, 32)
    assay.jit(assay.value_and_grad(loss), strict=True)(weights, x)
    assert programs[0].verdict.startswith("passed")


@pytest.mark.parametrize(
    ("function", "which"), [(networks.resnet, 0), pytest.param(assay.grad(loss), -1, marks=pytest.mark.full)]
)
def test_a_wrong_convolution_is_found(monkeypatch, function, which):
    plant_shift(monkeypatch, which)
    with pytest.raises(CheckError, match="the pass planted"):
        assay.jit(function, strict=True)(networks.resnet_weights((1,), 8, 10), normal(2, 3, 32, 32))


def test_a_wrong_convolution_is_found_in_windows_of_a_large_image(monkeypatch):
    plant_shift(monkeypatch, 0)
    with pytest.raises(CheckError, match="the pass planted"):
        assay.jit(lambda x, w: nn.conv(x, w, padding=1), strict=True)(
            normal(1, 8, 700, 700), normal(8, 8, 3, 3)
        )


@pytest.mark.full
@pytest.mark.parametrize("function", [networks.resnet, assay.grad(loss)])
def test_resnet_50_raises_no_alarm(programs, function):
    with warnings.catch_warnings(action="error"):
        assay.jit(function, strict=True)(networks.resnet_weights(), normal(1, 3, 224, 224))
    assert programs[0].verdict.startswith(("passed", "inconclusive"))


@pytest.mark.full
def test_a_wrong_convolution_is_found_early_in_resnet_50(monkeypatch):
    plant_shift(monkeypatch, 1)
    with pytest.raises(CheckError, match="the pass planted"):
        assay.jit(networks.resnet, strict=True)(networks.resnet_weights(), normal(1, 3, 224, 224))
