"""The layers of common models, with their gradients, against eager PyTorch."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_cases import assert_like_eager, compiled

import assay.torch

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def learnt(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def test_convolutions():
    def fn(x, w, depthwise, turned, bias):
        return (
            F.conv2d(x, w, bias, stride=2, padding=1),
            F.conv2d(x, depthwise, padding=(2, 0), dilation=(2, 1), groups=4),
            F.conv_transpose2d(x, turned, bias, stride=2, padding=1, output_padding=(1, 0), groups=2),
        )

    weights = learnt(6, 4, 3, 3), learnt(4, 1, 3, 3), learnt(4, 3, 3, 2), learnt(6)
    assert_like_eager(fn, learnt(2, 4, 7, 6), *weights, **CLOSE)


@torch.no_grad()
def test_a_frozen_batch_norm_goes_into_the_convolution():
    layers = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 6, 2, groups=2)
    model, x = nn.Sequential(*layers, nn.BatchNorm2d(6)).eval(), torch.randn(1, 3, 5, 5)
    for tensor in model.state_dict().values():
        tensor.add_(torch.rand(tensor.shape).to(tensor.dtype))
    made = compiled(model, freeze=True)
    torch.testing.assert_close(made(x), model(x), **CLOSE)
    (report,) = assay.torch.explain(made, x)
    assert not any("multiply" in op for kernel in report.kernels for op in kernel.ops)


def test_norms():
    def fn(x, weight, bias, mean, variance):
        return (
            F.batch_norm(x, mean.clone(), variance.clone(), weight, bias),
            F.batch_norm(x, mean, variance, weight, bias, training=True, momentum=0.3),
            F.layer_norm(x, (4,), weight, bias),
            F.group_norm(x, 2, weight, bias),
            F.rms_norm(x, (4,), weight),
        )

    assert_like_eager(fn, learnt(3, 4, 5, 4), learnt(4), learnt(4), torch.randn(4), torch.rand(4), **CLOSE)


def test_pools_choose_among_ties_and_nans_as_eager_does():
    def fn(x, y):
        return (
            F.max_pool2d(x, 3, 2, 1, return_indices=True),
            F.max_pool2d(x, (2, 3), 1, 1, dilation=2, ceil_mode=True, return_indices=True),
            F.adaptive_max_pool2d(x, (3, 4), return_indices=True),
            F.avg_pool2d(y, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.adaptive_avg_pool2d(y, (3, 4)),
        )

    x = torch.randint(3, (2, 3, 7, 6)).float()
    x[0, 0, 2:4, 1:3], x[1, 1, :4] = math.nan, -math.inf
    assert_like_eager(fn, x.requires_grad_(), learnt(2, 3, 7, 6), **CLOSE)


def test_attention_with_groups_and_masked_rows():
    def fn(q, k, v, mask):
        return (
            F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True),
            F.scaled_dot_product_attention(q[:, :2], k, v, is_causal=True, scale=0.3),
            F.scaled_dot_product_attention(q[0, :2], k[0], v[0], mask[0]),
        )

    mask = torch.rand(2, 1, 9, 11) < 0.7
    mask[:, :, 3] = False
    assert_like_eager(fn, learnt(2, 4, 9, 8), learnt(2, 2, 11, 8), learnt(2, 2, 11, 8), mask, **CLOSE)


@pytest.mark.full
def test_activations():
    functions = (
        *(F.gelu, F.silu, F.mish, F.softplus, F.logsigmoid, F.elu, F.selu, F.celu, F.leaky_relu, F.relu6),
        *(F.hardsigmoid, F.hardswish, F.glu, F.rrelu, lambda x: F.gelu(x, approximate="tanh")),
        *(lambda x: F.threshold(x, 0.5, 2.0), lambda x: x.softmax(0), lambda x: x.log_softmax(-1)),
    )

    def fn(*xs):
        return [function(x) for function, x in zip(functions, xs, strict=True)]

    x = torch.tensor([[-30, -6, -3, -1, -0.25, 0], [0.5, 1, 3, 6, 21, 50.0]])
    assert_like_eager(fn, *(x.clone().requires_grad_() for _ in functions))


def test_cross_entropy_and_its_error():
    def fn(x, target, weight):
        return (
            F.cross_entropy(x, target, weight, ignore_index=2),
            F.nll_loss(x, target, reduction="none"),
        )

    x, weight = learnt(6, 5), torch.rand(5)
    made = assert_like_eager(fn, x, torch.tensor([0, 4, 2, 1, 2, 3]), weight)
    with pytest.raises(IndexError, match="Target 5 is out of bounds"):
        made(x, torch.tensor([0, 4, 2, 5, 2, 3]), weight)
