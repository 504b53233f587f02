"""The algorithms for weight gradients as NEON code, checked and run in the emulator."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "backend"))
from weight_gradient_cases import check_candidates


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 12))]
)
def test_candidates_pass_their_checks(neon, seed):
    check_candidates(seed, "first", most=2)
    assert {kernel.outcome.verdict for kernel in neon.kernels} == {"passed"}
