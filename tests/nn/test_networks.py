"""Layers together: training, and the layout of what passes between them."""

import numpy as np
import pytest
from layer_cases import channels_last

import assay
from assay import nn
from assay.ir.size import coefficient
from assay.passes.fusion import build_stages


def relu(x):
    return np.maximum(x, 0)


def test_a_small_network_learns_to_tell_rows_from_columns():
    rng = np.random.default_rng(0)
    images, labels = rng.normal(0, 0.3, (64, 1, 12, 12)).astype(np.float32), np.arange(64) % 2
    for image, label in zip(images[:, 0], labels, strict=True):
        (image.T if label else image)[rng.integers(12)] += 1
    weights = [rng.normal(0, 0.2, shape).astype(np.float32) for shape in ((8, 1, 3, 3), (8, 8, 3, 3), (8, 2))]

    def loss(weights, images, labels):
        x = nn.max_pool(relu(nn.conv(images, weights[0], padding="same")), 2)
        x = nn.avg_pool(nn.gelu(nn.conv(x, weights[1])), 4)
        logits = nn.layer_norm(x[:, :, 0, 0]) @ weights[2]
        return -nn.log_softmax(logits)[np.arange(len(labels)), labels].mean()

    @assay.jit(strict=True)
    def step(weights, images, labels):
        value, gradients = assay.value_and_grad(loss)(weights, images, labels)
        return [w - 0.1 * g for w, g in zip(weights, gradients, strict=True)], value

    before, losses = assay.stats(), []
    for _ in range(200):
        weights, value = step(weights, images, labels)
        losses.append(value)
    assert losses[0] > 0.5 and losses[-1] < 0.05
    assert [assay.stats()[key] - before[key] for key in ("compiles", "host_calls", "fallbacks")] == [1, 0, 0]


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: nn.max_pool(x, 3, stride=2, padding=1),
        lambda x: nn.avg_pool(x, 2),
        lambda x: np.tanh(nn.max_pool(x, 3, stride=2, padding=1)),
    ],
    ids=["padded", "tiled", "activated"],
)
def test_nothing_is_transposed_or_copied_between_layers(monkeypatch, pool):
    stages, add = [], build_stages._StageBuilder.add
    monkeypatch.setattr(
        build_stages._StageBuilder, "add", lambda self, new: (stages.extend(new), add(self, new))[1]
    )
    rng, channels = np.random.default_rng(0), 24
    first, second = (
        assay.constant(rng.standard_normal((channels, n, 3, 3), np.float32)) for n in (3, channels)
    )

    def chain(x, bias):
        pooled = pool(relu(nn.conv(x, first, padding=1) + bias))
        return relu(nn.conv(pooled, second, padding=1) + pooled)

    args = (
        channels_last(rng.standard_normal((2, 3, 20, 20), np.float32)),
        np.ones((channels, 1, 1), np.float32),
    )
    fast = assay.jit(chain, strict=True)
    np.testing.assert_allclose(fast(*args), chain(*args), atol=0.01)
    assert len(stages) == 3
    for stage in stages:
        assert [axis.extent for axis in stage.axes if coefficient(stage.target.offset, axis) == 1] == [
            channels
        ]
    assert ["conv" in kernel.ops for kernel in assay.explain(fast, *args).kernels] == [True, False, True]
