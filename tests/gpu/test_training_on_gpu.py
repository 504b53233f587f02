"""A small CNN's training step on a GPU, against the same step as plain NumPy in float64."""

import numpy as np
import pytest

import assay
from assay import nn

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

SHAPES = [(8, 2, 3, 3), (8, 1, 1), (8, 1, 3, 3), (16, 8, 3, 3), (16, 1, 1), (64, 5), (5,)]


def loss(weights, x, labels):
    first, first_bias, depthwise, second, second_bias, dense, dense_bias = weights
    x = nn.max_pool(np.maximum(nn.conv(x, first, padding=1) + first_bias, 0), 2, stride=2)
    x = x + nn.conv(x, depthwise, padding=1, groups=8)
    x = nn.conv(x, second, stride=2, padding=1) + second_bias
    x = (x - x.mean((0, 2, 3), keepdims=True)) / np.sqrt(x.var((0, 2, 3), keepdims=True) + 1e-5)
    x = nn.avg_pool(np.maximum(x, 0), 2, stride=2)
    scores = nn.log_softmax(x.reshape(len(x), -1) @ dense + dense_bias)
    return -scores[np.arange(len(labels)), labels].mean()


def step(weights, velocities, x, labels):
    value, gradients = assay.value_and_grad(loss)(weights, x, labels)
    for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
        velocity *= 0.9
        velocity += gradient
        weight -= 0.05 * velocity
    return value


@pytest.mark.halved
def test_a_small_cnn_trains(each_gpu):
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, 0.3, shape).astype(np.float32) for shape in SHAPES]
    x, labels = rng.normal(size=(12, 2, 16, 16)).astype(np.float32), rng.integers(5, size=12)
    state = weights, [*map(np.zeros_like, weights)]
    wide = [[array.astype(np.float64) for array in arrays] for arrays in state]

    jitted, before = assay.jit(step, strict=True), assay.stats()
    losses = [jitted(*state, x, labels) for _ in range(5)]
    assert [assay.stats()[name] - before[name] for name in ("compiles", "host_calls")] == [1, 0]
    np.testing.assert_allclose(losses, [step(*wide, x.astype(np.float64), labels) for _ in range(5)], 1e-5)
    assert losses[-1] < 0.7 * losses[0]
    for got, expected in zip([*state[0], *state[1]], [*wide[0], *wide[1]], strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=2e-6)

    report = assay.explain(jitted, *state, x, labels)
    assert not report.host_calls
    assert all(".entry" in kernel.assembly or "s_endpgm" in kernel.assembly for kernel in report.kernels)
