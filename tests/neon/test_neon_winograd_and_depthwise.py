"""The Winograd and depthwise convolutions as NEON code, checked and run in the emulator."""

import sys
from pathlib import Path

import numpy as np
import pytest

from assay import ops
from assay.interpret import interpret

sys.path.append(str(Path(__file__).parents[1] / "backend"))
from algorithm_cases import candidates_of
from conv_cases import conv_program


@pytest.mark.parametrize(("algorithm", "groups"), [("winograd", 1), ("depthwise", 11)])
@pytest.mark.parametrize("constant", [True, pytest.param(False, marks=pytest.mark.full)])
def test_each_candidate_passes_its_check(neon, algorithm, groups, constant):
    rng, shapes = np.random.default_rng(0), ((2, 6, 9, 11), (3, 3, 11 // groups, 11), (2, 6, 9, 11))
    x, w, residual = (rng.standard_normal(shape, np.float32) for shape in shapes)
    op = ops.Conv((6, 9), (1, 1), (1, 1), (1, 1), groups)
    graph, signature, args = conv_program(op, x, w, residual, constant)
    for _, compiled in candidates_of(algorithm, graph, signature, "first"):
        np.testing.assert_allclose(compiled.call(*args)[0], interpret(graph, args)[0], 0, 1e-4)
    assert {kernel.outcome.verdict for kernel in neon.kernels} == {"passed"}


@pytest.mark.full
def test_the_gradient_of_filters(neon):
    rng = np.random.default_rng(0)
    x, g = (rng.standard_normal((2, 6, 9, channels), np.float32) for channels in (11, 19))
    op = ops.Conv((3, 3), (1, 1), (1, 1), (1, 1))
    graph, signature, args = conv_program(op, x.transpose(3, 1, 2, 0), g.transpose(1, 2, 0, 3))
    for _, compiled in candidates_of("winograd", graph, signature, "first"):
        np.testing.assert_allclose(compiled.call(*args)[0], interpret(graph, args)[0], 0, 2e-4)
    assert {kernel.outcome.verdict for kernel in neon.kernels} == {"passed"}


def test_vectors_along_a_row(neon):
    rng = np.random.default_rng(0)
    x, w = (np.float32(rng.integers(-3, 4, shape)) for shape in ((2, 5, 150, 1), (3, 3, 1, 1)))
    graph, signature, args = conv_program(ops.Conv((5, 150), (1, 1), (1, 1), (1, 1)), x, w)
    ((_, compiled),) = candidates_of("depthwise", graph, signature, "first", "along a row")
    np.testing.assert_array_equal(compiled.call(*args)[0], interpret(graph, args)[0])
