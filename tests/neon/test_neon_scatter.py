"""Scatters as NEON code, checked and run in the emulator."""

import sys
from pathlib import Path

import numpy as np
import pytest

import assay
from assay.compile import compile_graph

sys.path.append(str(Path(__file__).parents[1] / "backend"))
from scatter_cases import GRID, expected_of, grid_arguments, grid_graph

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")


@pytest.mark.parametrize(
    ("cases", "check"),
    [(GRID[1::6], "off"), pytest.param(GRID, "first", marks=pytest.mark.full)],
    ids=["some", "all"],
)
def test_dtypes_and_combiners(neon, cases, check):
    results = compile_graph(grid_graph(cases), check=check, strict=True).call(*grid_arguments(cases))
    assert len(neon.launches) >= len(cases)
    for case, got, expected in zip(cases, results, expected_of(cases), strict=True):
        np.testing.assert_array_equal(got.astype(expected.dtype), expected, str(case))


def test_a_bincount_and_sums_of_rows(neon):
    def clusters(labels, points):
        sums = np.zeros((9, 19), np.float32)
        np.add.at(sums, labels, points)
        return sums, np.bincount(labels, points[:, 0], minlength=9)

    rng = np.random.default_rng(0)
    arguments = rng.integers(0, 9, 50_001, np.int32), np.float32(rng.integers(-4, 5, (50_001, 19)))
    for got, expected in zip(assay.jit(clusters, strict=True)(*arguments), clusters(*arguments), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    assert {kernel.outcome.verdict for kernel in neon.kernels} == {"passed"}
    assert max(call.tasks for call in neon.launches) > 1
