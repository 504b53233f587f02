"""Fused attention as NEON code, checked and run in the emulator."""

import numpy as np
import pytest

import assay

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")


def test_causal_attention(neon):
    def attend(q, k, v):
        return assay.nn.attention(q, k, v, causal=True)

    arguments = list(np.random.default_rng(0).standard_normal((3, 2, 210, 12), np.float32))
    np.testing.assert_allclose(assay.jit(attend, strict=True)(*arguments), attend(*arguments), atol=1e-5)
    assert [(kernel.config.algorithm, kernel.outcome.verdict) for kernel in neon.kernels] == [
        ("blocked", "passed")
    ]
