"""A ResNet with bottleneck blocks and seeded weights. The defaults give ResNet-50."""

import numpy as np

from assay import nn


def resnet_weights(depths=(3, 4, 6, 3), width=64, classes=1000):
    rng = np.random.default_rng(0)

    def layer(outputs, channels, taps, gain=2.0):
        w = rng.standard_normal((outputs, channels, taps, taps), np.float32)
        bias = rng.standard_normal((outputs, 1, 1), np.float32)
        return w * (gain / w[0].size) ** 0.5, bias / 10

    stages, channels = [], width
    for stage, depth in enumerate(depths):
        inner, blocks = width << stage, []
        for block in range(depth):
            path = [layer(inner, channels, 1), layer(inner, inner, 3), layer(4 * inner, inner, 1, 0.2)]
            blocks.append(path + ([] if block else [layer(4 * inner, channels, 1)]))
            channels = 4 * inner
        stages.append(blocks)
    return layer(width, 3, 7), stages, layer(classes, channels, 1)[0][:, :, 0, 0].T


def resnet(weights, x):
    def conv(x, layer, stride=1):
        return nn.conv(x, layer[0], stride=stride, padding=layer[0].shape[-1] // 2) + layer[1]

    stem, stages, head = weights
    x = nn.max_pool(np.maximum(conv(x, stem, 2), 0), 3, stride=2, padding=1)
    for stage, blocks in enumerate(stages):
        for first, second, third, *shortcut in blocks:
            stride = 2 if stage and shortcut else 1
            y = np.maximum(conv(np.maximum(conv(x, first), 0), second, stride), 0)
            x = np.maximum(conv(y, third) + (conv(x, shortcut[0], stride) if shortcut else x), 0)
    return x.mean((2, 3)) @ head
