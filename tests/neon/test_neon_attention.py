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


def test_a_mask_of_keys_that_hides_a_whole_head(neon):
    def attend(q, k, v, mask):
        weights = assay.nn.softmax(q @ k.mT + mask)
        return np.where(np.isnan(weights), 0, weights) @ v

    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 210, 12), np.float32)
    mask = np.zeros((2, 1, 210), np.float32)
    mask[0], mask[1, :, 150:] = -np.inf, -np.inf
    weights = np.exp(np.float64(q[1]) @ k[1, :150].T)
    expected = np.zeros_like(v[0]), weights @ v[1, :150] / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(assay.jit(attend, strict=True)(q, k, v, mask), expected, atol=1e-5)
    assert [(kernel.config.algorithm, kernel.outcome.verdict) for kernel in neon.kernels] == [
        ("blocked", "passed")
    ]
