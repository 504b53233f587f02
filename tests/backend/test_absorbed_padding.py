"""Zeros that are written round an image become a convolution's own padding."""

import numpy as np
import pytest
import torch

import assay
from assay import nn

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("taps", "groups", "stride", "widths", "fill", "is_absorbed"),
    [
        (3, 8, 2, ((0, 0), (0, 0), (0, 1), (0, 1)), 0, True),
        (3, 1, 1, ((0, 0), (0, 0), (5, 0), (1, 4)), 0, True),
        (1, 1, 1, ((0, 0), (0, 0), (0, 2), (0, 1)), 0, True),
        (3, 1, 1, ((0, 0), (0, 0), (1, 1), (1, 1)), 2, False),
        (3, 1, 1, ((1, 0), (0, 0), (1, 1), (1, 1)), 0, False),
    ],
)
def test_padding_then_convolution(taps, groups, stride, widths, fill, is_absorbed):
    weights = assay.constant(RNG.standard_normal((8, 8 // groups, taps, taps), np.float32))

    def layer(x):
        return nn.conv(np.pad(x, widths, constant_values=fill), weights, stride=stride, groups=groups)

    compiled = assay.jit(layer, strict=True, check="off")
    for shape in ((2, 8, 30, 31), (2, 8, 33, 27)):
        x = RNG.standard_normal(shape, np.float32)
        operands = map(torch.tensor, (np.pad(x, widths, constant_values=fill), weights))
        expected = torch.nn.functional.conv2d(*operands, stride=stride, groups=groups)
        np.testing.assert_allclose(compiled(x), expected, atol=1e-4)
    ops = [op for kernel in assay.explain(compiled, x).kernels for op in kernel.ops]
    assert ("update" not in ops) == is_absorbed


def test_an_infinite_weight_still_meets_the_zeros():
    weights = assay.constant(np.full((8, 8, 3), np.inf, np.float32))
    layer = assay.jit(
        lambda x: nn.conv(np.pad(x, ((0, 0), (0, 0), (1, 0))), weights), strict=True, check="off"
    )
    result = layer(np.ones((1, 8, 900), np.float32))
    assert np.isnan(result[..., 0]).all() and np.isinf(result[..., 1:]).all()
